package match

import (
	"context"
	"strconv"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// The tests write a log and a db as words. The nth word of a log is the entry n:
//
//	a=1      a put; a=1#7 gives it the lease 7
//	-a       a deletion; -a..c is that of a range
//	a=1,b=2  a transaction
//	5?a=1    a put or a deletion if the key's last revision is 5, as Kubernetes sends them
//	~7       the revocation of the lease 7
//	nospace  that alarm is raised; "corrupt" is the other
//	.        an entry that changes no key
//
// A word of a db is a record: 5:a=1, or 5:-a.

func numberIn(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func opOf(t *testing.T, word string) *pb.RequestOp {
	if span, isDeletion := strings.CutPrefix(word, "-"); isDeletion {
		key, end, _ := strings.Cut(span, "..")
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
	}
	word, lease, _ := strings.Cut(word, "#")
	key, value, _ := strings.Cut(word, "=")
	put := &pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: numberIn(t, "0"+lease)}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

func requestOf(t *testing.T, word string) *pb.InternalRaftRequest {
	revision, conditional, isConditional := strings.Cut(word, "?")
	switch {
	case word == ".":
		return &pb.InternalRaftRequest{LeaseGrant: &pb.LeaseGrantRequest{ID: 99, TTL: 60}}
	case word == "nospace", word == "corrupt":
		alarm := pb.AlarmType(pb.AlarmType_value[strings.ToUpper(word)])
		return &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: alarm}}
	case word[0] == '~':
		return &pb.InternalRaftRequest{LeaseRevoke: &pb.LeaseRevokeRequest{ID: numberIn(t, word[1:])}}
	case isConditional:
		op := opOf(t, conditional)
		compare := &pb.Compare{Key: op.GetRequestPut().GetKey(), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: numberIn(t, revision)}}
		if deletion := op.GetRequestDeleteRange(); deletion != nil {
			compare.Key = deletion.GetKey()
		}
		return &pb.InternalRaftRequest{Txn: &pb.TxnRequest{Compare: []*pb.Compare{compare}, Success: []*pb.RequestOp{op}}}
	case strings.Contains(word, ","):
		txn := &pb.TxnRequest{}
		for part := range strings.SplitSeq(word, ",") {
			txn.Success = append(txn.Success, opOf(t, part))
		}
		return &pb.InternalRaftRequest{Txn: txn}
	}
	op := opOf(t, word)
	return &pb.InternalRaftRequest{Put: op.GetRequestPut(), DeleteRange: op.GetRequestDeleteRange()}
}

func entriesOf(t *testing.T, log string) (entries []*wal.Entry) {
	t.Helper()
	for i, word := range strings.Fields(log) {
		r := requestOf(t, word)
		r.Header = &pb.RequestHeader{ID: uint64(i + 1)}
		data, err := proto.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, &wal.Entry{Index: uint64(i + 1), Type: wal.NormalEntry, Data: data})
	}
	return entries
}

func writesOf(t *testing.T, log string) *Writes {
	t.Helper()
	writes, err := ReadWrites(t.Context(), func(_ context.Context, _ wal.KindSet, visit func(*wal.Entry) error) error {
		for _, e := range entriesOf(t, log) {
			if err := visit(e); err != nil {
				return err
			}
		}
		return nil
	}, db.NewBuckets())
	if err != nil {
		t.Fatal(err)
	}
	return writes
}

func storedOf(t *testing.T, words string) (records []*db.Record) {
	for word := range strings.FieldsSeq(words) {
		revision, change, _ := strings.Cut(word, ":")
		op := opOf(t, change)
		put := op.GetRequestPut()
		r := &db.Record{Revision: db.Revision{Main: numberIn(t, revision)}, Key: put.GetKey(), Value: put.GetValue(), Lease: put.GetLease()}
		if put == nil {
			r.Key, r.Deleted = op.GetRequestDeleteRange().GetKey(), true
		}
		if n := len(records); n > 0 && records[n-1].Main == r.Main {
			r.Sub = records[n-1].Sub + 1
		}
		records = append(records, r)
	}
	return records
}

func recordsOf(t *testing.T, words string) (records []Record) {
	for _, r := range storedOf(t, words) {
		records = append(records, RecordOf(r))
	}
	return records
}
