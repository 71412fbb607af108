package cascade

import (
	"slices"
)

// Change is what an accident did to an object.
type Change int

// The changes.
const (
	// Deleted includes an object that was then made again, and one that is only marked.
	Deleted Change = iota
	Changed
	Created
)

func (c Change) String() string { return [...]string{"deleted", "changed", "created"}[c] }

// MarshalText implements encoding.TextMarshaler.
func (c Change) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// During is the WentAt of all that went during an accident. Their order does not count:
// "kubectl delete all" takes the Pods before their owners.
const During = 1

// Reverting returns the set that takes back some changes. known are the objects that existed
// before them, and those that they created. Of those, chosen were changed by people.
//
// A deleted object takes along its cascade, and the namespace, the CRD and the volume that
// it needs. Nothing is taken for which isExcluded reports true.
func (r Reader) Reverting(known, chosen []*Object, isExcluded func(*Object) bool) *Set {
	s := r.newSet(known)
	s.Replaces = true
	s.noteSweeps(chosen)
	candidates := slices.DeleteFunc(slices.Clone(known), func(o *Object) bool { return o.Change == Created || isExcluded(o) })
	for _, o := range chosen {
		s.addClaimsLostByScaling(o, candidates)
		// A dependent whose owners were gone before would not stay.
		isDoomed := o.IsIncidental && o.Change == Deleted && (len(s.owners(o)) == 0 || isWorkloadsOwn(o.resource))
		if o.Change == Deleted && !isDoomed {
			s.members[o] = true
		}
	}
	s.addCascade(candidates)
	for o := range s.members {
		if s.hasCause(o) {
			o.IsIncidental, o.IsUnplaced = false, false
		}
		if o.WentAt != 0 { // it may have been changed, and then taken after the window
			o.Change = Deleted
		}
	}
	for _, needed := range s.Companions() {
		if needed.WentAt == During && !isExcluded(needed) {
			s.members[needed], needed.IsIncidental = true, false
		}
	}
	for _, o := range chosen {
		if o.Change != Deleted && !o.IsIncidental {
			s.members[o] = true
		}
	}
	s.addOrphans(candidates)
	return s.seal()
}

// noteSweeps finds the objects that a person has probably deleted, although their owners are still
// there: others of their resource and namespace went too, or the user has named them. An operator
// may have made them again, but with another password, say.
func (s *Set) noteSweeps(chosen []*Object) {
	kindOf := func(o *Object) objectID { return objectID{o.cluster, o.resource, o.namespace, ""} }
	swept := map[objectID]bool{}
	for _, o := range chosen {
		if o.Change == Deleted && !o.IsIncidental {
			swept[kindOf(o)] = true
		}
	}
	lives := func(owner *Object) bool { return owner.WentAt == 0 }
	for _, o := range chosen {
		if o.Change == Deleted && (swept[kindOf(o)] || o.IsNamed) && !isWorkloadsOwn(o.resource) && slices.ContainsFunc(s.owners(o), lives) {
			o.isSwept = true
		}
	}
}

// Undoing returns the set that takes back a revert. Each object's After is what that wrote.
func (r Reader) Undoing(objects []*Object, anchorKey, anchorUID string) *Set {
	s := r.All(objects)
	s.Replaces = true
	if anchorKey != "" {
		s.anchor = &Object{Key: anchorKey, State: State{Meta: Meta{UID: anchorUID}}}
	}
	return s
}

// AsLeft returns the Present in which each object is as its After.
func (s *Set) AsLeft() Present {
	present := Present{}
	for _, o := range s.Objects {
		if o.After.Value != nil {
			present[o.Key] = o.After
		}
	}
	return present
}

// Has reports whether a key is among the Objects.
func (s *Set) Has(key string) bool { return s.byKey[key] != nil }

// Anchor returns the key and the UID that stand for the cluster, if they are known.
func (s *Set) Anchor() (key, uid string) {
	if s.anchor == nil {
		return "", ""
	}
	return s.anchor.Key, s.anchor.UID
}
