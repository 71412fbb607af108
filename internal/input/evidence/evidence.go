// Package evidence opens a source's files read-only and reads what each holds
// by itself. What they mean together is for package timeline.
package evidence

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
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
	DB       *DB
	Received []*DB

	files []opened
}

// Snap is a .snap file. Snapshot is nil if it cannot be read, and Err says why.
type Snap struct {
	*snap.Snapshot
	Path                string
	Size                int64
	NameTerm, NameIndex uint64
	Err                 error
}

// DB is a bbolt file. Tree is its newest commit, or nil if it has none.
type DB struct {
	*db.File
	Path string
	Tree *db.Tree
}

// State returns the small buckets as far as they can be read. d may be nil.
func (d *DB) State() db.State {
	if d == nil || d.Tree == nil {
		return db.State{}
	}
	return d.Tree.State
}

type opened struct {
	file *os.File
	info fs.FileInfo
}

// Open reads a source. It returns ErrRunning if etcd holds it.
func Open(ctx context.Context, at source.Source) (*Source, error) { return OpenNoting(ctx, at, nil) }

// OpenNoting is Open, and keeps notes on the log's entries.
func OpenNoting(ctx context.Context, at source.Source, note wal.Noter) (_ *Source, err error) {
	s := &Source{Source: at}
	defer func() {
		if err != nil {
			s.Close()
			if errors.Is(err, fs.ErrPermission) {
				err = fmt.Errorf("%w; etcd's files are private to their owner, so try sudo", err)
			}
			err = fmt.Errorf("%s: %w", at.Label, err)
		}
	}()
	paths, err := Files(at)
	if err != nil {
		return nil, err
	}
	if err := CheckStopped(paths); err != nil {
		return nil, err
	}
	var segments []wal.Segment
	var logSize int64
	for _, path := range paths {
		file, size, err := s.open(path)
		if err != nil {
			return nil, err
		}
		switch name := filepath.Base(path); {
		case at.Kind == source.Backup || name == "db":
			s.DB = readDB(path, file, size)
		case strings.HasSuffix(name, ".wal"):
			segments, logSize = append(segments, wal.Segment{Name: name, Data: file, Size: size}), logSize+size
		case strings.HasSuffix(name, ".snap"):
			s.Snaps = append(s.Snaps, readSnap(path, file, size))
		default:
			s.Received = append(s.Received, readDB(path, file, size))
		}
	}
	if len(segments) > 0 {
		defer progress.Start(ctx, "reading the WAL", logSize).End()
		s.Log, err = wal.ReadNoting(ctx, segments, note)
	}
	return s, err
}

// Files lists the files of a source that etcd would read.
func Files(at source.Source) (paths []string, err error) {
	if at.File != "" {
		return []string{at.File}, nil
	}
	list := func(dir string, wanted func(name string) bool) {
		entries, listErr := os.ReadDir(dir)
		if listErr != nil && !errors.Is(listErr, fs.ErrNotExist) {
			err = listErr
		}
		for _, e := range entries {
			if wanted(e.Name()) {
				paths = append(paths, filepath.Join(dir, e.Name()))
			}
		}
	}
	list(at.WALDir, func(name string) bool {
		_, _, err := wal.ParseName(name)
		return err == nil
	})
	list(at.SnapDir, func(name string) bool {
		_, _, err := snap.ParseName(name)
		return err == nil || name == "db" || strings.HasSuffix(name, ".snap.db") && !strings.HasPrefix(name, ".")
	})
	return paths, err
}

func (s *Source) open(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would hang
		return nil, 0, fmt.Errorf("%s is not a regular file", text.Escape(path))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	s.files = append(s.files, opened{file, info})
	return file, info.Size(), nil
}

func readDB(path string, file *os.File, size int64) *DB {
	d := &DB{File: db.Open(file, size), Path: path}
	if len(d.Commits) > 0 {
		d.Tree = d.File.Tree(d.Commits[0])
	}
	return d
}

func readSnap(path string, file *os.File, size int64) Snap {
	s := Snap{Path: path, Size: size}
	s.NameTerm, s.NameIndex, _ = snap.ParseName(filepath.Base(path)) // a lone file may have any name
	if s.Snapshot, s.Err = snap.Read(file, size); s.Err != nil {
		s.Snapshot = nil
	}
	return s
}

// Close closes the files. They were only read, so no error matters.
func (s *Source) Close() {
	for _, f := range s.files {
		_ = f.file.Close()
	}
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

// Owner returns the information of one of the source's files.
func (s *Source) Owner() fs.FileInfo {
	if len(s.files) == 0 {
		return nil
	}
	return s.files[len(s.files)-1].info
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
