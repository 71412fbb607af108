package release

import "github.com/etcdrescue/etcdrescue/cluster"

// Bug is a fault of etcd that later releases have fixed. The patch release is not
// on disk, so a data dir shows only whether its release line has the fault.
type Bug struct {
	// fixedIn names the first sound release of each line that was fixed midway.
	fixedIn map[cluster.Version]string
	// soundFrom is the first line that never had the fault.
	soundFrom cluster.Version
}

// The faults of --force-new-cluster.
var (
	// ForcePanicsOnLearner is a panic on any entry that adds a learner.
	ForcePanicsOnLearner = Bug{map[cluster.Version]string{cluster.V34: "3.4.14"}, cluster.V35}
	// ForceKeepsLearners leaves the learners of the snapshot in the cluster.
	ForceKeepsLearners = Bug{map[cluster.Version]string{cluster.V35: "3.5.25", cluster.V36: "3.6.6"}, cluster.V37}
	// ForceReusesIndex logs a removal under an index that the db has already applied.
	ForceReusesIndex = Bug{map[cluster.Version]string{cluster.V35: "3.5.22", cluster.V36: "3.6.1"}, cluster.V37}
)

// Affects reports whether some release of the line has the fault.
func (b Bug) Affects(v cluster.Version) bool { return v < b.soundFrom }

// FixedIn returns the first release of an affected line without the fault, or ""
// if the whole line has it.
func (b Bug) FixedIn(v cluster.Version) string { return b.fixedIn[max(v, cluster.V34)] }

// MostlyRefusesLargeRecords reports whether the limit of MayRefuseLargeRecords holds
// to the end of the line. In 3.5 it was lifted early.
func MostlyRefusesLargeRecords(v cluster.Version) bool { return v <= cluster.V34 }

// RefusesV2 reports whether etcd panics on user v2 content, and on any v2 request in
// the log but those that publish a member or the cluster version.
func RefusesV2(v cluster.Version) bool { return v >= cluster.V36 }

// LimitsLearnersAtStart reports whether etcd refuses to start with more learners
// than --max-learners allows.
func LimitsLearnersAtStart(v cluster.Version) bool { return v >= cluster.V36 }

// DowngradeRefusal returns a part of what etcd prints on the files of a later release.
func DowngradeRefusal(v cluster.Version) string {
	switch {
	case v <= cluster.V34:
		return "cluster cannot be downgraded"
	case v == cluster.V35:
		return "invalid downgrade"
	}
	return "Failed to validate schema" // it checks the storage version before the cluster version
}

// IsLater reports whether a stored version, such as "3.6.0", is of a later line than
// v. etcd refuses a db with such a cluster version or storage version.
func IsLater(stored string, v cluster.Version) bool {
	return v != 0 && cluster.ParseVersion(stored) > v
}

// Previous returns the supported line before this one, if there is one.
func Previous(v cluster.Version) (cluster.Version, bool) {
	return v - 1, v > cluster.V34 && !IsTooNew(v)
}
