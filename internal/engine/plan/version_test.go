package plan_test

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func TestWhichReleaseWroteTheFiles(t *testing.T) {
	// The log sets the version at entry 10, and the db has applied entry 20.
	logged := func(v cluster.Version) plan.LoggedVersion { return plan.LoggedVersion{Cluster: v, Index: 10} }
	marks := func(term uint64, clusterVersion, storageVersion string) plan.Marks {
		return plan.Marks{State: db.State{Index: 20, Term: term, ClusterVersion: clusterVersion, StorageVersion: storageVersion}, IsCovered: true}
	}
	uncovered := marks(2, "3.6.0", "3.6.0")
	uncovered.IsCovered = false
	downgrading := marks(2, "3.5.0", "3.6.0")
	downgrading.IsDowngrading = true

	for _, test := range []struct {
		name       string
		logged     plan.LoggedVersion
		marks      plan.Marks
		want       cluster.Version
		isConflict bool
	}{
		{"both agree", logged(cluster.V36), marks(2, "3.6.0", "3.6.0"), cluster.V36, false},
		{"only the log knows", logged(cluster.V34), marks(0, "", ""), cluster.V34, false},
		{"only the db knows", plan.LoggedVersion{}, marks(2, "3.7.0", "3.7.0"), cluster.V37, false},
		{"nothing knows", plan.LoggedVersion{}, marks(0, "", ""), 0, false},
		{"an upgrade may lie in a hole of the log", logged(cluster.V35), uncovered, cluster.V36, false},
		{"the upgrade is in the tail", plan.LoggedVersion{Cluster: cluster.V36, Index: 25}, marks(2, "3.5.0", ""), cluster.V36, false},
		{"a rolling upgrade, by the db's term", logged(cluster.V34), marks(2, "3.4.0", ""), cluster.V35, false},
		{"a rolling upgrade, by the entries", plan.LoggedVersion{Cluster: cluster.V35, Server: cluster.V36}, marks(2, "3.5.0", "3.6.0"), cluster.V36, false},
		{"a downgrade is under way", logged(cluster.V35), downgrading, cluster.V36, false},
		{"the cluster version has risen on disk", logged(cluster.V34), marks(0, "3.6.0", ""), cluster.V34, true},
		{"the cluster version has fallen on disk", logged(cluster.V37), marks(2, "3.5.0", "3.7.0"), cluster.V37, true},
		{"the storage version has risen on disk", logged(cluster.V36), marks(2, "3.6.0", "3.7.0"), cluster.V36, true},
	} {
		if got, conflict := plan.Version(test.logged, test.marks); got != test.want || (conflict != "") != test.isConflict {
			t.Errorf("%s: got %s with the conflict %q, want %s", test.name, got, conflict, test.want)
		}
	}
}
