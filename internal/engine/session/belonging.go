package session

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A db holds no cluster ID, so only its content shows whether it goes with the other sources.

// place is how a db stands to the other sources.
type place struct {
	// report is the db's, with what its members add.
	report *verify.Report
	// mixed is set if the sources cannot be one history.
	mixed  error
	doubts []loss.Loss
	notes  []string
}

func (x *examiner) placeOf(b *Base, report *verify.Report) place {
	p := place{report: report}
	isStored := b.Source.Kind == source.Repository
	switch {
	case !isStored:
	case b.Source.Agreement == repo.Differs && len(x.sources) > 1:
		p.mixed = raftlog.Mixed("their histories forked: %s has other entries than the data dir, so one side was reset or restored", b.Source.Label)
		return p
	case b.Source.Agreement == repo.Agrees, !x.hasUnrelatedLog(b.Source): // it was stored with its log
		return p
	}
	roster := b.Tree.State.Roster
	agrees := report.Paired > 0 && len(report.Unexplained)+len(report.Skipped) == 0
	sharesMembers := slices.ContainsFunc(x.events.knownIDs, roster.Knows)
	// A restore replaces the members, and in 3.4 leaves only the old cluster's in the bucket.
	hasStrangers := len(roster.Members) > 0 && len(x.events.knownIDs) > 0 && !sharesMembers && b.Index > x.origin.RestoredAt
	if hasStrangers && !agrees && !report.Belongs {
		foreign := *report
		foreign.Verdict = verify.Verdict{Foreign: fmt.Sprintf("its members (such as %s) appear nowhere in the log or the snapshots", roster.Members[0].ID)}
		p.report = &foreign
	}
	if p.report.Foreign == "" && !agrees && !report.Belongs && x.hasForeignWAL(b) {
		p.mixed = raftlog.Mixed("the WAL is of another cluster: neither %s nor a .snap file knows its member %s, or any other that it names",
			b.Name(), b.Source.Identity().MemberID)
		return p
	}
	if b.Source.Log != nil && !isStored || len(x.sources) == 1 {
		return p
	}
	if p.mixed = x.forkOf(b, p.report); p.mixed != nil {
		return p
	}
	termInLog := cmp.Or(x.log.TermAt(b.Index), x.log.TermAt(b.Index+1))
	switch {
	case agrees:
		p.notes = []string{fmt.Sprintf("it belongs: %s of it match the log", text.Count(report.Paired, "record"))}
	case x.agreeing[b.File]:
		p.notes = []string{"it belongs: its last revisions match another source's db"}
	case !isStored && sharesMembers && b.Term != 0 && b.Term == termInLog && x.origin.RestoredAt == 0:
		p.notes = []string{fmt.Sprintf("it belongs: it has the log's members, and its term %d at index %d", b.Term, b.Index)}
	default:
		p.doubts = []loss.Loss{loss.Unproven(b.Name())}
	}
	return p
}

// hasUnrelatedLog reports whether there are other logs, and none shares an entry with that of a source.
func (x *examiner) hasUnrelatedLog(s *evidence.Source) bool {
	others := slices.DeleteFunc(slices.Clone(x.sources), func(other *evidence.Source) bool { return other == s || other.Log == nil })
	return len(others) > 0 && !slices.ContainsFunc(others, func(other *evidence.Source) bool { return raftlog.Overlap(s, other) })
}

// forkOf returns the evidence that a db with no WAL of its own is of another history.
func (x *examiner) forkOf(b *Base, report *verify.Report) error {
	term := x.log.TermAt(b.Index)
	isCommittedHere := b.Index <= x.log.Commit && b.Index > x.origin.RestoredAt
	isIntact := !report.HashMismatch && len(report.Damage) == 0
	switch {
	case report.Foreign != "":
		return raftlog.Mixed("%s is of another cluster or history: %s", b.Name(), report.Foreign)
	case b.Term != 0 && term != 0 && term != b.Term && isCommittedHere:
		return raftlog.Mixed("their histories forked: %s applied entry %d in term %d, but the log has it in term %d", b.Name(), b.Index, b.Term, term)
	case isIntact && len(report.Unexplained) > 0:
		return raftlog.Mixed("their histories forked: revision %d of %s is not in the log", report.Unexplained[0], b.Name())
	case isIntact && len(report.Skipped) > 1: // a single one is the known fault of 3.5.0 to 3.5.2
		return raftlog.Mixed("their histories forked: entry %d of the log is not in %s", report.Skipped[0], b.Name())
	}
	return nil
}

// hasForeignWAL reports whether a db and the .snap files beside it know no member
// that the WAL names. Pairing cannot tell if that WAL is the shorter.
func (x *examiner) hasForeignWAL(b *Base) bool {
	s, roster := b.Source, b.Tree.State.Roster
	self := s.Identity().MemberID
	if self == 0 || len(roster.Members) == 0 || b.Index <= x.origin.RestoredAt || len(s.Log.Runs()) == 0 {
		return false
	}
	knows := func(id cluster.ID) bool {
		return roster.Knows(id) || slices.ContainsFunc(s.Snaps, func(snap evidence.Snap) bool { return snap.Snapshot != nil && snap.Roster.Knows(id) })
	}
	if knows(self) || slices.ContainsFunc(x.events.members, func(e membership.Event) bool { return knows(e.Member.ID) }) {
		return false
	}
	// A new member can be sent a snapshot from before its own addition.
	return !slices.ContainsFunc(s.Snaps, func(snap evidence.Snap) bool { return snap.NameIndex+1 == s.Log.Runs()[0].First })
}

// mayBeRestoredFrom reports whether a backup could be what the log's cluster
// began with, and that cluster has no db left to say otherwise.
func (x *examiner) mayBeRestoredFrom(b *Base, report *verify.Report, others []*Base) bool {
	startsAtRestore := x.origin.RestoredAt != 0 && x.log.TermAt(1) != 0
	isUnrelated := report.Paired == 0 && !x.agreeing[b.File]
	if b.Kind != plan.BackupDB || !startsAtRestore || !isUnrelated || len(report.Damage) > 0 {
		return false
	}
	return !slices.ContainsFunc(others, func(other *Base) bool { return other.Kind != plan.BackupDB && !verify.Lacks(other.Tree, db.MetaBucket) })
}

// takeAsRestored does to a backup what the restore did: it keeps the data, and
// replaces the index and the members.
func (x *examiner) takeAsRestored(b *Base, report *verify.Report) {
	b.Report = &verify.Report{Store: report.Store, Check: report.Check, HashMismatch: report.HashMismatch}
	b.Store, b.Tree, b.needs = report.Store.Clone(), nil, nil
	b.Index, b.Term, b.Reach = x.origin.RestoredAt, 0, x.log.Reach(x.origin.RestoredAt)
	b.Store.Buckets[db.MembersBucket], b.Store.Buckets[db.RemovedBucket] = db.Bucket{}, db.Bucket{}
	delete(b.Store.Buckets[db.MetaBucket], db.TermKey)
	store.SetIndex(b.Store.Buckets, b.Index, 0)
	unproven := loss.Loss{
		Code: loss.BelongingUnproven,
		Message: "the log's cluster was restored from a backup, and nothing shows that it was " + b.Name() +
			": if it was another, keys are wrong or missing, and if the restore bumped the revision, that is undone",
	}
	b.Doubts = slices.Concat([]loss.Loss{unproven}, plan.Doubts(b.Report, b.Name(), false), x.doubtFile(b))
}

// fork is the evidence that two dbs are of different histories, unless one is damaged.
type fork struct {
	older, newer *Base
	evidence     string
}

// compareDBs samples the dbs of different sources against each other.
func (x *examiner) compareDBs(bases []*Base) (forks []fork) {
	for _, older := range bases {
		for _, newer := range bases {
			if older.Tree == nil || newer.Tree == nil || older.Source == newer.Source {
				continue
			}
			if older.Index > newer.Index || older.Index == 0 {
				continue
			}
			same, evidence := compareEnds(older, newer)
			if same > 0 {
				x.agreeing[older.File], x.agreeing[newer.File] = true, true
			}
			// Between members, the logs have been compared, and they are the better judge.
			if evidence != "" && !raftlog.Overlap(older.Source, newer.Source) {
				forks = append(forks, fork{older, newer, evidence})
			}
		}
	}
	return forks
}

// compareEnds compares the last revisions of one db with a later one. It returns
// how many are the same, or the evidence of a fork.
func compareEnds(older, newer *Base) (same int, evidence string) {
	oldRevision, oldIsSound := older.Tree.LastRevision()
	newRevision, newIsSound := newer.Tree.LastRevision()
	if !oldIsSound || !newIsSound {
		return 0, ""
	}
	if oldRevision > newRevision {
		return 0, fmt.Sprintf("%s is at revision %d with index %d, but %s at the lower revision %d with index %d",
			older.Name(), oldRevision, older.Index, newer.Name(), newRevision, newer.Index)
	}
	const sample = 8
	changed := 0
	for main := oldRevision; main > max(oldRevision-sample, 1); main-- {
		x, inOld := older.Tree.Find(db.Revision{Main: main})
		y, inNew := newer.Tree.Find(db.Revision{Main: main})
		switch {
		case !inOld || !inNew:
			continue
		case bytes.Equal(x.Stored.Value, y.Stored.Value):
			same++
			continue
		}
		// One changed byte is no fork. It keeps the size, and seldom hits the key.
		changed++
		if changed > 1 || len(x.Stored.Value) != len(y.Stored.Value) || !bytes.Equal(x.Key, y.Key) {
			return 0, fmt.Sprintf("revision %d differs between %s and %s", main, older.Name(), newer.Name())
		}
	}
	return same, ""
}
