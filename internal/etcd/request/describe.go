package request

import (
	"fmt"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Describe says in one line of plain text what an entry asks for. Values appear
// only if asked for, and passwords and tokens never.
func Describe(e *wal.Entry, withValues bool) string {
	d := describer{withValues: withValues}
	d.Grow(256) // a Kubernetes transaction fits
	switch e.Kind() {
	case wal.Empty:
		return "no operation"
	case wal.Txn:
		for c := wire.Fields(e.Data); c.Next(); {
			if c.Num == 6 {
				d.txn(c.Bytes, 0)
			}
		}
	case wal.Range, wal.Put, wal.DeleteRange, wal.LeaseGrant, wal.LeaseRevoke, wal.LeaseCheckpoint:
		Ops(e, func(op Op) {
			if d.Len() > 0 {
				d.WriteString(", ")
			}
			d.op(op)
		})
	default:
		r, err := e.Request()
		if err != nil {
			return fmt.Sprintf("%d bytes of entry type %d that do not decode", len(e.Data), e.Type)
		}
		d.other(r)
	}
	return d.String()
}

type describer struct {
	strings.Builder
	withValues bool
}

func (d *describer) add(parts ...string) {
	for _, part := range parts {
		d.WriteString(part)
	}
}

func (d *describer) span(key, end []byte) {
	switch s := (Span{key, end}); {
	case len(end) == 0:
		d.add(text.Escape(key))
	case s.IsOpen():
		d.add("keys from ", text.Escape(key))
	case string(Prefix(key).End) == string(end):
		d.add("prefix ", text.Escape(key))
	default:
		d.add("keys from ", text.Escape(key), " before ", text.Escape(end))
	}
}

func (d *describer) value(value []byte) {
	if d.withValues {
		d.add(strconv.Quote(string(value)))
	} else {
		d.add("(", strconv.Itoa(len(value)), " B)")
	}
}

// LeaseID gives a lease's ID as etcdctl prints it.
func LeaseID(id int64) string { return fmt.Sprintf("%016x", id) }

func (d *describer) op(op Op) {
	d.add([...]string{Get: "get ", Put: "put ", Delete: "delete ", Grant: "grant", Revoke: "revoke", Checkpoint: "checkpoint"}[op.Verb])
	d.span(op.Key, op.End)
	switch {
	case op.KeepsValue:
		d.add(" (same value)")
	case op.Verb == Put:
		d.add(" ")
		d.value(op.Value)
	}
	if op.KeepsLease {
		d.add(" (same lease)")
	} else if op.Lease != 0 {
		d.add(" lease ", LeaseID(op.Lease))
	}
	if op.Verb == Grant {
		d.add(" for ", strconv.FormatInt(op.TTL, 10), " s")
	}
}

func (d *describer) txn(body []byte, depth int) {
	w := walker{visit: d.op}
	part := 0
	for c := wire.Fields(body); c.Next() && c.Num <= 3 && depth <= wal.MaxNesting; part = int(c.Num) {
		switch {
		case int(c.Num) == part:
			d.add(", ")
		case part != 0:
			d.add(" ")
			fallthrough
		case c.Num != 2:
			d.add([...]string{1: "if ", 2: "then ", 3: "else "}[c.Num])
		}
		if c.Num == 1 {
			d.compare(c.Bytes)
			continue
		}
		for op := wire.Fields(c.Bytes); op.Next(); {
			if op.Num != 4 {
				w.request(int(op.Num), op.Bytes, Always, 0)
				continue
			}
			d.add("{")
			d.txn(op.Bytes, depth+2)
			d.add("}")
		}
	}
}

func (d *describer) compare(body []byte) {
	var result, target, number uint64
	var key, end, value []byte
	for c := wire.Fields(body); c.Next(); {
		switch c.Num {
		case 1:
			result = c.Int
		case 2:
			target = c.Int
		case 3:
			key = c.Bytes
		case 7:
			value = c.Bytes
		case 64:
			end = c.Bytes
		default:
			number = c.Int
		}
	}
	d.add([...]string{"version(", "create(", "mod(", "value(", "lease(", "unknown("}[min(target, 5)])
	d.span(key, end)
	d.add([...]string{") = ", ") > ", ") < ", ") != ", ") ? "}[min(result, 4)])
	if target == uint64(pb.Compare_VALUE) {
		d.value(value)
	} else {
		d.add(strconv.FormatInt(int64(number), 10))
	}
}

func (d *describer) other(r wal.Request) {
	switch v3 := r.V3; {
	case r.ConfChange != nil:
		d.change(r.ConfChange.GetType(), r.ConfChange.GetNodeId())
		var m cluster.Member
		if m.UnmarshalStored(r.ConfChange.Context) == nil && len(m.PeerURLs) > 0 {
			d.add(" at ", text.Escape(strings.Join(m.PeerURLs, ",")))
		}
	case r.ConfChangeV2 != nil:
		d.add("ConfChangeV2")
		if r.ConfChangeV2.LeaveJoint() {
			d.add(" leave the joint configuration")
		}
		for _, c := range r.ConfChangeV2.Changes {
			d.add(" ")
			d.change(c.GetType(), c.GetNodeId())
		}
	case r.V2 != nil:
		d.add(text.Escape(r.V2.Method), " ", text.Escape(r.V2.Path))
		if strings.HasPrefix(r.V2.Path, "/0/") { // etcd's own, and no secret
			d.add(" ", text.Escape(r.V2.Value))
		} else if r.V2.Value != "" {
			d.add(" ")
			d.withValues = d.withValues && !strings.HasPrefix(r.V2.Path, "/2/") // v2 auth
			d.value([]byte(r.V2.Value))
		}
	case v3.Compaction != nil:
		d.add("compact to revision ", strconv.FormatInt(v3.Compaction.Revision, 10))
	case v3.Alarm != nil:
		d.add(strings.ToLower(v3.Alarm.Action.String()), " alarm ", v3.Alarm.Alarm.String(), " of ", cluster.ID(v3.Alarm.MemberID).String())
	default:
		v3.Header, v3.ID = nil, 0
		d.message(v3.ProtoReflect())
	}
}

func (d *describer) change(t raftpb.ConfChangeType, id uint64) {
	d.add(strings.TrimPrefix(t.String(), "ConfChange"), " ", cluster.ID(id).String())
}

// message lists the set fields of the rarer requests by their protobuf names.
func (d *describer) message(m protoreflect.Message) {
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		if d.Len() > 0 {
			d.add(" ")
		}
		name, value := string(field.Name()), m.Get(field)
		d.add(name)
		switch {
		case field.IsList():
			for j := range value.List().Len() {
				d.add("=", text.Escape(value.List().Get(j).String()))
			}
		case field.Message() != nil:
			d.message(value.Message())
		case field.Kind() == protoreflect.StringKind && (strings.HasSuffix(name, "assword") || name == "simple_token"):
			d.add("=(hidden)")
		case field.Kind() == protoreflect.BytesKind:
			d.add("=", text.Escape(value.Bytes()))
		case field.Kind() == protoreflect.EnumKind:
			d.add("=", fmt.Sprint(value.Enum()))
		case name == "member_ID":
			d.add("=", cluster.ID(value.Uint()).String())
		default:
			d.add("=", text.Escape(value.String()))
		}
	}
}

// Keys lists the keys and ranges that an entry may write, as text.
func Keys(e *wal.Entry) (keys []string) {
	Ops(e, func(op Op) {
		if op.Verb == Put || op.Verb == Delete {
			var d describer
			d.span(op.Key, op.End)
			keys = append(keys, d.String())
		}
	})
	return keys
}
