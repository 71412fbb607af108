package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

type changeLine struct {
	Key, Op, Outcome string
	Revision         int64
	Index            uint64
	IndexInferred    bool `json:"index_inferred"`
	RevisionInferred bool `json:"revision_inferred"`
	Value            []byte
}

type undeleteLine struct {
	Key, Value        []byte
	Origin, Certainty string
	Put               bool
}

// watchAll returns every change that work makes, as etcd reports them. work
// returns its last revision.
func watchAll(t *testing.T, s *fixtures.Server, work func() int64) (events []*clientv3.Event) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	watcher, err := s.Dial("", "")
	fixtures.Check(t, err)
	defer func() { _ = watcher.Close() }()
	replies := watcher.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-replies
	for last := work(); len(events) == 0 || events[len(events)-1].Kv.ModRevision < last; {
		reply := <-replies
		fixtures.Check(t, reply.Err())
		fixtures.Check(t, ctx.Err())
		events = append(events, reply.Events...)
	}
	return events
}

func appliedOf(changes []changeLine) (lines []string) {
	for _, c := range changes {
		if c.Outcome == "applied" {
			lines = append(lines, fmt.Sprintf("%d %s %t %x", c.Revision, c.Key, c.Op == "put", c.Value))
		}
	}
	return lines
}

// With the whole log, history is exact. Without its start, it must still be
// exact after the compaction, and claim nothing false before it.
func TestHistoryAndUndeleteAgreeWithAWatch(t *testing.T) {
	t.Parallel()
	for seed, v := range []cluster.Version{cluster.V34, cluster.V37} {
		t.Run(v.String(), func(t *testing.T) {
			t.Parallel()
			s := fixtures.NewServer(t, v, "a")
			s.SegmentSize = 8 << 10
			s.Start()
			var compacted int64
			events := watchAll(t, s, func() int64 {
				work := fixtures.NewWorkload(uint64(seed))
				work.NoCompaction = true // it could overtake the watch
				work.Run(s, 250)
				s.Put("/c/gone", "soon")
				compacted = s.Delete("/c/", clientv3.WithPrefix())
				s.Compact(compacted)
				s.Put("/a/gone", "too")
				s.Delete("/a/", clientv3.WithPrefix())
				return s.Put("last", "write")
			})
			s.Stop()
			var want []string
			lastValues, live := map[string]string{}, map[string]bool{}
			for _, e := range events {
				want = append(want, fmt.Sprintf("%d %s %t %x", e.Kv.ModRevision, e.Kv.Key, e.Type == mvccpb.PUT, e.Kv.Value))
				if live[string(e.Kv.Key)] = e.Type == mvccpb.PUT; e.Type == mvccpb.PUT {
					lastValues[string(e.Kv.Key)] = string(e.Kv.Value)
				}
			}
			history := func() []changeLine {
				return decodeLines[changeLine](execute(t, "history", s.Dir, "", "--prefix", "--values", "-w", "json").exits(exitDone))
			}
			whole := history()
			if got := appliedOf(whole); !slices.Equal(got, want) {
				t.Fatalf("history has %d changes, and the watch %d, or they differ", len(got), len(want))
			}
			fixtures.Remove(t, fixtures.Segments(s.Dir)[0])
			checkPartialHistory(t, history(), whole, compacted)
			checkCompactedRevisions(t, s.Dir, events, compacted)

			origins := map[string]int{}
			for _, k := range decodeLines[undeleteLine](execute(t, "undelete", s.Dir, "", "--prefix", "-w", "json").exits(exitDone)) {
				origins[k.Origin+" "+k.Certainty]++
				if value, existed := lastValues[string(k.Key)]; live[string(k.Key)] || k.Certainty != "possible" && (!existed || value != string(k.Value)) {
					t.Errorf("%s is %s to have been %.20q; it was %.20q", k.Key, k.Certainty, k.Value, value)
				}
			}
			if origins["history certain"] == 0 || origins["wal likely"] == 0 {
				t.Errorf("undelete found %v", origins)
			}
		})
	}
}

// checkCompactedRevisions asks for revisions that only the log still has. An
// answer must be exact, or say that it may not be.
func checkCompactedRevisions(t *testing.T, dir string, events []*clientv3.Event, compacted int64) {
	t.Helper()
	exact := 0
	for revision := compacted - 1; revision > 1; revision -= 7 {
		for _, prefix := range []string{"/a/", "/c/gone"} {
			want := map[string]string{}
			for _, e := range events {
				if e.Kv.ModRevision > revision || !strings.HasPrefix(string(e.Kv.Key), prefix) {
					continue
				}
				want[string(e.Kv.Key)] = string(e.Kv.Value)
				if e.Type == mvccpb.DELETE {
					delete(want, string(e.Kv.Key))
				}
			}
			args := []string{"get", dir, prefix, "--rev", decimal(revision), "-w", "json"}
			if strings.HasSuffix(prefix, "/") {
				args = append(args, "--prefix")
			}
			o := execute(t, args...)
			if o.code != exitDone {
				continue
			}
			exact++
			got := map[string]string{}
			for _, kv := range decodeJSON[struct{ Kvs []*mvccpb.KeyValue }](o).Kvs {
				got[string(kv.Key)] = string(kv.Value)
			}
			if !maps.Equal(got, want) {
				t.Errorf("%s at revision %d is %.10q, want %.10q", prefix, revision, got, want)
			}
		}
	}
	if exact == 0 {
		t.Error("no compacted revision was answered")
	}
}

func checkPartialHistory(t *testing.T, partial, whole []changeLine, compacted int64) {
	t.Helper()
	got, all := appliedOf(partial), appliedOf(whole)
	for _, line := range got {
		if !slices.Contains(all, line) {
			t.Errorf("%.60s never happened", line)
		}
	}
	entries := map[int64]uint64{}
	for _, c := range whole {
		if entries[c.Revision] = c.Index; c.Revision > compacted && !slices.Contains(got, appliedOf([]changeLine{c})[0]) {
			t.Errorf("revision %d of %s is missing", c.Revision, c.Key)
		}
	}
	for _, c := range partial {
		if (c.RevisionInferred || c.Revision >= compacted) && c.Index != entries[c.Revision] {
			t.Errorf("revision %d is put at entry %d, but entry %d made it", c.Revision, c.Index, entries[c.Revision])
		}
	}
}

// Kubernetes writes only by compare-and-swap, and the losers stay in the log.
func TestUndeleteAfterCompactionPassesOverWritesThatLost(t *testing.T) {
	t.Parallel()
	s := fixtures.NewServer(t, cluster.V36, "a")
	s.SegmentSize = 8 << 10
	s.Start()
	for i := range 3 {
		s.Put("filler", strconv.Itoa(i)+string(make([]byte, 5000)))
	}
	swap := func(expected int64, op clientv3.Op) int64 {
		unchanged := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision("/pod"), "=", expected)}
		return s.Do(clientv3.OpTxn(unchanged, []clientv3.Op{op}, []clientv3.Op{clientv3.OpGet("/pod")})).Txn().Header.Revision
	}
	created := swap(0, clientv3.OpPut("/pod", "first"))
	updated := swap(created, clientv3.OpPut("/pod", "winner"))
	swap(created, clientv3.OpPut("/pod", "loser"))
	swap(0, clientv3.OpPut("/pod", "created twice"))
	swap(updated, clientv3.OpDelete("/pod"))
	swap(updated, clientv3.OpPut("/pod", "too late"))
	lease := s.Grant()
	s.Put("/lock", "held", clientv3.WithLease(lease))
	_, err := s.Client().Revoke(s.Context(), lease)
	fixtures.Check(t, err)
	s.Compact(s.Put("filler", "done"))
	s.Stop()
	fixtures.Remove(t, fixtures.Segments(s.Dir)[0])

	execute(t, "history", s.Dir, "/pod", "--values").exits(exitDone).
		says("may have failed first", "only in the WAL winner", "delete /pod, only in the WAL", "compacted to revision").omits("loser", "twice", "too late")
	execute(t, "history", s.Dir, "/lock").exits(exitDone).says("delete /lock, as its lease expired or was revoked")
	for _, source := range []string{s.Dir, fixtures.Segments(s.Dir)[len(fixtures.Segments(s.Dir))-1]} {
		found := decodeLines[undeleteLine](execute(t, "undelete", source, "/pod", "-w", "json"))
		if len(found) != 1 || string(found[0].Value) != "winner" || found[0].Origin != "wal" || found[0].Certainty != "likely" {
			t.Errorf("from %s: %+v", source, found)
		}
	}
	execute(t, "undelete", s.Dir, "/pod", "--at-least", "certain").exits(exitDone).says("No value of a deleted key was found")

	fixtures.EntryWith(t, s.Dir, "winner").Part(-24, 16).Garble(t)
	execute(t, "undelete", s.Dir, "/pod").exits(exitFound).says("wal possible /pod", "the log has a hole")
}
