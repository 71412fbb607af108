// Package evidence opens a source's files read-only and reads what each holds
// by itself. What they mean together is for the engine.
package evidence

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/input/realign"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Source is one member's files, or one lone file.
type Source struct {
	source.Source
	Log   *wal.Log // nil without segments
	Snaps []Snap   // the oldest first
	// DB is member/snap/db or the backup, or nil. Received are the .snap.db files.
	// In a repository, they are the newest base and the older ones.
	DB       *DB
	Received []*DB
	// Sightings say when the entries of a repository were written.
	Sightings []repo.Sighting
	// Agreement is how a repository stands to the log of the data dir that was named beside it.
	Agreement repo.Agreement
	// IsV2WAL means that etcd 2.x wrote the WAL, which is then not read.
	IsV2WAL bool
	// LockUntested is why it is not known whether etcd is running, or nil.
	LockUntested error

	failure readat.Failure
	opened  []*os.File
	capture *live.Capture
	// onDisk is how the files were when they were opened. It is nil unless the
	// source is a stopped member's files, read where they lie.
	onDisk []fs.FileInfo
}

// Snap is a .snap file. Snapshot is nil if it cannot be read, and Err says why.
type Snap struct {
	*snap.Snapshot
	Path                string
	Data                io.ReaderAt
	Size                int64
	NameTerm, NameIndex uint64
	Err                 error
}

// DB is a bbolt file. Tree is its newest commit, or nil if it has none.
type DB struct {
	*db.File
	Path string
	Tree *db.Tree
	// NotEtcd means that the file is another program's. BucketNames are its buckets.
	NotEtcd     bool
	BucketNames []string
	// Shifted is nil unless a transfer has moved the pages. File then has them in their places again.
	Shifted *realign.Change
}

// State returns the small buckets as far as they can be read. d may be nil.
func (d *DB) State() db.State {
	if d == nil || d.Tree == nil {
		return db.State{}
	}
	return d.Tree.State
}

// Identity returns the member and cluster that the WAL names, or zeros.
func (s *Source) Identity() wal.Metadata {
	if s.Log == nil {
		return wal.Metadata{}
	}
	return s.Log.Metadata
}

// Last returns the newest index that the source holds in any form, and its term.
func (s *Source) Last() (index, term uint64) {
	if s.Log != nil {
		index, term = s.Log.Last()
	}
	for _, d := range s.DBs() {
		if state := d.State(); state.Index > index {
			index, term = state.Index, max(term, state.Term)
		}
	}
	return index, term
}

// DBs returns all the source's bbolt files.
func (s *Source) DBs() []*DB {
	if s.DB == nil {
		return s.Received
	}
	return append([]*DB{s.DB}, s.Received...)
}

// Version tells the release line from the marks in the files.
func (s *Source) Version() (v cluster.Version) {
	for _, d := range s.DBs() {
		v = max(v, d.State().Version())
	}
	for i := len(s.Snaps) - 1; i >= 0; i-- {
		if s.Snaps[i].Snapshot != nil {
			v = max(v, cluster.ParseVersion(s.Snaps[i].ClusterVersion))
			break
		}
	}
	return v
}

// SegmentPath returns the path of one of the log's segments.
func (s *Source) SegmentPath(name string) string {
	if s.File != "" {
		return s.File
	}
	return filepath.Join(s.WALDir, name)
}

// FirstMember returns the source that gives a recovery its identity, or nil.
func FirstMember(sources []*Source) *Source {
	for _, s := range sources {
		if s.Kind == source.DataDir || s.Kind == source.Segment {
			return s
		}
	}
	return nil
}
