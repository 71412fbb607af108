package plan

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// LoggedVersion is what the WAL and the .snap files say of the release. Unlike a db, they
// have checksums.
type LoggedVersion struct {
	// Cluster is the newest cluster version, and Index the entry as of which it held.
	Cluster cluster.Version
	Index   uint64
	// Server is the oldest release that can have written the entries after that. In a
	// rolling upgrade, servers are newer than the cluster version.
	Server cluster.Version
}

// Marks are what a db says of the release.
type Marks struct {
	db.State
	// IsDowngrading means that the storage version may be above the cluster version.
	IsDowngrading bool
	// IsCovered means that the log would show any change of version up to the db's index.
	IsCovered bool
}

// Version returns the release line that wrote a db and its log. Where the db contradicts
// the log, the log is right, and conflict says how they differ.
func Version(logged LoggedVersion, marks Marks) (v cluster.Version, conflict string) {
	v = max(logged.Cluster, logged.Server)
	stated, stored := cluster.ParseVersion(marks.ClusterVersion), cluster.ParseVersion(marks.StorageVersion)
	if logged.Cluster == 0 || !marks.IsCovered {
		return max(v, marks.Version()), ""
	}
	hasApplied := marks.Index >= logged.Index
	switch {
	case stated > logged.Cluster, stated != 0 && stated < logged.Cluster && hasApplied:
		conflict = fmt.Sprintf("the db names the cluster version %s, but the log says %s", stated, logged.Cluster)
	case stored > v && !marks.IsDowngrading:
		conflict = fmt.Sprintf("the db names the storage version %s, but the log says that etcd %s wrote it", stored, v)
	default:
		return max(v, marks.Version()), ""
	}
	return max(v, db.State{Term: marks.Term}.Version()), conflict
}
