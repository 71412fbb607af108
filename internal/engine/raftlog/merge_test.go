package raftlog_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/wal"
)

func merge(t *testing.T, dirs ...string) (*raftlog.Log, error) {
	t.Helper()
	found, err := source.Find(t.Context(), dirs, "", &scratch.Space{Parent: t.TempDir()})
	fixtures.Check(t, err)
	var sources []*evidence.Source
	for _, at := range found {
		opened, err := evidence.OpenWith(t.Context(), at, evidence.Options{})
		fixtures.Check(t, err)
		t.Cleanup(func() { opened.Close() })
		sources = append(sources, opened)
	}
	return raftlog.Merge(t.Context(), sources)
}

// wantEntries merges two dirs in both orders, and reads the result.
func wantEntries(t *testing.T, a, b string, stretches ...[2]uint64) (log *raftlog.Log) {
	t.Helper()
	var want []uint64
	for _, stretch := range stretches {
		for index := stretch[0]; index <= stretch[1]; index++ {
			want = append(want, index)
		}
	}
	for _, dirs := range [][]string{{a, b}, {b, a}} {
		var err error
		log, err = merge(t, dirs...)
		fixtures.Check(t, err)
		var got []uint64
		fixtures.Check(t, log.Between(0, log.Last())(t.Context(), wal.AllKinds, func(e *wal.Entry) error {
			got = append(got, e.Index)
			return nil
		}))
		if !slices.Equal(got, want) {
			t.Errorf("got the entries %v, want %v", got, stretches)
		}
	}
	return log
}

// clusterOf20 has its last entry at index 20, in term 2.
func clusterOf20(t *testing.T) *forge.Cluster {
	c := forge.New(t, cluster.V36, 3)
	c.PutMany("/key/", 20-int(c.Index()))
	return c
}

func TestLogsFillOneAnother(t *testing.T) {
	t.Parallel()
	c := clusterOf20(t)
	withHole := func(member int, key string) (dir string, index uint64) {
		dir = c.Dir(forge.Files{Member: member})
		entry := fixtures.EntryWith(t, dir, key)
		entry.Middle(32).Garble(t)
		return dir, entry.Index
	}
	older := c.Dir(forge.Files{Applied: 12, LogTo: 12})
	wantEntries(t, older, c.Dir(forge.Files{Member: 1, Snapshot: 8}), [2]uint64{1, 20})
	wantEntries(t, older, c.Dir(forge.Files{Member: 1, Snapshot: 15}), [2]uint64{1, 12}, [2]uint64{16, 20})

	first, hole := withHole(0, "/key/005")
	other, _ := withHole(1, "/key/009")
	same, _ := withHole(2, "/key/005")
	wantEntries(t, first, other, [2]uint64{1, 20})
	wantEntries(t, first, same, [2]uint64{1, hole - 1}, [2]uint64{hole + 1, 20})
}

// The old leader logged the entries 21 to 25, and committed none of them.
func TestAnOldLeadersEntriesGiveWayAndFillNothing(t *testing.T) {
	t.Parallel()
	old := clusterOf20(t)
	old.PutMany("/never/", 5)
	deposed := old.Dir(forge.Files{Applied: 20})
	fixtures.AppendState(t, deposed, wal.State{Term: 2, Commit: 20})
	c := clusterOf20(t)
	c.Term++
	c.PutMany("/later/", 3)

	log := wantEntries(t, deposed, c.Dir(forge.Files{Member: 1}), [2]uint64{1, 23})
	if log.TermAt(21) != 3 || log.Term != 3 || log.Commit != 23 {
		t.Errorf("entry 21 has term %d; the log has term %d and commit %d", log.TermAt(21), log.Term, log.Commit)
	}
	wantEntries(t, deposed, c.Dir(forge.Files{Member: 1, Snapshot: 22}), [2]uint64{1, 20}, [2]uint64{23, 23})
}

func TestForkedLogsAreRefused(t *testing.T) {
	t.Parallel()
	c := clusterOf20(t)
	c.Put("/side", "one")
	dir := c.Dir(forge.Files{})
	for name, fork := range map[string]func(*forge.Cluster){
		"another cluster":                   func(c *forge.Cluster) { c.ID++ },
		"another entry in the same term":    func(c *forge.Cluster) { c.Put("/side", "two") },
		"a committed entry in another term": func(c *forge.Cluster) { c.Term++; c.Put("/side", "one") },
	} {
		other := clusterOf20(t)
		fork(other)
		if _, err := merge(t, dir, other.Dir(forge.Files{Member: 1})); !errors.Is(err, raftlog.ErrMixed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
