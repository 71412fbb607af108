package revisions

import (
	"fmt"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/wal"
)

// model writes as an API server does, and notes which revision each entry made.
type model struct {
	random   *rand.Rand
	revision int64
	modified map[string]int64
	earlier  map[string]int64
	entries  []wal.Entry
	made     map[uint64]int64
}

func (m *model) log(t *testing.T, request *pb.InternalRaftRequest, succeeds bool) {
	data, err := proto.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	index := uint64(len(m.entries) + 1)
	m.entries = append(m.entries, wal.Entry{Index: index, Data: data})
	if succeeds {
		m.revision++
		m.made[index] = m.revision
	}
}

func (m *model) step(t *testing.T) {
	key := fmt.Sprint("/registry/pods/a/", m.random.IntN(300))
	switch roll := m.random.IntN(100); {
	case roll < 2:
		m.log(t, &pb.InternalRaftRequest{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 7}}, roll == 0)
		return
	case roll < 4:
		m.log(t, &pb.InternalRaftRequest{Put: &pb.PutRequest{Key: []byte("plain")}}, true)
		return
	case roll < 40:
		key = fmt.Sprint("/registry/leases/a/", m.random.IntN(3))
	}
	expected := m.modified[key]
	if m.random.IntN(10) == 0 { // from a stale cache
		expected = m.earlier[key]
	}
	op := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}}
	deletes := expected != 0 && m.random.IntN(10) == 0
	if deletes {
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}
	}
	succeeds := expected == m.modified[key]
	m.log(t, &pb.InternalRaftRequest{Txn: &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: expected}}},
		Success: []*pb.RequestOp{op},
	}}, succeeds)
	if succeeds {
		m.earlier[key], m.modified[key] = m.modified[key], m.revision
	}
	if succeeds && deletes {
		m.modified[key] = 0
	}
}

func TestNumbersAreTrueAndMostAreFound(t *testing.T) {
	var made, found int
	for seed := range uint64(50) {
		m := &model{random: rand.New(rand.NewPCG(seed, 0)), revision: 1, modified: map[string]int64{}, earlier: map[string]int64{}, made: map[uint64]int64{}}
		for range 2000 {
			m.step(t)
		}
		kept := m.entries[1000:] // the rest is purged
		counter := NewCounter(false, kube.Prefixes{})
		for i := range kept {
			counter.Visit(&kept[i])
		}
		numbering := counter.Settle(Anchor{uint64(len(m.entries)), m.revision}, nil)
		for _, e := range kept {
			got, want := numbering.RevisionOf(e.Index), m.made[e.Index]
			if got != 0 && got != want || want != 0 && numbering.Failed(e.Index) {
				t.Fatalf("seed %d: entry %d made revision %d, not %d (failed: %t)", seed, e.Index, want, got, numbering.Failed(e.Index))
			}
			if lowest, highest := numbering.Bounds(e.Index); want != 0 && (want < lowest || want > highest || highest-lowest > 100) {
				t.Fatalf("seed %d: entry %d made revision %d, and its bounds are %d and %d", seed, e.Index, want, lowest, highest)
			}
			made += int(min(want, 1))
			found += int(min(got, 1))
		}
	}
	if found*100 < made*90 {
		t.Errorf("only %d of %d revisions were found", found, made)
	}
}
