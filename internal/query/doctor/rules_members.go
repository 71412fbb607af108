package doctor

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (e *exam) self() cluster.ID { return e.s.Identity().MemberID }

// members returns the membership as far as it is committed.
func (e *exam) members() membership.Point {
	point, _ := e.t.Members.At(e.t.Committed())
	return point
}

func (e *exam) hasOtherVoters() bool {
	return e.isDataDir() && (e.self() != 0 || len(e.members().Voters()) > 1) &&
		slices.ContainsFunc(e.members().Voters(), func(m cluster.Member) bool { return m.ID != e.self() })
}

func (e *exam) neverJoined() bool {
	return e.isDataDir() && e.s.Log != nil && len(e.s.Log.Damage) == 0 && e.t.LastKnownIndex == 0
}

func names(members []cluster.Member) string {
	var all []string
	for _, m := range members {
		all = append(all, membership.Label(m))
	}
	return text.List(all, 5)
}

// addAt records a finding about a ConfChange, at its place if a start replays it.
func (e *exam) addAt(index uint64, f Finding) {
	path := e.dbPath()
	if at, found := e.membershipLog[index]; found {
		path, f.Offset = e.s.SegmentPath(at.Segment), at.Offset
	}
	e.add(path, f)
}

func (e *exam) checkMembers() {
	var removedAt uint64
	reportedUnknown := false
	for _, c := range e.t.Members.Changes {
		if c.Op == membership.Remove && c.Member.ID == e.self() && c.Rejected == "" {
			removedAt = c.Index
		}
		if (c.Op == membership.Unknown || c.Op == membership.Joint) && c.Index > e.boot.snapshot && !reportedUnknown {
			reportedUnknown = true
			e.addAt(c.Index, Finding{
				Code: ConfChangeUnknown, Severity: Error, Message: fmt.Sprintf("entry %d is a change of members that etcd never writes (%s)", c.Index, text.Escape(c.Detail)),
				Impact: "etcd panics when it applies it; it holds no keys, and recover drops it", start: No,
			})
		}
	}
	if e.isDataDir() && slices.Contains(e.members().Removed, e.self()) {
		e.addAt(removedAt, Finding{
			Code: MemberRemoved, Severity: Error, Message: fmt.Sprintf("this member, %s, was removed from its cluster", e.self()), start: No,
			Impact: "etcd exits or serves nothing. The data is whole up to the removal, and the other members may hold more",
		})
	}
	if e.neverJoined() {
		e.add(e.lastSegment(), Finding{
			Code: MemberNeverJoined, Severity: Warning, Message: "this member has received no entry from its cluster", force: Lossy,
			Impact: "it holds no keys and no members, so any cluster that is made of it alone is empty",
		})
	}
	if e.hasTombstone {
		e.add(filepath.Join(e.s.Dir, source.TombstoneFile), Finding{
			Code: MemberTombstone, Severity: Warning, Message: string(e.s.Distro()) + " has marked this member as removed",
			Impact: "at its next start it moves this dir away and tries to rejoin; recover --in-place removes the mark",
		})
	}
}

func (e *exam) checkAlarms() {
	for _, alarm := range e.t.Alarms() {
		member, _ := e.t.Members.LastSeen(alarm.Member)
		member.ID = alarm.Member
		f := Finding{Code: AlarmNoSpace, Severity: Warning, Message: fmt.Sprintf("member %s has a %s alarm", membership.Label(member), alarm.Type)}
		switch own := alarm.Member == e.self(); {
		case alarm.Type == "CORRUPT" && own:
			f.Code, f.Severity, f.start = AlarmCorrupt, Error, Lossy
			f.Impact = "this member's data differed from its peers', and the cluster refuses all writes; prefer another member's dir"
		case alarm.Type == "CORRUPT":
			f.Code, f.Impact = AlarmCorrupt, "that member's data differed from the others', and the cluster refuses all writes; recover clears the alarm"
		case own:
			f.Impact = "the db outgrew its quota, and the cluster refuses puts; compacting and defragmenting makes room and clears the alarm"
			if e.remedy.command != "" {
				f.Next = e.remedy.command + " --compact --defrag"
			}
		default:
			f.Impact = "the cluster refuses puts, also after --force-new-cluster; recover clears the alarm"
		}
		e.add(e.dbPath(), f)
	}
}

// checkKeys notes what is no fault of the files, but may be why the user came.
func (e *exam) checkKeys() {
	const many = 10
	if d := e.deletes.largest; d.keys >= many {
		e.add(e.dbPath(), Finding{
			Code: MassDelete, Severity: Info, Message: fmt.Sprintf("revision %d deleted %s at once, such as %s", d.revision, text.Count(d.keys, "key"), text.Escape(d.firstKey)),
			Impact: fmt.Sprintf("if that was an accident, undelete finds them, and recover --to-revision %d goes back to before it", d.revision-1),
			Next:   command("undelete", e.t.Sources, "", "--prefix"),
		})
	}
	f := Finding{Code: RevisionMayGoBack, Severity: Info, Impact: "Kubernetes' watches fall silent and its caches stay stale until the revision passes its old value, unless it was bumped"}
	if e.remedy.command != "" {
		f.Next = e.remedy.command + " --bump-revision 1000000000 --mark-compacted"
	}
	const usualBump = 1_000_000_000
	switch {
	case !e.kubernetes:
	case e.s.Kind == source.Backup:
		f.Message = fmt.Sprintf("these are Kubernetes' keys, and a restore takes the revision back to %d", e.revision)
		e.add(e.dbPath(), f)
	case e.t.IsRestored() && e.revision < usualBump:
		f.Message = "these are Kubernetes' keys, and the cluster was restored from a backup"
		e.add(e.dbPath(), f)
	}
}
