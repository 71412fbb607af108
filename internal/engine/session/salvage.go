package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/salvage"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// maxIdleSearch is the most free space that is searched while nothing hints at a lost write.
// It takes some ten milliseconds.
const maxIdleSearch = 32 << 20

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
	defer func() { x.whole = verify.WholeLog{} }() // this is its last use, as a rule
	files := poolable(c.bases)
	if len(files) == 0 {
		return nil
	}
	isNeeded, err := x.needsSalvage(ctx, c, files)
	if !isNeeded || err != nil {
		return err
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
	if c.best != nil && result.NewestRevision > c.best.EndRevision {
		c.leftBehind, err = newerWrites(ctx, files, c.best)
	}
	return err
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
		files[i] = salvage.File{DB: b.File, Name: b.Name(), Report: b.Report, IsUnproven: !isTied}
	}
	return files
}

func (x *examiner) needsSalvage(ctx context.Context, c *choice, files []*Base) (bool, error) {
	best := c.best
	if best == nil || slices.ContainsFunc(best.Doubts, func(l loss.Loss) bool { return l.Code.Spreads() }) {
		return true, nil
	}
	hasRejected := slices.ContainsFunc(files, func(b *Base) bool { return b.RejectReason != "" })
	if hasRejected && !best.IsSettled(c.lastKnownIndex) {
		return true, nil
	}
	for _, b := range files {
		if b.File == best.File && best.Tree != nil {
			b = best
		}
		holdsMore, err := x.mayHoldMore(ctx, b, c)
		if holdsMore || err != nil {
			return holdsMore, err
		}
		differs, err := differsFromBest(ctx, b, best)
		if differs || err != nil {
			return differs, err
		}
	}
	return false, nil
}

// differsFromBest compares the records of a sound db with those of the best base, and adds
// what differs to the doubts of that. The vote sees neither history nor a db that is behind.
func differsFromBest(ctx context.Context, b, best *Base) (bool, error) {
	isSound := b.isExamined && b.RejectReason == ""
	if !isSound || b.File == best.File || best.Tree == nil || loss.Has(best.Doubts, loss.MembersDiverge) {
		return false, nil
	}
	found, err := salvage.Compare(ctx, b.Store, best.Tree)
	doubts := doubtsFrom(found, b, best)
	best.Doubts = append(best.Doubts, doubts...)
	return len(doubts) > 0, err
}

// mayHoldMore looks in a file's free pages for writes that the best base and its tail lack.
// A lost meta page leaves a sound, older tree, and the newer pages beside it.
func (x *examiner) mayHoldMore(ctx context.Context, b *Base, c *choice) (bool, error) {
	if !b.isExamined || !x.isWorthSearching(b, c) {
		return false, nil
	}
	var check *db.Check
	if b.RejectReason == "" {
		check = b.Report.Check
	}
	freed, err := salvage.SearchFreed(ctx, b.File, check, c.best.Tree)
	if err != nil {
		return false, err
	}
	if doubts := doubtsFrom(freed, b, c.best); len(doubts) > 0 {
		c.best.Doubts = append(c.best.Doubts, doubts...)
		return true, nil
	}
	if freed.NewestIndex > c.best.Reach && b.isBelieved() {
		return true, nil
	}
	if freed.NewestRevision <= c.best.Store.Revision {
		return false, nil
	}
	err = x.findEndRevision(ctx, c.best)
	return freed.NewestRevision > c.best.EndRevision, err
}

// doubtsFrom says how the pages of one base contradict the best. A db that is damaged or behind has
// no vote, but its records still show that a member skipped a write.
func doubtsFrom(freed salvage.Freed, b, best *Base) (doubts []loss.Loss) {
	about := func(code loss.Code, writes []salvage.Write, message string) {
		l := loss.Loss{Code: code, Message: message, FirstRevision: writes[0].Revision}
		for _, w := range writes {
			l.FirstRevision, l.LastRevision = min(l.FirstRevision, w.Revision), max(l.LastRevision, w.Revision)
			l.DoubtfulKeys = append(l.DoubtfulKeys, text.Escape(w.Key))
		}
		slices.Sort(l.DoubtfulKeys)
		l.DoubtfulKeys = slices.Compact(l.DoubtfulKeys)
		doubts = append(doubts, l)
	}
	if n := len(freed.OtherValues); n > 0 {
		about(loss.RecordsDisputed, freed.OtherValues, fmt.Sprintf(
			"%s holds another copy of %s, and the two differ, so one of them is damaged", b.Name(), text.Count(n, "value")))
	}
	// One can be a changed byte. A member's own free pages may be from before a restore.
	if len(freed.OtherKeys) > 1 && b.Source != best.Source && b.Kind == plan.MemberDB {
		about(loss.MembersDiverge, freed.OtherKeys, fmt.Sprintf(
			"%s and %s hold different keys at the same revisions, and no majority shows which is right; this takes those of the first", best.Name(), b.Name()))
	}
	return doubts
}

func (x *examiner) isWorthSearching(b *Base, c *choice) bool {
	if b.RejectReason != "" || len(b.File.Damage) > 0 {
		return true
	}
	// A backup is copied while etcd writes, so its free pages are newer than its commit. They
	// stay so in a db that began as such a copy, until they are used again.
	if b.Source.Kind != source.DataDir || b.Kind == plan.ReceivedDB || b.Tree == nil || x.beganAsCopy(b.Source) {
		return false
	}
	endsBadly := b.Source.Log == nil || len(b.Source.Log.Trailing) > 0 || c.best.Reach < c.lastKnownIndex
	return endsBadly || b.Tree.Extent()-b.Report.Check.UsedBytes <= maxIdleSearch
}

// beganAsCopy reports whether a member's first segment is still there, and does not start
// with the cluster's birth: the member was restored, recovered or sent a snapshot.
func (x *examiner) beganAsCopy(s *evidence.Source) bool {
	if s.Log == nil {
		return false
	}
	sequence, _, err := wal.ParseName(s.Log.Segments[0].Name)
	runs := s.Log.Runs()
	startsAtBirth := len(runs) > 0 && runs[0].First == 1 && x.origin.RestoredAt == 0
	return err == nil && sequence == 0 && !startsAtBirth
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
		EndRevision: result.EndRevision, IsBeyondLog: result.IsBeyondLog,
	}
	b.hasGuessedLeases = result.HasGuessedLeases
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
			if inherited, found := loss.Find(used.Doubts, code); found {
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

// newerWrites lists the writes in the files' pages that lie beyond a base and its tail.
func newerWrites(ctx context.Context, files []*Base, best *Base) ([]loss.Loss, error) {
	writes, err := salvage.WritesAfter(ctx, salvageFiles(files), best.EndRevision)
	if len(writes) == 0 || err != nil {
		return nil, err
	}
	l := loss.Loss{Code: loss.DBNewer, FirstIndex: best.Reach + 1, FirstRevision: best.EndRevision + 1}
	for _, w := range writes {
		l.Keys = append(l.Keys, text.Escape(w.Key))
		l.LastRevision = max(l.LastRevision, w.Revision)
	}
	l.Message = fmt.Sprintf("the pages of the db hold writes up to revision %d, but some before them are lost, so all that is whole ends at revision %d. They are listed, and left out",
		l.LastRevision, best.EndRevision)
	return []loss.Loss{l}, nil
}
