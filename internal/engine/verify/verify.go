package verify

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// defaultPairedBytes is how much of a long log is paired while nothing is amiss.
// The rest is only sketched. It holds a few thousand of Kubernetes' writes.
const defaultPairedBytes = 8 << 20

// Witness is the log that dbs are compared with, and what it takes to replay it.
type Witness struct {
	Log *raftlog.Log
	raftlog.Origin
	Version cluster.Version
	Scratch *scratch.Space
	// PairedBytes, if set, replaces how much of a long log is paired.
	PairedBytes int64
	// Whole keeps the writes of the whole log, once they have been read.
	Whole *WholeLog
}

// WholeLog is a cache. A damaged db, its previous commit and salvage all need the same writes.
// Its zero value is empty.
type WholeLog struct{ writes *match.Writes }

// Writes returns those of the whole log.
func (w Witness) Writes(ctx context.Context, buckets db.Buckets) (*match.Writes, error) {
	if w.Whole.writes == nil {
		writes, err := match.ReadWrites(ctx, w.Log.Between(0, w.Log.Last()), buckets)
		if err != nil {
			return nil, err
		}
		w.Whole.writes = writes
	}
	return w.Whole.writes.For(buckets), nil
}

// Replay applies the entries in (after, upTo] to a store.
func (w Witness) Replay(ctx context.Context, base *store.Store, after, upTo uint64, options replay.Options) (*replay.Result, error) {
	options.Version, options.Scratch = w.Version, w.Scratch
	return replay.Run(ctx, base, w.Log.Between(after, upTo), options)
}

// subject is a db to be checked, apart from its file.
type subject struct {
	buckets db.Buckets
	state   db.State
	// index is the last entry that it has applied.
	index uint64
	// revision is the one that it seems to end at, or zero if that cannot be seen.
	revision int64
	// isDamaged means that the metadata buckets are not whole.
	isDamaged bool
	// file is nil for records that are not one tree.
	file *db.File
	scan scanner
	// holesPassed counts the later runs of the log, if this is only the part of a db before them.
	holesPassed int
}

// scanner visits the records of a subject, and returns them as a store.
type scanner func(context.Context, store.Visit) (*store.Store, *db.Check, error)

// scanOf is the scanner of records that are not one tree. It shows each to see as well.
func scanOf(records *store.Store, gaps []db.Gap, see store.Visit) scanner {
	return func(ctx context.Context, visit store.Visit) (*store.Store, *db.Check, error) {
		check := &db.Check{Gaps: gaps}
		return records, check, records.Scan(ctx, func(r *db.Record) error {
			check.Last = r.Revision
			if err := see(r); err != nil {
				return err
			}
			return visit(r)
		})
	}
}

// Tree reads every page and record of a commit that has applied the log up to an
// index. It shows each record to see once, which spares the caller a second read.
func (w Witness) Tree(ctx context.Context, tree *db.Tree, index uint64, see store.Visit) (*Report, error) {
	s := subject{file: tree.File, buckets: tree.Buckets, state: tree.State, index: index, isDamaged: slices.ContainsFunc(tree.Damage, CostsData)}
	if revision, isSound := tree.LastRevision(); isSound {
		s.revision = revision
	}
	trace := newCompactionTrace(tree.Buckets)
	scans := 0
	s.scan = func(ctx context.Context, visit store.Visit) (*store.Store, *db.Check, error) {
		scans++
		check, err := store.ScanTree(ctx, "checking the db", tree, func(r *db.Record) error {
			if scans == 1 {
				trace.visit(r)
				if err := see(r); err != nil {
					return err
				}
			}
			return visit(r)
		})
		if err != nil {
			return nil, nil, err
		}
		return store.FromTree(tree, max(1, check.Last.Main, tree.State.Compacted), len(check.Gaps)), check, nil
	}

	var report *Report
	hashMatches := true
	group, ctx := errgroup.WithContext(ctx)
	group.Go(panics.Guarded(func() (err error) {
		report, err = w.check(ctx, s)
		return err
	}))
	if tree.File.HasHash {
		group.Go(panics.Guarded(func() (err error) {
			hashMatches, err = tree.File.HashMatches(ctx)
			return err
		}))
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	report.HashMismatch = !hashMatches
	report.Check.Damage = append(report.Check.Damage, missingBuckets(tree)...)
	report.Damage = slices.DeleteFunc(slices.Concat(tree.Damage, report.Check.Damage), func(d db.Damage) bool { return !CostsData(d) })
	if len(report.Check.Gaps) == 0 {
		report.OldLeaf = trace.oldLeaf()
	}
	return report, nil
}

// Pooled is records that were put together from several places.
type Pooled struct {
	*store.Store
	// Index is the last entry that they have applied.
	Index uint64
	// Gaps are where some may be missing.
	Gaps []db.Gap
}

// Pool is Tree for pooled records. It pairs all of the log, however long.
func (w Witness) Pool(ctx context.Context, p Pooled, see store.Visit) (*Report, error) {
	s := subject{buckets: p.Buckets, state: p.Buckets.State(), index: p.Index, revision: p.Revision}
	s.scan = scanOf(p.Store, p.Gaps, see)
	c, err := w.compare(ctx, s, w.windowOf(s))
	if err != nil {
		return nil, err
	}
	return c.report(ctx)
}

// check first tries the quick comparison that a long log needs, and pairs all of it
// only if that shows anything.
func (w Witness) check(ctx context.Context, s subject) (*Report, error) {
	window := w.windowOf(s)
	if quick, isLong := w.shorten(window); isLong {
		c, err := w.compare(ctx, s, quick)
		if err != nil {
			return nil, err
		}
		if matched, agrees := c.agreesWithSketch(); agrees {
			report, err := c.report(ctx)
			if err != nil || report.Agrees() {
				report.Paired = matched
				return report, err
			}
		}
	}
	c, err := w.compare(ctx, s, window)
	if err != nil {
		return nil, err
	}
	return c.report(ctx)
}

// window is the unbroken run of the log that a db is compared with.
type window struct {
	// The db has applied the entries in (since, upTo]. The log goes on to reach.
	since, upTo, reach uint64
	// pairedAfter is where pairing starts. The entries before it are only sketched.
	pairedAfter uint64
	// isShort means that the db has applied more than the log holds.
	isShort bool
}

func (w Witness) windowOf(s subject) window {
	upTo := min(s.index, w.Log.Last())
	since := w.Log.Since(upTo)
	return window{since: since, upTo: upTo, reach: w.Log.Reach(upTo), pairedAfter: since, isShort: s.index > upTo}
}

// shorten leaves the older part of a long window to the sketch.
func (w Witness) shorten(whole window) (quick window, isLong bool) {
	limit := w.PairedBytes
	if limit == 0 {
		limit = defaultPairedBytes
	}
	parts := uint64(w.Log.Bytes(whole.since, whole.upTo) / limit)
	if parts < 2 || whole.isShort {
		return whole, false
	}
	quick = whole
	quick.pairedAfter = whole.upTo - (whole.upTo-whole.since)/parts
	return quick, true
}

// report draws the conclusions of a comparison. Each check gives its own answer, and
// a stronger one is asked only where a weaker has left room for it.
func (c *comparison) report(ctx context.Context) (*Report, error) {
	report := &Report{Store: c.store, Check: c.check}
	if c.state.Index == 0 && c.isDamaged {
		return report, nil // without its index, nothing in it can be compared with the log
	}
	paired := c.judgePairing()
	report.Paired = paired.count
	report.SpansPuts = len(c.aligned.Puts) > 0 && c.aligned.Puts[0].Index <= c.upTo
	report.MaybeDeleted = c.fates.MaybeDeleted
	report.UnprovenFrom = c.unprovenFrom()
	if len(c.check.Gaps) > 0 {
		report.BrokenByGaps = c.lineage.breaksFrom(1)
	}

	var err error
	// Pairing fails for a db that is older than the log, which is usual for a backup.
	// It also fails if a restore has reset the index, and then the log did write the records.
	if paired.count == 0 && !c.isShort && c.Log.Last() > c.index {
		if report.Belongs, err = c.belongs(ctx, c.store, c.index); err != nil {
			return nil, err
		}
	}
	report.Verdict, err = c.verdict(ctx, paired, report.Belongs)
	return report, err
}

func (c *comparison) verdict(ctx context.Context, paired pairing, belongs bool) (Verdict, error) {
	isWhole := len(c.check.Gaps) == 0 && !c.isDamaged
	if isWhole {
		verdict, isDecided, err := c.judgeByWholeLog(ctx)
		if isDecided && verdict.Agrees() && err == nil { // a replay does not give 3.4's auth revision
			verdict.WrongBucket, verdict.Repairs, err = c.judgeAuth(ctx, paired)
		}
		if isDecided || err != nil {
			return verdict, err
		}
	}
	misplaced := c.judgePlace(paired, belongs)
	if misplaced.Foreign != "" { // or an old page is in place of its top, and the rest lies beside it
		if isCutShort, err := c.hasNewerFreePages(ctx); isCutShort || err != nil {
			return Verdict{WrongIndex: isCutShort}, err
		}
	}
	if misplaced.IsForeignOrMisplaced() {
		return misplaced, nil
	}
	verdict, err := c.judgeRecords(ctx, paired, isWhole)
	if err != nil || c.isDamaged {
		return verdict, err
	}
	if isWhole {
		// A replay on changed records proves nothing about the index.
		mayReplay := len(verdict.Corrupt)+len(verdict.Broken) == 0
		isWrong, err := c.hasWrongIndex(ctx, paired, mayReplay)
		if isWrong || err != nil {
			return Verdict{WrongIndex: isWrong}, err
		}
	}
	verdict.WrongBucket, verdict.Repairs, err = c.judgeBuckets(ctx, paired, isWhole)
	return verdict, err
}

// judgeRecords gathers what is wrong with single records of a db that is in its place.
func (c *comparison) judgeRecords(ctx context.Context, paired pairing, isWhole bool) (Verdict, error) {
	earlier, err := c.judgeEarlierRuns(ctx, paired)
	if err != nil {
		return Verdict{}, err
	}
	before, err := c.judgeBeforeHole(ctx, isWhole)
	if err != nil {
		return Verdict{}, err
	}
	verdict := Verdict{
		Corrupt:     sortFaults(slices.Concat(before.Corrupt, earlier.corrupt, paired.corrupt)),
		Unconfirmed: before.Unconfirmed,
		Unexplained: slices.Concat(earlier.unexplained, paired.unexplained),
	}
	// A record whose key has changed also breaks that key's lineage and hides its put.
	if len(verdict.Corrupt) > 0 {
		return verdict, nil
	}
	unconfirmed, err := c.judgeLookalikes(ctx, slices.Concat(earlier.lookalikes, paired.lookalikes))
	if err != nil {
		return Verdict{}, err
	}
	verdict.Unconfirmed = sortFaults(slices.Concat(verdict.Unconfirmed, unconfirmed))
	verdict.Resurrected = c.fates.Deleted
	verdict.Missing = slices.Concat(before.Missing, c.missingKeys(paired))
	verdict.Skipped = slices.Clone(paired.skipped)
	for _, key := range verdict.Missing {
		verdict.Skipped = append(verdict.Skipped, key.Index)
	}
	slices.Sort(verdict.Skipped)
	verdict.Skipped = slices.Compact(verdict.Skipped)
	if isWhole {
		verdict.Broken = sortFaults(slices.Concat(paired.changedKept, c.lineage.breaksFrom(paired.inLogFrom)))
	}
	return verdict, nil
}

// missingKeys returns the keys that the log leaves newer than the db has them.
func (c *comparison) missingKeys(paired pairing) (missing []MissingKey) {
	// A record that no entry explains may be the put's own, changed beyond recognition.
	if c.isShort || len(paired.unexplained) > 0 {
		return nil
	}
	for _, put := range c.aligned.Unrecorded(c.upTo) {
		if !c.holds(put.Content) {
			missing = append(missing, MissingKey{put.Name, put.Index})
		}
	}
	for _, record := range c.fates.Replaced {
		if !slices.ContainsFunc(missing, func(key MissingKey) bool { return key.Name == record.Name }) {
			missing = append(missing, MissingKey{record.Name, record.EndedBy})
		}
	}
	return missing
}

// holds reports whether a record near the log has this content, paired or not.
func (c *comparison) holds(content match.Content) bool {
	if c.contents == nil {
		c.contents = make(map[match.Content]bool, len(c.aligned.Records))
		for _, r := range c.aligned.Records {
			c.contents[r.Content] = true
		}
	}
	return c.contents[content]
}
