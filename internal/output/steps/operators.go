package steps

import (
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/distro"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// OpenShift and Talos own etcd's data dir and its flags. Both build a new cluster
// from a snapshot, and neither takes a data dir.

func exportThenRestoreOpenShift(s Situation) []Step {
	export, snapshot := exportResult(s)
	steps := []Step{export}
	if s.InPlace && s.AtHome {
		steps = append(steps, step("OpenShift's restore wants nothing in the data dir but the member folder. Move the original out.",
			"mkdir -p -m 700 /var/lib/etcd-original && mv /var/lib/etcd/{member.before,etcdrescue-recovery}-* /var/lib/etcd-original/"))
	}
	return append(steps, restoreOpenShift(snapshot)...)
}

func exportThenRestoreTalos(s Situation) []Step {
	export, snapshot := exportResult(s)
	return append([]Step{export}, restoreTalos(snapshot)...)
}

// exportResult returns the step that exports a recovered data dir, and the situation after it.
func exportResult(s Situation) (Step, Situation) {
	file := s.Output + "-snapshot.db"
	words := []string{"etcdrescue", "export", s.Output, "--out", file, "--distribution", s.Distro.Name.Word()}
	if s.InPlace && s.WALDir != "" {
		words = append(words, "--wal-dir", s.WALDir)
	}
	s.Output, s.IsSnapshot = file, true
	return step(s.Distro.Title()+" restores only from a snapshot. Make one of the result.", text.Command(words...)), s
}

// restoreOpenShift follows the procedure of OpenShift 4.18 and later.
func restoreOpenShift(s Situation) []Step {
	const folder = "/home/core/etcd-restore"
	quorumGuard := func(overrides string) string {
		return `oc patch etcd/cluster --type=merge -p '{"spec":{"unsupportedConfigOverrides":` + overrides + `}}'`
	}
	steps := []Step{
		step("On one control-plane node, put the snapshot in a new folder. Add the static_kuberesources archive from your newest backup.",
			text.Command("install", "-D", "-m", "600", s.Output, filepath.Join(folder, "snapshot.db"))),
		step("On every control-plane node, stop etcd. Before OpenShift 4.18, follow its manual from here on.", s.Distro.Stop().Commands...),
		step("On the node with the snapshot, restore it.", "/usr/local/bin/cluster-restore.sh "+folder),
	}
	const wait = "oc adm wait-for-stable-cluster"
	if len(s.Old) == 1 { // a single node has no quorum guard
		return append(steps, step("When the API answers, wait for the operators.", wait))
	}
	return append(steps, step("When the API answers, turn off the quorum guard while the operator adds the other members.",
		quorumGuard(`{"useUnsupportedUnsafeNonHANonProductionUnstableEtcd":true}`), wait, quorumGuard("null")))
}

func restoreTalos(s Situation) []Step {
	nodes := voters(s.Old)
	if s.isWholeCluster() {
		nodes = s.Members
	}
	var first []cluster.Member
	if len(nodes) > 0 {
		first = []cluster.Member{nodes[max(0, slices.IndexFunc(nodes, func(m cluster.Member) bool { return m.Name == s.Member.Name }))]}
	}
	return []Step{
		step("Wipe etcd on every control-plane node. This deletes all of /var there, so keep your copies of the old data somewhere else.", distro.TalosReset(nodes...)),
		step("Wait until etcd is in the state Preparing on each.", "talosctl -n "+distro.Hosts(nodes...)+" service etcd"),
		step("Restore the snapshot on one node. The others join by themselves.", "talosctl -n "+distro.Hosts(first...)+" "+text.Command("bootstrap", "--recover-from="+s.Output)),
	}
}
