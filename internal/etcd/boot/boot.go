// Package boot says which files a starting etcd chooses. It follows recoverSnapshot
// and RecoverSnapshotBackend of etcd 3.4.8 to 3.7.
package boot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
)

// Snapshot names a raft snapshot. The zero value is the start of the log.
type Snapshot struct{ Index, Term uint64 }

// FileName returns the name of the snapshot's .snap file.
func (s Snapshot) FileName() string { return fmt.Sprintf("%016x-%016x.snap", s.Term, s.Index) }

// Files is what the choice depends on.
type Files struct {
	Version cluster.Version
	// Recorded are the WAL's snapshot records, and Commit its last commit index.
	Recorded []Snapshot
	Commit   uint64
	// Readable are the snapshots whose .snap files are sound.
	Readable []Snapshot
	// Applied is the consistent index of member/snap/db.
	Applied uint64
	// Received are the names of the .snap.db files.
	Received []string
}

// Choice is what etcd starts from.
type Choice struct {
	// Valid are the records that etcd accepts, the oldest first.
	Valid []Snapshot
	// Start is the snapshot after which etcd replays the log.
	Start Snapshot
	// Received is the .snap.db file that etcd renames over its db, or empty.
	Received string
}

// Newest returns the last valid record. It is later than Start if its file is
// needed and cannot be read.
func (c Choice) Newest() Snapshot {
	if len(c.Valid) == 0 {
		return Snapshot{}
	}
	return c.Valid[len(c.Valid)-1]
}

// Choose takes the newest snapshot that the WAL records as committed, and whose
// file is sound where the release needs one. If the db is older than that, etcd
// looks for the db that the leader sent with the snapshot.
func Choose(f Files) Choice {
	var c Choice
	for _, record := range f.Recorded {
		// A crash between the record and the next hard state leaves one past the commit index.
		if record.Index <= f.Commit {
			c.Valid = append(c.Valid, record)
		}
	}
	slices.SortStableFunc(c.Valid, func(a, b Snapshot) int { return cmp.Compare(a.Index, b.Index) })
	for _, record := range c.Valid {
		if slices.Contains(f.Readable, record) || !release.NeedsSnapFile(f.Version) {
			c.Start = record
		}
	}
	received := fmt.Sprintf("%016x.snap.db", c.Start.Index)
	if f.Applied < c.Start.Index && slices.Contains(f.Received, received) {
		c.Received = received
	}
	return c
}
