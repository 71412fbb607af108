package cascade

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// Object is a key as it was just before an accident, and what became of it.
type Object struct {
	Key string
	// State is zero if no value is known. For a Created object, it is After.
	State
	Change Change
	// After is the key's state where the accident ends, and Newest where the sources do.
	// Each is zero if the key was absent. Only a Set that Replaces needs them.
	After, Newest State
	// WasChangedSince means that a person has changed the object between those two.
	WasChangedSince bool
	// Fields are those that the accident Changed.
	Fields intent.Fields
	// IsIncidental means that a controller may have deleted or created it as its routine.
	IsIncidental bool
	// IsNamed means that the user has asked for it by its name or its resource.
	IsNamed bool
	// IsUnplaced means that nothing shows whether it went during the accident, or before it.
	IsUnplaced bool
	// Last is the last state before it went, or the present one.
	Last State
	// WentAt is when it was marked for deletion or removed, or zero. It is a
	// revision, or any other number that orders the changes.
	WentAt int64
	// Excluded is why it must not be put back, if its history or its value gives a reason.
	Excluded Outcome
	// Reason explains its outcome, or is empty.
	Reason string
	// IsGuessed means that only the time of its deletion ties it to the cascade.
	IsGuessed bool

	// Path is set by the Set. It is zero for a key that is not Kubernetes'.
	Path kube.Path

	objectID
	isCustom   bool
	containers []*Object
	// isStandIn marks a namespace or CRD of which only the name is known.
	isStandIn bool
	// isSwept is set by noteSweeps.
	isSwept bool
	// isOrphan is set by addOrphans.
	isOrphan bool
}

// Resource returns the resource with its group, or "" for a key that is not Kubernetes'.
func (o *Object) Resource() string { return o.resource }

func (o *Object) locate(p kube.Path) {
	o.Path, o.isCustom = p, p.Group != nil
	o.objectID = idBeside(p, string(p.AppendResource(nil)), string(p.Namespace), string(p.Name))
}

// Set is some objects to put back, among the others that existed with them.
type Set struct {
	// Objects are in order of key.
	Objects []*Object
	Reader  Reader
	// Replaces allows writes to keys that exist. Overwrites allows them where somebody
	// has changed the key after the accident.
	Replaces, Overwrites bool

	byKey   map[string]*Object
	members map[*Object]bool
	byID    map[objectID]*Object
	byUID   map[string]*Object
	// addresses are the IPAddresses of each Service.
	addresses map[*Object][]*Object
	volumes   []*Object
	// anchor is the namespace kube-system. It cannot be deleted, so its UID stands for the cluster.
	anchor *Object
}

// All returns the set of the given objects.
func (r Reader) All(objects []*Object) *Set {
	s := r.newSet(objects)
	for _, o := range objects {
		s.members[o] = true
	}
	return s.seal()
}

func (r Reader) newSet(known []*Object) *Set {
	s := &Set{Reader: r, members: map[*Object]bool{}, byID: map[objectID]*Object{}, byUID: map[string]*Object{}, addresses: map[*Object][]*Object{}}
	roots := map[clusterRoot]*Object{}
	for _, o := range known {
		p, isObject := r.Prefixes.Parse([]byte(o.Key))
		if !isObject {
			continue
		}
		o.locate(p)
		s.byID[o.objectID] = o
		if o.UID != "" {
			s.byUID[o.UID] = o
		}
		if root, isRoot := rootAt(p); isRoot {
			roots[clusterRoot{root, o.cluster}] = o
		}
		if o.resource == "namespaces" && o.name == "kube-system" {
			s.anchor = o
		}
	}
	for _, o := range known {
		for _, root := range containersOf(o.Path) {
			if root.Name == "" {
				continue
			}
			id := clusterRoot{root, o.cluster}
			if roots[id] == nil {
				roots[id] = standInFor(root, o.Path)
			}
			o.containers = append(o.containers, roots[id])
		}
		if o.resource == "ipaddresses" && o.Change != Created {
			service := s.byID[o.serves]
			s.addresses[service] = append(s.addresses[service], o)
		}
		if o.volume != nil {
			s.volumes = append(s.volumes, o)
		}
	}
	return s
}

// standInFor returns the namespace or the CRD of an object, to be looked up in the cluster.
func standInFor(root Root, object kube.Path) *Object {
	if root.Kind == CRD {
		return &Object{Key: object.CRDKey(), isCustom: true, isStandIn: true}
	}
	return &Object{Key: object.Beside("namespaces/" + root.Name), isStandIn: true}
}

// systemKey is that of the namespace kube-system. Without it, the keys are another program's, and need no namespace.
func (o *Object) systemKey() string { return o.Path.Beside("namespaces/kube-system") }

func (s *Set) sortedMembers() []*Object {
	return slices.SortedFunc(maps.Keys(s.members), func(a, b *Object) int { return cmp.Compare(a.Key, b.Key) })
}

func (s *Set) seal() *Set {
	s.Objects, s.byKey = s.sortedMembers(), map[string]*Object{}
	for _, o := range s.Objects {
		s.byKey[o.Key] = o
	}
	return s
}

// TakenBy returns the root and all that its deletion takes along. known are the
// objects that existed, and were not dying, when it began; the root is one of
// them.
//
// Kubernetes deletes an object after its namespace, its CRD or its owners, and an
// IPAddress, Endpoints or token after what it serves. An object that went before
// its cause was deleted on purpose.
func (r Reader) TakenBy(root *Object, known []*Object, renewals Renewals) *Set {
	s := r.newSet(known)
	s.members[root] = true
	s.addCascade(known)
	s.guessUnreadable(known, renewals)
	return s.seal()
}

// addCascade adds those of the candidates that the deletion of the members takes along.
func (s *Set) addCascade(candidates []*Object) {
	for size := 0; size < len(s.members); {
		size = len(s.members)
		for _, o := range candidates {
			if !s.members[o] && s.hasCause(o) {
				s.members[o] = true
			}
		}
	}
}

func (s *Set) hasCause(o *Object) bool {
	isCause := func(cause *Object) bool {
		wentLater := o.WentAt == 0 || cause != nil && cause.WentAt != 0 && cause.WentAt <= o.WentAt
		return s.members[cause] && wentLater
	}
	// The collector removes the reference from an object that has another owner.
	// So the last value tells, and not the one from before.
	for _, owner := range o.Last.Owners {
		if isCause(s.byUID[owner.UID]) {
			return true
		}
	}
	return slices.ContainsFunc(o.containers, isCause) || o.volume == nil && isCause(s.byID[o.serves])
}

// Renewals are the moments at which one Lease was renewed, in order. They measure
// time where deletions have none: a leader renews every two seconds.
type Renewals []int64

// Between counts the renewals from one moment to another.
func (r Renewals) Between(from, to int64) int {
	before, _ := slices.BinarySearch(r, from)
	until, _ := slices.BinarySearch(r, to)
	return until - before
}

// guessUnreadable adds the objects whose owners cannot be read, because they are
// encrypted or have no value, if they went right after a possible owner. The
// collector acts within moments, so "right after" ends at the second renewal.
func (s *Set) guessUnreadable(known []*Object, renewals Renewals) {
	// An owner is in the same namespace, or in none.
	stepsIn := map[string][]int64{}
	for o := range s.members {
		_, isRoot := rootAt(o.Path)
		if o.WentAt != 0 && (o.namespace != "" || o.isCustom && !isRoot) {
			stepsIn[o.namespace] = append(stepsIn[o.namespace], o.WentAt)
		}
	}
	for _, steps := range stepsIn {
		slices.Sort(steps)
	}
	followsStep := func(steps []int64, at int64) bool {
		next, _ := slices.BinarySearch(steps, at)
		return next > 0 && renewals.Between(steps[next-1], at) < 2
	}
	for _, o := range known {
		if s.members[o] || !o.isUnreadable() && o.Excluded != NoValue {
			continue
		}
		if followsStep(stepsIn[o.namespace], o.WentAt) || followsStep(stepsIn[""], o.WentAt) {
			s.members[o], o.IsGuessed = true, true
		}
	}
}

// owners returns the known objects that own o.
func (s *Set) owners(o *Object) (owners []*Object) {
	for _, reference := range o.Owners {
		if owner := s.byUID[reference.UID]; owner != nil {
			owners = append(owners, owner)
		}
	}
	return owners
}
