package session

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// BaseKind says where a base comes from.
type BaseKind string

// The kinds of base.
const (
	MemberDB       BaseKind = "db"
	ReceivedDB     BaseKind = "snap-db"
	BackupDB       BaseKind = "backup"
	PreviousCommit BaseKind = "previous-commit"
	WholeLog       BaseKind = "whole-log"
	Refilled       BaseKind = "refilled-db"
	Carved         BaseKind = "carved-db"
	Rewound        BaseKind = "rewound-db"
)

// Base is a db at a known raft index, or a candidate for one.
type Base struct {
	Kind   BaseKind
	Source *evidence.Source // nil for WholeLog
	File   *evidence.DB
	// Tree is nil if the file has no valid commit, or if Store is no longer just
	// the tree and must be written anew.
	Tree  *db.Tree
	Store *store.Store
	// Index is the last entry that it has applied, and Reach the last that the
	// log can add without a hole.
	Index, Term, Reach uint64
	// Report is nil until the tree has been read in full.
	Report *Report
	// RejectReason is why it cannot serve as it is, or empty.
	RejectReason string
	// Doubts need the user's consent if it is chosen. Notes only say what was done.
	Doubts []Loss
	Notes  []string

	examined bool
	vouched  bool // its records are the same as those of another db
	needs    *replay.Needs
}

// Name says which file it is.
func (b *Base) Name() string {
	switch {
	case b.File == nil:
		return "an empty db"
	case b.Source.File != "":
		return b.Source.Label
	}
	return text.Escape(b.Source.Rel(b.File.Path)) + " of " + b.Source.Label
}

func (t *View) newBase(kind BaseKind, s *evidence.Source, file *evidence.DB, tree *db.Tree) *Base {
	b := &Base{Kind: kind, Source: s, File: file, Tree: tree}
	if tree != nil {
		b.Index, b.Term = tree.State.Index, tree.State.Term
	}
	for _, snap := range s.Snaps {
		if kind == ReceivedDB && b.Term == 0 && snap.NameIndex == b.Index {
			b.Term = snap.NameTerm
		}
	}
	b.Reach = t.Log.Reach(b.Index)
	// Entries that an applied one has overtaken are a deposed leader's. A member's
	// own db is never ahead of its log in that way.
	if next := t.Log.TermAt(b.Index + 1); !t.isOwn(b) && b.Term != 0 && b.Index >= t.Log.Commit &&
		(next != 0 && next < b.Term || cmp.Or(t.Log.TermAt(b.Index), b.Term) != b.Term) {
		b.Reach = b.Index
	}
	return b
}

// isOwn reports whether the base is the db that lies beside a WAL.
func (t *View) isOwn(b *Base) bool {
	return b.Source != nil && b.File == b.Source.DB && b.Source.Log != nil
}

// candidates lists every file's newest commit, and an empty db if the log holds
// the cluster's whole life.
func (t *View) candidates() (bases []*Base) {
	for _, s := range t.Sources {
		for _, file := range s.DBs() {
			kind := ReceivedDB
			if s.Kind == source.Backup {
				kind = BackupDB
			} else if file == s.DB {
				kind = MemberDB
			}
			bases = append(bases, t.newBase(kind, s, file, file.Tree))
		}
	}
	if t.born {
		empty := &Base{Kind: WholeLog, Store: store.Empty(), Reach: t.Log.Reach(0), examined: true}
		if t.wasForced {
			empty.Doubts = []Loss{{Code: "forced-reset", Message: "this log was once cut by --force-new-cluster, so the lost db may have held a write that the log does not"}}
		}
		for _, s := range t.Log.Suppliers(0, empty.Reach) {
			t.doubtIfAlarmed(empty, s)
		}
		bases = append(bases, empty)
	}
	return bases
}

// costsData leaves out damage to what a recovery writes anew.
func costsData(d db.Damage) bool {
	return d.Kind != db.BadFreelist && d.Bucket != db.MembersBucket && d.Bucket != db.RemovedBucket && d.Bucket != db.ClusterBucket
}

// examine decides whether a candidate can serve as it is.
func (t *View) examine(ctx context.Context, b *Base) (err error) {
	if b.examined {
		return nil
	}
	b.examined = true
	if b.Tree == nil {
		b.RejectReason = b.File.Damage[0].Detail
		return nil
	}
	if err := t.settle(ctx, b); err != nil {
		return err
	}
	if b.Report, err = t.audit(ctx, b); err != nil {
		return err
	}
	// A backup of the restored cluster itself would hold some of the log's puts.
	if err := t.checkBelonging(b); (err != nil || b.Report.spansPuts) && t.mayBeRestoredFrom(b) {
		t.takeAsRestored(b)
		return nil
	} else if err != nil {
		return err
	}
	b.RejectReason = t.faultOf(b)
	t.addDoubts(b)
	return nil
}

func (t *View) faultOf(b *Base) string {
	a := b.Report
	damage := slices.DeleteFunc(slices.Concat(b.Tree.Damage, a.Check.Damage), func(d db.Damage) bool { return !costsData(d) })
	switch {
	case len(damage) > 0:
		return damage[0].Detail
	case a.Foreign != "":
		return "it is of another cluster: " + a.Foreign
	case len(a.Rotted) > 0:
		return fmt.Sprintf("revision %d differs from the log", a.Rotted[0].Main)
	case a.WrongIndex, b.Index == 0 && b.Store.Revision > 1 && t.Log.Last() > 0:
		return fmt.Sprintf("its records do not end at its index %d", b.Index)
	case a.WrongBucket != "":
		return fmt.Sprintf("its bucket %q differs from the log", a.WrongBucket)
	case b.Index == 0 && !t.born && b.Reach > 0:
		return "it is empty, and the log does not hold the data that the cluster was restored from"
	}
	return ""
}

func (t *View) addDoubts(b *Base) {
	if b.Report.HashMismatch {
		b.Doubts = append(b.Doubts, Loss{Code: "backup-hash-mismatch", Message: b.Name() + " does not match its own hash: some byte in it has changed, and nothing shows which"})
	}
	if broken := b.Report.Broken; len(broken) > 0 {
		b.Doubts = append(b.Doubts, Loss{
			Code: "record-rotted", FirstRevision: broken[0].Main, LastRevision: broken[len(broken)-1].Main, Keys: b.Report.brokenKeys,
			Message: fmt.Sprintf("revision %d of %s cannot follow from its key's previous record, so a key or version has changed on disk, and a deleted key may be back", broken[0].Main, b.Name()),
		})
	}
	if from := b.Report.unprovenFrom; from != 0 && !b.Report.WrongIndex && t.isOwn(b) {
		b.Doubts = append(b.Doubts, Loss{
			Code: "index-unknown", FirstIndex: from, LastIndex: t.Log.Last(), FirstRevision: b.Store.Revision + 1,
			Message: fmt.Sprintf("%s says that it has applied entry %d, but has no put from after entry %d: if its index is wrong, later writes are missing", b.Name(), b.Index, from-1),
		})
	}
	if len(b.Report.Skipped) > 0 {
		b.Doubts = append(b.Doubts, Loss{
			Code: "write-skipped", FirstIndex: b.Report.Skipped[0], LastIndex: b.Report.Skipped[len(b.Report.Skipped)-1], Only: b.Report.Skipped,
			Message: fmt.Sprintf("%s lacks %s that the log has, the first in entry %d", b.Name(), text.Count(len(b.Report.Skipped), "write"), b.Report.Skipped[0]),
		})
	}
	if b.Source.Kind == source.Backup && (b.Kind == PreviousCommit || len(b.File.Damage) > 0) && b.Reach == b.Index {
		b.Doubts = append(b.Doubts, Loss{Code: "commit-lost", Message: "the newest commit of " + b.Name() + " may be the one that is damaged, and no log shows what it held"})
	}
	t.doubtIfAlarmed(b, b.Source)
}

func (t *View) doubtIfAlarmed(b *Base, s *evidence.Source) {
	if id := s.Identity().MemberID; id != 0 && slices.Contains(t.alarmsAfter(b, b.Reach), db.Alarm{Member: id, Type: "CORRUPT"}) {
		b.Doubts = append(b.Doubts, Loss{Code: "corrupt-alarm", Message: fmt.Sprintf("the cluster raised a CORRUPT alarm on member %s: its db differed from the others', so prefer another member's", id)})
	}
}

// checkBelonging asks for evidence that a db and the other sources are one history.
func (t *View) checkBelonging(b *Base) error {
	a, roster := b.Report, b.Tree.State.Roster
	agrees := a.Paired > 0 && len(a.Unexplained)+len(a.Skipped) == 0
	shares := slices.ContainsFunc(t.knownIDs, roster.Knows)
	// A 3.4 restore leaves only the old cluster's members in the bucket.
	if len(roster.Members) > 0 && len(t.knownIDs) > 0 && !shares && !agrees && b.Index > t.restoredAt {
		a.Foreign = fmt.Sprintf("its members (such as %s) appear nowhere in the log or the snapshots", roster.Members[0].ID)
	}
	if a.Foreign == "" && !agrees && t.hasForeignWAL(b) {
		return mixed("the WAL is of another cluster: neither %s nor a .snap file knows its member %s, or any other that it names", b.Name(), b.Source.Identity().MemberID)
	}
	if b.Source.Log != nil || len(t.Sources) == 1 {
		return nil
	}
	term := t.Log.TermAt(b.Index)
	switch {
	case a.Foreign != "":
		return mixed("%s is of another cluster or history: %s", b.Name(), a.Foreign)
	case b.Term != 0 && term != 0 && term != b.Term && b.Index <= t.Log.Commit && b.Index > t.restoredAt:
		return mixed("their histories forked: %s applied entry %d in term %d, but the log has it in term %d", b.Name(), b.Index, b.Term, term)
	case len(a.Unexplained) > 0 && !a.HashMismatch:
		return mixed("their histories forked: revision %d of %s is not in the log", a.Unexplained[0], b.Name())
	case len(a.Skipped) > 1 && !a.HashMismatch:
		return mixed("their histories forked: entry %d of the log is not in %s", a.Skipped[0], b.Name())
	case agrees:
		b.Notes = append(b.Notes, fmt.Sprintf("it belongs: %s of it match the log", text.Count(a.Paired, "record")))
	case b.vouched:
		b.Notes = append(b.Notes, "it belongs: its last revisions match another source's db")
	case shares && b.Term != 0 && b.Term == cmp.Or(term, t.Log.TermAt(b.Index+1)) && t.restoredAt == 0:
		b.Notes = append(b.Notes, fmt.Sprintf("it belongs: it has the log's members, and its term %d at index %d", b.Term, b.Index))
	default:
		b.Doubts = append(b.Doubts, Loss{Code: "belonging-unproven", Message: b.Name() + " holds no cluster ID, and overlaps the other sources too little to show that it is of the same history"})
	}
	return nil
}

// compareAll holds the dbs of different sources against each other.
func (t *View) compareAll() error {
	for _, older := range t.Bases {
		for _, newer := range t.Bases {
			if older.Tree == nil || newer.Tree == nil || older.Source == newer.Source || older.Index > newer.Index || older.Index == 0 {
				continue
			}
			same, fork := compareDBs(older, newer)
			// Between members, the logs have been compared, and they are the better judge.
			if fork != "" && !t.logsOverlap(older.Source, newer.Source) {
				return mixed("their histories forked: %s", fork)
			}
			older.vouched, newer.vouched = older.vouched || same > 0, newer.vouched || same > 0
		}
	}
	return nil
}

func (t *View) logsOverlap(a, b *evidence.Source) bool {
	return a.Log != nil && b.Log != nil && slices.ContainsFunc(a.Log.Runs(), func(x wal.Run) bool {
		return slices.ContainsFunc(b.Log.Runs(), func(y wal.Run) bool { return x.Term == y.Term && x.First <= y.Last && y.First <= x.Last })
	})
}

// settle finds the true index of a 3.4 db, which stores it only with changes to
// keys. A lease or a cleared alarm from later in the log shows that the entries
// up to there were applied; applied again, writes that they refused would succeed.
func (t *View) settle(ctx context.Context, b *Base) error {
	if t.Version > cluster.V34 || b.Index == b.Reach {
		return nil
	}
	state, stored, since := b.Tree.State, b.Index, t.Log.Since(b.Index)
	raised := map[db.Alarm]bool{}
	for _, c := range t.alarmChanges {
		if c.index > since && c.index <= stored {
			raised[c.Alarm] = c.raised
		} else if c.index > stored && c.index <= b.Reach && !c.raised && raised[c.Alarm] && !slices.Contains(state.Alarms, c.Alarm) {
			b.Index, raised[c.Alarm] = c.index, false
		}
	}
	live := map[int64]bool{}
	return t.Log.Between(since, b.Reach)(ctx, wal.Kinds(wal.LeaseGrant, wal.LeaseRevoke), func(e *wal.Entry) error {
		request.Ops(e, func(op *request.Op) {
			wasLive, seen := live[op.Lease]
			_, inDB := b.Tree.Buckets[db.LeaseBucket][store.LeaseKey(op.Lease)]
			if e.Index > stored && op.Verb == request.Grant && inDB && !wasLive && (seen || t.born && since == 0) {
				b.Index = max(b.Index, e.Index)
			}
			// Past the index, only a lease's first grant proves anything.
			live[op.Lease] = op.Verb == request.Grant || e.Index > stored && (wasLive || !seen)
		})
		return nil
	})
}

// alarmChange is an entry that raises or clears an alarm. Those never fail.
type alarmChange struct {
	db.Alarm
	index  uint64
	raised bool
}

func (t *View) alarmsAfter(b *Base, upTo uint64) []db.Alarm {
	alarms := b.Store.Buckets.State().Alarms
	for _, c := range t.alarmChanges {
		if c.index > b.Index && c.index <= upTo {
			if alarms = slices.DeleteFunc(alarms, func(a db.Alarm) bool { return a == c.Alarm }); c.raised {
				alarms = append(alarms, c.Alarm)
			}
		}
	}
	return alarms
}

// besideWAL reports whether a lone db file was named from inside a data dir.
func besideWAL(s *evidence.Source) bool {
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(s.File), "..", "wal", "*.wal")) // a bad pattern finds nothing
	return s.Kind == source.Backup && filepath.Base(filepath.Dir(s.File)) == "snap" && len(found) > 0
}
