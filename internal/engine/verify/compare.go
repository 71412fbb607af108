package verify

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// comparison is a db and a window of the log, each read once. The checks only read it.
type comparison struct {
	Witness
	subject
	window

	store   *store.Store
	check   *db.Check
	aligned *match.Alignment
	sketch  *match.Sketch // nil if the whole window is paired
	lineage *lineage
	fates   match.Fates
	// lastDeleted is the key of the last record, if that is a deletion.
	lastDeleted []byte
	// leaseless are the live keys whose lease is not stored.
	leaseless map[uint64]struct{}
	// hasOldTombstone means that a deletion has outlived a finished compaction, as
	// in a page from before it.
	hasOldTombstone bool

	contents map[match.Content]bool // made on first use
}

func (w Witness) compare(ctx context.Context, s subject, win window) (*comparison, error) {
	writes, err := w.pairedWrites(ctx, s, win)
	if err != nil {
		return nil, err
	}
	c := &comparison{Witness: w, subject: s, window: win, leaseless: map[uint64]struct{}{}}
	if win.pairedAfter > win.since {
		if c.sketch, err = match.NewSketch(ctx, w.Log, win.since, win.upTo); err != nil {
			return nil, err
		}
	}
	c.lineage = newLineage(c.lowestRevisionAfter(win.since), s.state.Compacted)
	pairedAbove := c.lowestRevisionAfter(win.pairedAfter)
	survivors := writes.Survivors(win.upTo)
	var records []match.Record
	c.store, c.check, err = s.scan(ctx, func(r *db.Record) error {
		if len(r.Key) == 0 { // the marker of a revision bump
			return nil
		}
		c.note(r)
		if win.since == win.upTo {
			return nil
		}
		survivors.Visit(r)
		if !c.lineage.follows(r) {
			return nil
		}
		record := c.lineage.visit(r)
		if r.Deleted {
			return nil
		}
		if r.Main > pairedAbove {
			records = append(records, record)
		}
		if c.sketch != nil && r.Main > c.lineage.above {
			c.sketch.AddRecord(record.Content, r.Main <= s.state.Compacted)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.aligned = writes.Align(records, win.upTo)
	if !win.isShort { // an entry that is lost may have put the key again
		c.fates = survivors.Fates()
	}
	return c, nil
}

func (w Witness) pairedWrites(ctx context.Context, s subject, win window) (*match.Writes, error) {
	isWholeLog := win.pairedAfter < w.Log.First() && win.reach == w.Log.Last()
	if isWholeLog {
		return w.Writes(ctx, s.buckets)
	}
	return match.ReadWrites(ctx, w.Log.Between(win.pairedAfter, win.reach), s.buckets)
}

// lowestRevisionAfter bounds the revisions that the entries after an index made: an
// entry makes at most one. The db's index may be too low, so it counts to the reach.
func (c *comparison) lowestRevisionAfter(index uint64) int64 {
	if c.revision == 0 {
		return 0
	}
	return c.revision - int64(max(c.index, c.reach)-index)
}

// note looks for the signs that need no log.
func (c *comparison) note(r *db.Record) {
	c.lastDeleted = c.lastDeleted[:0]
	if r.Deleted {
		c.lastDeleted = append(c.lastDeleted, r.Key...)
		c.hasOldTombstone = c.hasOldTombstone || r.Main < c.state.Compacted && !c.state.CompactionPending
	}
	switch {
	case r.Lease != 0 && !store.HasLease(c.buckets, r.Lease):
		c.leaseless[match.KeyHash(r.Key)] = struct{}{}
	case len(c.leaseless) > 0:
		delete(c.leaseless, match.KeyHash(r.Key))
	}
}

// isFromBirth reports whether the paired entries start with the cluster's first.
func (c *comparison) isFromBirth() bool { return c.IsComplete && c.pairedAfter == 0 }

// agreesWithSketch reports whether the older part of a long log needs no closer look.
func (c *comparison) agreesWithSketch() (matched int, agrees bool) {
	matched, agrees = c.sketch.Match(c.aligned.IsGuarded(), c.IsComplete && c.since == 0)
	firstMatched := c.sketch.Records() - matched
	// A sketch has no deletions, and a compaction that is still running has left some unchecked.
	hasOldDeletions := c.hasOldTombstone || c.state.CompactionPending
	isAmiss := hasOldDeletions || len(c.check.Gaps) > 0 || c.lineage.breaksAfter(firstMatched)
	return matched, agrees && !isAmiss && c.judgePairing().inLogFrom != 0
}
