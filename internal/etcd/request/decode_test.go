package request_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

var largeValue = bytes.Repeat([]byte{'v'}, 300_000)

func putOp(value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("key"), Value: value, Lease: 7}}}
}

// nested puts a large value so many transactions deep, between small operations.
func nested(levels int) *pb.InternalRaftRequest {
	compare := &pb.Compare{Key: []byte("key"), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: largeValue}}
	txn := &pb.TxnRequest{Compare: []*pb.Compare{compare}, Success: []*pb.RequestOp{putOp(nil), putOp(largeValue), putOp([]byte("small"))}}
	for range levels {
		txn = &pb.TxnRequest{Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}}}
	}
	return &pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: 5, Username: "root"}, Txn: txn}
}

func entryOf(t *testing.T, r *pb.InternalRaftRequest) *wal.Entry {
	t.Helper()
	data, err := proto.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	return &wal.Entry{Data: data}
}

func expectSameRequest(t *testing.T, e *wal.Entry) (decodes bool) {
	t.Helper()
	want, wantErr := e.Request()
	got, err := request.Decode(e)
	if (err == nil) != (wantErr == nil) || !proto.Equal(got.V3, want.V3) {
		t.Fatalf("the requests differ; the errors are %v and %v", err, wantErr)
	}
	return err == nil
}

func TestDecodeAgreesWithProtobufAlsoOnChangedBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, r := range []*pb.InternalRaftRequest{{Put: putOp(largeValue).GetRequestPut()}, nested(0), nested(3)} {
		e := entryOf(t, r)
		if !expectSameRequest(t, e) {
			t.Fatal("a sound entry does not decode")
		}
		for at, sound := range e.Data {
			for tries := 0; tries < 4 && sound != 'v'; tries++ {
				e.Data[at] = sound ^ 1<<random.IntN(8)
				expectSameRequest(t, e)
			}
			e.Data[at] = sound
		}
	}
}

func TestDecodeHasTheSameLimitOfNesting(t *testing.T) {
	const deepest = wal.MaxNesting/2 - 2
	if !expectSameRequest(t, entryOf(t, nested(deepest))) || expectSameRequest(t, entryOf(t, nested(deepest+1))) {
		t.Error("the limit is not where it was expected")
	}
}

func TestDecodeDoesNotCopyALargeValue(t *testing.T) {
	e := entryOf(t, nested(0))
	r, err := request.Decode(e)
	if err != nil {
		t.Fatal(err)
	}
	clear(e.Data)
	if r.V3.Txn.Success[1].GetRequestPut().Value[0] != 0 {
		t.Error("the value is a copy")
	}
}
