package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/deltas"
	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// examiner is what is known of the sources before any db is read in full. All the views
// of one Build share it.
type examiner struct {
	sources []*evidence.Source
	log     *raftlog.Log
	origin  raftlog.Origin
	events  *events
	options Options
	// logIndex is nil before it is needed.
	logIndex *index.Writes
	// deltaTails are those that have been read, by the base that they continue.
	deltaTails map[*Base]*deltas.Tail
	// agreeing are the dbs whose last records are the same as another source's.
	agreeing map[*evidence.DB]bool
	// observed is the base whose records the Observer holds, and no others.
	observed      *Base
	isObserverFed bool
	// keptIndexes are those that the checks have made, until Records takes one.
	keptIndexes map[*store.Store]*index.Records
}

func newExaminer(ctx context.Context, sources []*evidence.Source, options Options) (x *examiner, err error) {
	x = &examiner{
		sources: sources, options: options,
		agreeing: map[*evidence.DB]bool{}, deltaTails: map[*Base]*deltas.Tail{}, keptIndexes: map[*store.Store]*index.Records{},
	}
	if x.log, err = raftlog.Merge(ctx, sources); err != nil {
		return nil, err
	}
	if x.events, err = readEvents(ctx, sources, x.log); err != nil {
		return nil, err
	}
	version := x.versionWith(nil)
	members := membership.Replay(version, x.seeds(version, nil, nil), x.events.members, x.log.Covers)
	earliest, _ := members.Earliest()
	x.origin = x.log.Origin(sources, func(index uint64) bool {
		then, _ := members.At(max(index, earliest))
		return len(then.Voters()) == 1
	})
	return x, nil
}

func (x *examiner) witness(version cluster.Version) verify.Witness {
	return verify.Witness{Log: x.log, Origin: x.origin, Version: version, Scratch: x.options.Scratch, Writes: x.writes, DecodeObject: x.options.DecodeObject}
}

// witnessOf leaves out a log that only follows a repository's base. That shows nothing of what
// the base has applied, and may be far longer than a member's.
func (x *examiner) witnessOf(b *Base) verify.Witness {
	if b.Source.Kind == source.Repository && b.Index < x.log.First() {
		x = &examiner{log: &raftlog.Log{}, options: x.options}
	}
	return x.witness(b.version)
}

func (x *examiner) writes(ctx context.Context) (*index.Writes, error) {
	if x.logIndex == nil {
		built, err := index.ReadWrites(ctx, x.log.Extent, x.log.Between(0, x.log.Last()), x.options.Scratch)
		if err != nil {
			return nil, err
		}
		x.logIndex = built
	}
	return x.logIndex, nil
}

// candidates lists every file's newest commit, and an empty db if the log holds
// the cluster's whole life.
func (x *examiner) candidates() (bases []*Base) {
	for _, s := range x.sources {
		for _, file := range s.DBs() {
			kind := plan.ReceivedDB
			if s.Kind == source.Backup || s.Kind == source.Repository {
				kind = plan.BackupDB
			} else if file == s.DB {
				kind = plan.MemberDB
			}
			bases = append(bases, x.newBase(kind, s, file, file.Tree))
		}
	}
	if x.origin.IsComplete {
		bases = append(bases, x.wholeLog())
	}
	return bases
}

func (x *examiner) newBase(kind plan.Kind, s *evidence.Source, file *evidence.DB, tree *db.Tree) *Base {
	b := &Base{Candidate: plan.Candidate{Kind: kind}, Source: s, File: file, Tree: tree}
	var buckets db.Buckets
	if tree != nil {
		b.Index, b.Term, buckets = tree.State.Index, tree.State.Term, tree.Buckets
	}
	for _, snap := range s.Snaps { // 3.4 stores no term, but the name of the snapshot has it
		if kind == plan.ReceivedDB && b.Term == 0 && snap.NameIndex == b.Index {
			b.Term = snap.NameTerm
		}
	}
	b.Reach = plan.ReachOf(x.log.Extent, x.log.Commit, b.Index, b.Term, b.isOwn())
	b.version, b.VersionConflict = x.versionOf(buckets)
	return b
}

func (x *examiner) wholeLog() *Base {
	b := &Base{Candidate: plan.Candidate{Kind: plan.WholeLog, Reach: x.log.Reach(0)}, Store: store.Empty(), isExamined: true}
	b.version = x.versionWith(nil)
	if x.origin.WasForced {
		b.Doubts = []loss.Loss{{
			Code:    loss.ForcedReset,
			Message: "this log was once cut by --force-new-cluster, so the lost db may have held a write that the log does not",
		}}
	}
	for _, s := range x.log.Suppliers(0, b.Reach) {
		b.Doubts = append(b.Doubts, x.doubtAlarm(b, s)...)
	}
	return b
}

// examine reads a candidate in full, and fills in whether it can be used as it is. It
// does so once, and nothing later revises the report.
func (x *examiner) examine(ctx context.Context, b *Base, others []*Base) (err error) {
	if b.isExamined {
		return nil
	}
	b.isExamined = true
	if b.Tree == nil {
		b.RejectReason = b.File.Damage[0].Detail
		return nil
	}
	if b.Index, err = x.trueIndex(ctx, b); err != nil {
		return err
	}
	see, err := x.prepareScan(ctx, b, b.Tree.State.Compacted)
	if err != nil {
		return err
	}
	subject := verify.Subject{Tree: b.Tree, Index: b.Index, IsHotCopy: x.isHotCopy(b)}
	if x.options.KeepsIndex {
		subject.Records = index.NewRecords(x.options.Scratch)
	}
	report, err := x.witnessOf(b).Tree(ctx, subject, see)
	if err != nil {
		return err
	}
	if subject.Records != nil {
		x.keptIndexes[report.Store] = subject.Records
	}
	place := x.placeOf(b, report)
	// A backup of the restored cluster itself would hold some of the log's puts.
	if (place.mixed != nil || report.SpansPuts) && x.mayBeRestoredFrom(b, report, others) {
		x.takeAsRestored(b, report)
		return nil
	}
	if place.mixed != nil {
		return place.mixed
	}
	b.Report, b.Store, b.undecodable = place.report, report.Store, report.Undecodable
	b.RejectReason = cmp.Or(plan.RejectReason(b.Report, b.Index), x.rejectEmpty(b))
	b.Notes, b.HasHash = place.notes, b.File.HasHash && !report.HashMismatch
	if b.isOwn() {
		b.UnconfirmedFrom = report.UnconfirmedFrom
	}
	b.Doubts = slices.Concat(place.doubts, plan.Doubts(b.Report, b.Name(), x.origin.WasForced), x.doubtFile(b))
	x.applyVersion(b)
	if x.options.Depth == Every && b.isNewestCommit() {
		b.Orphans, err = x.witness(b.version).FindOrphans(ctx, b.Tree, b.Report)
	}
	return err
}

// prepareScan returns a visit that gathers, during a scan that is made anyway, all that
// would otherwise need another.
func (x *examiner) prepareScan(ctx context.Context, b *Base, compacted int64) (_ store.Visit, err error) {
	if b.needs, err = replay.Survey(ctx, x.log.Between(b.Index, b.Reach)); err != nil {
		return nil, err
	}
	var observer Observer
	if x.options.Observer != nil && !x.isObserverFed && !b.isSalvaged() {
		observer, x.observed, x.isObserverFed = x.options.Observer, b, true
		observer.Start(compacted)
	}
	return func(r *db.Record) error {
		b.signs.See(r.Key, r.Value)
		if observer != nil {
			observer.Visit(r)
		}
		return b.needs.Load(r)
	}, nil
}

// applyVersion corrects marks that name a later release than the one that wrote the db.
func (x *examiner) applyVersion(b *Base) {
	if b.VersionConflict == "" && x.options.EtcdVersion == 0 {
		return
	}
	b.Store = b.Store.Clone()
	b.Store.Buckets = withVersion(b.Store.Buckets, b.version)
	if b.VersionConflict != "" {
		b.Notes = append(b.Notes, fmt.Sprintf("%s; the result is for etcd %s", b.VersionConflict, b.version))
	}
}

// rejectEmpty looks at a db that says that it has applied nothing.
func (x *examiner) rejectEmpty(b *Base) string {
	switch {
	case b.Index != 0:
	case b.Store.Revision > 1 && x.log.Last() > 0:
		return "it has records, but no index"
	case !x.origin.IsComplete && b.Reach > 0:
		return "it is empty, and the log does not hold the data that the cluster was restored from"
	}
	return ""
}

// doubtFile returns the doubts that come from where a db lies, and not from its records.
func (x *examiner) doubtFile(b *Base) (doubts []loss.Loss) {
	if from := b.Report.UnprovenFrom; from != 0 && b.isOwn() {
		doubts = append(doubts, loss.Loss{
			Code: loss.IndexUnknown, FirstIndex: from, LastIndex: x.log.Last(), FirstRevision: b.Store.Revision + 1,
			Message: fmt.Sprintf("%s says that it has applied entry %d, but has no put from after entry %d: if its index is wrong, later writes are missing",
				b.Name(), b.Index, from-1),
		})
	}
	if b.Report.Freed.NewestIndex > b.Reach && b.isOwn() && !x.isHotCopy(b) && loose.HasLeasePages(loose.Buckets(b.Tree)) {
		doubts = append(doubts, loss.Loss{
			Code:    loss.LeasesLost,
			Message: "commits that the log does not reach may have written over the list of leases of " + b.Name(),
		})
	}
	mayBeOlder := b.Kind == plan.PreviousCommit || len(b.File.Damage) > 0
	if b.Source.Kind == source.Backup && mayBeOlder && b.Reach == b.Index {
		doubts = append(doubts, loss.Loss{
			Code:    loss.CommitLost,
			Message: "the newest commit of " + b.Name() + " may be the one that is damaged, and no log shows what it held",
		})
	}
	return slices.Concat(doubts, x.doubtAlarm(b, b.Source), carvedDoubts(b.Source, b.File))
}

// carvedDoubts returns what carve could not prove of one db.
func carvedDoubts(s *evidence.Source, file *evidence.DB) []loss.Loss {
	return slices.DeleteFunc(CarvedLosses(s, []*evidence.DB{file}), func(l loss.Loss) bool { return l.Code == loss.EndUnknown })
}

// doubtAlarm is for a member whose log ends under its own CORRUPT alarm. A repository's log is
// fetched only to somewhere after the point that is asked for. So there, an alarm counts only
// from its entry on. The backup stores no base from under one.
func (x *examiner) doubtAlarm(b *Base, s *evidence.Source) []loss.Loss {
	alarm := db.Alarm{Member: s.Identity().MemberID, Type: "CORRUPT"}
	alarms := x.events.alarms.Alarms(store.Alarms(b.Store.Buckets), b.Index, b.Reach)
	if alarm.Member == 0 || !slices.Contains(alarms, alarm) {
		return nil
	}
	doubt := loss.Loss{
		Code:    loss.CorruptAlarm,
		Message: fmt.Sprintf("the cluster raised a CORRUPT alarm on member %s: its db differed from the others', so prefer another member's", alarm.Member),
	}
	if s.Kind == source.Repository {
		doubt.FirstIndex = x.events.alarms.RaisedAt(alarm, b.Reach)
	}
	return []loss.Loss{doubt}
}

// trueIndex finds how far a 3.4 db has really come. If the entries up to there were
// applied again, writes that a lease or an alarm refused would succeed.
func (x *examiner) trueIndex(ctx context.Context, b *Base) (uint64, error) {
	if release.SavesIndexAtEachCommit(b.version) || b.Index == b.Reach {
		return b.Index, nil
	}
	since := x.log.Since(b.Index)
	changes, err := x.log.Journal(ctx, since, b.Reach)
	if err != nil {
		return 0, err
	}
	stored := verify.StoredAt(b.Tree.Buckets, b.Index, b.version)
	return changes.ProvedIndex(stored, x.origin.IsComplete && since == 0), nil
}
