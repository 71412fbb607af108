package verify

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A lost write can leave a well-formed tree that ends early, even one with no record
// that the log made. The consistent index lies in another page, so it does not tell.
//
// The test is a replay. Take a point that the db surely passed, and apply the entries
// from there to its index. They must end at the db's own revision. The point is its
// last record whose entry is known. Failing that, it is the db as it stands, after the
// last entry that can have made its revision: all later entries must change nothing.
// If neither settles it, the pages that the tree has lost may still lie in the file.

// answer is the outcome of a test that may have none.
type answer int

const (
	unknown answer = iota
	endsThere
	endsElsewhere
)

// hasWrongIndex reports whether the db's records end at another entry than its index.
func (c *comparison) hasWrongIndex(ctx context.Context, p pairing, mayReplay bool) (bool, error) {
	if endsLater, err := c.endsPastHole(ctx); endsLater || err != nil {
		return endsLater, err
	}
	if endsEarlier, err := c.endsBeforeHole(ctx, p); endsEarlier || err != nil {
		return endsEarlier, err
	}
	if !mayReplay || c.since == c.upTo {
		return c.hasNewerFreePages(ctx)
	}
	found, err := c.replayFromLastPut(ctx, p)
	if found == unknown && err == nil {
		found, err = c.replayOnFinalState(ctx, p)
	}
	if found == unknown && err == nil {
		return c.hasNewerFreePages(ctx)
	}
	return found == endsElsewhere, err
}

// endsPastHole reports whether the db's last records were made by entries that lie beyond
// its index and a hole, where pairing does not look.
func (c *comparison) endsPastHole(ctx context.Context) (bool, error) {
	after := max(c.index, c.reach)
	if after >= c.Log.Last() {
		return false, nil
	}
	// An older record may have the content of a later put, but an entry makes at most one revision.
	last, found, err := match.LastLandmark(ctx, c.store, c.Log.Between(after, c.Log.Last()))
	return found && c.store.Revision-last.Revision < int64(c.Log.Last()-after), err
}

// endsBeforeHole reports whether the db lacks revisions that the log surely made before its
// last hole. Pairing does not look there, and too little after the hole may show where the db ends.
func (c *comparison) endsBeforeHole(ctx context.Context, p pairing) (bool, error) {
	end := c.Log.Previous(c.since)
	// In a hole, a new leader may have overwritten the entries before it.
	isSameLeader := c.Log.TermAt(end) == c.Log.TermAt(c.Log.Next(c.since))
	if end == 0 || p.inLogFrom != 0 || !isSameLeader || !c.isLogDamaged() {
		return false, nil
	}
	run := c.Log.Between(c.Log.Since(end), end)
	last, found, err := match.LastLandmark(ctx, c.store, run)
	if !found || err != nil {
		return false, err
	}
	writes, err := c.Writes(ctx, c.buckets)
	if err != nil {
		return false, err
	}
	surelyWrote := map[uint64]bool{}
	for _, put := range writes.PutsIn(last.Index, end) {
		if writes.IsCertain(&put) {
			surelyWrote[put.Index] = true
		}
	}
	return c.store.Revision < last.Revision+int64(len(surelyWrote)), nil
}

func (c *comparison) replayFromLastPut(ctx context.Context, p pairing) (answer, error) {
	from, found := c.aligned.LastPoint()
	if c.isShort { // a record from past the log's end may have paired with an earlier copy of its put
		var err error
		if from, found, err = match.LastLandmark(ctx, c.store, c.Log.Between(c.since, c.upTo)); err != nil {
			return unknown, err
		}
	}
	isSure := found && p.inLogFrom != 0 && from.Revision >= p.inLogFrom
	if !isSure || from.Revision < c.state.Compacted {
		return unknown, nil
	}
	return c.replayFrom(ctx, from, true)
}

func (c *comparison) replayOnFinalState(ctx context.Context, p pairing) (answer, error) {
	if c.isShort {
		return unknown, nil
	}
	// Kubernetes' updates fail on a db that lacks their keys, and so would change nothing.
	const expectationsNeeded = 8 // after a restore, a few clients still expect later revisions
	if p.count == 0 && c.aligned.CountExpectedAbove(c.store.Revision, c.upTo) >= expectationsNeeded {
		return endsElsewhere, nil
	}
	maker, err := c.lastPossibleMaker(ctx)
	if err != nil {
		return unknown, err
	}
	// The db's users and alarms hold only since they last changed.
	start := max(maker, c.aligned.Journal.LastGuardChange(c.upTo))
	found, err := c.replayFrom(ctx, match.Point{Revision: c.store.Revision, Index: start}, false)
	if found == endsThere { // the latest possible maker may not be the real one
		found = unknown
	}
	return found, err
}

// hasNewerFreePages reports whether a page outside the tree holds a later revision than
// the db and the log reach by that revision's entry.
func (c *comparison) hasNewerFreePages(ctx context.Context) (bool, error) {
	if c.file == nil || c.file.HasHash || c.Log.Last() == 0 {
		return false, nil
	}
	newer := map[db.Revision]match.Record{}
	err := EachFreed(ctx, c.file, c.check, func(r *db.Record) {
		if r.Main > c.store.Revision && match.IsPut(r) {
			newer[r.Revision] = match.RecordOf(r)
		}
	})
	if len(newer) == 0 || err != nil {
		return false, err
	}
	writes, err := c.Writes(ctx, c.buckets)
	if err != nil {
		return false, err
	}
	landmarks := writes.Locate(slices.SortedFunc(maps.Values(newer), func(a, b match.Record) int { return a.Compare(b.Revision) }))
	if len(landmarks) == 0 {
		return false, nil
	}
	first := landmarks[0]
	if first.Index <= c.index || !c.Log.Covers(c.index, first.Index) {
		return first.Index <= c.index, nil
	}
	made, err := c.Replay(ctx, c.store, c.index, first.Index, replay.Options{Preview: true})
	if err != nil {
		return false, err
	}
	return len(made.Caveats) == 0 && made.Revision < first.Revision, nil
}

// lastPossibleMaker returns the latest entry that can have made the db's revision, or
// where the window starts if none can.
func (c *comparison) lastPossibleMaker(ctx context.Context) (index uint64, err error) {
	index, limit := c.pairedAfter, c.upTo
	if c.store.Revision == c.state.Compacted { // then nothing was written after that compaction was asked for
		limit = c.pairedAfter
		for _, compaction := range c.aligned.Journal.Compactions {
			if compaction.Revision == c.state.Compacted && compaction.Index <= c.upTo {
				limit = compaction.Index
			}
		}
	}
	last := len(c.aligned.Records) - 1
	if last >= 0 && c.aligned.Records[last].Main == c.store.Revision {
		if put := c.aligned.PutOf(last); put != nil {
			index = min(put.Index, limit)
		}
		return index, nil
	}
	// Compaction may have removed the deletion, or nothing was ever written.
	isKeyKnown := c.check.Last.Main == c.store.Revision
	if isKeyKnown && len(c.lastDeleted) == 0 || c.store.Revision == 1 {
		return index, nil
	}
	return index, c.Log.Between(index, limit)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		request.Ops(e, func(op request.Op) {
			deletes := op.Verb == request.Delete && (!isKeyKnown || op.Covers(c.lastDeleted))
			if deletes || op.Verb == request.Revoke {
				index = e.Index
			}
		})
		return nil
	})
}

// replayFrom applies the entries after a point, and compares the revision that they lead to
// with the db's. With isAtPut, the point's own entry is a put that succeeded.
func (c *comparison) replayFrom(ctx context.Context, from match.Point, isAtPut bool) (answer, error) {
	writes, err := c.Log.Count(ctx, from.Index, c.upTo, request.KeyWrites)
	if err != nil {
		return unknown, err
	}
	if writes == c.store.Revision-from.Revision && !c.mayEndInTransaction() { // each made one, which is the usual case
		return endsThere, nil
	}
	start, err := c.stateAt(ctx, from, isAtPut)
	if start == nil || err != nil {
		return unknown, err
	}
	made, err := c.Replay(ctx, start, from.Index, c.upTo, replay.Options{Preview: true})
	switch {
	case err != nil || len(made.Caveats) > 0:
		return unknown, err
	case made.Revision == c.store.Revision:
		isCut := len(made.Added) > 0 && c.check.Last.Main == made.Revision && c.check.Last.Sub < made.Added[len(made.Added)-1].Sub
		if isCut && !c.isShort {
			return endsElsewhere, nil
		}
		return endsThere, nil
	case c.isShort && made.Revision < c.store.Revision: // a db may well be ahead of a log that was cut
		return unknown, nil
	}
	return endsElsewhere, nil
}

// mayEndInTransaction reports whether the db ends with a deletion, and the last put that it has
// applied has no record. An old last leaf can end within the transaction of the two.
func (c *comparison) mayEndInTransaction() bool {
	applied := len(c.aligned.PutsIn(0, c.upTo))
	return len(c.lastDeleted) > 0 && applied > 0 && !c.aligned.IsPaired(applied-1)
}

// stateAt takes the db back to a point. It returns nil unless all that decides a write is
// known there.
func (c *comparison) stateAt(ctx context.Context, at match.Point, isAtPut bool) (*store.Store, error) {
	changes := &c.aligned.Journal
	bucketsAt := c.index
	if !release.SavesIndexAtEachCommit(c.Version) {
		bucketsAt = max(c.index, c.reach)
	}
	// --force-new-cluster can drop an entry that the db has applied.
	wasCut := c.WasForced && c.Log.WasOverwritten(at.Index, c.upTo)
	changesAlarms := changes.ChangesAlarms(at.Index, bucketsAt)
	if wasCut || changes.ChangesAuth(at.Index, bucketsAt) || changesAlarms && !isAtPut {
		return nil, nil
	}
	// A lease that no record names is taken as absent. A put with it then fails, as it must have.
	start, _, err := rewind.Store(ctx, c.store, changes, bucketsAt, at)
	if err != nil || !isAtPut {
		return start, err
	}
	return start, store.SetAlarms(start.Buckets, nil) // any alarm would have refused the put
}
