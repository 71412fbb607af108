package live

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/wal"
)

// logPrefix is the WAL up to some whole record. etcd only appends, so it never changes.
type logPrefix struct {
	segments []File
	// snapshots are the snapshot records near its end, in the order of the files.
	snapshots []wal.Snapshot
	lastIndex uint64
}

// readLogCovering returns the WAL once it reaches the db's index. etcd may apply
// an entry a moment before it saves it.
func (h *heldFiles) readLogCovering(ctx context.Context, dbIndex uint64) (logPrefix, error) {
	const longestSave = 5 * time.Second // past it, the WAL really is short, and the readers will say so
	deadline := time.Now().Add(longestSave)
	for {
		if err := h.refresh(); err != nil {
			return logPrefix{}, err
		}
		segments, err := h.withSuffix(".wal")
		if err != nil || len(segments) == 0 {
			return logPrefix{}, err
		}
		log, err := readLog(ctx, segments, dbIndex)
		if err != nil {
			return logPrefix{}, err
		}
		// A full segment with no successor would look like a lost one.
		isStartingSegment := log.segments[len(segments)-1].Size >= wal.SegmentSize
		if log.lastIndex >= dbIndex && !isStartingSegment || time.Now().After(deadline) {
			return log, nil
		}
		if err := pause(ctx); err != nil {
			return logPrefix{}, err
		}
	}
}

// readLog scans the segments from the one that holds the db's index.
//
// A scan can meet half a record, or zeros and then what was written after them.
// But once it has verified a record, all before that is written for good. So the
// last segment ends at its last verified record, and any damage in it is real.
func readLog(ctx context.Context, segments []File, dbIndex uint64) (logPrefix, error) {
	log := logPrefix{segments: segments}
	from := 0
	for i, segment := range segments {
		_, firstIndex, _ := wal.ParseName(filepath.Base(segment.Path)) // a lone file may have any name
		if firstIndex <= dbIndex {
			from = i
		}
	}
	var end int64
	for _, file := range segments[from:] {
		end = file.Size
		segment := wal.Segment{Name: filepath.Base(file.Path), Data: file.Data, Size: file.Size}
		err := segment.Scan(ctx, func(r *wal.Record) error {
			if r.Trust == wal.Verified {
				end = r.Offset + r.Size
				log.add(r)
			}
			return nil
		}, func(wal.Damage) error { return nil })
		if err != nil {
			return log, err
		}
	}
	log.segments[len(segments)-1].Size = end
	return log, nil
}

func (l *logPrefix) add(r *wal.Record) {
	switch r.Type {
	case wal.EntryRecord:
		l.lastIndex = max(l.lastIndex, r.Entry().Index)
	case wal.SnapshotRecord:
		l.snapshots = append(l.snapshots, r.Snapshot())
		l.lastIndex = max(l.lastIndex, r.Snapshot().Index)
	}
}

// endBeforeLaterSnapshot leaves out any snapshot that etcd took after the commit
// that was copied, when its db went on from copiedIndex to currentIndex. With it,
// the copy would look like a db that has fallen behind its snapshot.
func (l *logPrefix) endBeforeLaterSnapshot(copiedIndex, currentIndex uint64) {
	first := slices.IndexFunc(l.snapshots, func(s wal.Snapshot) bool { return copiedIndex < s.Index && s.Index <= currentIndex })
	if first < 0 {
		return
	}
	at := l.snapshots[first].Position
	last := slices.IndexFunc(l.segments, func(f File) bool { return filepath.Base(f.Path) == at.Segment })
	l.snapshots, l.segments = l.snapshots[:first], l.segments[:last+1]
	l.segments[last].Size = at.Offset
}
