package doctor

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// These rules are about releases. Most find what etcd 3.6 stumbles on: it is the
// first to read the members from the db, and the first without a v2 API.

func unsupportedRelease(f *facts) []Finding {
	if !release.IsTooNew(f.version) {
		return nil
	}
	return one(Finding{
		Code: VersionUnsupported, Severity: Error, File: f.dbPath, start: Maybe,
		Message: fmt.Sprintf("etcd %s wrote this, and this etcdrescue knows releases up to %s", f.version, slices.Max(release.Supported)),
		Impact:  "recover and export refuse it; get a newer etcdrescue, or give --etcd-version if that release is wrong",
		Next:    f.commands.with("inspect"),
	})
}

// blocksFrom36 makes an error of a warning, if the dir has already been upgraded.
func blocksFrom36(f *facts, finding Finding) []Finding {
	finding.Severity = Warning
	if release.RefusesV2(f.version) {
		finding.Severity, finding.start = Error, No
	}
	return one(finding)
}

func userV2Content(f *facts) []Finding {
	if !f.isDataDir() || f.log == nil {
		return nil
	}
	finding := Finding{Code: UpgradeV2Content, Impact: "etcd 3.6 and later refuse to start on that; --drop-v2 leaves it out", recoverFlags: []string{dropV2}}
	if f.holdsOnlyV2() {
		finding.Impact, finding.recoverFlags = "etcd 3.6 and later refuse to start on that, and it is all of the data", nil
	}
	snap, write := f.bootSnap(), f.log.v2Write
	switch {
	case snap != nil && snap.userV2Keys > 0 && release.NeedsSnapFile(f.version):
		finding.File = snap.path
		finding.Message = "the snapshot holds " + text.Count(snap.userV2Keys, "user v2 key")
	case write != nil:
		finding.File, finding.Offset = write.path, write.offset
		finding.Message = fmt.Sprintf("entry %d writes a user v2 key", write.index)
	default:
		return nil
	}
	return blocksFrom36(f, finding)
}

// otherV2Request finds a v2 request that writes nothing, such as the quorum read
// of an old health check.
func otherV2Request(f *facts) []Finding {
	if !f.isDataDir() || f.log == nil || f.log.v2Other == nil || f.log.v2Write != nil {
		return nil
	}
	request := f.log.v2Other
	return blocksFrom36(f, Finding{
		Code: UpgradeV2Request, File: request.path, Offset: request.offset,
		Message: fmt.Sprintf("entry %d, after the last snapshot, is a v2 request that changes no key, such as a health check's read", request.index),
		Impact: "etcd 3.6 and later panic on it; stay on 3.5 without --enable-v2 until etcd has taken a snapshot " +
			"(a low --snapshot-count makes that quick), or recover, which leaves the request out",
	})
}

// hasSoundRoster reports whether the db's list of members can be compared with the log's.
func hasSoundRoster(f *facts) bool {
	return f.isDataDir() && f.log != nil && f.dbMatchesLog() && f.bootDB().treeIsSound
}

func tooManyLearners(f *facts) []Finding {
	if !hasSoundRoster(f) || !release.LimitsLearnersAtStart(f.version) {
		return nil
	}
	const defaultLimit = 1
	inDB := f.bootDB().roster
	learners := len(inDB.Members) - len(inDB.Voters())
	if learners <= defaultLimit {
		return nil
	}
	return one(Finding{
		Code: TooManyLearners, Severity: Warning, File: f.dbPath, start: Maybe,
		Message: "the db lists " + text.Count(learners, "learner"),
		Impact:  fmt.Sprintf("etcd starts only with --max-learners=%d or more; after an upgrade from 3.5, some may really be voters", learners),
	})
}

// storesDisagree compares the members in the db with those in the v2 store and the
// log. A 3.4 db can be ahead of its own index, so any later membership excuses it.
func storesDisagree(f *facts) (findings []Finding) {
	if !hasSoundRoster(f) || release.ReadsMembersFromDB(f.version) || f.members.atApplied == nil {
		return nil
	}
	inDB, then, now := f.bootDB().roster, *f.members.atApplied, f.members.atEnd
	onlyInDB := filter(inDB.Members, func(m cluster.Member) bool {
		_, wasMember := then.Find(m.ID)
		return !wasMember && (!now.Knows(m.ID) || slices.Contains(then.Removed, m.ID))
	})
	onlyInV2 := filter(then.Members, func(m cluster.Member) bool {
		_, stays := now.Find(m.ID)
		_, isInDB := inDB.Find(m.ID)
		return stays && !isInDB
	})
	falseLearners := filter(inDB.Members, func(m cluster.Member) bool {
		was, wasMember := then.Find(m.ID)
		return wasMember && m.IsLearner && !was.IsLearner
	})
	add := func(code Code, members []cluster.Member, message, impact string) {
		if len(members) > 0 {
			findings = append(findings, Finding{
				Code: code, Severity: Warning, File: f.dbPath,
				Message: fmt.Sprintf(message, names(members)), Impact: "that is harmless now, but " + impact,
			})
		}
	}
	add(UpgradeMemberMismatch, onlyInDB, "only the db lists %s; the v2 store and the log do not", "such a member comes back under etcd 3.6, and can cost the quorum")
	add(UpgradeMemberMismatch, onlyInV2, "the db does not list the member %s", "etcd 3.6 reads the members from the db")
	add(UpgradeFalseLearner, falseLearners, "the db lists the voter %s as a learner", "etcd 3.6 believes the db, and may refuse to start; 3.5.1 to 3.5.19 leave this")
	return findings
}
