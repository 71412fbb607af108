package distro

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/kube"
)

const (
	usualDataDir = "/var/lib/etcd"
	// rancherDataDir is etcd's place under the --data-dir of k3s or RKE2.
	rancherDataDir = "/server/db/etcd"
)

// Recognize names the distribution. Members may be nil.
func Recognize(layout Layout, signs kube.Signs, members []cluster.Member) Installation {
	return As(guess(layout, signs, members), layout, signs, members)
}

// As is for a user who has named the distribution. The facts still fill in its
// paths and names.
func As(name Name, layout Layout, signs kube.Signs, members []cluster.Member) Installation {
	i := Installation{Name: name, DataDir: table[name].dataDir}
	i.Kubernetes = signs.Kubernetes || name != Plain && name != Bitnami
	switch {
	case name == Kubeadm:
		i.DataDir = cmp.Or(signs.Kubeadm.DataDir, i.DataDir)
		i.KubernetesVersion = signs.Kubeadm.Version
	case i.IsRancher():
		i.DataDir = cmp.Or(layout.rancherHome(), i.DataDir)
	case i.RunsInPods():
		pod, _ := podOf(members)
		i.Namespace, i.StatefulSet = pod.namespace, pod.statefulSet
	}
	return i
}

// guess asks first who runs etcd, which the layout and the URLs show, and only
// then whose data it is: a kubeadm cluster can keep its data in Bitnami's etcd.
func guess(l Layout, signs kube.Signs, members []cluster.Member) Name {
	pod, inPods := podOf(members)
	switch {
	case l.HasNameFile, l.rancherHome() != "", strings.HasSuffix(l.Path, rancherDataDir):
		return whichRancher(l, signs)
	case l.HasBitnamiFiles, strings.Contains(l.Path, "/bitnami/etcd/"), pod.service == pod.statefulSet+"-headless":
		return Bitnami
	case strings.HasSuffix(l.Path, "/new.etcd"), pod.service == pod.statefulSet+"-peer", signs.Gardener:
		return Gardener
	case inPods: // a hosted control plane, where no node's steps apply
		return Plain
	case signs.K3s, signs.RKE2, signs.Bootstrap && signs.Kubernetes:
		if isExternalDatastore(l, members) {
			return Plain
		}
		return whichRancher(l, signs)
	case signs.K0s, strings.HasSuffix(l.Path, "/k0s/etcd"):
		return K0s
	case signs.MicroShift: // it has OpenShift's keys, but not its operator or scripts
		return Plain
	case signs.OpenShift, l.HasOpenShiftFiles:
		return OpenShift
	case signs.Kubeadm.External:
		return KubeadmExternal
	case signs.Kubeadm.Found:
		return Kubeadm
	case signs.Talos:
		return Talos
	case l.HasKubeadmFiles:
		return Kubeadm
	}
	return Plain
}

func whichRancher(l Layout, signs kube.Signs) Name {
	place := cmp.Or(l.ConfiguredDir, l.Path)
	switch {
	case signs.RKE2 && !signs.K3s:
		return RKE2
	case signs.K3s && !signs.RKE2:
		return K3s
	case strings.Contains(place, "/rke2/"):
		return RKE2
	}
	return K3s
}

// rancherHome returns the data dir of k3s or RKE2, if the layout shows it. The
// config file comes first, since it is right in a copy too.
func (l Layout) rancherHome() string {
	if strings.HasSuffix(l.ConfiguredDir, rancherDataDir) {
		return l.ConfiguredDir
	}
	root, _, found := strings.Cut(l.Path, "/server/db/snapshots/")
	if !found {
		root, found = strings.CutSuffix(l.Path, rancherDataDir)
	}
	if !found || l.Unpacked {
		return ""
	}
	return root + rancherDataDir
}

// k3s and RKE2 name a member after its node, with eight hex digits added.
var rancherMemberName = regexp.MustCompile(`-[0-9a-f]{8}$`)

// isExternalDatastore reports whether k3s only uses this etcd, and does not run it.
func isExternalDatastore(l Layout, members []cluster.Member) bool {
	namedByRancher := slices.ContainsFunc(members, func(m cluster.Member) bool { return rancherMemberName.MatchString(m.Name) })
	return l.IsDataDir && strings.Contains(l.Path, usualDataDir) && !namedByRancher
}

// pod is what the DNS name of a StatefulSet's pod shows.
type pod struct{ statefulSet, service, namespace string }

var podURL = regexp.MustCompile(`^https?://([a-z0-9][a-z0-9-]*)-\d+\.([a-z0-9-]+)\.([a-z0-9][a-z0-9-]*)\.svc[.:]`)

func podOf(members []cluster.Member) (pod, bool) {
	for _, m := range members {
		for _, url := range m.PeerURLs {
			if match := podURL.FindStringSubmatch(url); match != nil {
				return pod{statefulSet: match[1], service: match[2], namespace: match[3]}, true
			}
		}
	}
	return pod{}, false
}
