package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// forceRules find the faults of --force-new-cluster that this dir would meet. They
// are warnings, since the dir itself is sound. They do not apply to a running
// member: its log always ends past its commit index, and nobody is about to force it.
func forceRules(f *facts) []Finding {
	if !f.isDataDir() || f.log == nil || f.self == 0 || f.Live {
		return nil
	}
	findings := slices.Concat(
		forcePanicsOnLearner(f), forceKeepsLearner(f), forceWithoutVote(f),
		forceDropsWrites(f), forceReusesIndex(f), forceMissesMember(f),
	)
	for i := range findings {
		findings[i].Severity = Warning
	}
	return findings
}

// releasesWith says which releases of this dir's line have a bug, and how surely
// the dir meets it.
func releasesWith(bug release.Bug, v cluster.Version) (string, Outcome) {
	if fixedIn := bug.FixedIn(v); fixedIn != "" {
		return "before etcd " + fixedIn, Maybe
	}
	return "in etcd " + cmp.Or(v, release.Supported[0]).String(), No
}

func forcePanicsOnLearner(f *facts) []Finding {
	change, found := firstChange(f, func(c memberChange) bool {
		return c.Op == membership.AddLearner && c.Index > f.boot.Start.Index && c.Index <= f.log.commit
	})
	if !found || !release.ForcePanicsOnLearner.Affects(f.version) {
		return nil
	}
	releases, _ := releasesWith(release.ForcePanicsOnLearner, f.version)
	return one(Finding{
		// The answer is No for all of 3.4, since its later releases keep the learner instead.
		Code: ForceLearnerPanic, File: cmp.Or(change.path, f.dbPath), Offset: change.offset, force: No,
		Message: fmt.Sprintf("entry %d adds a learner", change.Index),
		Impact:  "--force-new-cluster panics on it " + releases,
	})
}

func forceKeepsLearner(f *facts) []Finding {
	snap := f.bootSnap()
	if snap == nil || !release.ForceKeepsLearners.Affects(f.version) {
		return nil
	}
	kept := filter(f.members.Members, func(m cluster.Member) bool {
		return m.IsLearner && m.ID != f.self && slices.Contains(snap.learners, m.ID)
	})
	if len(kept) == 0 {
		return nil
	}
	releases, outcome := releasesWith(release.ForceKeepsLearners, f.version)
	return one(Finding{
		Code: ForceKeepsLearner, File: snap.path, force: outcome,
		Message: "the snapshot records the learner " + names(kept),
		Impact:  "--force-new-cluster leaves it in the cluster " + releases,
	})
}

// forceWithoutVote finds a member that is not a voter in its own log.
func forceWithoutVote(f *facts) []Finding {
	self, isMember := f.members.Find(f.self)
	finding := Finding{
		Code: ForceRemovesVoters, File: f.lastSegment(), force: No,
		Impact: "--force-new-cluster removes every voter and panics; recover makes this member the voter",
	}
	switch {
	case slices.Contains(f.members.Removed, f.self):
		finding.Message = "this member is no longer a member"
	case self.IsLearner:
		finding.Message = "this member is a learner"
	case !isMember && len(f.members.Members) > 0 && f.dbMatchesLog():
		finding.Code, finding.force = ForceAddsLocalhost, Lossy
		finding.Message = "this member has not yet seen the entry that added it"
		finding.Impact = "--force-new-cluster adds it with the peer URL http://localhost:2380, and its data is older than its peers'"
	default:
		return nil
	}
	return one(finding)
}

func forceDropsWrites(f *facts) []Finding {
	unsaved := f.log.unsaved
	if len(unsaved) == 0 {
		return nil
	}
	first, writes := unsaved[0], text.Count(len(unsaved), "write")
	return one(Finding{
		Code: ForceDropsWrites, File: first.path, Offset: first.offset, force: Lossy,
		Message: fmt.Sprintf("the log has %s past the stored commit index, from entry %d on, as is usual after a kill", writes, first.index),
		Impact:  "--force-new-cluster drops that, though a client may have been told of success; recover keeps it",
	})
}

func forceReusesIndex(f *facts) []Finding {
	isAhead := f.applied() > f.log.commit && f.dbMatchesLog()
	if !isAhead || len(f.members.Members) < 2 || !release.ForceReusesIndex.Affects(f.version) {
		return nil
	}
	releases, _ := releasesWith(release.ForceReusesIndex, f.version)
	return one(Finding{
		Code: ForceReusesIndex, File: f.dbPath, force: Maybe,
		Message: fmt.Sprintf("the db has applied entry %d, and the stored commit index is %d", f.applied(), f.log.commit),
		Impact:  "--force-new-cluster " + releases + " reuses an applied index for a removal, so an old member can come back after an upgrade",
	})
}

func forceMissesMember(f *facts) []Finding {
	if !release.ReadsMembersFromDB(f.version) || len(f.log.damage) > 0 || !f.dbMatchesLog() {
		return nil
	}
	known := idsKnownToRaft(f)
	onlyInDB := filter(f.bootDB().roster.Members, func(m cluster.Member) bool { return !slices.Contains(known, m.ID) })
	if len(known) == 0 || len(onlyInDB) == 0 {
		return nil
	}
	return one(Finding{
		Code: ForceMissesMember, File: f.dbPath, force: No,
		Message: "the db lists " + names(onlyInDB) + ", which the snapshot and the log do not",
		Impact:  "--force-new-cluster does not remove such a member, and etcd 3.7 waits for its vote",
	})
}

// idsKnownToRaft returns every member that the snapshot and the log after it name,
// or none if the snapshot cannot be read.
func idsKnownToRaft(f *facts) (known []cluster.ID) {
	snap := f.bootSnap()
	if snap != nil {
		known = slices.Concat(snap.voters, snap.learners)
	} else if f.boot.Start.Index > 0 {
		return nil
	}
	for _, c := range f.members.changes {
		if c.Index > f.boot.Start.Index && (c.Op == membership.Add || c.Op == membership.AddLearner) {
			known = append(known, c.Member.ID)
		}
	}
	return known
}
