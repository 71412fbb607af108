package match

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Survivors compares the keys that a db ends with against what the log leaves of
// them. Pairing cannot see a record that should be gone, and below the compaction
// it cannot see one that is missing, since gaps are normal there.
type Survivors struct {
	writes *Writes
	upTo   uint64
	// current are the records that are their key's last so far, and that some request may end.
	current map[uint64]*Survivor

	// The entries up to upTo may end the records of these keys, ranges and leases.
	keys    map[uint64]threat
	ranges  request.KeySet
	revoked map[int64]bool
	// threatened is the keys of keys. Unlike the map, it stays in the CPU's cache.
	threatened store.Bloom
	// hasLeasedKeys means that some record is current only for its lease, which its key may lose again.
	hasLeasedKeys bool
}

// threat says which records of a key the log may end.
type threat uint8

const (
	noRecord        threat = iota
	expectedRecords        // those that a precondition names
	anyRecord
)

// Survivor is the last record of a key that the db holds as live.
type Survivor struct {
	db.Revision
	Name   string
	Offset int64
	// EndedBy is the entry that deleted or replaced it, or may have.
	EndedBy uint64

	content Content
}

// Survivors starts a comparison with the entries up to an index.
func (w *Writes) Survivors(upTo uint64) *Survivors {
	s := &Survivors{writes: w, upTo: upTo, current: map[uint64]*Survivor{}, keys: map[uint64]threat{}, revoked: map[int64]bool{}}
	for expected, e := range w.replacements {
		if e.index <= upTo {
			s.keys[expected.key] = expectedRecords
		}
	}
	for key, ends := range w.deletions {
		if ends[0].index <= upTo {
			s.keys[key] = anyRecord
		}
	}
	for _, r := range w.ranges {
		if r.ends[0].index <= upTo {
			s.ranges.Add(r.span)
		}
	}
	s.ranges.Seal()
	for lease, ends := range w.revocations {
		if ends[0].index <= upTo {
			s.revoked[lease] = true
		}
	}
	for i := range w.Puts {
		if s.revoked[w.Puts[i].Lease] {
			s.keys[w.Puts[i].Key] = anyRecord
		}
	}
	s.threatened = store.NewBloom(len(s.keys))
	for key := range s.keys {
		s.threatened.Add(key)
	}
	return s
}

// Visit takes the db's next record. Most keys are under no threat, and cost one lookup.
func (s *Survivors) Visit(r *db.Record) {
	key := KeyHash(r.Key)
	danger := noRecord
	if s.threatened.MayHave(key) {
		danger = s.keys[key]
	}
	if s.ranges.Has(r.Key) {
		danger = anyRecord
	}
	switch {
	case !r.Deleted && s.mayEnd(version{key, r.Main}, danger):
		s.keep(key, r)
	case !r.Deleted && s.revoked[r.Lease]:
		s.hasLeasedKeys = true
		s.keep(key, r)
	case danger != noRecord || s.hasLeasedKeys:
		delete(s.current, key)
	}
}

func (s *Survivors) mayEnd(record version, danger threat) bool {
	if danger != expectedRecords {
		return danger == anyRecord
	}
	_, isExpected := s.writes.replacements[record]
	return isExpected
}

func (s *Survivors) keep(key uint64, r *db.Record) {
	record := s.current[key]
	if record == nil {
		record = &Survivor{Name: string(r.Key)}
		s.current[key] = record
	}
	record.Revision, record.Offset, record.content = r.Revision, r.Stored.Offset, ContentOf(r)
}

// Fates are the live records that the log contradicts, or may. Each list is in
// order of revision.
type Fates struct {
	// Deleted are keys that the log deleted after the record was made.
	Deleted []Survivor
	// Replaced are records that the log surely replaced with a put that left none.
	Replaced []Survivor
	// MaybeDeleted are keys whose deletion may have been refused.
	MaybeDeleted []Survivor
}

// Fates judges the records once all have been visited.
func (s *Survivors) Fates() (fates Fates) {
	for _, kept := range s.current {
		record := *kept
		madeAt := s.latestMaker(record.content)
		deletedAt, maybeDeletedAt := s.deletions(record, madeAt)
		replacedAt := s.replacement(record)
		switch {
		case deletedAt != 0:
			record.EndedBy = deletedAt
			fates.Deleted = append(fates.Deleted, record)
		case replacedAt != 0 && s.writes.MayDelete([]byte(record.Name), 0, replacedAt, s.upTo):
			record.EndedBy = replacedAt
			fates.Deleted = append(fates.Deleted, record)
		case replacedAt != 0:
			record.EndedBy = replacedAt
			fates.Replaced = append(fates.Replaced, record)
		case maybeDeletedAt != 0:
			record.EndedBy = maybeDeletedAt
			fates.MaybeDeleted = append(fates.MaybeDeleted, record)
		}
	}
	for _, list := range [][]Survivor{fates.Deleted, fates.Replaced, fates.MaybeDeleted} {
		slices.SortFunc(list, func(a, b Survivor) int { return a.Compare(b.Revision) })
	}
	return fates
}

// latestMaker returns the last entry that can have made a record, or zero.
func (s *Survivors) latestMaker(c Content) uint64 {
	w := s.writes
	for i := w.lastPut(c.Key); i != none; i = w.Puts[i].previous {
		if p := &w.Puts[i]; p.Index <= s.upTo && p.Makes(c) {
			return p.Index
		}
	}
	return 0
}

// deletions returns an entry after madeAt that surely deleted the record's key, and
// one that may have. A client may name a revision that does not exist yet, so even
// a matching precondition counts only after the record was made.
func (s *Survivors) deletions(record Survivor, madeAt uint64) (surely, maybe uint64) {
	for _, e := range s.writes.deletionsOf([]byte(record.Name), record.content.Lease) {
		expectsOlder := e.ifRevision != 0 && e.ifRevision < record.Main
		if e.index <= madeAt || e.index > s.upTo || expectsOlder {
			continue
		}
		applies := e.ifRevision == 0 || e.ifRevision == record.Main
		if applies && e.isPlain && s.writes.isUnguarded(e.index, e.sender, false) {
			return e.index, 0
		}
		maybe = e.index
	}
	return 0, max(maybe, s.expiry(record, madeAt))
}

// expiry returns a revocation of a lease that a later put may have given the key, or zero.
func (s *Survivors) expiry(record Survivor, madeAt uint64) uint64 {
	w := s.writes
	for i := w.lastPut(record.content.Key); i != none && w.Puts[i].Index > madeAt; i = w.Puts[i].previous {
		for _, e := range w.revocations[w.Puts[i].Lease] {
			if w.Puts[i].Index < e.index && e.index <= s.upTo {
				return e.index
			}
		}
	}
	return 0
}

// replacement returns the entry that surely put the record's key again, or zero.
func (s *Survivors) replacement(record Survivor) uint64 {
	e, found := s.writes.replacements[version{record.content.Key, record.Main}]
	if !found || e.index > s.upTo || e.index <= s.latestMaker(record.content) || !s.writes.isUnguarded(e.index, e.sender, true) {
		return 0
	}
	return e.index
}

// Unrecorded returns the puts that surely took effect, and that should have left their key a record and
// have not: no later put of the key is paired, and nothing may have deleted it.
func (a *Alignment) Unrecorded(upTo uint64) (puts []*Put) {
	for i := range a.Puts {
		p := &a.Puts[i]
		if p.Index > upTo {
			break
		}
		if !a.paired[i] && (a.IsCertain(p) || a.hasPairedSibling(int32(i))) && a.isLastWord(int32(i), upTo) {
			puts = append(puts, p)
		}
	}
	return puts
}

// isLastWord reports whether no later entry accounts for the put's key.
func (a *Alignment) isLastWord(position int32, upTo uint64) bool {
	p := &a.Puts[position]
	for i := a.lastPut(p.Key); i != position; i = a.Puts[i].previous {
		later := &a.Puts[i]
		mayExpire := later.Lease != 0 || later.KeepsLease
		if later.Index <= upTo && (a.paired[i] || mayExpire || a.IsCertain(later)) {
			return false
		}
	}
	return !a.MayDelete([]byte(p.Name), 0, p.Index, upTo)
}
