package timeline

import (
	"hash/maphash"

	"github.com/etcdrescue/etcdrescue/internal/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Past either limit, only the records that the log may have made are followed.
const (
	maxLineageKeys  = 1 << 17
	maxLineageBytes = 128 << 20
)

// lineage follows each key from record to record. The log has no copy of a
// version or of a deleted key, but the record before it implies both.
type lineage struct {
	// above is the revision after which records are judged.
	above, compacted int64
	// breaks are the records that cannot follow their key's previous one.
	breaks []lineageBreak

	latest  map[uint64]life
	bytes   int
	partial bool // a key that is not in latest may be live
}

type lineageBreak struct {
	Rot
	key string
}

// life is a key's latest record. Its version is zero after a deletion.
type life struct {
	created, version, lease int64
	value                   uint32
}

// difference says what a put changed, as far as the record before it is known.
type difference struct{ newValue, newLease bool }

func (l *lineage) visit(r *db.Record) difference {
	if len(r.Key) == 0 || l.partial && r.Main <= l.above {
		return difference{}
	}
	if l.bytes += len(r.Value); !l.partial && r.Main <= l.above && (len(l.latest) > maxLineageKeys || l.bytes > maxLineageBytes) {
		l.latest, l.partial = nil, true
		return difference{}
	}
	if l.latest == nil {
		l.latest = map[uint64]life{}
	}
	key, now := maphash.Bytes(keySeed, r.Key), life{r.CreateRevision, r.Version, r.Lease, store.Sum(r.Value)}
	before, seen := l.latest[key]
	l.latest[key] = now
	if r.Main <= max(l.above, l.compacted) || !seen && l.partial {
		return difference{}
	}
	follows := r.Version == before.version+1 && (before.version == 0 || r.CreateRevision == before.created)
	if r.Deleted && before.version == 0 || !r.Deleted && !follows {
		l.breaks = append(l.breaks, lineageBreak{Rot{Revision: r.Revision, Offset: r.Stored.Offset}, string(r.Key)})
		return difference{}
	}
	return difference{now.value != before.value, now.lease != before.lease}
}
