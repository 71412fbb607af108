package clock

import (
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/wal"
)

func TestAStreamsLowerBoundIgnoresAFastClock(t *testing.T) {
	s := smallCluster(1)
	s.renew("wrong", time.Second, 2*time.Second, time.Hour)
	slices.SortStableFunc(s, func(a, b storyWrite) int { return a.at.Compare(b.at) })
	var c Clock
	for _, w := range s {
		data, err := proto.Marshal(&pb.InternalRaftRequest{Put: &pb.PutRequest{Key: []byte(w.key), Value: encode(t, "protobuf", w.object)}})
		if err != nil {
			t.Fatal(err)
		}
		if bound := c.See(&wal.Entry{Data: data}).NotBefore; bound.After(w.at) || w.at.Sub(bound) > 4*time.Second {
			t.Fatalf("a write at %v is not before %v", w.at, bound)
		}
	}
}
