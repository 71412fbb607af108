package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// comparison is a db and the log, each read once. The checks only read it.
type comparison struct {
	Witness
	keys    index.Index
	store   *store.Store
	check   *db.Check
	buckets db.Buckets
	state   db.State
	// file is nil for records that are not one tree.
	file *db.File
	// index is the last entry that the db has applied. isTied means that it claims to have
	// had its last revision there.
	index  uint64
	isTied bool
	// hasHash means that a checksum shows the file unchanged since it was saved.
	hasHash bool
	// finished is the mark of the last compaction that has run to its end, or zero.
	finished int64

	// The log holds the entries in (since, upTo], which the db has applied, and goes on to reach.
	since, upTo, reach uint64
	// journal is of that run.
	journal *journal.Journal

	// lastDeleted is the key of the last record, if that is a deletion.
	lastDeleted []byte
	objects     objectTrace

	// landmarks are the trusted ones, each made by a put.
	landmarks []match.Landmark
	timeline  *match.Timeline
	// chain is the landmarks that the db has when its index is ignored.
	chain []match.Landmark
}

func (w Witness) newComparison(buckets db.Buckets, applied uint64) *comparison {
	c := &comparison{Witness: w, buckets: buckets, state: buckets.State(), index: applied, upTo: min(applied, w.Log.Last())}
	c.since, c.reach = w.Log.Since(c.upTo), w.Log.Reach(c.upTo)
	c.keys.Records = index.NewRecords(w.Scratch)
	return c
}

// isShort reports whether the db has applied more than the log holds.
func (c *comparison) isShort() bool { return c.index > c.upTo }

// lastPut returns the last landmark, if the log leads from there as far as it holds applied entries.
func (c *comparison) lastPut() (_ match.Point, found bool) {
	if n := len(c.landmarks); n > 0 && c.landmarks[n-1].Index > c.since {
		return c.landmarks[n-1].Point, true
	}
	return match.Point{}, false
}

// add takes the db's next record.
func (c *comparison) add(r *db.Record) {
	c.keys.Records.Add(r)
	c.objects.visit(r)
	c.lastDeleted = c.lastDeleted[:0]
	if r.Deleted {
		c.lastDeleted = append(c.lastDeleted, r.Key...)
	}
}

// judgeDamaged says only whether a tree that has lost pages goes with the log. Salvage checks
// its records, with those of the other pages.
func (c *comparison) judgeDamaged(ctx context.Context, report *Report) error {
	if c.state.Index == 0 {
		return nil // without its index, nothing in it can be compared with the log
	}
	pairs, err := match.Pairs(ctx, c.keys)
	if err != nil {
		return err
	}
	report.Paired, report.SpansPuts = len(match.Before(pairs, match.Point{Index: c.index})), c.spansPuts()
	if report.Paired == 0 {
		report.Belongs, err = c.endsLater(ctx, match.Chain(pairs))
	}
	report.WrongIndex = report.Belongs
	return err
}

func (c *comparison) spansPuts() bool { return c.keys.Writes.HasPuts(c.since, c.upTo) }

// judge fills in the rest of a report.
func (c *comparison) judge(ctx context.Context, report *Report) error {
	var pairs []match.Landmark
	var malformed []db.Revision
	group, reading := errgroup.WithContext(ctx)
	group.Go(panics.Guarded(func() (err error) {
		pairs, err = c.tie(reading)
		return err
	}))
	group.Go(panics.Guarded(func() (err error) {
		malformed, err = c.objects.findMalformed(reading, c.keys.Records, c.DecodeObject)
		return err
	}))
	if err := group.Wait(); err != nil {
		return err
	}
	found, err := c.readStories(ctx, malformed)
	if err != nil {
		return err
	}
	report.Paired, report.SpansPuts, report.Undecodable = found.paired, c.spansPuts(), sortFaults(found.undecodable)
	report.UnprovenFrom, report.UnconfirmedFrom = c.unprovenFrom(found), c.unconfirmedFrom()
	report.Leaseless = found.leaseless
	if len(c.check.Gaps) > 0 {
		report.BrokenByGaps, found.Broken, found.Skipped = found.Broken, nil, nil
	}
	if found.leftoverAt != 0 && report.OldLeaf == nil {
		detail := fmt.Sprintf("a leaf holds a record that the compaction of revision %d had removed", c.finished)
		report.OldLeaf = &OldLeaf{Offset: found.leftoverAt, Detail: detail}
	}

	c.chain = match.Chain(pairs)
	endsLater, err := c.endsLater(ctx, c.chain)
	if err != nil {
		return err
	}
	report.Belongs = endsLater && len(c.landmarks) == 0
	report.Verdict, err = c.verdict(ctx, found, endsLater, report.Freed)
	return err
}

// tie makes the timeline. It also returns all the pairs, even those that contradict the db's index.
func (c *comparison) tie(ctx context.Context) (pairs []match.Landmark, err error) {
	c.journal = &c.keys.Writes.Journal
	if c.since >= c.Log.First() || c.reach < c.Log.Last() {
		if c.journal, err = c.Log.Journal(ctx, c.since, c.reach); err != nil {
			return nil, err
		}
	}
	if pairs, err = match.Pairs(ctx, c.keys); err != nil {
		return nil, err
	}
	end := match.Point{Index: c.index}
	if c.isTied {
		end.Revision = c.store.Revision
	}
	setting := c.Setting(c.keys.Writes, c.buckets, end)
	c.landmarks = setting.Trusted(match.Before(pairs, end))
	c.timeline, err = match.NewTimeline(setting, c.landmarks).Refine(ctx, c.keys)
	return pairs, err
}

// readStories applies the rules to each key, and then looks for the puts of the records that have none.
func (c *comparison) readStories(ctx context.Context, malformed []db.Revision) (*findings, error) {
	rules := newRules(c.timeline, c.keys.Writes, c.index)
	rules.mark, rules.finished, rules.revision = c.state.Compacted, c.finished, c.store.Revision
	rules.buckets, rules.malformed = c.buckets, malformed
	parts, err := index.InParts(ctx, c.keys, func(ctx context.Context, part index.Index) (*findings, error) {
		found := &findings{}
		return found, part.Stories(ctx, func(s *index.Story) error {
			rules.check(s, found)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	found := parts[0]
	for _, later := range parts[1:] {
		found.add(later)
	}
	if c.hasHash {
		found.Malformed = nil
	}
	return found, c.traceSuspects(ctx, c.keys, found)
}

// verdict asks a stronger check only where a weaker has left room for it.
func (c *comparison) verdict(ctx context.Context, found *findings, endsLater bool, freed Copies) (Verdict, error) {
	isWhole := len(c.check.Gaps) == 0 && c.isTied
	if isWhole {
		verdict, isDecided, err := c.judgeByWholeLog(ctx, found)
		if isDecided && verdict.Agrees() && err == nil { // a replay does not give 3.4's auth revision
			verdict.WrongBucket, verdict.Repairs, err = c.judgeAuth(ctx)
		}
		if isDecided || err != nil {
			return verdict, err
		}
	}
	if endsLater {
		return Verdict{WrongIndex: true}, nil
	}
	verdict := c.judgeRecords(found)
	if isWhole {
		misplaced, err := c.judgePlace(ctx, found, verdict, freed)
		if misplaced.IsForeignOrMisplaced() || err != nil {
			return misplaced, err
		}
	}
	var err error
	verdict.WrongBucket, verdict.Repairs, err = c.judgeBuckets(ctx, found)
	return verdict, err
}

// judgeRecords leaves out the findings that follow from others, and orders the rest.
func (c *comparison) judgeRecords(found *findings) Verdict {
	v := found.Verdict
	slices.Sort(v.Unexplained)
	// A record whose key has changed also breaks that key's lineage and hides its put.
	if len(v.Corrupt) > 0 {
		return Verdict{Corrupt: sortFaults(v.Corrupt), Unexplained: v.Unexplained}
	}
	// A record that no entry explains may be a put's own, changed beyond recognition.
	if len(v.Unexplained)+len(v.Unconfirmed) > 0 {
		v.Missing = nil
	}
	for _, key := range v.Missing {
		v.Skipped = append(v.Skipped, key.Index)
	}
	if len(v.Skipped) == 0 {
		v.Skipped = c.timeline.Shortfalls()
	}
	slices.Sort(v.Skipped)
	v.Skipped = slices.Compact(v.Skipped)
	v.Broken, v.Unconfirmed, v.Malformed = sortFaults(v.Broken), sortFaults(v.Unconfirmed), sortFaults(v.Malformed)
	slices.SortFunc(v.Missing, func(a, b WrongKey) int { return cmp.Compare(a.Index, b.Index) })
	slices.SortFunc(v.Resurrected, func(a, b WrongKey) int { return a.Compare(b.Revision) })
	return v
}
