package kinds

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/kube/tables"
)

// builtInAPI lists its kinds as words. Those that are not stored only answer a POST.
type builtInAPI struct {
	schema.GroupVersion
	namespaced, clusterWide, notStored string
}

func api(group, version string) schema.GroupVersion {
	return schema.GroupVersion{Group: group, Version: version}
}

// builtIn is what an API server serves by default, in its order.
var builtIn = []builtInAPI{
	{
		api("", "v1"),
		"ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret ServiceAccount Service",
		"Namespace Node PersistentVolume", "Binding ComponentStatus",
	},
	{api("apiregistration.k8s.io", "v1"), "", "APIService", ""},
	{api("apps", "v1"), "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", "", ""},
	{api("events.k8s.io", "v1"), "Event", "", ""},
	{api("authentication.k8s.io", "v1"), "", "", "SelfSubjectReview TokenReview"},
	{api("authorization.k8s.io", "v1"), "", "", "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview"},
	{api("autoscaling", "v2"), "HorizontalPodAutoscaler", "", ""},
	{api("autoscaling", "v1"), "HorizontalPodAutoscaler", "", ""},
	{api("batch", "v1"), "CronJob Job", "", ""},
	{api("certificates.k8s.io", "v1"), "", "CertificateSigningRequest", ""},
	{api("networking.k8s.io", "v1"), "Ingress NetworkPolicy", "IngressClass IPAddress ServiceCIDR", ""},
	{api("policy", "v1"), "PodDisruptionBudget", "", ""},
	{api("rbac.authorization.k8s.io", "v1"), "RoleBinding Role", "ClusterRoleBinding ClusterRole", ""},
	{api("storage.k8s.io", "v1"), "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass", ""},
	{
		api("admissionregistration.k8s.io", "v1"), "",
		"MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration " +
			"ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration", "",
	},
	{api("apiextensions.k8s.io", "v1"), "", "CustomResourceDefinition", ""},
	{api("scheduling.k8s.io", "v1"), "", "PriorityClass", ""},
	{api("coordination.k8s.io", "v1"), "Lease", "", ""},
	{api("node.k8s.io", "v1"), "", "RuntimeClass", ""},
	{api("discovery.k8s.io", "v1"), "EndpointSlice", "", ""},
	{api("resource.k8s.io", "v1"), "ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice", ""},
	{api("flowcontrol.apiserver.k8s.io", "v1"), "", "FlowSchema PriorityLevelConfiguration", ""},
}

// storedVerbs are the real server's, so that clients show the same. A write is refused when it comes.
var storedVerbs = metav1.Verbs{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}

func isAmong(word, words string) bool { return slices.Contains(strings.Fields(words), word) }

// BuiltIn returns the built-in resources of every release, as a minor release treats them.
// folderOf takes a plural.
func BuiltIn(minor int, folderOf func(resource string) string) (all Catalog) {
	for _, a := range builtIn {
		for kind := range strings.FieldsSeq(a.namespaced + " " + a.clusterWide + " " + a.notStored) {
			r := newResource(a.WithKind(kind))
			r.minor, r.Namespaced = minor, isAmong(kind, a.namespaced+" Binding LocalSubjectAccessReview")
			if isAmong(kind, a.notStored) {
				r.Verbs, r.Subresources = metav1.Verbs{"create"}, nil
			} else {
				r.Folder = folderOf(r.Name)
			}
			r.addPeculiarities()
			all = append(all, r)
		}
	}
	return all
}

// newResource derives all that the kind's name and Go type say.
func newResource(kind schema.GroupVersionKind) *Resource {
	plural, singular := meta.UnsafeGuessKindToResource(kind)
	r := &Resource{usual: kind, APIResource: metav1.APIResource{
		Name: plural.Resource, SingularName: singular.Resource, Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Verbs: storedVerbs,
	}}
	switch kind {
	case api("events.k8s.io", "v1").WithKind("Event"):
		r.usual = api("", "v1").WithKind("Event")
	case api("autoscaling", "v1").WithKind("HorizontalPodAutoscaler"):
		r.usual.Version = "v2"
	}
	sample := objects.New(r.usual)
	r.Layout = tables.Of(sample)
	if sample != nil && reflect.ValueOf(sample).Elem().FieldByName("Status").IsValid() {
		r.Subresources = []string{"status"}
	}
	return r
}

func (r *Resource) addPeculiarities() {
	if short := kube.ShortName(r.Name); short != "" {
		r.ShortNames = []string{short}
	}
	if isAmong(r.Kind, "Pod ReplicationController Service DaemonSet Deployment ReplicaSet StatefulSet HorizontalPodAutoscaler CronJob Job") {
		r.Categories = []string{"all"}
	}
	if isAmong(r.Group, "admissionregistration.k8s.io apiextensions.k8s.io apiregistration.k8s.io") {
		r.Categories = []string{"api-extensions"}
	}
	switch r.Kind {
	case "ReplicationController", "Deployment", "ReplicaSet", "StatefulSet":
		r.Subresources = []string{"scale", "status"}
	case "Pod":
		r.Subresources = []string{"ephemeralcontainers", "resize", "status"}
	case "Namespace":
		r.Verbs = slices.DeleteFunc(slices.Clone(r.Verbs), func(verb string) bool { return verb == "deletecollection" })
	case "ComponentStatus":
		r.ShortNames, r.Verbs = []string{"cs"}, metav1.Verbs{"get", "list"}
	case "CustomResourceDefinition":
		r.ShortNames = []string{"crd", "crds"}
	case "APIService":
		r.Layout, r.Subresources = tables.APIServices, []string{"status"}
	}
}

// Found returns a resource that is known only from a stored object.
func Found(kind schema.GroupVersionKind, plural, folder string, isNamespaced bool) *Resource {
	r := newResource(kind)
	r.Name, r.Folder, r.Namespaced = plural, folder, isNamespaced
	return r
}
