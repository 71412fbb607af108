package doctor

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/wal"
)

// logOpensAt reports whether etcd finds the entries after a snapshot. Holes that
// damage has left do not count, since they have their own findings.
func logOpensAt(f *facts, index uint64, isCovered bool) bool {
	if f.log == nil || !f.isDataDir() {
		return true
	}
	if f.log.firstIndex > index {
		return false
	}
	return isCovered || slices.ContainsFunc(f.log.damage, func(d walDamage) bool { return !d.Repaired && d.Kind != wal.TornTail })
}

func logOpensAtNewest(f *facts) bool {
	return f.log == nil || logOpensAt(f, f.boot.Newest().Index, f.log.coversNewest)
}

// withoutSnap says what it means that a .snap file cannot be used.
func withoutSnap(f *facts, isNewest bool) Finding {
	switch {
	case !f.isDataDir():
		return Finding{Impact: "it holds no v3 keys, only members and v2 keys"}
	case isNewest && logOpensAtNewest(f) && !logOpensAt(f, f.boot.Start.Index, f.log.coversStart):
		return Finding{start: No, Impact: "it holds no v3 keys, but etcd needs it, since the log does not reach back to an older one"}
	case !release.NeedsSnapFile(f.version):
		return Finding{Severity: Warning, EtcdSays: saysNothing, Impact: "it holds no v3 keys, and etcd " + f.version.String() + " does not need it"}
	}
	return Finding{Severity: Warning, EtcdSays: saysNothing, Impact: "it holds no v3 keys, and etcd starts without it"}
}

func damagedSnaps(f *facts) (findings []Finding) {
	for _, file := range f.snaps {
		if file.problem == "" {
			continue
		}
		finding := withoutSnap(f, f.log != nil && file.Snapshot == f.boot.Newest())
		finding.Code, finding.File = SnapDamaged, file.path
		finding.Message = "this snapshot cannot be read: " + file.problem
		findings = append(findings, finding.asDamage(0))
	}
	return findings
}

func missingSnap(f *facts) []Finding {
	newest := f.boot.Newest()
	hasFile := slices.ContainsFunc(f.snaps, func(file snapFacts) bool { return file.Snapshot == newest })
	if !f.isDataDir() || newest.Index == 0 || hasFile {
		return nil
	}
	finding := withoutSnap(f, true)
	finding.Code, finding.File = SnapMissing, filepath.Join(f.SnapDir, newest.FileName())
	finding.Message = fmt.Sprintf("the log records a snapshot at entry %d, and its file is missing", newest.Index)
	return one(finding.asDamage(0))
}

func logStartsLate(f *facts) []Finding {
	if logOpensAtNewest(f) {
		return nil
	}
	return one(Finding{
		Code: WALSegmentMissing, File: f.log.segments[0], start: No, EtcdSays: []string{fileNotFound},
		Message: "the log does not reach back to a snapshot: the segments before this one are missing",
		Impact:  "etcd cannot open the log",
	}.asDamage(0))
}
