package salvage

import (
	"context"
	"errors"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A gap before the first anchor may still lie within the log. But the state before it is
// not known in full, since compaction has removed the records that were replaced later.
//
// Often the log shows that the gap can hold nothing that is still needed. Otherwise the
// entries between the landmarks on either side are replayed on a guess of that state. The
// result is taken only if it has the same key at every revision that is left. The values
// are then the log's, but the versions rest on the guess.

// maxRefills bounds the replays, each of which reads the records before its gap.
const maxRefills = 8

// window is a stretch of the log from one landmark to the next.
type window struct {
	from, to match.Point
}

// isOpen reports whether no landmark ends it, so that its last revision is not known.
func (w window) isOpen() bool { return w.to.Revision == math.MaxInt64 }

func (w window) holds(g gap) bool {
	isOpenEnd := g.Before == db.Revision{}
	return w.from.Revision <= g.wholeUpTo && g.resumesAt <= w.to.Revision+1 && !isOpenEnd
}

func (s *salvager) isClosed(g gap) bool {
	return slices.ContainsFunc(s.closed, func(w window) bool { return w.holds(g) })
}

// windowAround returns the shortest stretch of unbroken log that made all of a gap.
func (s *salvager) windowAround(g gap) (w window, found bool) {
	before := s.landmarkFrom(g.wholeUpTo+2) - 1
	if before < 0 {
		return w, false
	}
	w.from = pointsOf(s.landmarks[before])[0].Point
	w.to = match.Point{Revision: math.MaxInt64, Index: s.Log.Reach(w.from.Index)}
	if after := s.landmarkFrom(g.resumesAt); after < len(s.landmarks) {
		w.to = s.landmarks[after].Point
	}
	return w, s.Log.Covers(w.from.Index, w.to.Index)
}

// refill closes the old gaps that the log can close, and says whether there were any.
func (s *salvager) refill(ctx context.Context, a *anchored) (isAmended bool, err error) {
	gaps := a.oldGaps()
	if a.first.tie != byLog { // the log may still lead from a landmark below the mark to above it
		gaps = a.gaps
	}
	var lastOf map[uint64]int64
	for _, g := range gaps {
		w, found := s.windowAround(g)
		if !found || s.tried[w] || s.isClosed(g) {
			continue
		}
		if lastOf == nil {
			lastOf = a.lastOldRevisions()
		}
		suspects, err := s.suspects(ctx, a, w, lastOf)
		if err != nil {
			return false, err
		}
		if !g.isHole && len(suspects) == 0 && g.resumesAt <= a.mark+1 {
			s.closed, isAmended = append(s.closed, w), true
			continue
		}
		if len(s.tried) == maxRefills {
			continue
		}
		s.tried[w] = true
		isFilled, err := s.fill(ctx, a, w)
		if err != nil {
			return false, err
		}
		isAmended = isAmended || isFilled
	}
	return isAmended, nil
}

// lastOldRevisions returns each key's last revision at or below the mark.
func (s *sifted) lastOldRevisions() map[uint64]int64 {
	last := map[uint64]int64{}
	for i := range s.after(s.mark) {
		if c := s.copyOf(i); !c.is(isUnreadable) {
			last[c.key] = c.main
		}
	}
	return last
}

// suspects returns the puts of a window that may have left a record that is still needed
// and was not found. Such a put may also have failed.
func (s *salvager) suspects(ctx context.Context, a *anchored, w window, lastOf map[uint64]int64) (suspects []*match.Put, err error) {
	found := map[match.Content]bool{}
	to := len(a.records)
	if !w.isOpen() {
		to = a.after(w.to.Revision)
	}
	err = a.scan(ctx, a.after(w.from.Revision), to, every, func(r *db.Record) error {
		found[match.ContentOf(r)] = true
		return nil
	})
	compactedUpTo := s.lastCompactedEntry()
	isAccounted := map[uint64]bool{} // by a later put of the window
	for _, put := range slices.Backward(s.writes.PutsIn(w.from.Index, w.to.Index)) {
		isReplaced := lastOf[put.Key] >= w.to.Revision || isAccounted[put.Key]
		switch {
		case found[put.Content]:
			isAccounted[put.Key] = put.Index <= compactedUpTo
		case !isReplaced && !s.writes.MayDelete([]byte(put.Name), put.Lease, put.Index, compactedUpTo):
			suspects = append(suspects, &put)
		}
	}
	return suspects, err
}

// fill replays a window on each guess of the state before it, until one agrees.
func (s *salvager) fill(ctx context.Context, a *anchored, w window) (bool, error) {
	guesses, err := s.guesses(ctx, a, w)
	if err != nil {
		return false, err
	}
	for _, guess := range guesses {
		made, err := s.Replay(ctx, guess, w.from.Index, w.to.Index, replay.Options{Preview: true})
		if err != nil {
			return false, err
		}
		endsRight := made.Revision == w.to.Revision || w.isOpen() && made.Revision >= max(a.mark, a.lastRevision())
		agrees, err := a.hasSameKeys(made.Added, w.from.Revision, made.Revision)
		if err != nil {
			return false, err
		}
		if endsRight && agrees {
			return true, s.adopt(a, w, made)
		}
	}
	return false, nil
}

// guesses returns the likely states before a window, the likeliest first. They differ in
// the keys whose last record a leaf shows to be gone: those were deleted either before
// the window or after its start.
func (s *salvager) guesses(ctx context.Context, a *anchored, w window) ([]*store.Store, error) {
	m, err := s.metadataAt(ctx, point{Point: w.from})
	if err != nil {
		return nil, err
	}
	for _, id := range m.unproved {
		store.PutLease(m.buckets, db.Lease{ID: id, TTL: rewind.UnknownTTL})
	}
	if err := rewind.Auth(ctx, m.buckets, s.Log, w.from.Index+1); err != nil {
		return nil, err
	}
	end := a.after(w.from.Revision)
	stateOf := func(wanted func(int) bool) *store.Store {
		return store.New(m.buckets, w.from.Revision, func(ctx context.Context, visit store.Visit) error {
			return a.scan(ctx, 0, end, wanted, visit)
		})
	}
	all := stateOf(every)
	unspanned := stateOf(func(i int) bool { return a.fates[i]&(isSpanned|isUnlinked) == 0 || a.copyOf(i).is(isDeletion) })
	expected, err := s.expectedRecords(ctx, a, w)
	if err != nil {
		return nil, err
	}
	guesses := []*store.Store{all, unspanned}
	if s.bounds.compactedBy == forever { // the db may never have seen the compaction
		slices.Reverse(guesses)
	}
	if len(expected) > 0 {
		guesses = append(guesses, all.With(expected))
	}
	return guesses, nil
}

// expectedRecords stands in for the records that compaction has removed, where the first
// write to their key names their revision, as each of Kubernetes' updates does.
func (s *salvager) expectedRecords(ctx context.Context, a *anchored, w window) ([]store.Ref, error) {
	spool := store.NewSpool(s.Scratch)
	isWritten := map[string]bool{}
	err := s.Log.Between(w.from.Index, w.to.Index)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		p, isConditional := request.PreconditionOf(e)
		isOld := isConditional && p.Revision > 1 && p.Revision <= w.from.Revision
		if isOld && !isWritten[string(p.Key)] && !a.hasRevision(p.Revision) {
			const lastSub = math.MaxUint32 // after any real record of that revision
			revision := db.Revision{Main: p.Revision, Sub: lastSub - int64(len(spool.Refs))}
			spool.Add(revision, false, &mvccpb.KeyValue{Key: p.Key, CreateRevision: p.Revision, ModRevision: p.Revision, Version: 1})
		}
		request.Ops(e, func(op request.Op) {
			if op.Verb == request.Put || op.Verb == request.Delete {
				isWritten[string(op.Key)] = true
			}
		})
		return nil
	})
	slices.SortFunc(spool.Refs, func(a, b store.Ref) int { return a.Compare(b.Revision) })
	return spool.Refs, errors.Join(err, spool.Err())
}

func (h *history) hasRevision(revision int64) bool {
	i := h.find(db.Revision{Main: revision})
	return i < len(h.records) && h.copyOf(i).main == revision && !h.copyOf(i).is(isUnreadable)
}

// hasSameKeys reports whether a replay made each put in (after, upTo] that the pages hold.
// Deletions do not count, as their number within a revision depends on the guess.
func (h *history) hasSameKeys(made []store.Ref, after, upTo int64) (bool, error) {
	var reader store.RefReader
	for i := h.after(after); i < h.after(upTo); i++ {
		c := h.copyOf(i)
		if c.is(isUnreadable | isDeletion) {
			continue
		}
		ref, found := store.FindRef(made, c.revision())
		if !found || ref.Deleted {
			return false, nil
		}
		r, err := reader.Read(ref)
		if err != nil || match.KeyHash(r.Key) != c.key {
			return false, err
		}
	}
	return true, nil
}

// adopt pools the records that only the replay has.
func (s *salvager) adopt(a *anchored, w window, made *replay.Result) error {
	for _, ref := range made.Added {
		i := a.find(ref.Revision)
		if i < len(a.records) && a.copyOf(i).revision() == ref.Revision && !a.copyOf(i).is(isUnreadable) {
			continue
		}
		if err := s.addRemade(ref); err != nil {
			return err
		}
		s.guessed[ref.Revision] = true
	}
	if w.isOpen() {
		w.to.Revision = made.Revision
		s.unwitnessed = &w
		s.commitEnds[made.Revision] = true
	}
	s.closed = append(s.closed, w)
	s.replayed = append(s.replayed, w)
	return nil
}
