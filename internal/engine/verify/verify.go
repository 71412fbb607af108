package verify

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Witness is the log that dbs are compared with, and what it takes to replay it.
type Witness struct {
	Log *raftlog.Log
	raftlog.Origin
	Version cluster.Version
	Scratch *scratch.Space
	// DecodeObject may be nil.
	DecodeObject ObjectDecoder
	// Writes returns the index of the log. It is built once, on the first call.
	Writes func(context.Context) (*index.Writes, error)
}

// Replay applies the entries in (after, upTo] to a store.
func (w Witness) Replay(ctx context.Context, base *store.Store, after, upTo uint64, options replay.Options) (*replay.Result, error) {
	options.Version, options.Scratch = w.Version, w.Scratch
	return replay.Run(ctx, base, w.Log.Between(after, upTo), options)
}

// ReplayInParts is Replay for a stretch of any length. A replay holds every key that it writes in
// memory, so it starts anew after so many, at the cost of another read of the store.
func (w Witness) ReplayInParts(ctx context.Context, base *store.Store, after, upTo uint64, options replay.Options) (*replay.Result, error) {
	const recordsInAPart = 100_000
	writes, err := w.Writes(ctx)
	if err != nil {
		return nil, err
	}
	all := &replay.Result{Store: base.Clone()}
	for after < upTo {
		end := after
		for records := 0; end < upTo && records < recordsInAPart; end++ {
			records += max(int(writes.Entry(end+1).Records), 1)
		}
		part, err := w.Replay(ctx, all.Store, after, end, options)
		if err != nil {
			return nil, err
		}
		all.Store, after = part.Store, end
		all.Added, all.Caveats = append(all.Added, part.Added...), append(all.Caveats, part.Caveats...)
	}
	return all, nil
}

// Index puts the records of a store beside the log. The caller closes its Records.
func (w Witness) Index(ctx context.Context, s *store.Store) (x index.Index, err error) {
	if x.Writes, err = w.Writes(ctx); err != nil {
		return x, err
	}
	x.Records, err = index.ReadRecords(ctx, s, w.Scratch)
	return x, err
}

// Setting returns what a timeline needs to know of the log and of a db's buckets.
func (w Witness) Setting(writes *index.Writes, buckets db.Buckets, end match.Point) match.Setting {
	return match.Setting{Guards: match.GuardsOf(writes, buckets), Origin: w.Origin, Commit: w.Log.Commit, End: end}
}

// Subject is a commit to be checked.
type Subject struct {
	*db.Tree
	// Index is the last entry that it has applied.
	Index uint64
	// IsHotCopy means that the file was copied while etcd wrote to it. Its free pages may then be torn.
	IsHotCopy bool
	// Records, if set, is an empty index that the check fills, and the caller closes.
	Records *index.Records
}

// Tree reads every page and record of a commit. It shows each record to see once, which
// spares the caller a second read.
func (w Witness) Tree(ctx context.Context, s Subject, see store.Visit) (*Report, error) {
	c := w.newComparison(s.Buckets, s.Index)
	if s.Records == nil {
		defer c.keys.Records.Close()
	} else {
		c.keys.Records = s.Records
	}
	c.file = s.File
	trace := newCompactionTrace(s.Buckets)
	hashMatches := true

	group, reading := errgroup.WithContext(ctx)
	group.Go(panics.Guarded(func() (err error) {
		c.check, err = store.ScanTree(reading, "checking the db", s.Tree, func(r *db.Record) error {
			trace.visit(r)
			c.add(r)
			return see(r)
		})
		c.keys.Records.Seal()
		return err
	}))
	group.Go(panics.Guarded(func() (err error) {
		c.keys.Writes, err = w.Writes(reading)
		return err
	}))
	if s.File.HasHash {
		group.Go(panics.Guarded(func() (err error) {
			hashMatches, err = s.File.HashMatches(reading)
			return err
		}))
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	c.store = store.FromTree(s.Tree, max(1, c.check.Last.Main, s.State.Compacted), len(c.check.Gaps))
	c.check.Damage = append(c.check.Damage, missingBuckets(s.Tree)...)
	c.hasHash, c.finished = s.File.HasHash && hashMatches, trace.finished
	report := &Report{Store: c.store, Check: c.check, HashMismatch: !hashMatches}
	report.Damage = slices.DeleteFunc(slices.Concat(s.Damage, c.check.Damage), func(d db.Damage) bool { return !CostsData(d) })
	if len(c.check.Gaps) == 0 {
		report.OldLeaf = trace.oldLeaf()
	}
	if len(report.Damage) > 0 {
		return report, c.judgeDamaged(ctx, report)
	}
	if !s.File.HasHash {
		var err error
		if report.Freed, err = (Referee{c.keys.Writes, w.DecodeObject, c.objects.prefixes}).SearchFreed(ctx, s.File, c.check, s.Tree); err != nil {
			return nil, err
		}
	}
	if s.IsHotCopy {
		report.Freed.Disputed = nil
	}
	c.isTied = true
	return report, c.judge(ctx, report)
}

// Pooled is records that were put together from several places.
type Pooled struct {
	*store.Store
	// Index is the last entry that they have applied. Without IsTied, it is only a guess.
	Index  uint64
	IsTied bool
	// Gaps are where some may be missing.
	Gaps []db.Gap
}

// Pool is Tree for pooled records.
func (w Witness) Pool(ctx context.Context, p Pooled, see store.Visit) (_ *Report, err error) {
	c := w.newComparison(p.Buckets, p.Index)
	defer c.keys.Records.Close()
	c.store, c.check, c.isTied = p.Store, &db.Check{Gaps: p.Gaps}, p.IsTied
	err = p.Scan(ctx, func(r *db.Record) error {
		c.check.Last = r.Revision
		c.add(r)
		return see(r)
	})
	if err != nil {
		return nil, err
	}
	c.keys.Records.Seal()
	if c.keys.Writes, err = w.Writes(ctx); err != nil {
		return nil, err
	}
	report := &Report{Store: c.store, Check: c.check}
	return report, c.judge(ctx, report)
}
