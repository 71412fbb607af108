package kubevalue

import (
	"bytes"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// The field numbers of runtime.Unknown, and of its TypeMeta.
const (
	envelopeType, envelopeObject = 1, 2
	typeAPIVersion, typeKind     = 1, 2
)

// Envelope is what follows the [ProtobufMark]: Kubernetes' runtime.Unknown. Its fields
// point into the value.
type Envelope struct {
	APIVersion, Kind []byte
	// Object is a protobuf message of that kind.
	Object []byte
}

// OpenEnvelope reads as much of a value's envelope as it can, and reports whether the
// value has a whole one. It does not look into the object.
func OpenEnvelope(value []byte) (e Envelope, isWhole bool) {
	message, isProtobuf := bytes.CutPrefix(value, []byte(ProtobufMark))
	if !isProtobuf {
		return e, false
	}
	isWhole = len(message) > 0
	c := wire.Fields(message)
	for c.Next() {
		switch {
		case c.Num == envelopeType:
			isWhole = e.readType(c.Bytes) && isWhole
		case c.Num == envelopeObject && e.Object == nil: // a second one is a damaged tag
			e.Object = c.Bytes
		}
	}
	return e, isWhole && c.OK()
}

// WithObject returns a protobuf value with another object in its envelope.
func WithObject(value, object []byte) []byte {
	return append([]byte(ProtobufMark), wire.WithField(value[len(ProtobufMark):], envelopeObject, object)...)
}

func (e *Envelope) readType(typeMeta []byte) (isWhole bool) {
	c := wire.Fields(typeMeta)
	for c.Next() {
		switch c.Num {
		case typeAPIVersion:
			e.APIVersion = c.Bytes
		case typeKind:
			e.Kind = c.Bytes
		}
	}
	return c.OK()
}
