package distro

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-semver/semver"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Step is something for the user to do. Its commands are ready for bash, as root.
//
// A value that the sources do not show is written as <value>. A shell reads that
// as a redirection from a missing file, so the command cannot run by accident.
type Step struct {
	Text     string
	Commands []string
}

// traits is what differs between distributions on any day, and not only in a
// recovery.
type traits struct {
	title, dataDir string
	// stop and start run on a node. Distributions that run in pods have neither.
	stop, start string
	// join is what a node with no data must do, after "move its old data aside, and".
	join string
}

const joinByHand = "start it with --initial-cluster-state=existing"

var table = map[Name]traits{
	Plain:           {title: "etcd", join: joinByHand},
	KubeadmExternal: {title: "kubeadm with external etcd", join: joinByHand},
	Kubeadm: {
		title: "kubeadm", dataDir: usualDataDir,
		// The API server stops too, since its cache would outlive the recovery.
		stop:  "mv /etc/kubernetes/manifests/{etcd,kube-apiserver}.yaml /etc/kubernetes/",
		start: "mv /etc/kubernetes/{etcd,kube-apiserver}.yaml /etc/kubernetes/manifests/",
		join:  "join it again",
	},
	K3s: {
		title: "k3s", dataDir: "/var/lib/rancher/k3s" + rancherDataDir,
		stop: "systemctl stop k3s", start: "systemctl start k3s",
		join: "start it with `server:` in its config naming a working server",
	},
	RKE2: {
		title: "RKE2", dataDir: "/var/lib/rancher/rke2" + rancherDataDir,
		// Stopping the unit leaves the etcd and API server containers running.
		stop: "rke2-killall.sh", start: "systemctl start rke2-server",
		join: "start it with `server:` in its config naming a working server",
	},
	OpenShift: {
		title: "OpenShift", dataDir: usualDataDir,
		stop: "/usr/local/bin/disable-etcd.sh",
		join: "let the etcd operator deploy it again",
	},
	Talos: {title: "Talos", dataDir: usualDataDir},
	K0s: {
		title: "k0s", dataDir: "/var/lib/k0s/etcd",
		stop: "k0s stop", start: "k0s start",
		join: "start it with a new join token in its --token-file (`k0s token create --role=controller` on a working controller makes one)",
	},
	Bitnami:  {title: "Bitnami", dataDir: "/bitnami/etcd/data"},
	Gardener: {title: "Gardener", dataDir: "/var/etcd/data/new.etcd"},
}

// Stop says how to stop etcd on one node.
func (i Installation) Stop() Step {
	switch {
	case i.Name == Talos:
		return Step{"Talos cannot stop etcd. Work on a copy of its files.", []string{"talosctl -n <node-ip> copy /var/lib/etcd etcd-copy"}}
	case i.RunsInPods():
		return Step{"Stop etcd's pods.", append(i.suspendOperator(), i.Scale(0))}
	case table[i.Name].stop == "":
		return Step{Text: "Stop etcd."}
	}
	return Step{"Stop etcd.", []string{table[i.Name].stop}}
}

// Start returns the command that undoes Stop on a node, or "" if there is none.
func (i Installation) Start() string { return table[i.Name].start }

// Kubectl returns a command in the namespace of etcd's pods. The rest must be
// quoted already.
func (i Installation) Kubectl(rest string) string {
	return "kubectl -n " + cmp.Or(i.Namespace, "<namespace>") + " " + rest
}

// SetName is the name of the StatefulSet, and of Gardener's Etcd resource.
func (i Installation) SetName() string { return cmp.Or(i.StatefulSet, "<statefulset>") }

// Scale returns the command that sets the number of etcd's pods.
func (i Installation) Scale(replicas int) string {
	return i.Kubectl("scale statefulset " + i.SetName() + " --replicas=" + strconv.Itoa(replicas))
}

// The annotations that keep Gardener's etcd-druid from undoing or refusing a change.
const (
	druidSuspend   = "druid.gardener.cloud/suspend-etcd-spec-reconcile"
	druidUnprotect = "druid.gardener.cloud/disable-etcd-component-protection"
)

func (i Installation) suspendOperator() []string {
	if i.Name != Gardener {
		return nil
	}
	return []string{i.Kubectl("annotate etcd " + i.SetName() + " " + druidSuspend + "= " + druidUnprotect + "=")}
}

// ResumeOperator returns the command that gives Gardener's pods back to etcd-druid.
func (i Installation) ResumeOperator() string {
	return i.Kubectl("annotate etcd " + i.SetName() + " " + druidSuspend + "- " + druidUnprotect + "- gardener.cloud/operation=reconcile")
}

// DataPath is the folder whose absence makes a node start with no data. For some
// distributions any file in the data dir counts, and for the others the data dir
// is often a mount point, which cannot be moved.
func (i Installation) DataPath() string {
	if i.IsRancher() || i.RunsInPods() {
		return i.DataDir
	}
	return path.Join(i.DataDir, "member")
}

// MoveAside returns the command that keeps a node's old data under a name with
// the ID in it. With -T, a second run fails and does not nest the folders.
func (i Installation) MoveAside(id cluster.ID) string {
	if i.DataDir == "" {
		return "mv -T <data-dir>/member <data-dir>/member.old-" + id.String()
	}
	return text.Command("mv", "-T", i.DataPath(), i.DataPath()+".old-"+id.String())
}

// Join says how a stopped node leaves its old data and joins a working cluster. The
// text goes on from "On that node, ".
func (i Installation) Join(id cluster.ID) Step {
	step := Step{"move its old data aside, and " + table[i.Name].join + ".", []string{i.MoveAside(id)}}
	switch i.Name {
	case Kubeadm:
		if i.KubernetesVersion == "" {
			step.Text += " Before kubeadm 1.33, the phase is `control-plane-join etcd`."
		}
		step.Commands = append(step.Commands,
			"kubeadm join phase "+kubeadmJoinPhase(i.KubernetesVersion)+" --control-plane",
			"mv /etc/kubernetes/kube-apiserver.yaml /etc/kubernetes/manifests/")
	case OpenShift:
		step.Commands = append(step.Commands, `oc patch etcd/cluster --type=merge -p "{\"spec\":{\"forceRedeploymentReason\":\"recovery-$(date +%s)\"}}"`)
	default:
		if start := i.Start(); start != "" {
			step.Commands = append(step.Commands, start)
		}
	}
	return step
}

// kubeadmJoinPhase names the phase that adds a member and writes its manifest.
// From 1.33 on, the older phase exits with 0 and does nothing.
func kubeadmJoinPhase(version string) string {
	v, err := semver.NewVersion(version)
	if err == nil && v.LessThan(semver.Version{Major: 1, Minor: 33}) {
		return "control-plane-join etcd"
	}
	return "etcd-join"
}

// Rejoin says how a member that has been removed from a working cluster comes back.
func (i Installation) Rejoin(m cluster.Member) Step {
	switch {
	case i.Name == Talos:
		return Step{"Wipe the node's etcd data. This deletes all of /var there for good, so first check that the other members are healthy. It joins again after the reboot.", []string{TalosReset(m)}}
	case i.RunsInPods():
		pod := "<pod>"
		if i.StatefulSet != "" && strings.HasPrefix(m.Name, i.StatefulSet+"-") {
			pod = text.Command(m.Name)
		}
		// Each chart names its claims in its own way, so the pod is asked.
		claim := `"$(` + i.Kubectl("get pod "+pod+" -o 'jsonpath={.spec.volumes[*].persistentVolumeClaim.claimName}'") + ` | cut -d' ' -f1)"`
		if i.Name == Bitnami {
			claim = "data-" + pod
		}
		commands := []string{i.Kubectl("delete pvc --wait=false " + claim), i.Kubectl("delete pod " + pod)}
		return Step{"Delete the member's volume claim and its pod. This deletes its data for good, so first check that the other members are healthy. The new pod joins by itself.", commands}
	}
	join := i.Join(m.ID)
	return Step{"On that node, stop etcd, " + join.Text, append(i.Stop().Commands, join.Commands...)}
}

// TalosReset returns the command that wipes the members' nodes, but for their
// machine configuration.
func TalosReset(members ...cluster.Member) string {
	return "talosctl -n " + Hosts(members...) + " reset --graceful=false --reboot --system-labels-to-wipe=EPHEMERAL"
}

// Hosts returns the hosts of the members' peer URLs, as one word with commas.
func Hosts(members ...cluster.Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.PeerURLs[:min(1, len(m.PeerURLs))]...)
	}
	return hostsOf(urls)
}

func hostsOf(urls []string) string {
	var hosts []string
	for _, raw := range urls {
		u, err := url.Parse(raw)
		// A host that begins with a dash would be read as a flag.
		if err == nil && u.Hostname() != "" && !strings.HasPrefix(u.Hostname(), "-") {
			hosts = append(hosts, u.Hostname())
		}
	}
	if len(hosts) == 0 {
		return "<node-ip>"
	}
	return text.Command(strings.Join(hosts, ","))
}

// Etcdctl returns an etcdctl command for a working member, with the certificates
// or the container that the distribution needs. Endpoints may be empty.
func (i Installation) Etcdctl(endpoints []string, args ...string) string {
	command := text.Command(args...)
	switch i.Name {
	case OpenShift: // the container sets the endpoints, and etcdctl refuses them twice
		return `crictl exec "$(crictl ps -q --name '^etcdctl$')" etcdctl ` + command
	case Bitnami:
		return i.Kubectl("exec "+i.podOfAny(endpoints)+" -- etcdctl ") + endpointsFlag(endpoints) + command
	case Talos:
		if equal := talosEquivalent(args); equal != nil {
			return "talosctl -n " + hostsOf(endpoints[:min(1, len(endpoints))]) + " etcd " + text.Command(equal...)
		}
	}
	return "etcdctl " + endpointsFlag(endpoints) + i.certificateFlags() + command
}

// podOfAny names the pod behind one of some working members' URLs. For the whole
// StatefulSet kubectl picks a pod itself, which may be the one that is down.
func (i Installation) podOfAny(endpoints []string) string {
	for _, endpoint := range endpoints {
		if podURL.MatchString(endpoint) {
			_, host, _ := strings.Cut(endpoint, "://")
			name, _, _ := strings.Cut(host, ".")
			return name
		}
	}
	return "statefulset/" + i.SetName()
}

func endpointsFlag(endpoints []string) string {
	if len(endpoints) == 0 {
		return ""
	}
	return text.Command("--endpoints="+strings.Join(endpoints, ",")) + " "
}

// talosEquivalent returns the words of "talosctl etcd" that do the same, or nil.
func talosEquivalent(args []string) []string {
	switch {
	case slices.Equal(args, []string{"defrag"}), slices.Equal(args, []string{"alarm", "disarm"}):
		return args
	case slices.Equal(args, []string{"member", "list"}):
		return []string{"members"}
	case len(args) == 3 && args[0] == "member" && args[1] == "remove":
		return []string{"remove-member", args[2]}
	}
	return nil
}

func (i Installation) certificateFlags() string {
	var ca, client string
	switch i.Name {
	case Kubeadm, KubeadmExternal:
		ca, client = "/etc/kubernetes/pki/etcd/ca", "/etc/kubernetes/pki/apiserver-etcd-client"
	case K3s, RKE2:
		tls := i.RancherRoot() + "/server/tls/etcd/"
		ca, client = tls+"server-ca", tls+"client"
	case K0s:
		ca, client = "/var/lib/k0s/pki/etcd/ca", "/var/lib/k0s/pki/apiserver-etcd-client"
	default:
		return ""
	}
	return text.Command("--cacert="+ca+".crt", "--cert="+client+".crt", "--key="+client+".key") + " "
}

// RancherRoot returns the --data-dir of k3s or RKE2.
func (i Installation) RancherRoot() string { return strings.TrimSuffix(i.DataDir, rancherDataDir) }

// HasUsualDataDir reports whether the data lies where the distribution puts it by default.
func (i Installation) HasUsualDataDir() bool { return i.DataDir == table[i.Name].dataDir }
