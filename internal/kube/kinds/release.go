package kinds

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// etcd holds neither the API server's version nor its flags. But the server makes an
// APIService for each version of a group that it serves, and no kubelet is newer than it.

// AssumedRelease stands in where nothing shows one. It serves every usual kind as v1.
const AssumedRelease = 23

// ReleaseSigns are objects, each with the first minor release whose API server makes it by
// default. They are in order of release.
var ReleaseSigns = []struct {
	Resource, Name string
	Minor          uint
}{
	{"apiservices", "v1.apiextensions.k8s.io", 16},
	{"apiservices", "v1beta1.discovery.k8s.io", 17},
	{"apiservices", "v1.events.k8s.io", 19},
	{"apiservices", "v1.node.k8s.io", 20},
	{"apiservices", "v1.policy", 21},
	{"apiservices", "v2.autoscaling", 23},
	{"apiservices", "v1beta3.flowcontrol.apiserver.k8s.io", 26},
	{"apiservices", "v1.flowcontrol.apiserver.k8s.io", 29},
	{"clusterroles", "system:controller:validatingadmissionpolicy-status-controller", 30},
	{"servicecidrs", "kubernetes", 33},
	{"apiservices", "v1.resource.k8s.io", 34},
}

// RaisedByKubelet returns the version of a Node's kubelet if that is later, and else release.
func RaisedByKubelet(release *version.Version, object objects.Typed) *version.Version {
	node, isNode := object.(*corev1.Node)
	if !isNode {
		return release
	}
	kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	if err != nil || kubelet.Major() != 1 || kubelet.LessThan(release) {
		return release
	}
	return kubelet
}

// Served returns the built-in resources that their release has: those in the catalog, and
// their alpha and beta versions that are among the names of the cluster's APIServices.
func (c Catalog) Served(apiServices []string) Catalog {
	served := slices.Clone(c)
	for _, name := range apiServices {
		version, group, _ := strings.Cut(name, ".")
		for _, r := range c {
			if r.Group != group || r.Folder == "" {
				continue
			}
			other := *r
			other.Version = version
			if objects.New(other.kind()) != nil && served.Admits(&other) {
				served = append(served, &other)
			}
		}
	}
	return slices.DeleteFunc(served, func(r *Resource) bool { return !isInRelease(r.kind(), r.minor) })
}

// isInRelease asks the kind's Go type.
func isInRelease(kind schema.GroupVersionKind, minor int) bool {
	sample := objects.New(kind)
	if dated, isDated := sample.(interface{ APILifecycleIntroduced() (major, minor int) }); isDated {
		if _, first := dated.APILifecycleIntroduced(); minor < first {
			return false
		}
	}
	if dated, isDated := sample.(interface{ APILifecycleRemoved() (major, minor int) }); isDated {
		_, gone := dated.APILifecycleRemoved()
		return minor < gone
	}
	return true
}
