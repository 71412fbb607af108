package cascade

import (
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/kube"
)

// Cluster is the keys as they are now: in a running etcd or, for a preview, where the sources end.
type Cluster interface {
	// Get visits those of the keys that exist. The arguments are valid during the call.
	Get(keys []string, visit func(key, value []byte, revision int64)) error
	// Keys returns the keys under a prefix.
	Keys(prefix string) ([]string, error)
	// List visits the keys under a prefix in order, until visit returns false.
	List(prefix string, visit func(key, value []byte) bool) error
}

// Present is what a cluster holds of a Set's objects, and of all that decides their outcomes.
type Present map[string]State

// Survey reads the Present. It keeps the values of the Set's own keys, and of the bitmaps.
// The Set gains what would be left behind in a namespace or CRD that it removes.
func (s *Set) Survey(c Cluster) (Present, error) {
	present, ranges := Present{}, s.RangeKeys()
	read := func(key, value []byte, revision int64) {
		state := s.Reader.Read(key, value)
		state.Revision = revision
		if s.byKey[string(key)] != nil || slices.Contains(ranges, string(key)) {
			state.Value = slices.Clone(value)
		}
		present[string(key)] = state
	}
	// The bitmaps come before the Services. So a Service that is made meanwhile is
	// seen, or else its bitmap has a later revision.
	if err := c.Get(slices.Concat(ranges, s.Keys()), read); err != nil {
		return nil, err
	}
	for prefix, matters := range s.surroundings(present) {
		keys, err := c.Keys(prefix)
		if err != nil {
			return nil, err
		}
		keys = slices.DeleteFunc(keys, func(key string) bool {
			p, isObject := s.Reader.Prefixes.Parse([]byte(key))
			_, isRead := present[key]
			return isRead || !isObject || IsBookkeeping(p) || !matters(p)
		})
		if err := c.Get(keys, read); err != nil {
			return nil, err
		}
	}
	return present, c.Get(s.takeContents(present), read)
}

// surroundings returns the prefixes to search for other objects that matter, and which do.
// Those are all Services if the Set has one, and all that could go with an object that goes.
func (s *Set) surroundings(present Present) map[string]func(kube.Path) bool {
	search := map[string]func(kube.Path) bool{}
	homes, resources := map[string]bool{}, map[string]bool{"persistentvolumes": true}
	mayOwnAnywhere := false
	isAtStake := func(p kube.Path) bool {
		return mayOwnAnywhere || homes[string(p.Namespace)] || resources[string(p.AppendResource(nil))]
	}
	for _, o := range s.Objects {
		if o.resource == "services" {
			search[o.Path.Folder([]byte(o.Key))] = func(kube.Path) bool { return true }
		}
		now, exists := present[o.Key]
		mayGo := exists && s.Replaces && (o.Change == Created || !now.IsSameObject(o.State) || o.mayDeleteClaims(now))
		_, isRoot := rootAt(o.Path)
		mayGo = mayGo || isRoot && o.Change == Created // an interrupted run may have left its contents
		if !mayGo || o.resource == "" {
			continue
		}
		search[strings.TrimSuffix(o.cluster, "/")+"/"] = isAtStake
		switch home := o.Path.Home(); {
		case home != "":
			homes[home] = true
		case o.Path.IsCRD():
			mayOwnAnywhere = true
		default:
			resources[claimResource] = true
			mayOwnAnywhere = mayOwnAnywhere || o.isCustom
		}
	}
	return search
}

// Keys returns the keys of the Set's objects, and of those that they are tied to.
func (s *Set) Keys() []string {
	keys := map[string]bool{}
	for _, o := range s.Objects {
		keys[o.Key] = true
		for _, needed := range slices.Concat(s.owners(o), o.containers, s.addresses[o]) {
			keys[needed.Key] = true
			if needed.isStandIn {
				keys[o.systemKey()] = true
			}
		}
		if served := s.byID[o.serves]; served != nil {
			keys[served.Key] = true
		}
		if o.isErasedWithoutClaim() {
			keys[o.claimKey()] = true
		}
	}
	for _, volume := range s.volumes {
		if s.claimOf(volume) != nil {
			keys[volume.Key] = true
		}
	}
	if s.anchor != nil {
		keys[s.anchor.Key] = true
	}
	return slices.Sorted(maps.Keys(keys))
}

// IsOtherCluster reports whether the present states are of a cluster that the
// objects did not come from.
func (s *Set) IsOtherCluster(present Present) bool {
	anchor := s.anchor
	if anchor == nil || anchor.UID == "" {
		return false
	}
	now := present[anchor.Key]
	// Only a deletion in etcd itself takes the anchor. The API server then makes a new one.
	isRemade := s.Replaces && anchor.WentAt != 0 && (anchor.Newest.UID == "" || anchor.Newest.UID == now.UID)
	return now.UID != "" && now.UID != anchor.UID && !isRemade
}
