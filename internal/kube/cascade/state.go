package cascade

import (
	"bytes"
	"encoding/json"
	"hash/maphash"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Reader reads stored objects. The zero value knows the usual prefixes, and no key.
type Reader struct {
	Prefixes kube.Prefixes
	// Decrypt, if set, returns the content of an encrypted value, or nil.
	Decrypt func(key, value []byte) []byte
	// EncryptLike goes with Decrypt. It encrypts content as a stored value is, or returns nil.
	EncryptLike func(key, stored, content []byte) []byte
}

// Plain returns a value's content if it can be had, and else the value.
func (r Reader) Plain(key, value []byte) []byte {
	if r.Decrypt == nil || !IsEncrypted(value) {
		return value
	}
	if plain := r.Decrypt(key, value); plain != nil {
		return plain
	}
	return value
}

// State is what one stored value says about an object's ties to others.
type State struct {
	Meta
	// IsEncrypted tells how the value is stored. It may have been read all the same.
	IsEncrypted bool
	Version     intent.Version
	// Value and Revision are set only where a write is made from them.
	Value    []byte
	Revision int64

	allocations Allocations
	scaling     scaling
	isProtobuf  bool
	// serves is the ID of the object that this one exists for, without being owned
	// by it: a Service, a ServiceAccount or a PersistentVolumeClaim.
	serves objectID
	volume *volumeState
	// digest tells apart values that have no UID.
	digest uint64
}

type volumeState struct{ claimUID, policy, phase string }

// erases reports whether Kubernetes erases the disk when the claim goes.
func (v *volumeState) erases() bool { return v.policy == deletePolicy || v.policy == recyclePolicy }

var digestSeed = maphash.MakeSeed()

// Read reads any value of any key.
func (r Reader) Read(key, value []byte) State {
	s := State{IsEncrypted: IsEncrypted(value), isProtobuf: bytes.HasPrefix(value, protobufMark)}
	p, isObject := r.Prefixes.Parse(key)
	if isObject {
		plain := r.Plain(key, value)
		s.Meta = ReadMeta(plain)
		s.Version = intent.Of(plain)
		s.readTies(p, plain)
	}
	if s.UID == "" {
		s.digest = maphash.Bytes(digestSeed, value)
	}
	return s
}

// IsSameObject reports whether two states are of one object, and not of two that
// share a name. Where no UID can be read, only the same bytes count.
func (s State) IsSameObject(other State) bool { return s.UID == other.UID && s.digest == other.digest }

func (s State) isUnreadable() bool { return s.IsEncrypted && s.UID == "" }

// objectID names an object whatever its key is. The resource has its group, if the key has.
type objectID struct{ cluster, resource, namespace, name string }

// idBeside names another object of p's cluster.
func idBeside(p kube.Path, resource, namespace, name string) objectID {
	return objectID{p.Cluster(), resource, namespace, name}
}

const tokenAnnotation = "kubernetes.io/service-account.name"

func (s *State) readTies(p kube.Path, value []byte) {
	if p.Group != nil {
		return
	}
	switch string(p.Resource) {
	case "services":
		s.allocations = readAllocations(value)
	case "statefulsets":
		s.scaling = readScaling(value)
	case "endpoints":
		s.serves = idBeside(p, "services", string(p.Namespace), string(p.Name))
	case "ipaddresses":
		parent := readTieFields(value, addressFields).Spec.ParentRef
		s.serves = idBeside(p, parent.Resource, parent.Namespace, parent.Name)
	case "secrets":
		account := readTieFields(value, secretFields).Metadata.Annotations[tokenAnnotation]
		if account != "" {
			s.serves = idBeside(p, "serviceaccounts", string(p.Namespace), account)
		}
	case "persistentvolumes":
		fields := readTieFields(value, volumeFields)
		claim := fields.Spec.ClaimRef
		s.serves = idBeside(p, claimResource, claim.Namespace, claim.Name)
		s.volume = &volumeState{claim.UID, fields.Spec.PersistentVolumeReclaimPolicy, fields.Status.Phase}
	}
}

// tieFields are the fields of several kinds that tie an object to another.
type tieFields struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		ParentRef                     struct{ Resource, Namespace, Name string }
		ClaimRef                      struct{ Namespace, Name, UID string }
		PersistentVolumeReclaimPolicy string
	}
	Status struct{ Phase string }
}

// readTieFields reads JSON itself, and leaves protobuf to a function for the kind.
func readTieFields(value []byte, fromProtobuf func(object []byte) tieFields) (fields tieFields) {
	if object := protobufObject(value); object != nil {
		return fromProtobuf(object)
	}
	_ = json.Unmarshal(value, &fields) // a value that cannot be read has no ties
	return fields
}

func textField(message []byte, path ...protowire.Number) string {
	return string(wire.Find(message, path...))
}

func addressFields(address []byte) (f tieFields) {
	const parentRef, resource, namespace, name = 1, 2, 3, 4
	parent := wire.Find(address, objectSpec, parentRef)
	f.Spec.ParentRef.Resource = textField(parent, resource)
	f.Spec.ParentRef.Namespace = textField(parent, namespace)
	f.Spec.ParentRef.Name = textField(parent, name)
	return f
}

func secretFields(secret []byte) (f tieFields) {
	const key, value = 1, 2
	for c := wire.Fields(wire.Find(secret, objectMetadata)); c.Next(); {
		if c.Num == metaAnnotations && textField(c.Bytes, key) == tokenAnnotation {
			f.Metadata.Annotations = map[string]string{tokenAnnotation: textField(c.Bytes, value)}
		}
	}
	return f
}

func volumeFields(volume []byte) (f tieFields) {
	const claimRef, reclaimPolicy, phase = 4, 5, 1
	const namespace, name, uid = 2, 3, 4
	claim := wire.Find(volume, objectSpec, claimRef)
	f.Spec.ClaimRef.Namespace = textField(claim, namespace)
	f.Spec.ClaimRef.Name = textField(claim, name)
	f.Spec.ClaimRef.UID = textField(claim, uid)
	f.Spec.PersistentVolumeReclaimPolicy = textField(volume, objectSpec, reclaimPolicy)
	f.Status.Phase = textField(volume, objectStatus, phase)
	return f
}
