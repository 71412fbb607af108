package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/salvage"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// startEarlySearch begins salvage's search if there is only one candidate, and neither of its
// commits ends soundly. Nothing but salvage can then give a base.
func startEarlySearch(ctx context.Context, bases []*Base) *salvage.EarlySearch {
	if len(bases) != 1 || bases[0].Tree == nil {
		return nil
	}
	file := bases[0].File
	if endsSoundly(bases[0].Tree) || len(file.Commits) > 1 && endsSoundly(file.File.Tree(file.Commits[1])) {
		return nil
	}
	return salvage.StartEarlySearch(ctx, file)
}

func endsSoundly(tree *db.Tree) bool {
	_, isSound := tree.LastRevision()
	return isSound
}

// salvageIfNeeded pools the dbs if that may keep more than the best base does, or prove more.
func (x *examiner) salvageIfNeeded(ctx context.Context, c *choice, early *salvage.EarlySearch) error {
	files := poolable(c.bases)
	if len(files) == 0 {
		return nil
	}
	hasRejected := slices.ContainsFunc(files, func(b *Base) bool { return b.RejectReason != "" })
	if c.best != nil && !plan.FallsShort(c.best.Candidate, hasRejected, c.lastKnownIndex) {
		if isNeeded, err := x.weighCopies(ctx, files, c.best); !isNeeded || err != nil {
			return err
		}
	}
	main := files[0]
	pooled := salvageFiles(files)
	pooled[0].Early = early
	result, err := salvage.Run(ctx, pooled, x.witness(main.version), c.lastKnownIndex)
	if result == nil || err != nil {
		return err
	}
	salvaged := x.salvagedBase(main, files, result)
	if err := x.findEndRevision(ctx, c.best); err != nil {
		return err
	}
	isEmpty := result.EndRevision <= 1
	if !isEmpty && (c.best == nil || plan.IsBetter(salvaged.Candidate, c.best.Candidate)) {
		if err := x.takeSeen(ctx, salvaged, result.Seen); err != nil {
			return err
		}
		c.bases, c.best = append(c.bases, salvaged), salvaged
		c.lastKnownIndex = max(c.lastKnownIndex, salvaged.Reach)
	}
	if main.isOwn() && main.isBelieved() && !x.beganAsCopy(main.Source) {
		c.lastKnownIndex = max(c.lastKnownIndex, result.NewestIndex)
	}
	if c.best == nil || result.NewestRevision <= c.best.EndRevision {
		return nil
	}
	newer, err := writesAfter(ctx, files, c.best.EndRevision)
	if len(newer) > 0 {
		c.leftBehind = []loss.Loss{plan.NewerWrites(newer, c.best.Candidate)}
	}
	return err
}

// weighCopies gives the best base the doubts that other pages raise. It reports whether
// those pages may make a better one.
func (x *examiner) weighCopies(ctx context.Context, files []*Base, best *Base) (mayBeBetter bool, err error) {
	all, err := x.readCopies(ctx, files, best)
	if err != nil {
		return false, err
	}
	isSplit := loss.Has(best.Doubts, loss.MembersDiverge) // the vote has named the keys, and their copies may show who is right
	for _, pages := range all {
		if pages.NewestRevision > best.Store.Revision {
			if err := x.findEndRevision(ctx, best); err != nil {
				return false, err
			}
		}
		doubts := pages.Doubts(best.Name())
		mayBeBetter = mayBeBetter || len(doubts) > 0 || pages.HoldMore(best.Candidate)
		if !isSplit {
			best.Doubts = append(best.Doubts, doubts...)
		}
	}
	return mayBeBetter || isSplit, nil
}

// takeSeen gives a salvaged base what a scan of its records gathers.
func (x *examiner) takeSeen(ctx context.Context, b *Base, seen *salvage.Seen) error {
	if seen != nil {
		b.needs, b.signs = seen.Needs, seen.Signs
		return nil
	}
	see, err := x.prepareScan(ctx, b, b.Store.Compacted)
	if err != nil {
		return err
	}
	return b.Store.Scan(ctx, see)
}

// poolable returns one base for each file that may be of this history. The main one comes
// first: a member's own db, if there is one.
func poolable(bases []*Base) (files []*Base) {
	for _, b := range bases {
		if b.isNewestCommit() && !b.isForeign() && !b.IsOutvoted && b.File.PageSize != 0 {
			files = append(files, b)
		}
	}
	rank := func(b *Base) int {
		return slices.Index([]plan.Kind{plan.MemberDB, plan.ReceivedDB, plan.BackupDB}, b.Kind)
	}
	slices.SortStableFunc(files, func(a, b *Base) int { return rank(a) - rank(b) })
	return files
}

func salvageFiles(bases []*Base) []salvage.File {
	files := make([]salvage.File, len(bases))
	for i, b := range bases {
		isTied := b.Source.Log != nil || len(bases) == 1 && b.Report == nil || b.Report != nil && !loss.Has(b.Doubts, loss.BelongingUnproven)
		files[i] = salvage.File{DB: b.File, Name: b.Name(), Report: b.Report, HasHash: b.HasHash, IsUnproven: !isTied}
	}
	return files
}

func (x *examiner) findEndRevision(ctx context.Context, b *Base) error {
	if b == nil || b.EndRevision != 0 {
		return nil
	}
	state, err := x.replayTail(ctx, b, b.Reach, replay.Options{Preview: true})
	if err == nil {
		b.EndRevision = state.Revision
	}
	return err
}

func (x *examiner) salvagedBase(main *Base, files []*Base, result *salvage.Result) *Base {
	b := &Base{Source: main.Source, File: main.File, Store: result.Store, Notes: result.Notes, isExamined: true}
	b.Candidate = plan.Candidate{
		Kind: plan.Refilled, Index: result.Index, Reach: x.log.Reach(result.Index),
		EndRevision: result.EndRevision, IsBeyondLog: result.IsBeyondLog, UnconfirmedFrom: result.UnconfirmedFrom,
	}
	b.atIndex = result.AtIndex
	b.hasGuessedLeases, b.undecodable = result.HasGuessedLeases, result.Report.Undecodable
	if result.IsCarved {
		b.Kind = plan.Carved
	}
	b.version, b.VersionConflict = x.versionOf(b.Store.Buckets)
	b.Doubts = slices.Concat(result.Doubts, plan.Doubts(result.Report, b.Name(), x.origin.WasForced), x.doubtAlarm(b, main.Source))
	for _, used := range files {
		if !slices.Contains(result.Used, used.File) {
			continue
		}
		for _, code := range []loss.Code{loss.BackupHashMismatch, loss.MembersDiverge} {
			if inherited, found := loss.Find(used.Doubts, code); found && !plan.IsSettledBy(inherited, result.Settled) {
				b.Doubts = append(b.Doubts, inherited)
			}
		}
		b.Doubts = append(b.Doubts, carvedDoubts(used.Source, used.File)...)
	}
	if result.Report.Foreign != "" {
		b.RejectReason = plan.RejectReason(result.Report, b.Index)
	}
	x.applyVersion(b)
	return b
}
