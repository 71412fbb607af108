package datadir

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

const resultLabel = "the result"

// contents sums the two parts of the output that are too large to keep.
type contents struct{ records, entries Digest }

// comparison collects the names of the things that differ.
type comparison []string

func (c *comparison) expect(same bool, what string) {
	if !same {
		*c = append(*c, what)
	}
}

func (c *comparison) result(file string) error {
	if len(*c) == 0 {
		return nil
	}
	return fmt.Errorf("its %s differs from the plan in %q", file, *c)
}

func (m Member) readBack(ctx context.Context, snapDir, walDir string, written contents) error {
	result, err := evidence.Open(ctx, source.Source{Kind: source.DataDir, Label: resultLabel, WALDir: walDir, SnapDir: snapDir})
	if err != nil {
		return err
	}
	defer result.Close()
	return errors.Join(m.checkDB(ctx, result.DB, written.records), m.checkSnap(result.Snaps), m.checkLog(ctx, result.Log, written.entries))
}

// checkDB compares with the store and the roster themselves, and not with the
// buckets that were made from them. So it also sees a mistake in making those.
func (d Data) checkDB(ctx context.Context, file *evidence.DB, records Digest) error {
	if file == nil || file.Tree == nil {
		return errors.New("its db cannot be opened")
	}
	tree := file.Tree
	var read Digest
	check, err := store.ScanTree(ctx, "checking the result", tree, func(r *db.Record) error {
		read.Visit(r)
		return nil
	})
	if err != nil {
		return err
	}
	if damage := slices.Concat(file.Damage, tree.Damage, check.Damage); len(damage) > 0 {
		return fmt.Errorf("its db is damaged: %s", damage[0].Detail)
	}

	var c comparison
	state := tree.State
	c.expect(read == records, "keys")
	c.expect(servedRevision(check.Last.Main, finishedCompaction(tree.Buckets)) == d.Store.Revision, "revision")
	c.expect(state.Compacted == d.Store.Compacted, "compacted revision")
	c.expect(state.Index == d.Index, "index")
	c.expect(state.Term == d.Term || state.Term == 0, "term")
	c.expect(state.ClusterVersion == d.ClusterVersion || d.ClusterVersion == "", "cluster version")
	if len(d.Roster.Members) > 0 {
		c.expect(isSameRoster(state.Roster, d.Roster), "members")
		c.expect(state.ConfState == nil || slices.Equal(state.ConfState.Voters, confStateOf(d.Roster).Voters), "voters")
	}
	for _, name := range slices.Sorted(maps.Keys(keptBuckets)) {
		c.expect(isSameBucket(tree.Buckets[name], d.Store.Buckets[name]), keptBuckets[name])
	}
	return c.result("db")
}

// keptBuckets are written byte for byte as the store has them. Each has its name in words.
var keptBuckets = map[string]string{
	db.LeaseBucket: "leases",
	db.UsersBucket: "users",
	db.RolesBucket: "roles",
	db.AuthBucket:  "auth switch",
	db.AlarmBucket: "alarms",
}

func isSameRoster(a, b cluster.Roster) bool {
	a, b = a.Sorted(), b.Sorted()
	return slices.Equal(a.Removed, b.Removed) && slices.EqualFunc(a.Members, b.Members, func(x, y cluster.Member) bool {
		return string(x.MarshalStored()) == string(y.MarshalStored())
	})
}

func (m Member) checkSnap(files []evidence.Snap) error {
	if len(files) != 1 || files[0].Err != nil {
		return errors.New("its .snap file cannot be read")
	}
	var c comparison
	snap := files[0]
	c.expect(snap.Index == m.Index && snap.Term == m.Term, "index")
	c.expect(isSameRoster(snap.Roster, m.Roster), "members")
	c.expect(slices.Equal(snap.ConfState.GetVoters(), m.confState().Voters), "voters")
	return c.result(".snap file")
}

func (m Member) checkLog(ctx context.Context, log *wal.Log, entries Digest) error {
	if log == nil || len(log.Damage) > 0 {
		return errors.New("its WAL cannot be read in full")
	}
	last := m.Index + entries.count
	var read Digest
	err := log.Entries(ctx, m.Index+1, last, wal.AllKinds, func(e *wal.Entry) error {
		read.add(e.Term, e.Data)
		return nil
	})
	if err != nil {
		return err
	}
	var c comparison
	c.expect(read == entries, "entries")
	c.expect(log.State.Commit == last, "commit index")
	c.expect(log.State.Term == m.CurrentTerm, "term")
	c.expect(log.Metadata == wal.Metadata{MemberID: m.ID, ClusterID: m.ClusterID}, "IDs")
	return c.result("WAL")
}
