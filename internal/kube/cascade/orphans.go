package cascade

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// An object outlives its owner if that was deleted with --cascade=orphan, or if it has a second
// one. The garbage collector then removes the reference, and that write is part of the cascade.

// addOrphans adds the candidates that have lost their reference to a deleted member.
// Kubernetes' workloads adopt theirs again by label.
func (s *Set) addOrphans(candidates []*Object) {
	for _, o := range candidates {
		isLost := func(owner *Object) bool {
			adopts := isWorkloadsOwn(o.resource) && slices.Contains(eagerResources, owner.resource)
			return s.members[owner] && owner.WentAt != 0 && !adopts && !o.Last.isOwnedBy(owner.UID)
		}
		isAboutToGo := s.members[o] && o.Change == Deleted
		if o.WentAt != 0 || isAboutToGo || !slices.ContainsFunc(s.owners(o), isLost) {
			continue
		}
		if o.Change != Changed { // whatever else was written to it is not selected
			o.Change, o.Fields = Changed, intent.Fields{}
		}
		s.members[o], o.isOrphan = true, true
	}
}

func (m Meta) isOwnedBy(uid string) bool { return slices.Contains(m.Owners, Owner{uid}) }

// regainsOwners reports whether a revert gives a changed object the owners that it had.
func (o *Object) regainsOwners() bool {
	return o.Change == Changed && (o.isOrphan || o.Fields[intent.Owners])
}

// isAdoptedSince reports whether a revert would take the object from an owner that came after the accident.
func (o *Object) isAdoptedSince(now State) bool {
	isLater := func(owner Owner) bool { return !o.isOwnedBy(owner.UID) && !o.After.isOwnedBy(owner.UID) }
	return o.regainsOwners() && slices.ContainsFunc(now.Owners, isLater)
}

// RegainedOwners returns those that a revert names again in an object's present value. The
// collector deletes the object if they are not there by then. One that is not known is nil.
func (s *Set) RegainedOwners(o *Object, now State) (owners []*Object) {
	for _, reference := range o.Owners {
		if o.regainsOwners() && !now.isOwnedBy(reference.UID) {
			owners = append(owners, s.byUID[reference.UID])
		}
	}
	return owners
}

func (d *decider) regainsLostOwner(o *Object, now State) bool {
	return slices.ContainsFunc(d.RegainedOwners(o, now), func(owner *Object) bool { return owner == nil || !d.willExist(owner) })
}
