package datadir

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

func TestADigestShowsAChangeInAnyRecord(t *testing.T) {
	var values [][]byte
	for _, size := range []int{100, 3000, 2000, 50, 9000, 4096, 1, 100} {
		values = append(values, make([]byte, size))
	}
	digest := func() (d Digest) {
		for _, value := range values {
			d.Visit(&db.Record{Stored: db.Element{Value: value}})
		}
		return d
	}
	sound := digest()
	for i, value := range values {
		value[len(value)-1] = 1
		if digest() == sound {
			t.Errorf("a change in record %d does not show", i)
		}
		value[len(value)-1] = 0
	}
	if digest() != sound {
		t.Error("the same records have two digests")
	}
}
