package cascade

import "slices"

// Outcome is what happens to one object of a Set.
type Outcome string

// The outcomes that ask for a write.
const (
	// Absent objects can be put back.
	Absent Outcome = "absent"
	// Displaced objects can be put back in the place of another that has their name.
	Displaced Outcome = "displaced"
	// Marked objects are marked for deletion, and can lose that mark.
	Marked Outcome = "marked"
	// Altered objects can get their old fields back.
	Altered Outcome = "altered"
	// Surplus objects were created by the accident, and can be deleted.
	Surplus Outcome = "surplus"
)

// written has the outcome of each of those after its write.
var written = map[Outcome]Outcome{Absent: Put, Displaced: Replaced, Marked: Unmarked, Altered: ChangedBack, Surplus: Withdrawn}

// IsPlanned reports whether the outcome asks for a write.
func (o Outcome) IsPlanned() bool { return written[o] != "" }

// Written returns the outcome after that write.
func (o Outcome) Written() Outcome { return written[o] }

// IsWritten reports whether the outcome is that of a write which has held.
func (o Outcome) IsWritten() bool {
	return o == Put || o == Replaced || o == Unmarked || o == ChangedBack || o == Withdrawn
}

// IsSettled reports whether the object needs nothing beyond the write, if any, that the outcome names.
func (o Outcome) IsSettled() bool {
	return o.IsPlanned() || o.IsWritten() || o == Exists || o == LeftToController || o == HadLease
}

// returns reports whether the write brings a deleted object back.
func (o Outcome) returns() bool { return o == Absent || o == Displaced || o == Marked }

// The other outcomes of a decision.
const (
	// Exists means that the key is as it was before the accident, or holds that very object.
	Exists Outcome = "exists"
	// LeftToController means that a controller rightly decides whether it exists.
	LeftToController Outcome = "left-to-controller"
	// Conflict means that somebody has changed, made or deleted it after the accident.
	Conflict Outcome = "conflict"
	// HoldsLater means that its removal would cost an object that is not the accident's,
	// and VolumeAtRisk that it would erase a disk. The Reason is that object's key.
	HoldsLater   Outcome = "holds-later"
	VolumeAtRisk Outcome = "volume-at-risk"
	// Remade means that another object has its name.
	Remade Outcome = "remade"
	// Dying means that the object of its name is marked for deletion, and not yet gone.
	Dying Outcome = "dying"
	// OwnerGone means that the garbage collector would take it again at once.
	OwnerGone Outcome = "owner-gone"
	// NamespaceGone and CRDGone mean that it has no place to return to.
	NamespaceGone Outcome = "namespace-gone"
	CRDGone       Outcome = "crd-gone"
	// AddressTaken and PortTaken mean that another Service has this one's cluster IP or node port.
	AddressTaken Outcome = "address-taken"
	PortTaken    Outcome = "port-taken"
	// ClaimGone means that it is a PersistentVolume whose disk Kubernetes would erase,
	// because its claim is gone.
	ClaimGone Outcome = "claim-gone"
	// VersionInUse means that it is a CRD whose objects may be stored in a version that its old value lacks.
	VersionInUse Outcome = "version-in-use"
	// DiskDestroyed means that it is a PersistentVolume whose disk went with it.
	DiskDestroyed Outcome = "disk-destroyed"
)

// The outcomes that an object's history decides.
const (
	NoValue Outcome = "no-value"
	// Uncertain means that its value is less certain than the user has asked for.
	Uncertain Outcome = "uncertain"
	// HadLease means that it was meant to expire, and would now stay for good.
	HadLease Outcome = "had-lease"
	// Unplaced means that it may have been deleted on purpose, before the accident.
	Unplaced Outcome = "unplaced"
	// WasDying means that it was marked for deletion when a revert replaced it.
	WasDying Outcome = "was-dying"
	// DeletedSince means that it was put back once, and then deleted again.
	DeletedSince Outcome = "deleted-since"
)

// The outcomes of a write.
const (
	Put         Outcome = "put"
	Replaced    Outcome = "replaced"
	Unmarked    Outcome = "unmarked"
	ChangedBack Outcome = "changed-back"
	Withdrawn   Outcome = "withdrawn"
	// ChangedAgain means that somebody has undone the write, or keeps changing the key.
	ChangedAgain Outcome = "changed-again"
	// Refused means that etcd did not take the write.
	Refused Outcome = "refused"
	// DeletedAgain means that it was put back, and a controller has deleted it.
	DeletedAgain Outcome = "deleted-again"
)

// Outcomes has the outcome of each object of a Set.
type Outcomes map[*Object]Outcome

// Decide says what can be done for each object. Unless the Set Replaces, it never picks a key that exists.
func (s *Set) Decide(present Present) Outcomes {
	d := decider{Set: s, present: present, outcomes: Outcomes{}, holders: holdersIn(present)}
	for _, o := range s.Objects {
		d.outcome(o)
	}
	return d.outcomes
}

type decider struct {
	*Set
	present  Present
	outcomes Outcomes
	holders  holders
	ties     *ties // made on first use
}

func (d *decider) outcome(o *Object) Outcome {
	if known, isKnown := d.outcomes[o]; isKnown {
		return known
	}
	d.outcomes[o] = Absent // owner references can form a cycle
	d.outcomes[o] = d.decide(o)
	return d.outcomes[o]
}

func (d *decider) decide(o *Object) Outcome {
	now, exists := d.present[o.Key]
	isSame := exists && (now.IsSameObject(o.State) || d.isSameAddress(o))
	switch {
	case o.Excluded == HadLease && d.Replaces:
		return HadLease
	case o.Change == Created:
		return d.decideCreated(o, now, exists)
	case o.Change == Changed && exists && now.UID == o.After.UID:
		return d.decideChanged(o, now)
	case o.Change == Changed && !isSame && o.IsControllersOwn():
		return LeftToController
	case o.Change == Changed && !d.Overwrites && !isSame:
		return Conflict
	case isSame && now.IsDying() && d.Replaces:
		return d.decideMarked(o, now)
	case exists && now.IsDying() && !d.Replaces:
		return Dying
	case isSame:
		return Exists
	case exists && !d.Replaces:
		return Remade
	case o.Last.volume != nil && o.Last.volume.policy == deletePolicy:
		return DiskDestroyed
	case exists:
		return d.decideDisplaced(o, now)
	case o.Excluded != "" && (o.Excluded != DeletedSince || !d.Overwrites):
		return o.Excluded
	}
	return d.obstacle(o)
}

// decideMarked is for an object that still waits for its finalizers.
func (d *decider) decideMarked(o *Object, now State) Outcome {
	switch {
	case o.resource == "pods" && o.IsControllersOwn():
		return LeftToController
	case o.resource == "pods": // its kubelet has begun to stop it
		return Dying
	case o.Excluded != "":
		return o.Excluded
	case !d.Overwrites && !now.Deleted.Equal(o.Last.Deleted) && o.Last.IsDying(): // it was unmarked, and deleted anew
		return Conflict
	}
	if obstacle := d.obstacle(o); obstacle != Absent {
		return obstacle
	}
	return Marked
}

// isSameAddress reports whether o is an IPAddress that serves the same Service
// now. The API server makes a missing one anew within moments.
func (d *decider) isSameAddress(o *Object) bool {
	return o.resource == "ipaddresses" && d.present[o.Key].serves == o.serves
}

// obstacle returns why an absent object could not stay, or Absent.
func (d *decider) obstacle(o *Object) Outcome {
	_, isKubernetes := d.present[o.systemKey()]
	for _, container := range o.containers {
		switch {
		case d.nameWillExist(container), container.isStandIn && !isKubernetes:
		case container.isCustom:
			return CRDGone
		default:
			return NamespaceGone
		}
	}
	// The collector takes an object only if all of its owners are gone.
	owners := d.owners(o)
	hasNoOwner := len(owners) > 0 && len(owners) == len(o.Owners) && !slices.ContainsFunc(owners, d.willExist)
	served := d.byID[o.serves]
	switch isLeft := func(owner *Object) bool { return d.outcomes[owner] == LeftToController }; {
	case hasNoOwner && (o.IsIncidental || slices.ContainsFunc(owners, isLeft)):
		return LeftToController
	case hasNoOwner, served != nil && o.volume == nil && !d.willExist(served):
		return OwnerGone
	}
	if o.isErasedWithoutClaim() && !d.claimWillExist(o) {
		return ClaimGone
	}
	for _, address := range d.addresses[o] {
		if now, exists := d.present[address.Key]; exists && now.serves != address.serves {
			return AddressTaken
		}
	}
	return d.clashOr(o, Absent)
}

// clashOr returns why a Service cannot have its old allocations, or else free.
func (d *decider) clashOr(o *Object, free Outcome) Outcome {
	keeps := func(holder string) bool {
		member := d.byKey[holder]
		return holder != "" && holder != o.Key && (member == nil || !d.outcome(member).IsPlanned())
	}
	for _, port := range o.allocations.Ports {
		if holder := d.holders.ofPort[port]; keeps(holder) {
			o.Reason = holder
			return PortTaken
		}
	}
	for _, ip := range o.allocations.IPs {
		if holder := d.holders.ofIP[ip]; keeps(holder) {
			o.Reason = holder
			return AddressTaken
		}
	}
	return free
}

// claimWillExist reports whether the very claim that a volume is bound to is there
// once the Set is put back. An encrypted claim is taken to be that one.
func (d *decider) claimWillExist(volume *Object) bool {
	isItsClaim := func(s State) bool { return s.UID == volume.volume.claimUID || s.isUnreadable() }
	if claim := d.byID[volume.serves]; d.returns(claim) {
		return isItsClaim(claim.State)
	}
	now, exists := d.present[volume.claimKey()]
	return exists && isItsClaim(now) && !now.IsDying()
}

func (d *decider) returns(o *Object) bool { return d.members[o] && d.outcome(o).returns() }

// willExist reports whether this very object is there once the Set is put back.
func (d *decider) willExist(o *Object) bool {
	return d.returns(o) || d.nameWillExist(o) && d.present[o.Key].IsSameObject(o.State)
}

// nameWillExist is willExist for this or any other object of its name.
func (d *decider) nameWillExist(o *Object) bool {
	now, exists := d.present[o.Key]
	return d.returns(o) || exists && !now.IsDying() && d.outcomes[o] != Surplus
}

// LeaveToControllers settles the absent Pods and Jobs whose owners run already. Those have
// made what they need, or have removed what an earlier run put back.
func (s *Set) LeaveToControllers(outcomes Outcomes) {
	if !s.Replaces {
		return
	}
	isBack := func(o *Object) bool { return outcomes[o] == Exists || !s.members[o] }
	for _, o := range s.Objects {
		owners := s.owners(o)
		isRunning := len(owners) > 0 && isBack(owners[0]) && !slices.ContainsFunc(o.containers, func(c *Object) bool { return !isBack(c) })
		if outcomes[o].returns() && o.IsControllersOwn() && isWorkloadsOwn(o.resource) && isRunning {
			o.Excluded = LeftToController
		}
	}
}
