package verify

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Past either limit, only records that the log may have made are followed, and
// of those too only so many keys.
const (
	maxLineageKeys  = 1 << 15 // more would slow every scan of a large db
	maxLineageBytes = 128 << 20
)

// lineage follows each key from record to record. The log has no copy of a
// version or of a deleted key, but the record before it implies both.
type lineage struct {
	// above is the revision after which the log may have made the records.
	above, compacted int64
	breaks           []lineageBreak

	latest map[uint64]life
	// followed is the keys of latest. Unlike the map, it stays in the CPU's cache.
	followed store.Bloom
	bytes    int
	puts     int // above
	// isPartial means that a key that is not in latest may be live.
	isPartial bool
}

// lineageBreak is a record that cannot follow its key's previous one.
type lineageBreak struct {
	Fault
	puts int // how many came up to it
}

// life is a key's latest record. Its version is zero after a deletion.
type life struct {
	created, version, lease int64
	value                   uint32
}

func newLineage(above, compacted int64) *lineage {
	return &lineage{above: above, compacted: compacted, latest: map[uint64]life{}, followed: store.NewBloom(maxLineageKeys)}
}

// follows reports whether the record is worth a visit.
func (l *lineage) follows(r *db.Record) bool {
	if r.Main > l.above {
		return true
	}
	l.bytes += len(r.Value)
	if !l.isPartial && (len(l.latest) >= maxLineageKeys || l.bytes > maxLineageBytes) {
		clear(l.latest)
		clear(l.followed)
		l.isPartial = true
	}
	return !l.isPartial
}

// visit takes the next record, and says what it changed as far as that is known.
func (l *lineage) visit(r *db.Record) match.Record {
	record := match.RecordOf(r)
	now := life{r.CreateRevision, r.Version, r.Lease, record.Value}
	before, seen := l.replace(record.Key, now)
	if r.Main > l.above && !r.Deleted {
		l.puts++
	}
	knowsPrevious := r.Main > l.compacted && (seen || !l.isPartial)
	if r.Main <= l.above || !knowsPrevious {
		return record
	}
	if !before.leadsTo(r) {
		l.breaks = append(l.breaks, lineageBreak{Fault{Revision: r.Revision, Offset: r.Stored.Offset, Key: string(r.Key)}, l.puts})
		return record
	}
	record.NewValue, record.NewLease = now.value != before.value, now.lease != before.lease
	return record
}

// replace notes a key's latest record, if there is room, and returns the one before.
func (l *lineage) replace(key uint64, now life) (before life, seen bool) {
	if l.followed.MayHave(key) {
		before, seen = l.latest[key]
	}
	if !seen && len(l.latest) >= maxLineageKeys {
		l.isPartial = true
		return before, false
	}
	l.followed.Add(key)
	l.latest[key] = now
	return before, seen
}

func (before life) leadsTo(r *db.Record) bool {
	if r.Deleted {
		return before.version != 0
	}
	return r.Version == before.version+1 && (before.version == 0 || r.CreateRevision == before.created)
}

// breaksAfter reports whether a break lies at or after the nth put.
func (l *lineage) breaksAfter(puts int) bool {
	return slices.ContainsFunc(l.breaks, func(b lineageBreak) bool { return b.puts >= puts })
}

// breaksFrom leaves out the records from before the log, which an earlier recovery
// may have left so. Zero means that no record is known to be in the log.
func (l *lineage) breaksFrom(revision int64) (faults []Fault) {
	for _, b := range l.breaks {
		if revision != 0 && b.Main >= revision {
			faults = append(faults, b.Fault)
		}
	}
	return faults
}
