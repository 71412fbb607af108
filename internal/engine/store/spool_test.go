package store

import (
	"bytes"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func spoolIn(t *testing.T, parent string) *Spool {
	t.Helper()
	space := &scratch.Space{Parent: parent}
	t.Cleanup(func() {
		if err := space.Close(); err != nil {
			t.Error(err)
		}
	})
	spool := NewSpool(space)
	return spool
}

// addRecord adds a put, or with no value, a deletion.
func addRecord(spool *Spool, revision int64, value []byte) {
	kv := &mvccpb.KeyValue{Key: []byte("key")}
	if len(value) > 0 {
		kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version = value, revision, revision, 1
	}
	spool.Add(db.Revision{Main: revision}, len(value) == 0, kv)
}

func TestASpoolGivesBackEachRecordBeforeAndAfterItSpills(t *testing.T) {
	spool := spoolIn(t, t.TempDir())
	sizes := []int{0, 10, spoolMemory / 2, spoolMemory / 2, 10, 3 * spoolMemory, 10}
	valueOf := func(i int) []byte { return bytes.Repeat([]byte{byte('a' + i)}, sizes[i]) }
	var reader RefReader
	for added := range sizes {
		addRecord(spool, int64(added+2), valueOf(added))
		if err := spool.Err(); err != nil {
			t.Fatal(err)
		}
		for i, ref := range spool.Refs {
			r, err := reader.Read(ref)
			if err != nil || r.Main != int64(i+2) || r.Deleted != (sizes[i] == 0) || !bytes.Equal(r.Value, valueOf(i)) {
				t.Fatalf("record %d of %d is wrong (%v)", i, added+1, err)
			}
		}
	}
	if len(spool.Refs) != len(sizes) || len(spool.data.pending) > spoolMemory {
		t.Errorf("it has %d records, and %d bytes in memory", len(spool.Refs), len(spool.data.pending))
	}
}

func TestASpoolEncodesAsEtcdDoes(t *testing.T) {
	spool := spoolIn(t, t.TempDir())
	var reader RefReader
	for i, kv := range []*mvccpb.KeyValue{
		{Key: []byte("deleted")},
		{Key: []byte("no value"), CreateRevision: 2, ModRevision: 3, Version: 2},
		{Key: []byte("k"), Value: make([]byte, 300), CreateRevision: 1 << 40, ModRevision: 1 << 41, Version: 200, Lease: -5},
		{Key: []byte("in the file, with its lease in memory"), Value: make([]byte, spoolMemory), CreateRevision: 4, ModRevision: 4, Version: 1, Lease: 7},
	} {
		spool.Add(db.Revision{Main: kv.ModRevision}, kv.Version == 0, kv)
		want, marshalErr := proto.Marshal(kv)
		r, err := reader.Read(spool.Refs[i])
		if err != nil || marshalErr != nil || !bytes.Equal(r.Stored.Value, want) {
			t.Errorf("the record of %q differs (%v, %v)", kv.Key, err, marshalErr)
		}
	}
}

func TestASpoolNeedsScratchSpaceOnlyToSpill(t *testing.T) {
	spool := spoolIn(t, filepath.Join(t.TempDir(), "missing"))
	addRecord(spool, 2, []byte("small"))
	if err := spool.Err(); err != nil {
		t.Fatal(err)
	}
	addRecord(spool, 3, make([]byte, spoolMemory))
	var reader RefReader
	if _, err := reader.Read(spool.Refs[1]); err == nil || spool.Err() == nil {
		t.Error("a record that could not be kept gives no error")
	}
}
