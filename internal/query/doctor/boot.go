package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/wal"
)

// boot is the files that a starting etcd would choose.
type boot struct {
	// newest is the last snapshot that the WAL records as committed.
	newest wal.Snapshot
	// snapshot is the index that etcd goes on from, and snap its file, if it can be read.
	snapshot uint64
	snap     *evidence.Snap
	// db is the file that it would run on, or nil, and applied is its index.
	db      *evidence.DB
	applied uint64
}

// bootOf follows recoverSnapshot and RecoverSnapshotBackend.
func bootOf(s *evidence.Source, version cluster.Version) (b boot) {
	if s.Log != nil {
		for _, record := range slices.SortedStableFunc(slices.Values(s.Log.Snapshots), func(a, b wal.Snapshot) int { return cmp.Compare(a.Index, b.Index) }) {
			if record.Index > s.Log.State.Commit {
				break
			}
			b.newest = record
			i := slices.IndexFunc(s.Snaps, func(f evidence.Snap) bool { return f.Err == nil && f.Index == record.Index && f.Term == record.Term })
			if i >= 0 {
				b.snapshot, b.snap = record.Index, &s.Snaps[i]
			} else if version >= cluster.V37 { // it no longer needs the file
				b.snapshot, b.snap = record.Index, nil
			}
		}
	}
	b.db = s.DB
	for _, received := range s.Received {
		if s.DB.State().Index < b.snapshot && filepath.Base(received.Path) == fmt.Sprintf("%016x.snap.db", b.snapshot) {
			b.db = received
		}
	}
	b.applied = b.db.State().Index
	return b
}
