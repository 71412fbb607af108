package doctor

import (
	"bytes"
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// facts are what the rules need beyond the timeline.
type facts struct {
	revision int64 // that a recovery from this source alone would serve
	deletes  deletes
	// looksTorn holds the damage that passes etcd's own test for a torn write.
	looksTorn map[wal.Position]bool
	// unsaved are the writes past both the commit index and the db's index.
	unsaved []place
	// oversized is the first entry that etcd 3.4 cannot read back.
	oversized *place
	// v2Write is the first user v2 write that a start would replay.
	v2Write       *place
	kubernetes    bool
	brokenCopies  []string
	hasTombstone  bool
	membershipLog map[uint64]wal.Position
}

// place is an entry without its data.
type place struct {
	wal.Position
	index uint64
}

func gather(ctx context.Context, r *session.Session, s *evidence.Source) (e *exam, err error) {
	e = &exam{s: s}
	if e.t, err = r.View(ctx, session.Options{Depth: session.Every, Observer: &e.deletes}, s); err != nil {
		return nil, err
	}
	e.boot = bootOf(s, e.t.Version)
	if e.t.Base != nil {
		state, err := e.t.State(ctx)
		if err != nil {
			return nil, err
		}
		if err := e.t.Observe(ctx, state); err != nil {
			return nil, err
		}
		e.revision = state.Revision
	}
	if e.kubernetes, _, err = e.t.Keyspace(ctx); err != nil {
		return nil, err
	}
	if s.Distro().IsRancher() {
		_, statErr := os.Stat(filepath.Join(s.Dir, source.TombstoneFile))
		e.hasTombstone = statErr == nil
	}
	if s.Log == nil {
		return e, nil
	}
	if s.WALDir != "" {
		e.brokenCopies, _ = fs.Glob(os.DirFS(s.WALDir), "*.wal.broken") // the pattern is well formed
	}
	e.looksTorn = tornByEtcd(s.Log)
	return e, e.readLog(ctx)
}

func (e *exam) readLog(ctx context.Context) error {
	log, last := e.s.Log, e.t.Log.Last()
	err := log.Entries(ctx, max(log.State.Commit, e.boot.applied)+1, last, request.StateChanges, func(entry *wal.Entry) error {
		e.unsaved = append(e.unsaved, place{entry.Position, entry.Index})
		return nil
	})
	if err != nil {
		return err
	}
	e.membershipLog = map[uint64]wal.Position{}
	err = log.Entries(ctx, e.boot.snapshot+1, last, wal.Kinds(wal.ConfChange, wal.V2), func(entry *wal.Entry) error {
		if entry.Kind() == wal.ConfChange {
			e.membershipLog[entry.Index] = entry.Position
		} else if e.v2Write == nil && session.IsUserV2Write(entry) {
			e.v2Write = &place{entry.Position, entry.Index}
		}
		return nil
	})
	if err != nil || e.t.Version > cluster.V35 {
		return err
	}
	return e.findOversized(ctx, 1, last)
}

// findOversized halves the log, and reads only stretches that are large enough.
func (e *exam) findOversized(ctx context.Context, first, last uint64) error {
	switch middle := first + (last-first)/2; {
	case e.oversized != nil || e.s.Log.Bytes(first, last) < session.MaxOldRecord:
		return nil
	case first == last:
		return e.s.Log.Entries(ctx, first, last, wal.AllKinds, func(entry *wal.Entry) error {
			if session.IsOversized(entry) {
				e.oversized = &place{entry.Position, entry.Index}
			}
			return nil
		})
	default:
		if err := e.findOversized(ctx, first, middle); err != nil {
			return err
		}
		return e.findOversized(ctx, middle+1, last)
	}
}

// tornByEtcd applies etcd's isTornEntry to the damage in the last segment.
func tornByEtcd(log *wal.Log) map[wal.Position]bool {
	torn, last := map[wal.Position]bool{}, log.Segments[len(log.Segments)-1]
	for _, d := range log.Damage {
		if d.Segment == last.Name && d.Kind != wal.MissingSegment && d.Kind != wal.Foreign {
			torn[d.Position] = looksTorn(last, d.Offset)
			break // etcd reads no further
		}
	}
	return torn
}

// looksTorn reports whether the record at offset runs past the file's end, or
// has a piece of a 512-byte sector that is all zeros.
func looksTorn(segment wal.Segment, offset int64) bool {
	const wordSize, sectorSize = 8, 512
	piece := make([]byte, sectorSize)
	if n, _ := segment.Data.ReadAt(piece[:wordSize], offset); n < wordSize {
		return true
	}
	start := offset + wordSize
	end := start + (int64(binary.LittleEndian.Uint64(piece)&(1<<56-1))+7)&^7
	for start < end && end <= segment.Size {
		size := min(end, (start/sectorSize+1)*sectorSize) - start
		if n, _ := segment.Data.ReadAt(piece[:size], start); int64(bytes.Count(piece[:n], []byte{0})) == size {
			return true
		}
		start += size
	}
	return end > segment.Size
}

// deletes finds the revision that deleted the most keys.
type deletes struct{ current, largest deletion }

type deletion struct {
	revision int64
	keys     int
	firstKey []byte
}

func (d *deletes) Start(int64) { *d = deletes{} }

func (d *deletes) Visit(r *db.Record) {
	// Kubernetes' events share leases, and expire by the thousand.
	if !r.Deleted || kube.IsEvent(r.Key) {
		return
	}
	if r.Main != d.current.revision {
		d.current = deletion{r.Main, 0, bytes.Clone(r.Key)}
	}
	if d.current.keys++; d.current.keys >= d.largest.keys {
		d.largest = d.current
	}
}
