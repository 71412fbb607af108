package du

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func TestALeakOfLeasesIsTracedToItsTTLAndKeys(t *testing.T) {
	buckets, counter := db.NewBuckets(), New(ByPrefix(1), 0)
	leased := func(key string, lease int64) {
		r := put(key, 1)
		r.Lease = lease
		counter.Visit(r)
	}
	for id := int64(1); id <= 100; id++ {
		store.PutLease(buckets, db.Lease{ID: id, TTL: 60})
		if id <= 10 {
			leased(fmt.Sprint("/locks/", id), id)
		}
	}
	store.PutLease(buckets, db.Lease{ID: 101, TTL: 5})
	leased("/election/a", 101)
	leased("/locks/1", 0)
	counter.Visit(&db.Record{Key: []byte("/locks/2"), Deleted: true})
	want := Leases{
		Count: 101, Bytes: 101 * 12, Unused: 92,
		TTLs: []TTLShare{{60, 100}, {5, 1}}, Groups: []LeasedGroup{{"/locks/", 8}, {"/election/", 1}},
	}
	if got := counter.sumLeases(buckets); !reflect.DeepEqual(got, want) {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestWhichFilesAreLeftovers(t *testing.T) {
	for name, want := range map[string]bool{
		"tmp123": true, "db.tmp.123": true, "0000000000000002-0000000000000010.snap.broken": true,
		"0000000000000010.snap.db": true, "0000000000000011.snap.db": false, "my.snap.db": false,
		"db": false, "db.bak": false, "tmp-db": false, "0000000000000002-0000000000000010.snap": false,
	} {
		if got := IsLeftover(name, 0x10); got != want {
			t.Errorf("%s: %t", name, got)
		}
	}
}
