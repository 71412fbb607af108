package doctor

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// checkForce finds the holes of --force-new-cluster that this dir would fall
// into. They are warnings: the dir itself is sound.
func (e *exam) checkForce() {
	if !e.isDataDir() || e.s.Log == nil || e.self() == 0 {
		return
	}
	e.checkForceLearners()
	e.checkForceSelf()
	e.checkForceIndexes()
	if e.t.Version < cluster.V36 || len(e.s.Log.Damage) > 0 || !e.isOwnDB() {
		return
	}
	known := e.raftIDs()
	if zombies := slices.DeleteFunc(slices.Clone(e.boot.db.State().Roster.Members), func(m cluster.Member) bool { return known[m.ID] }); len(zombies) > 0 && len(known) > 0 {
		e.add(e.dbPath(), Finding{
			Code: ForceMissesMember, Severity: Warning, Message: "the db lists " + names(zombies) + ", which the snapshot and the log do not", force: No,
			Impact: "--force-new-cluster does not remove such a member, and etcd 3.7 waits for its vote",
		})
	}
}

// raftIDs returns every member that the snapshot and the log after it name, or
// none if the snapshot cannot be read.
func (e *exam) raftIDs() map[cluster.ID]bool {
	known := map[cluster.ID]bool{}
	if snap := e.boot.snap; snap != nil {
		for _, id := range slices.Concat(snap.ConfState.GetVoters(), snap.ConfState.GetLearners()) {
			known[cluster.ID(id)] = true
		}
	} else if e.boot.snapshot > 0 {
		return nil
	}
	for _, c := range e.t.Members.Changes {
		if c.Index > e.boot.snapshot && (c.Op == membership.Add || c.Op == membership.AddLearner) {
			known[c.Member.ID] = true
		}
	}
	return known
}

// patchedIn says which releases of this line have a hole, and how surely this dir falls into it.
func (e *exam) patchedIn(v35, v36 string) (releases string, outcome Outcome) {
	switch e.t.Version {
	case cluster.V35:
		return "before " + v35, Maybe
	case cluster.V36:
		return "before " + v36, Maybe
	case cluster.V37:
		return "", Yes
	default:
		return "in etcd 3.4", No
	}
}

func (e *exam) checkForceLearners() {
	i := slices.IndexFunc(e.t.Members.Changes, func(c membership.Change) bool {
		return c.Op == membership.AddLearner && c.Index > e.boot.snapshot && c.Index <= e.s.Log.State.Commit
	})
	if i >= 0 && e.t.Version <= cluster.V34 {
		index := e.t.Members.Changes[i].Index
		e.addAt(index, Finding{
			Code: ForceLearnerPanic, Severity: Warning, Message: fmt.Sprintf("entry %d adds a learner", index), force: No,
			Impact: "--force-new-cluster panics on it up to etcd 3.4.13",
		})
	}
	releases, outcome := e.patchedIn("3.5.25", "3.6.6")
	if e.boot.snap == nil || outcome == Yes {
		return
	}
	kept := slices.DeleteFunc(slices.Clone(e.members().Members), func(m cluster.Member) bool {
		return !m.IsLearner || m.ID == e.self() || !slices.Contains(e.boot.snap.ConfState.GetLearners(), uint64(m.ID))
	})
	if len(kept) > 0 {
		e.add(e.boot.snap.Path, Finding{
			Code: ForceKeepsLearner, Severity: Warning, Message: "the snapshot records the learner " + names(kept), force: outcome,
			Impact: "--force-new-cluster leaves it in the cluster " + releases,
		})
	}
}

func (e *exam) checkForceSelf() {
	members := e.members()
	self, isMember := members.Find(e.self())
	switch removed := slices.Contains(members.Removed, e.self()); {
	case self.IsLearner || removed:
		role := "a learner"
		if removed {
			role = "no longer a member"
		}
		e.add(e.lastSegment(), Finding{
			Code: ForceRemovesVoters, Severity: Warning, Message: "this member is " + role, force: No,
			Impact: "--force-new-cluster removes every voter and panics; recover makes this member the voter",
		})
	case !isMember && len(members.Members) > 0 && e.isOwnDB():
		e.add(e.lastSegment(), Finding{
			Code: ForceAddsLocalhost, Severity: Warning, Message: "this member has not yet seen the entry that added it", force: Lossy,
			Impact: "--force-new-cluster adds it with the peer URL http://localhost:2380, and its data is older than its peers'",
		})
	}
}

func (e *exam) checkForceIndexes() {
	commit := e.s.Log.State.Commit
	if n := len(e.unsaved); n > 0 {
		first := e.unsaved[0]
		e.add(e.s.SegmentPath(first.Segment), Finding{
			Code: ForceDropsWrites, Severity: Warning, Offset: first.Offset, force: Lossy,
			Message: fmt.Sprintf("the log has %s past the stored commit index, from entry %d on, as is usual after a kill", text.Count(n, "write"), first.index),
			Impact:  "--force-new-cluster drops that, though a client may have been told of success; recover keeps it",
		})
	}
	releases, outcome := e.patchedIn("3.5.22", "3.6.1")
	if e.boot.applied > commit && len(e.members().Members) > 1 && outcome != Yes && e.isOwnDB() {
		e.add(e.dbPath(), Finding{
			Code: ForceReusesIndex, Severity: Warning, force: Maybe,
			Message: fmt.Sprintf("the db has applied entry %d, and the stored commit index is %d", e.boot.applied, commit),
			Impact:  "--force-new-cluster " + releases + " reuses an applied index for a removal, so an old member can come back after an upgrade",
		})
	}
}
