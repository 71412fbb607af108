package doctor

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/wal"
)

// logOpensAt reports whether etcd finds every entry after a snapshot. Holes that
// damage has left have their own findings.
func (e *exam) logOpensAt(index uint64) bool {
	log := e.s.Log
	if log == nil || !e.isDataDir() {
		return true
	}
	if _, first, err := wal.ParseName(log.Segments[0].Name); err == nil && first > index {
		return false
	}
	last, _ := log.Last()
	return e.t.Log.Covers(index, last) || slices.ContainsFunc(log.Damage, func(d wal.Damage) bool { return !d.Repaired && d.Kind != wal.TornTail })
}

func (e *exam) checkSnaps() {
	newest := e.boot.newest
	isNewest := func(f evidence.Snap) bool { return f.NameIndex == newest.Index && f.NameTerm == newest.Term }
	unneeded := Finding{Severity: Warning, Impact: "it holds no v3 keys, and etcd starts without it", EtcdSays: []string{}}
	needed := unneeded
	if !e.logOpensAt(e.boot.snapshot) && e.logOpensAt(newest.Index) {
		needed = Finding{Impact: "it holds no v3 keys, but etcd needs it, since the log does not reach back to an older one", start: No}
	}
	for _, file := range e.s.Snaps {
		f := unneeded
		switch {
		case file.Err == nil:
			continue
		case isNewest(file):
			f = needed
		case !e.isDataDir():
			f = Finding{Impact: "it holds no v3 keys, only members and v2 keys"}
		}
		f.Code, f.Message = SnapDamaged, "this snapshot cannot be read: "+file.Err.Error()
		e.addDamage(file.Path, 0, f)
	}
	if !e.isDataDir() {
		return
	}
	if newest.Index > 0 && !slices.ContainsFunc(e.s.Snaps, isNewest) {
		if needed.Code, needed.Message = SnapMissing, fmt.Sprintf("the log records a snapshot at entry %d, and its file is missing", newest.Index); e.t.Version >= cluster.V37 {
			needed.Impact = "etcd 3.7 does not need it"
		}
		e.addDamage(filepath.Join(e.s.SnapDir, fmt.Sprintf("%016x-%016x.snap", newest.Term, newest.Index)), 0, needed)
	}
	if !e.logOpensAt(newest.Index) {
		e.addDamage(e.s.SegmentPath(e.s.Log.Segments[0].Name), 0, Finding{
			Code: WALSegmentMissing, Message: "the log does not reach back to a snapshot: the segments before this one are missing",
			Impact: "etcd cannot open the log", EtcdSays: []string{fileNotFound}, start: No,
		})
	}
}
