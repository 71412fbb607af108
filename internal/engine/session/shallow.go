package session

import (
	"bytes"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// recentEntries is how far before a db's index its last write is looked for. Only an idle
// cluster logs so many entries without a write to a key.
const recentEntries = 256

// trustFirst takes the best candidate unread, if nothing speaks against it and its end
// agrees with the log.
func (x *examiner) trustFirst(ctx context.Context, c *choice) (bool, error) {
	if len(c.bases) == 0 || len(x.sources) > 1 {
		return false, nil
	}
	b, lastKnown := c.bases[0], x.lastKnownIndex(c.bases)
	if b.Tree == nil || len(b.Tree.Damage)+len(b.File.Damage) > 0 {
		return false, nil
	}
	hasLog := x.log.Last() > 0
	isAheadOfLog := hasLog && b.Index > x.log.Last()
	hasStrangers := len(x.events.knownIDs) > 0 && !slices.ContainsFunc(x.events.knownIDs, b.Tree.State.Roster.Knows)
	if b.Index == 0 || b.Reach < lastKnown || isAheadOfLog || hasStrangers {
		return false, nil
	}
	revision, isSound := b.Tree.LastRevision()
	if !isSound {
		return false, nil
	}
	if hasLog {
		if agrees, err := x.endsWithLastWrite(ctx, b, revision); !agrees || err != nil {
			return false, err
		}
	}
	b.Store = store.FromTree(b.Tree, revision, 0)
	x.applyVersion(b)
	c.best, c.lastKnownIndex = b, lastKnown
	return true, nil
}

// endsWithLastWrite reports whether the last write that a db has applied made its last
// revision, and no other recent write can have. After a lost write, a well-formed tree can
// end long before its consistent index. A sound db fails this test too if its last write
// changed nothing, or was a lease's end. That costs only the time of a full read.
func (x *examiner) endsWithLastWrite(ctx context.Context, b *Base, revision int64) (bool, error) {
	last, found := b.Tree.Find(db.Revision{Main: revision})
	if !found {
		return false, nil
	}
	makers, isLastAMaker := 0, false
	recent := x.log.Between(b.Index-min(b.Index, recentEntries), b.Index)
	err := recent(ctx, request.KeyWrites, func(e *wal.Entry) error {
		isLastAMaker = asksFor(e, &last)
		if isLastAMaker {
			makers++
		}
		return nil
	})
	return isLastAMaker && makers == 1, err
}

// asksFor reports whether an entry spells out the put or the deletion that a record holds.
func asksFor(e *wal.Entry, r *db.Record) (asks bool) {
	request.Ops(e, func(op request.Op) {
		deletes := r.Deleted && op.Verb == request.Delete && op.Covers(r.Key)
		puts := !r.Deleted && op.Verb == request.Put && bytes.Equal(op.Key, r.Key) && bytes.Equal(op.Value, r.Value)
		asks = asks || deletes || puts
	})
	return asks
}
