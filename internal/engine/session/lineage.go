package session

import "github.com/etcdrescue/etcdrescue/snap/db"

// Past either limit, only records that the log may have made are followed, and
// of those too only so many keys.
const (
	maxLineageKeys  = 1 << 15 // stays in the CPU's cache
	maxLineageBytes = 128 << 20
)

// lineage follows each key from record to record. The log has no copy of a
// version or of a deleted key, but the record before it implies both.
type lineage struct {
	// above is the revision after which records are judged.
	above, compacted int64
	// breaks are the records that cannot follow their key's previous one.
	breaks []lineageBreak

	latest      map[uint64]life
	bytes, puts int
	partial     bool // a key that is not in latest may be live
}

type lineageBreak struct {
	Rot
	key  string
	puts int // how many were judged up to it
}

// life is a key's latest record. Its version is zero after a deletion.
type life struct {
	created, version, lease int64
	value                   uint32
}

// difference says what a put changed, as far as the record before it is known.
type difference struct{ newValue, newLease bool }

// wants reports whether the record is followed.
func (l *lineage) wants(r *db.Record) bool {
	if r.Main > l.above {
		return true
	}
	if l.bytes += len(r.Value); !l.partial && (len(l.latest) >= maxLineageKeys || l.bytes > maxLineageBytes) {
		clear(l.latest)
		l.partial = true
	}
	return !l.partial
}

func (l *lineage) visit(r *db.Record, c content) difference {
	now := life{r.CreateRevision, r.Version, r.Lease, c.value}
	before, seen := l.latest[c.key]
	if seen || len(l.latest) < maxLineageKeys {
		l.latest[c.key] = now
	} else {
		l.partial = true
	}
	if r.Main > l.above && !r.Deleted {
		l.puts++
	}
	if r.Main <= max(l.above, l.compacted) || !seen && l.partial {
		return difference{}
	}
	follows := r.Version == before.version+1 && (before.version == 0 || r.CreateRevision == before.created)
	if r.Deleted && before.version == 0 || !r.Deleted && !follows {
		l.breaks = append(l.breaks, lineageBreak{Rot{Revision: r.Revision, Offset: r.Stored.Offset}, string(r.Key), l.puts})
		return difference{}
	}
	return difference{now.value != before.value, now.lease != before.lease}
}
