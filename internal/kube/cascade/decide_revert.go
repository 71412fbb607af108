package cascade

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// isChangedSince reports whether somebody has written or made the object after the accident.
func (o *Object) isChangedSince(now State) bool {
	if o.resource == "" || now.Version.IsOpaque {
		return !now.IsSameObject(o.After)
	}
	if now.UID != o.After.UID {
		return MakerOf(o.Path, now.Version) == intent.Person
	}
	if o.isAdoptedSince(now) {
		return true
	}
	// Controllers also remove finalizers and owners, so those count only if a revert writes them.
	hasOtherTies := o.Fields.HasTies() && !now.Version.HasSameTies(o.After.Version)
	if now.Version.Sum() == o.After.Version.Sum() && !hasOtherTies {
		return false
	}
	return o.WasChangedSince || now.UID != o.Newest.UID || now.Version.AuthorAfter(o.Newest.Version) == intent.Person
}

func (d *decider) isConflict(o *Object, now State) bool {
	return !d.Overwrites && o.isChangedSince(now)
}

// decideCreated removes an object, unless more would go with it.
func (d *decider) decideCreated(o *Object, now State, exists bool) Outcome {
	isAnother := now.UID != o.After.UID
	goes := func(container *Object) bool { return container.Change == Created && !d.nameWillExist(container) }
	switch {
	case !exists:
		return Exists
	case o.Excluded != "":
		return o.Excluded
	case o.IsIncidental && !slices.ContainsFunc(o.containers, goes):
		return LeftToController
	case d.isConflict(o, now):
		return Conflict
	case isAnother && !d.Overwrites && !o.IsIncidental:
		return LeftToController
	}
	return d.harmOfRemoving(o, Surplus)
}

// decideChanged is for an object that is still the one that was changed.
func (d *decider) decideChanged(o *Object, now State) Outcome {
	switch {
	case o.Excluded == NoValue, o.Excluded == WasDying:
		return o.Excluded
	case bytes.Equal(d.Reverted(o, now), now.Value):
		return Exists
	case now.IsDying(), d.isConflict(o, now):
		return Conflict
	case o.Excluded != "":
		return o.Excluded
	case d.regainsLostOwner(o, now):
		return OwnerGone
	case d.wouldErase(o, now):
		return ClaimGone
	case d.dropsStoredVersion(o, now):
		return VersionInUse
	}
	if volume := d.erasedByScaling(o, now); volume != "" {
		o.Reason = volume
		return VolumeAtRisk
	}
	return d.clashOr(o, Altered)
}

// wouldErase reports whether o is a volume that would be reclaimed under its old policy.
func (d *decider) wouldErase(o *Object, now State) bool {
	switch {
	case o.volume == nil || now.volume == nil || !o.volume.erases():
		return false
	case o.volume.claimUID == "":
		return now.volume.claimUID != "" && now.volume.phase != "Bound"
	}
	return !d.claimWillExist(o)
}

// decideDisplaced is for a deleted object whose name another one has.
func (d *decider) decideDisplaced(o *Object, now State) Outcome {
	switch {
	case o.Excluded != "":
		return o.Excluded
	case d.isConflict(o, now):
		return Conflict
	case o.IsIncidental && !o.isSwept && !d.isAwaitedByVolume(o), o.resource == "ipaddresses":
		return LeftToController
	case d.hasLostItsVolume(o):
		return Remade
	case d.dropsStoredVersion(o, now):
		return VersionInUse
	}
	if obstacle := d.obstacle(o); obstacle != Absent {
		return obstacle
	}
	return d.harmOfRemoving(o, Displaced)
}

func (d *decider) dropsStoredVersion(o *Object, present State) bool {
	if !o.Path.IsCRD() {
		return false
	}
	old, now := d.Reader.Plain([]byte(o.Key), o.Value), d.Reader.Plain([]byte(o.Key), present.Value)
	listed := gjson.GetBytes(old, "spec.versions.#.name").Array()
	return slices.ContainsFunc(gjson.GetBytes(now, "status.storedVersions").Array(), func(stored gjson.Result) bool {
		return !slices.ContainsFunc(listed, func(version gjson.Result) bool { return version.Str == stored.Str })
	})
}

// isAwaitedByVolume reports whether o is a claim whose data is still there, and of no use to a new claim.
func (d *decider) isAwaitedByVolume(o *Object) bool {
	return slices.ContainsFunc(d.volumes, func(volume *Object) bool {
		return d.claimOf(volume) == o && fateOf(volume, d.present) == ""
	})
}

// hasLostItsVolume reports whether o is a claim that could not bind again. A new claim is worth more than that.
func (d *decider) hasLostItsVolume(o *Object) bool {
	return slices.ContainsFunc(d.volumes, func(volume *Object) bool {
		if d.claimOf(volume) != o {
			return false
		}
		fate := fateOf(volume, d.present)
		returns := d.members[volume] && volume.Excluded == ""
		return fate == Destroyed || (fate == Removed || fate == Reassigned) && !returns
	})
}

// Reverted returns the value that takes back the changes to an object. It is the present
// value if that has none of them.
func (s *Set) Reverted(o *Object, now State) []byte {
	if o.resource == "" {
		return o.Value
	}
	key, fields := []byte(o.Key), o.Fields
	if s.Overwrites && o.isChangedSince(now) {
		fields = fields.With(intent.All)
	}
	if o.regainsOwners() {
		fields = fields.With(intent.Owners)
	}
	present := s.Reader.Plain(key, now.Value)
	merged := intent.PutBack(present, s.Reader.Plain(key, o.Value), fields)
	switch {
	case bytes.Equal(merged, present):
		return now.Value
	case merged == nil, IsEncrypted(merged), IsEncrypted(present):
		return o.Value
	case !now.IsEncrypted:
		return merged
	}
	if sealed := s.Reader.EncryptLike(key, now.Value, merged); sealed != nil {
		return sealed
	}
	return o.Value
}
