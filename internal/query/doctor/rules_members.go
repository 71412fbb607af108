package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// The types of alarm, as etcd names them.
const (
	noSpaceAlarm = "NOSPACE"
	corruptAlarm = "CORRUPT"
)

// firstChange returns the first change of members that matches.
func firstChange(f *facts, matches func(memberChange) bool) (memberChange, bool) {
	i := slices.IndexFunc(f.members.changes, matches)
	if i < 0 {
		return memberChange{}, false
	}
	return f.members.changes[i], true
}

func unknownConfChange(f *facts) []Finding {
	change, found := firstChange(f, func(c memberChange) bool {
		return (c.Op == membership.Unknown || c.Op == membership.Joint) && c.Index > f.boot.Start.Index
	})
	if !found {
		return nil
	}
	return one(Finding{
		Code: ConfChangeUnknown, Severity: Error, File: cmp.Or(change.path, f.dbPath), Offset: change.offset, start: No,
		Message: fmt.Sprintf("entry %d is a change of members that etcd never writes (%s)", change.Index, text.Escape(change.Detail)),
		Impact:  "etcd panics when it applies it; it holds no keys, and recover drops it",
	})
}

func removedMember(f *facts) []Finding {
	if !f.isDataDir() || !slices.Contains(f.members.Removed, f.self) {
		return nil
	}
	removal, _ := firstChange(f, func(c memberChange) bool {
		return c.Op == membership.Remove && c.Member.ID == f.self && c.Rejected == ""
	})
	return one(Finding{
		Code: MemberRemoved, Severity: Error, File: cmp.Or(removal.path, f.dbPath), Offset: removal.offset, start: No,
		Message: fmt.Sprintf("this member, %s, was removed from its cluster", f.self),
		Impact:  "etcd exits or serves nothing. The data is whole up to the removal, and the other members may hold more",
	})
}

func neverJoined(f *facts) []Finding {
	if !f.neverJoined() {
		return nil
	}
	return one(Finding{
		Code: MemberNeverJoined, Severity: Warning, File: f.lastSegment(), force: Lossy,
		Message: "this member has received no entry from its cluster",
		Impact:  "it holds no keys and no members, so any cluster that is made of it alone is empty",
	})
}

func tombstone(f *facts) []Finding {
	if !f.folder.hasTombstone {
		return nil
	}
	return one(Finding{
		Code: MemberTombstone, Severity: Warning, File: filepath.Join(f.Dir, source.TombstoneFile),
		Message: f.install.Title() + " has marked this member as removed",
		Impact:  "at its next start it moves this dir away and tries to rejoin; recover --in-place removes the mark",
	})
}

func alarms(f *facts) (findings []Finding) {
	for _, alarm := range f.alarms {
		finding := Finding{
			Code: AlarmCorrupt, Severity: Warning, File: f.dbPath,
			Message: fmt.Sprintf("member %s has a %s alarm", membership.Label(f.members.lastSeen[alarm.Member]), alarm.Type),
		}
		switch {
		case alarm.Type != corruptAlarm:
			finding.Code = AlarmNoSpace
			finding.Impact = "a db outgrew its quota, and the cluster refuses puts until it is compacted, defragmented and the alarm is cleared"
		case alarm.Member == f.self:
			finding.Severity, finding.start = Error, Lossy
			finding.Impact = "this member's data differed from its peers', and the cluster refuses all writes; prefer another member's dir"
		default:
			finding.Impact = "that member's data differed from the others', and the cluster refuses all writes until the alarm is cleared"
		}
		findings = append(findings, finding)
	}
	return findings
}
