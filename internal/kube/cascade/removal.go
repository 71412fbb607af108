package cascade

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// harmOfRemoving returns why the present object of o's key must stay, or else harmless.
// It follows all that Kubernetes would delete with it.
func (d *decider) harmOfRemoving(o *Object, harmless Outcome) Outcome {
	ties := d.presentTies()
	queue, seen := []string{o.Key}, map[string]bool{o.Key: true}
	if root, isRoot := rootAt(o.Path); isRoot && harmless == Surplus {
		queue = append(queue, ties.contents[clusterRoot{root, o.cluster}]...)
	}
	if now := d.present[o.Key]; now.volume != nil && now.volume.phase == "Bound" {
		queue = append(queue, ties.keyOf[now.volume.claimUID])
	}
	for ; len(queue) > 0; queue = queue[1:] {
		key := queue[0]
		now, exists := d.present[key]
		volume := ties.volumeErasedWith(key, now)
		switch {
		case !exists:
			continue
		case volume != "":
			o.Reason = volume
			return VolumeAtRisk
		case key != o.Key && !d.isExpendable(key, now):
			o.Reason = key
			return HoldsLater
		}
		for _, dependent := range ties.dependents[now.UID] {
			if !seen[dependent] {
				queue, seen[dependent] = append(queue, dependent), true
			}
		}
	}
	return harmless
}

// isExpendable reports whether a present object is the accident's own, or only a controller's work.
func (d *decider) isExpendable(key string, now State) bool {
	switch member := d.byKey[key]; {
	case member == nil:
	case member.Change == Created, !now.IsSameObject(member.State):
		return member.Excluded == "" && !d.isConflict(member, now)
	case member.regainsOwners(): // it is older than the owner that it has now
		return false
	}
	p, _ := d.Reader.Prefixes.Parse([]byte(key))
	return isControllersWork(p, now)
}

// isControllersWork reports whether a controller has made an object, and could make it again.
func isControllersWork(p kube.Path, now State) bool {
	isClaim := p.Group == nil && string(p.Resource) == claimResource
	return MakerOf(p, now.Version) == intent.Controller && (!isClaim || len(now.Owners) > 0)
}

// takeContents adds to the Set what controllers have made in a namespace or CRD that is to go, and
// returns its keys. It may be newer than the sources, and Kubernetes empties only a root that it deletes itself.
func (s *Set) takeContents(present Present) (taken []string) {
	surplus := map[clusterRoot]*Object{}
	for _, o := range s.Objects {
		if root, isRoot := rootAt(o.Path); isRoot && o.Change == Created {
			surplus[clusterRoot{root, o.cluster}] = o
		}
	}
	if len(surplus) == 0 {
		return nil
	}
	for key, now := range present {
		p, isObject := s.Reader.Prefixes.Parse([]byte(key))
		if !isObject || s.Has(key) || !isControllersWork(p, now) {
			continue
		}
		o := &Object{Key: key, Change: Created, IsIncidental: true, State: now, After: now, Newest: now}
		o.locate(p)
		for _, root := range containersOf(p) {
			if container := surplus[clusterRoot{root, o.cluster}]; container != nil {
				o.containers = append(o.containers, container)
			}
		}
		if len(o.containers) > 0 {
			s.members[o], taken = true, append(taken, key)
		}
	}
	s.seal()
	return taken
}

// ties are how the present objects hang together. The values are keys.
type ties struct {
	keyOf map[string]string
	// dependents are by the UID of an owner, and erasedWith has a volume by the UID of its claim.
	dependents map[string][]string
	erasedWith map[string]string
	contents   map[clusterRoot][]string
	isClaim    map[string]bool
	// sealed is a volume that cannot be read, and erasing one whose policy erases.
	sealed, erasing string
}

// volumeErasedWith returns the volume that is erased with an object, or "". Where encryption
// hides a claim's tie, it is any volume that may be. A volume that it hides may be in use.
func (t *ties) volumeErasedWith(key string, now State) string {
	switch {
	case now.volume != nil && now.isUnreadable():
		return key
	case !t.isClaim[key]:
		return ""
	case now.isUnreadable():
		return cmp.Or(t.sealed, t.erasing)
	}
	return cmp.Or(t.erasedWith[now.UID], t.sealed)
}

func (d *decider) presentTies() *ties {
	if d.ties == nil {
		d.ties = d.tiesIn(d.present)
	}
	return d.ties
}

func (s *Set) tiesIn(present Present) *ties {
	t := &ties{
		keyOf: map[string]string{}, dependents: map[string][]string{}, erasedWith: map[string]string{},
		contents: map[clusterRoot][]string{}, isClaim: map[string]bool{},
	}
	for key, now := range present {
		p, isObject := s.Reader.Prefixes.Parse([]byte(key))
		if !isObject {
			continue
		}
		if now.UID != "" {
			t.keyOf[now.UID] = key
		}
		for _, owner := range now.Owners {
			t.dependents[owner.UID] = append(t.dependents[owner.UID], key)
		}
		if now.volume != nil && now.volume.claimUID != "" && now.volume.erases() {
			t.erasedWith[now.volume.claimUID], t.erasing = key, key
		}
		if now.volume != nil && now.isUnreadable() {
			t.sealed = key
		}
		t.isClaim[key] = p.Group == nil && string(p.Resource) == claimResource
		for _, container := range containersOf(p) {
			if container.Name != "" {
				root := clusterRoot{container, p.Cluster()}
				t.contents[root] = append(t.contents[root], key)
			}
		}
	}
	for _, keys := range t.contents {
		slices.Sort(keys)
	}
	return t
}
