package verify

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A lost write can leave a well-formed tree that ends early, even one with no record
// that the log made. The consistent index lies in another page, so it does not tell.
//
// The test is a replay. Take a point that the db surely passed, and apply the entries
// from there to its index. They must end at the db's own revision. The point is its
// last record whose entry is known. Failing that, it is the db as it stands, after the
// last entry that can have made its revision: all later entries must change nothing.

// endsElsewhere reports whether the db's records end at another entry than its index.
func (c *comparison) endsElsewhere(ctx context.Context, p pairing) (bool, error) {
	if c.since == c.upTo {
		return false, nil
	}
	from, found := c.aligned.LastPoint()
	isSure := found && p.inLogFrom != 0 && from.Revision >= p.inLogFrom
	if isSure && from.Revision >= c.state.Compacted {
		return c.replaysOtherwise(ctx, from, from.Index)
	}
	if c.isShort {
		return false, nil
	}
	// Kubernetes' updates fail on a db that lacks their keys, and so would change nothing.
	const expectationsNeeded = 8 // after a restore, a few clients still expect later revisions
	if p.count == 0 && c.aligned.CountExpectedAbove(c.store.Revision, c.upTo) >= expectationsNeeded {
		return true, nil
	}
	index, err := c.lastPossibleMaker(ctx)
	if err != nil {
		return false, err
	}
	return c.replaysOtherwise(ctx, match.Point{Revision: c.store.Revision, Index: index}, 0)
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
		request.Ops(e, func(op *request.Op) {
			deletes := op.Verb == request.Delete && (!isKeyKnown || op.Covers(c.lastDeleted))
			if deletes || op.Verb == request.Revoke {
				index = e.Index
			}
		})
		return nil
	})
}

// replaysOtherwise reports whether the entries after a point surely lead to another
// revision than the db's. Succeeded is an entry at that point that took effect, or zero.
func (c *comparison) replaysOtherwise(ctx context.Context, from match.Point, succeeded uint64) (bool, error) {
	writes, err := c.Log.Count(ctx, from.Index, c.upTo, request.KeyWrites)
	if err != nil || writes == c.store.Revision-from.Revision { // each made one, which is the usual case
		return false, err
	}
	start, canReplay, err := c.stateAt(ctx, from, succeeded)
	if err != nil || !canReplay {
		return false, err
	}
	made, err := c.Replay(ctx, start, from.Index, c.upTo, replay.Options{Preview: true})
	if err != nil || len(made.Caveats) > 0 {
		return false, err
	}
	if !c.isShort {
		return made.Revision != c.store.Revision, nil
	}
	// A db may well be ahead of a log that was cut, but not behind it.
	differing, _, err := replay.Differences(ctx, c.store, made.Added, from.Revision)
	return len(differing) == 0 && made.Revision > c.store.Revision, err
}

// stateAt takes the db back to a point, if all that decides a write is known there.
func (c *comparison) stateAt(ctx context.Context, at match.Point, succeeded uint64) (_ *store.Store, isKnown bool, err error) {
	changes := &c.aligned.Journal
	bucketsAt := c.index
	if !release.SavesIndexAtEachCommit(c.Version) {
		bucketsAt = max(c.index, c.reach)
	}
	alarmChanged := changes.LastAlarmChange()
	changesAlarm := alarmChanged > at.Index && (alarmChanged <= bucketsAt || !slices.Equal(changes.Alarms(c.state.Alarms, bucketsAt, at.Index), c.state.Alarms))
	// --force-new-cluster can drop an entry that the db has applied.
	if changesAlarm || changes.ChangesAuth(at.Index, bucketsAt) || c.Log.WasOverwritten(at.Index, c.upTo) && c.WasForced {
		return nil, false, nil
	}
	// A lease that no record names is taken as absent. A put with it then fails, as it must have.
	start, _, err := rewind.Store(ctx, c.store, changes, bucketsAt, at)
	if err != nil {
		return nil, false, err
	}
	if succeeded != 0 {
		err = rewind.Auth(ctx, start.Buckets, c.Log, succeeded)
	}
	return start, true, err
}
