package cascade

import (
	"cmp"
	"path"
	"slices"
)

// The reclaim policies that cost data when a claim is deleted.
const (
	deletePolicy  = "Delete"
	recyclePolicy = "Recycle"
)

const claimResource = "persistentvolumeclaims"

// VolumeFate is what the deletion of a claim has done to its volume.
type VolumeFate string

// The fates. A volume that is only Released has none: it keeps the claim's UID, so
// Kubernetes binds the two again as soon as the claim is back.
const (
	// Destroyed volumes were deleted under the policy Delete, with their disks.
	Destroyed VolumeFate = "destroyed"
	// Doomed volumes are released under the policy Delete, and still exist.
	Doomed VolumeFate = "doomed"
	// Scrubbed volumes are released under the policy Recycle, which erases their files.
	Scrubbed VolumeFate = "scrubbed"
	// Removed volumes were deleted under the policy Retain, which keeps the disk.
	Removed VolumeFate = "removed"
	// Reassigned volumes belong to another claim now.
	Reassigned VolumeFate = "reassigned"
	// Stranded volumes wait for their claim, whose name a new one has.
	Stranded VolumeFate = "stranded"
)

// Volume is a PersistentVolume that does not simply return to its claim.
type Volume struct {
	Name string `json:"name"`
	// Claim is NAMESPACE/NAME.
	Claim string     `json:"claim"`
	Fate  VolumeFate `json:"fate"`
}

// isErasedWithoutClaim reports whether o is a bound volume whose reclaim policy costs
// its data. A disk can outlive the deletion of its volume, and would be lost only
// when the volume comes back.
func (o *Object) isErasedWithoutClaim() bool {
	return o.volume != nil && o.volume.claimUID != "" && o.volume.erases()
}

// claimKey returns the key of the claim that a volume names.
func (o *Object) claimKey() string {
	return o.Path.Beside(path.Join(o.serves.resource, o.serves.namespace, o.serves.name))
}

// claimOf returns the member that a volume was bound to, or nil.
func (s *Set) claimOf(volume *Object) *Object {
	claim := s.byID[volume.serves]
	if !s.members[claim] || claim.Change != Deleted {
		return nil
	}
	if claim.UID != "" && claim.UID != volume.volume.claimUID { // an earlier claim of that name
		return nil
	}
	return claim
}

// Volumes returns the volumes of the Set's claims that the user must hear about.
func (s *Set) Volumes(present Present, outcomes Outcomes) (harmed []Volume) {
	for _, volume := range s.volumes {
		claim := s.claimOf(volume)
		if claim == nil || outcomes[volume].IsPlanned() {
			continue
		}
		fate := fateOf(volume, present)
		if fate == "" && outcomes[claim] == Remade && present[volume.Key].volume.phase == "Released" {
			fate = Stranded
		}
		if fate != "" {
			harmed = append(harmed, Volume{volume.name, claim.namespace + "/" + claim.name, fate})
		}
	}
	slices.SortFunc(harmed, func(a, b Volume) int { return cmp.Compare(a.Name, b.Name) })
	return harmed
}

func fateOf(volume *Object, present Present) VolumeFate {
	state, exists := present[volume.Key]
	now, last := state.volume, cmp.Or(volume.Last.volume, volume.volume)
	switch {
	case !exists && last.policy == deletePolicy:
		return Destroyed
	case !exists:
		return Removed
	case now.claimUID != "" && now.claimUID != volume.volume.claimUID:
		return Reassigned
	case now.phase == "Bound" && !state.IsDying():
		return ""
	case now.policy == deletePolicy:
		return Doomed
	case now.policy == recyclePolicy:
		return Scrubbed
	}
	return ""
}

// Companions returns the objects outside the Set that a new cluster needs for
// it: the CRDs of its custom resources, and the volumes of its claims.
func (s *Set) Companions() (companions []*Object) {
	seen := map[*Object]bool{}
	for _, o := range s.sortedMembers() {
		for _, container := range o.containers {
			if !s.members[container] && !container.isStandIn && !seen[container] {
				seen[container] = true
				companions = append(companions, container)
			}
		}
	}
	for _, volume := range s.volumes {
		if !s.members[volume] && s.claimOf(volume) != nil {
			companions = append(companions, volume)
		}
	}
	return companions
}
