// Package kinds knows what an API server serves: its resources, where each is stored, and how
// a stored object becomes the one that a client asks for.
package kinds

import (
	"cmp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/version"

	"github.com/etcdrescue/etcdrescue/internal/kube/tables"
)

// Resource is one version of a resource.
type Resource struct {
	// APIResource is its entry in discovery. Group and Version are set.
	metav1.APIResource
	// Folder is how the keys of its objects begin. It is empty if etcd holds none.
	Folder string
	Layout *tables.Layout
	// Subresources are names such as "status".
	Subresources []string

	// usual is the version from which columns and field selectors are read.
	usual schema.GroupVersionKind
	// minor is the cluster's release, for a built-in resource.
	minor int
	// custom is nil unless a CRD defines the resource.
	custom *apiextensionsv1.CustomResourceDefinition
}

// GroupVersion returns the API that the resource belongs to.
func (r *Resource) GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: r.Group, Version: r.Version}
}

// GroupResource returns the name that errors use.
func (r *Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}

// IsCustom reports whether a CRD defines the resource.
func (r *Resource) IsCustom() bool { return r.custom != nil }

// ListKind returns the kind of a list of its objects.
func (r *Resource) ListKind() string {
	if r.custom != nil && r.custom.Spec.Names.ListKind != "" {
		return r.custom.Spec.Names.ListKind
	}
	return r.Kind + "List"
}

func (r *Resource) kind() schema.GroupVersionKind { return r.GroupVersion().WithKind(r.Kind) }

// Catalog is the resources of a cluster at one moment.
type Catalog []*Resource

// Find returns a resource by its plural, or nil.
func (c Catalog) Find(api schema.GroupVersion, plural string) *Resource {
	return c.first(func(r *Resource) bool { return r.Name == plural && r.GroupVersion() == api })
}

// InFolder returns the preferred resource among those that are stored in a folder, or nil.
func (c Catalog) InFolder(folder string) *Resource {
	return c.first(func(r *Resource) bool { return r.Folder == folder })
}

// Admits reports whether a resource can be added. One that comes from a damaged key must not
// take the name or the kind of another, nor have a name that breaks a client's discovery.
func (c Catalog) Admits(added *Resource) bool {
	clashes := func(r *Resource) bool {
		return r.GroupVersion() == added.GroupVersion() && (r.Name == added.Name || r.Kind == added.Kind)
	}
	fullName := strings.TrimSuffix(strings.Join([]string{strings.ToLower(added.Kind), added.Name, added.Version, added.Group}, "."), ".")
	return c.first(clashes) == nil && len(validation.IsDNS1123Subdomain(fullName)) == 0
}

func (c Catalog) first(fits func(*Resource) bool) *Resource {
	if i := slices.IndexFunc(c, fits); i >= 0 {
		return c[i]
	}
	return nil
}

// Sort puts the catalog in the order of discovery. Clients take the first match of a name,
// and list the resources of a category in this order.
func (c Catalog) Sort() {
	rank := func(r *Resource) int {
		if i := slices.IndexFunc(builtIn, func(g builtInAPI) bool { return g.Group == r.Group }); i >= 0 {
			return i
		}
		return len(builtIn)
	}
	slices.SortStableFunc(c, func(a, b *Resource) int {
		return cmp.Or(
			cmp.Compare(rank(a), rank(b)), strings.Compare(a.Group, b.Group),
			version.CompareKubeAwareVersionStrings(b.Version, a.Version), strings.Compare(a.Name, b.Name))
	})
}

// Groups returns the API groups of a sorted catalog. The core group has the empty name.
func (c Catalog) Groups() (groups []metav1.APIGroup) {
	for i, r := range c {
		api := metav1.GroupVersionForDiscovery{GroupVersion: r.GroupVersion().String(), Version: r.Version}
		switch {
		case i == 0 || c[i-1].Group != r.Group:
			groups = append(groups, metav1.APIGroup{Name: r.Group, PreferredVersion: api, Versions: []metav1.GroupVersionForDiscovery{api}})
		case c[i-1].Version != r.Version:
			last := &groups[len(groups)-1]
			last.Versions = append(last.Versions, api)
		}
	}
	return groups
}

// Discovery returns the entries of one API, with those of subresources.
func (c Catalog) Discovery(api schema.GroupVersion) (entries []metav1.APIResource) {
	for _, r := range c {
		if r.GroupVersion() != api {
			continue
		}
		entry := r.APIResource
		entry.Group, entry.Version = "", ""
		entries = append(entries, entry)
		for _, name := range r.Subresources {
			sub := metav1.APIResource{Name: r.Name + "/" + name, Namespaced: r.Namespaced, Kind: r.Kind, Verbs: []string{"get", "patch", "update"}}
			if name == "scale" {
				sub.Group, sub.Version, sub.Kind = scaleKind.Group, scaleKind.Version, scaleKind.Kind
			}
			entries = append(entries, sub)
		}
	}
	return entries
}
