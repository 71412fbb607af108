package doctor

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// checkUpgrade finds what etcd 3.6 stumbles on. It is the first to read the
// members from the db, and the first without a v2 API.
func (e *exam) checkUpgrade() {
	if !e.isDataDir() || e.s.Log == nil {
		return
	}
	e.checkV2()
	if !e.isOwnDB() || e.boot.db.Tree == nil || len(e.boot.db.Tree.Damage) > 0 {
		return
	}
	bucket := e.boot.db.State().Roster
	if e.t.Version < cluster.V36 {
		e.compareStores(bucket)
	} else if learners := len(bucket.Members) - len(bucket.Voters()); learners > 1 {
		e.add(e.dbPath(), Finding{
			Code: TooManyLearners, Severity: Warning, Message: "the db lists " + text.Count(learners, "learner"), start: Maybe,
			Impact: fmt.Sprintf("etcd starts only with --max-learners=%d or more; after an upgrade from 3.5, some may really be voters", learners),
		})
	}
}

func (e *exam) compareStores(bucket cluster.Roster) {
	// A 3.4 db can be ahead of its own index, so any later membership excuses it.
	then, exact := e.t.Members.At(e.boot.applied)
	now, _ := e.t.Members.At(e.t.LastKnownIndex)
	if !exact {
		return
	}
	var onlyInDB, onlyInV2, falseLearners []cluster.Member
	for _, m := range bucket.Members {
		was, wasMember := then.Find(m.ID)
		if !wasMember && (!now.Knows(m.ID) || slices.Contains(then.Removed, m.ID)) {
			onlyInDB = append(onlyInDB, m)
		} else if wasMember && m.IsLearner && !was.IsLearner {
			falseLearners = append(falseLearners, m)
		}
	}
	for _, m := range then.Members {
		_, stays := now.Find(m.ID)
		if _, inDB := bucket.Find(m.ID); stays && !inDB {
			onlyInV2 = append(onlyInV2, m)
		}
	}
	add := func(code Code, members []cluster.Member, message, impact string) {
		if len(members) > 0 {
			e.add(e.dbPath(), Finding{Code: code, Severity: Warning, Message: fmt.Sprintf(message, names(members)), Impact: impact})
		}
	}
	add(UpgradeMemberMismatch, onlyInDB, "only the db lists %s; the v2 store and the log do not", "harmless now, but such a member comes back under etcd 3.6, and can cost the quorum")
	add(UpgradeMemberMismatch, onlyInV2, "the db does not list the member %s", "harmless now, but etcd 3.6 reads the members from the db")
	add(UpgradeFalseLearner, falseLearners, "the db lists the voter %s as a learner", "harmless now, but etcd 3.6 believes the db, and may refuse to start; 3.5.1 to 3.5.19 leave this")
}

func (e *exam) checkV2() {
	f := Finding{Code: UpgradeV2Content, Severity: Warning, Impact: "etcd 3.6 and later refuse to start on that; --drop-v2 leaves it out"}
	var path string
	if snap := e.boot.snap; snap != nil && len(snap.UserNodes()) > 0 && e.t.Version < cluster.V37 {
		path, f.Message = snap.Path, "the snapshot holds "+text.Count(len(snap.UserNodes()), "user v2 key")
	} else if write := e.v2Write; write != nil {
		path, f.Offset, f.Message = e.s.SegmentPath(write.Segment), write.Offset, fmt.Sprintf("entry %d writes a user v2 key", write.index)
	} else {
		return
	}
	if e.t.Version >= cluster.V36 {
		f.Severity, f.start = Error, No
	}
	if e.remedy.command != "" {
		f.Next = e.remedy.command + " --drop-v2"
	}
	e.add(path, f)
}
