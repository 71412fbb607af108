package cascade

import (
	"bytes"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/kube"
)

// Kind is the kind of object whose deletion takes others along.
type Kind string

// The kinds. Each is also the name of the flag that selects it.
const (
	Namespace Kind = "namespace"
	CRD       Kind = "crd"
)

// Root is a namespace or a CRD.
type Root struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// RootOf reports whether a key is that of a namespace or a CRD, and of which.
func (r Reader) RootOf(key []byte) (Root, bool) {
	p, _ := r.Prefixes.Parse(key)
	return rootAt(p)
}

func rootAt(p kube.Path) (Root, bool) {
	switch {
	case p.Namespace != nil:
	case p.Group == nil && string(p.Resource) == "namespaces":
		return Root{Namespace, string(p.Name)}, true
	case p.IsCRD():
		return Root{CRD, string(p.Name)}, true
	}
	return Root{}, false
}

// containersOf returns the namespace and the CRD that an object may belong to.
// A name is empty where there is none.
func containersOf(p kube.Path) [2]Root {
	containers := [2]Root{{Namespace, string(p.Namespace)}, {Kind: CRD}}
	if p.Group != nil && !p.IsCRD() && string(p.Group) != "apiregistration.k8s.io" {
		containers[1].Name = string(p.AppendResource(nil))
	}
	return containers
}

// Deletion is one deletion of a namespace or a CRD.
type Deletion struct {
	Root
	// Cluster is the prefix of its API server.
	Cluster string
	// Began is the revision that marked the root for deletion. It is zero if
	// that write was not seen, or if the root is encrypted.
	Began int64
	// Ended is the revision that removed the root, or zero while it is Terminating.
	Ended int64
	// Time is when the API server took the request, or zero if that is unknown.
	Time time.Time
	// Objects counts the objects in the root that were seen to go, Events aside.
	Objects int
	// Remade means that a root of this name was written after the deletion ended.
	Remade bool
}

// Finder lists the deletions of namespaces and CRDs. Its zero value is ready. It
// reads only the values of those two kinds, so it adds little to a scan.
type Finder struct {
	Prefixes kube.Prefixes

	deletions []*Deletion
	roots     map[clusterRoot]*rootState
}

// clusterRoot tells apart the roots of clusters that share an etcd.
type clusterRoot struct {
	Root
	cluster string
}

type rootState struct {
	// wasLive means that the last value seen was readable, and not dying.
	wasLive bool
	// open is the deletion in progress, and ended the last one that finished.
	open, ended *Deletion
}

// Visit takes the next change, in order of revision. A caller that has the
// EncryptionConfiguration passes the decrypted value.
func (f *Finder) Visit(key []byte, revision int64, value []byte, isDeleted bool) {
	mayBeRoot := bytes.Contains(key, []byte("/namespaces/")) || bytes.Contains(key, []byte("/customresourcedefinitions/"))
	if !isDeleted && !mayBeRoot {
		return
	}
	p, ok := f.Prefixes.Parse(key)
	if !ok {
		return
	}
	root, isRoot := rootAt(p)
	switch {
	case isRoot && isDeleted:
		f.removeRoot(clusterRoot{root, p.Cluster()}, revision)
	case isRoot:
		f.putRoot(clusterRoot{root, p.Cluster()}, revision, value)
	case isDeleted && !p.IsEvent() && len(f.deletions) > 0:
		for _, container := range containersOf(p) {
			if state := f.roots[clusterRoot{container, p.Cluster()}]; state != nil && state.open != nil {
				state.open.Objects++
			}
		}
	}
}

// Explains reports whether an object is a namespace or a CRD, or lies in one that is being deleted.
func (f *Finder) Explains(p kube.Path) bool {
	for _, container := range containersOf(p) {
		if state := f.roots[clusterRoot{container, p.Cluster()}]; state != nil && state.open != nil {
			return true
		}
	}
	_, isRoot := rootAt(p)
	return isRoot
}

// Deletions returns what was found, the oldest first.
func (f *Finder) Deletions() (all []Deletion) {
	for _, d := range f.deletions {
		all = append(all, *d)
	}
	return all
}

func (f *Finder) stateOf(root clusterRoot) *rootState {
	if f.roots == nil {
		f.roots = map[clusterRoot]*rootState{}
	}
	if f.roots[root] == nil {
		f.roots[root] = &rootState{}
	}
	return f.roots[root]
}

func (f *Finder) putRoot(root clusterRoot, revision int64, value []byte) {
	state, meta := f.stateOf(root), ReadMeta(value)
	if state.ended != nil {
		state.ended.Remade = true
	}
	switch {
	case meta.IsDying() && state.ended != nil && meta.Deleted.Equal(state.ended.Time) && !state.wasLive:
		// Somebody has put the dying value back, so the same deletion goes on.
		state.open, state.ended = state.ended, nil
		state.open.Ended, state.open.Remade = 0, false
	case meta.IsDying() && state.open == nil:
		state.open = &Deletion{Root: root.Root, Cluster: root.cluster, Time: meta.Deleted}
		if state.wasLive || isJustMarked(root.Root, value) {
			state.open.Began = revision
		}
		f.deletions = append(f.deletions, state.open)
	case !meta.IsDying() && meta.UID != "" && state.open != nil: // somebody has removed the mark in etcd
		state.open.Ended, state.open.Remade = revision, true
		state.open = nil
	}
	state.wasLive = meta.UID != "" && !meta.IsDying()
}

func (f *Finder) removeRoot(root clusterRoot, revision int64) {
	state := f.stateOf(root)
	if state.open == nil {
		state.open = &Deletion{Root: root.Root, Cluster: root.cluster}
		if state.wasLive { // it was deleted in etcd, past the API server
			state.open.Began = revision
		}
		f.deletions = append(f.deletions, state.open)
	}
	state.open.Ended = revision
	*state = rootState{ended: state.open}
}

// isJustMarked reports whether a dying root is as the API server first marked it.
// The controller that empties it writes conditions of its own.
func isJustMarked(root Root, value []byte) bool {
	if root.Kind == CRD {
		return bytes.Contains(value, []byte(`"reason":"InstanceDeletionPending"`))
	}
	return !bytes.Contains(value, []byte("NamespaceDeletionContentFailure"))
}
