package request

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdrescue/etcdrescue/wal"
)

// largeField is the size from which a copy costs more than a walk by reflection.
const largeField = 256 << 10

// Decode is [wal.Entry.Request] for a caller that does not keep the result. The large
// keys and values of a put or a transaction are not copied, and alias the entry.
func Decode(e *wal.Entry) (wal.Request, error) {
	if len(e.Data) < largeField || !wal.Kinds(wal.Put, wal.Txn).Has(e.Kind()) {
		return e.Request()
	}
	r := new(pb.InternalRaftRequest)
	if err := unmarshalInPlace(e.Data, r.ProtoReflect(), wal.MaxNesting); err != nil {
		return e.Request() // for its error
	}
	return wal.Request{V3: r}, nil
}

// unmarshalInPlace steps into large messages and points at large bytes. It leaves every
// other field to protobuf. Depth is how many levels of messages may follow, with this one.
func unmarshalInPlace(data []byte, m protoreflect.Message, depth int) error {
	if depth == 0 {
		return fmt.Errorf("messages are nested more than %d deep", wal.MaxNesting)
	}
	for len(data) > 0 {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		encoded, field := data[:size], m.Descriptor().Fields().ByNumber(number)
		data = data[size:]

		var err error
		isLarge := size >= largeField && wireType == protowire.BytesType && field != nil
		switch {
		case isLarge && field.Kind() == protoreflect.BytesKind && !field.IsList():
			m.Set(field, protoreflect.ValueOfBytes(contentOf(encoded)))
		case isLarge && field.Kind() == protoreflect.MessageKind && field.IsList():
			err = unmarshalInPlace(contentOf(encoded), m.Mutable(field).List().AppendMutable().Message(), depth-1)
		case isLarge && field.Kind() == protoreflect.MessageKind:
			err = unmarshalInPlace(contentOf(encoded), m.Mutable(field).Message(), depth-1)
		default:
			err = proto.UnmarshalOptions{Merge: true, RecursionLimit: depth}.Unmarshal(encoded, m.Interface())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// contentOf takes a well-formed field of bytes, and drops its tag and its length.
func contentOf(field []byte) []byte {
	_, _, tagSize := protowire.ConsumeTag(field)
	content, _ := protowire.ConsumeBytes(field[tagSize:])
	return content
}
