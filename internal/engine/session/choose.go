package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
)

// choice is the outcome of the search for a base.
type choice struct {
	bases []*Base
	// best is nil if none can be used.
	best           *Base
	lastKnownIndex uint64
	// leftBehind is what the dbs hold beyond the best base and its tail.
	leftBehind []loss.Loss
}

// choose tries the cheap and exact routes first: each db as it is, its previous commit, and
// the whole log. Salvage runs only if none of them keeps all that the sources hold.
func (x *examiner) choose(ctx context.Context) (*choice, error) {
	c := &choice{bases: x.candidates()}
	forks := x.compareDBs(c.bases)
	slices.SortStableFunc(c.bases, func(a, b *Base) int { return plan.ExamineFirst(a.Candidate, b.Candidate) })
	if x.options.Depth == Shallow {
		if isTrusted, err := x.trustFirst(ctx, c); isTrusted || err != nil {
			return c, err
		}
	}
	early := startEarlySearch(ctx, c.bases)
	defer early.Stop()
	if err := x.examineAll(ctx, c); err != nil {
		return nil, err
	}
	for _, f := range forks {
		if f.older.RejectReason+f.newer.RejectReason == "" && f.older.Tree != nil && f.newer.Tree != nil {
			return nil, raftlog.Mixed("their histories forked: %s", f.evidence)
		}
	}
	if err := x.vote(ctx, c.bases); err != nil {
		return nil, err
	}
	c.best, c.lastKnownIndex = bestOf(c.bases), x.lastKnownIndex(c.bases)
	return c, x.salvageIfNeeded(ctx, c, early)
}

func (x *examiner) examineAll(ctx context.Context, c *choice) error {
	for i := 0; i < len(c.bases); i++ {
		b, best := c.bases[i], bestOf(c.bases[:i])
		// Another source's db is read even if it is not needed: it may show a fork.
		isSpare := b.Kind == plan.ReceivedDB && b.Tree != nil && b.Tree.HasRoot
		if isSpare && x.options.Depth != Every && best != nil && best.IsSettled(b.Reach) {
			continue
		}
		if err := x.examine(ctx, b, c.bases); err != nil {
			return err
		}
		if b.RejectReason == "" || !b.isNewestCommit() || !previousMayBeSound(b) {
			continue
		}
		previous := x.newBase(plan.PreviousCommit, b.Source, b.File, b.File.File.Tree(b.File.Commits[1]))
		if !x.hasLostEntriesOf(previous) {
			c.bases = slices.Insert(c.bases, i+1, previous)
		}
	}
	return nil
}

// previousMayBeSound reports whether a fault can lie in the newest commit's own pages. A
// record that has changed is shared by both commits, as a rule. But a tree that has lost
// pages, or ends elsewhere, pairs badly with the log, and its verdict on records says nothing.
func previousMayBeSound(b *Base) bool {
	if len(b.File.Commits) < 2 || b.Report == nil {
		return false
	}
	r := b.Report
	switch {
	case r.Foreign != "":
		return false
	case len(r.Damage) > 0, r.WrongIndex:
		return true
	}
	return !r.Belongs && len(r.Corrupt)+len(r.Resurrected) == 0 && r.WrongBucket == ""
}

// hasLostEntriesOf reports whether damage has taken entries that a commit had applied. What
// took them, and the next commit, may also have taken the end of a long value that they wrote.
// Only salvage looks for that.
func (x *examiner) hasLostEntriesOf(b *Base) bool {
	isDamaged := b.isOwn() && len(b.Source.Log.Damage) > 0
	return isDamaged && !x.log.IsUnbrokenTo(b.Index)
}

func bestOf(bases []*Base) (best *Base) {
	for _, b := range bases {
		if !b.isExamined || b.RejectReason != "" {
			continue
		}
		if best == nil || plan.IsBetter(b.Candidate, best.Candidate) {
			best = b
		}
	}
	return best
}

func (x *examiner) lastKnownIndex(bases []*Base) uint64 {
	last := max(x.log.Last(), committed(x.log, bases))
	for _, s := range x.sources {
		for _, snap := range s.Snaps {
			last = max(last, snap.NameIndex)
		}
	}
	return last
}
