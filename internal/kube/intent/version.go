package intent

import (
	"slices"
	"strings"
	"unique"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Author is the kind of writer that changed an object.
type Author uint8

// The authors.
const (
	// Nobody has changed the intent: the write was of the status, or of other bookkeeping.
	Nobody Author = iota
	// Controller is one of Kubernetes' own, or that of the object's owner.
	Controller
	// Person is anybody else. That includes the tools that act for people.
	Person
)

// Version is the little that must be kept of a value to tell who wrote the next one.
type Version struct {
	// Manager is the field manager of the newest write of a Person, if the value names one.
	Manager string
	// Release is NAMESPACE/NAME of the Helm release that the object belongs to, or records.
	Release string
	// IsReleaseBusy marks the record of a release that Helm is installing, changing or removing.
	IsReleaseBusy bool
	// IsOpaque means that the value is no readable object. Then all of it is intent.
	IsOpaque bool
	IsDying  bool
	// HasController means that an owner controls it, and IsOfStatefulSet that this is one.
	HasController, IsOfStatefulSet bool
	// Expires marks a finished Job that has a time to live, and HasExpired one that was marked for deletion after it.
	Expires, HasExpired bool

	// controllerManager is the same as Manager, for a Controller.
	controllerManager string
	// tiedManager is another of a Person, whose entry has the same second as that of Manager.
	tiedManager string
	// isStatusWriter means that Manager also writes the status, as an operator does.
	isStatusWriter                  bool
	isScaledByPerson, isAutoscaled  bool
	hasEntries                      bool
	people, labelCount              uint16
	ownersSize                      int
	content, labels, ties           uint64
	ofPeople, ofControllers, status uint64
	personAt, controllerAt          int64
	stampedAt                       int64
}

// Of reads any value.
func Of(value []byte) (v Version) {
	o, ok := open(value)
	if !ok {
		return Version{IsOpaque: true, content: xxh3.Hash(value)}
	}
	var entries []entry
	var helm helmMarks
	hasTies := false
	o.walk(func(f Field, raw []byte) {
		hasTies = hasTies || f.isTie()
		switch {
		case f == managedFields:
			entries = o.entries(raw)
		case f == Owners:
			var kind string
			kind, v.HasController = o.controllerKind(raw)
			v.IsOfStatefulSet, v.ownersSize = kind == "StatefulSet", len(raw)
		case f.Section == metadata && f.Name == "deletionTimestamp":
			v.IsDying = string(raw) != "null"
		case f.Section == metadata:
			helm.see(o, f, raw)
		}
		if !f.isIntent() {
			return
		}
		// A sum, because JSON has no order.
		sum := xxh3.HashSeed(raw, xxh3.HashString(f.Name)^xxh3.HashString(f.Entry))
		if f.Section == metadata {
			v.labels += sum
		} else {
			v.content += sum
		}
		if f.Section == metadata && f.Name == labels {
			v.labelCount++
		}
	})
	v.Release, v.IsReleaseBusy = helm.release()
	v.Expires, v.HasExpired = o.expiry()
	v.add(entries)
	if hasTies {
		v.ties = tiesByHand(entries)
	}
	return v
}

func (v *Version) add(entries []entry) {
	v.hasEntries = len(entries) > 0
	for _, e := range entries {
		v.stampedAt = max(v.stampedAt, e.at)
		isScale := e.subresource == "scale"
		switch {
		case e.subresource == "status":
			v.status += e.sum
		case isController(e.manager), v.HasController && !IsTool(e.manager):
			v.ofControllers += e.sum
			v.isAutoscaled = v.isAutoscaled || isScale
			if e.at >= v.controllerAt {
				v.controllerManager, v.controllerAt = e.manager, e.at
			}
		default:
			v.people++
			v.ofPeople += e.sum
			v.isScaledByPerson = v.isScaledByPerson || isScale
			if e.at >= v.personAt {
				v.tiedManager = ""
				if e.at == v.personAt {
					v.tiedManager = unique.Make(v.Manager).Value()
				}
				v.Manager, v.personAt = e.manager, e.at
			}
		}
	}
	// The names must not keep the value in memory, and few of them differ.
	v.Manager, v.controllerManager = unique.Make(v.Manager).Value(), unique.Make(v.controllerManager).Value()
	v.isStatusWriter = !IsTool(v.Manager) && slices.ContainsFunc(entries, func(e entry) bool {
		return e.subresource == "status" && e.manager == v.Manager
	})
}

func (o object) controllerKind(owners []byte) (kind string, hasController bool) {
	if !o.isProtobuf() {
		owner := gjson.GetBytes(owners, "#(controller==true)")
		return owner.Get("kind").Str, owner.Exists()
	}
	const ownerKind, controller = 1, 6
	for c := wire.Fields(owners); c.Next(); {
		if wire.Number(c.Bytes, controller) != 0 {
			return string(wire.Find(c.Bytes, ownerKind)), true
		}
	}
	return "", false
}

// expiry follows Kubernetes' TTL controller. That deletes in the foreground, so it always leaves a mark first.
func (o object) expiry() (expires, hasExpired bool) {
	const timeToLive, deletionTimestamp, conditions, seconds = 8, 9, 1, 1
	const conditionType, conditionStatus, transitionTime = 1, 2, 4
	const clockSkew = 5 // seconds between the controller and the API server
	if string(o.protobuf.Kind) != "Job" {
		return false, false
	}
	var lifetime, finished uint64
	hasLifetime, hasFinished := false, false
	for c := wire.Fields(wire.Find(o.protobuf.Object, objectSpec)); c.Next(); {
		if c.Num == timeToLive {
			lifetime, hasLifetime = c.Int, true
		}
	}
	for c := wire.Fields(wire.Find(o.protobuf.Object, objectStatus)); c.Next(); {
		if c.Num != conditions || string(wire.Find(c.Bytes, conditionStatus)) != "True" {
			continue
		}
		if name := string(wire.Find(c.Bytes, conditionType)); name == "Complete" || name == "Failed" {
			finished, hasFinished = wire.Number(wire.Find(c.Bytes, transitionTime), seconds), true
		}
	}
	marked := wire.Number(wire.Find(o.protobuf.Object, objectMetadata, deletionTimestamp), seconds)
	expires = hasLifetime && hasFinished
	return expires, expires && marked+clockSkew >= finished+lifetime
}

// helmMarks are the annotations that Helm gives an object, and the labels of its own records.
type helmMarks struct{ name, namespace, ownNamespace, owner, recordOf, status string }

func (h *helmMarks) see(o object, f Field, raw []byte) {
	var mark *string
	switch [2]string{f.Name, f.Entry} {
	case [2]string{annotations, "meta.helm.sh/release-name"}:
		mark = &h.name
	case [2]string{annotations, "meta.helm.sh/release-namespace"}:
		mark = &h.namespace
	case [2]string{"namespace", ""}:
		mark = &h.ownNamespace
	case [2]string{labels, "owner"}:
		mark = &h.owner
	case [2]string{labels, "name"}:
		mark = &h.recordOf
	case [2]string{labels, "status"}:
		mark = &h.status
	default:
		return
	}
	*mark = o.text(f, raw)
}

func (h *helmMarks) release() (name string, isBusy bool) {
	switch {
	case h.owner == "helm" && h.recordOf != "":
		return h.ownNamespace + "/" + h.recordOf, h.status == "uninstalling" || strings.HasPrefix(h.status, "pending-")
	case h.name != "":
		return h.namespace + "/" + h.name, false
	}
	return "", false
}

// Sum stands for all that people write in the value, but for finalizers and owners.
func (v Version) Sum() uint64 { return v.content + v.labels }

// HasSameTies reports whether people have set the same finalizers and owners in another version.
func (v Version) HasSameTies(other Version) bool { return v.ties == other.ties }

// LosesOwner reports whether an earlier version of the object had more owner references.
func (v Version) LosesOwner(earlier Version) bool { return v.ownersSize < earlier.ownersSize }

// Maker returns who made the object, and has written it since.
func (v Version) Maker() Author {
	if v.people == 0 && (v.hasEntries || v.HasController) {
		return Controller
	}
	return Person
}

// AuthorAfter returns who turned an earlier version of the object into this one. If several
// writes lie between the two, one of a Person counts.
func (v Version) AuthorAfter(earlier Version) Author {
	isSameContent := v.content == earlier.content
	switch {
	case !v.HasSameTies(earlier):
		return Person
	case isSameContent && v.labels == earlier.labels:
		return Nobody
	case v.IsOpaque || earlier.IsOpaque:
		return Person
	case v.labelCount < earlier.labelCount && v.stampedAt <= earlier.stampedAt:
		return Person // a mere removal names no manager, and controllers seldom take a label off
	case v.Maker() == Controller && earlier.Maker() == Controller, isSameContent && v.isStatusWriter:
		return Controller
	case v.personAt > earlier.personAt, v.people > earlier.people:
		return Person
	case v.ofControllers != earlier.ofControllers:
		return Controller
	case v.ofPeople != earlier.ofPeople, v.isScaledByPerson && !isSameContent:
		return Person
	case v.status != earlier.status, v.isAutoscaled && !isSameContent:
		return Controller
	}
	return Person
}

// ManagerAfter returns the field manager with which an author turned an earlier version into this one.
// The earlier one may be zero. Entries have whole seconds, so of two that tie, the new one counts.
func (v Version) ManagerAfter(earlier Version, author Author) string {
	switch {
	case author == Controller && v.controllerAt >= v.personAt:
		return v.controllerManager
	case v.tiedManager != "" && v.Manager == earlier.Manager && v.personAt == earlier.personAt && v.tiedManager != earlier.tiedManager:
		return v.tiedManager
	}
	return v.Manager
}

// LikelyAuthor stands in for AuthorAfter where the earlier version is on no disk.
func (v Version) LikelyAuthor() Author {
	if v.Maker() == Person && (v.personAt == v.stampedAt || v.isScaledByPerson) {
		return Person
	}
	return Controller
}
