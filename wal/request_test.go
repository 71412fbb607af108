package wal_test

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

// everyRequest has an empty request of each type that etcd's own message has.
func everyRequest() map[string]*pb.InternalRaftRequest {
	all := map[string]*pb.InternalRaftRequest{}
	fields := new(pb.InternalRaftRequest).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); f.Message() != nil && f.Name() != "header" {
			r := &pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: 7}}
			r.ProtoReflect().Mutable(f)
			all[string(f.Name())] = r
		}
	}
	return all
}

func TestEveryRequestTypeHasAKindAndDecodes(t *testing.T) {
	for name, want := range everyRequest() {
		e := wal.Entry{Data: marshal(t, want)}
		if got, err := e.Request(); err != nil || e.Kind() == wal.Unknown || !proto.Equal(got.V3, want) {
			t.Errorf("%s is of kind %s, and decodes as %v, %v", name, e.Kind(), got.V3, err)
		}
	}
	e := wal.Entry{Type: wal.ConfChangeEntry, Data: marshal(t, &raftpb.ConfChange{NodeId: new(uint64(3))})}
	if got, err := e.Request(); err != nil || got.ConfChange.GetNodeId() != 3 {
		t.Errorf("got %v, %v", got, err)
	}
}

var v2Put = []byte("\x08\x07\x12\x03PUT\x1a\x0a/0/version\x22\x053.4.0")

func TestAV2RequestDecodesBareAndWrapped(t *testing.T) {
	for _, data := range [][]byte{v2Put, field(2, v2Put)} {
		got, err := (&wal.Entry{Data: data}).Request()
		if err != nil || *got.V2 != (wal.V2Request{ID: 7, Method: "PUT", Path: "/0/version", Value: "3.4.0"}) {
			t.Errorf("got %+v, %v", got.V2, err)
		}
	}
}

func nestedTxn(depth int) []byte {
	txn := field(2, field(2, field(1, []byte("key"))))
	for range depth {
		txn = field(2, field(4, txn))
	}
	return field(6, txn)
}

func TestNestingPastTheLimitIsRefused(t *testing.T) {
	for depth, fits := range map[int]bool{128: true, wal.MaxNesting: false} {
		e := &wal.Entry{Data: nestedTxn(depth)}
		_, err := e.Request()
		if walked := request.Ops(e, func(request.Op) {}); (err == nil) != fits || walked != fits {
			t.Errorf("depth %d: decoding gives %v, and walking %t", depth, err, walked)
		}
	}
}
