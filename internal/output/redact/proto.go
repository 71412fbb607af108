package redact

import (
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/wal"
)

type schema = protoreflect.MessageDescriptor

func schemaOf(m proto.Message) schema { return m.ProtoReflect().Descriptor() }

var (
	requestSchema  = schemaOf(&etcdserverpb.InternalRaftRequest{})
	alarmSchema    = schemaOf(&etcdserverpb.AlarmMember{})
	keyValueSchema = schemaOf(&mvccpb.KeyValue{})
	userSchema     = schemaOf(&authpb.User{})
	roleSchema     = schemaOf(&authpb.Role{})
	leaseSchema    = schemaOf(&leasepb.Lease{})
	snapshotSchema = schemaOf(&raftpb.Snapshot{})
	entrySchemas   = map[wal.EntryType]schema{
		wal.NormalEntry: requestSchema, wal.ConfChangeEntry: schemaOf(&raftpb.ConfChange{}), wal.ConfChangeV2Entry: schemaOf(&raftpb.ConfChangeV2{}),
	}
	recordSchemas = map[wal.RecordType]schema{
		wal.MetadataRecord: schemaOf(&etcdserverpb.Metadata{}), wal.EntryRecord: schemaOf(&raftpb.Entry{}),
		wal.StateRecord: schemaOf(&raftpb.HardState{}), wal.SnapshotRecord: schemaOf(&walpb.Snapshot{}),
	}
)

// fieldOf returns what the schema says of a field, or nil if it has no such field.
func fieldOf(s schema, f wire.Field) protoreflect.FieldDescriptor {
	d := s.Fields().ByNumber(f.Num)
	if d == nil {
		return nil
	}
	if kind := d.Kind(); f.IsBytes != (kind == protoreflect.BytesKind || kind == protoreflect.StringKind || kind == protoreflect.MessageKind) {
		return nil
	}
	return d
}

// fits reports whether b is a message of the schema, with at most so many fields
// that are unknown or repeated. Text parses as protobuf surprisingly often, and
// would then survive as tags and numbers.
func fits(b []byte, s schema, strangers int) bool {
	var seen uint64
	c := wire.Fields(b)
	for c.Next() {
		d := fieldOf(s, c.Field)
		if d == nil || !d.IsList() && seen&(1<<d.Index()) != 0 {
			strangers--
			continue
		}
		seen |= 1 << d.Index()
	}
	return c.OK() && strangers >= 0
}

// walk keeps a message's framing and its known numbers, gives each known string
// to hide, and blanks the rest.
func (m *masker) walk(b []byte, s schema, depth int, hide func(protoreflect.FieldDescriptor, []byte)) {
	const laterAdditions = 2
	if depth > wal.MaxNesting || !fits(b, s, laterAdditions) {
		m.unknown(b)
		return
	}
	for c := wire.Fields(b); c.Next(); {
		switch d := fieldOf(s, c.Field); {
		case d == nil && c.IsBytes:
			m.unknown(c.Bytes)
		case d == nil:
			end := len(b) - len(c.Rest())
			for i := end - protowire.SizeVarint(c.Int); i < end; i++ {
				b[i] = b[i]&0x80 | 1
			}
		case d.Message() != nil:
			m.walk(c.Bytes, d.Message(), depth+1, hide)
		case c.IsBytes:
			hide(d, c.Bytes)
		}
	}
}

func (m *masker) message(b []byte, s schema) { m.walk(b, s, 0, m.field) }

// field hides a string by its name in etcd's schemas. One that a later etcd
// adds is blanked until it is listed here.
func (m *masker) field(d protoreflect.FieldDescriptor, b []byte) {
	switch d.Name() {
	case "key", "range_end":
		m.key(b)
	case "value":
		m.value(b)
	case "password", "hashedPassword":
		m.password(b)
	case "simple_token":
		m.token(b)
	case "name", "username", "user", "role", "roles":
		if d.Parent().Name() == "Attributes" {
			m.name(b)
		} else {
			m.account(b)
		}
	case "client_urls", "peer_urls":
		m.url(b)
	case "ver":
		m.version(b)
	case "context":
		m.clusterJSON(b)
	default:
		m.unknown(b)
	}
}

// record hides the data of a WAL record.
func (m *masker) record(r *wal.Record, data []byte) {
	s, known := recordSchemas[r.Type]
	if !known {
		m.unknown(data)
		return
	}
	m.walk(data, s, 0, func(_ protoreflect.FieldDescriptor, payload []byte) {
		entry := wal.Entry{Type: r.Entry().Type, Data: payload}
		switch s, known := entrySchemas[entry.Type]; {
		case !known:
			m.unknown(payload)
		case entry.Kind() == wal.V2:
			m.v2Request(payload, true)
		default:
			m.message(payload, s)
		}
	})
}
