package match

import (
	"context"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// patience is how many puts of one key are tried for a record. It keeps a key that
// is written millions of times from making the search quadratic.
const patience = 1 << 12

// Record is a put record of a db, without its bytes.
type Record struct {
	Content
	db.Revision
	// NewValue and NewLease say that it differs so from its key's previous record.
	NewValue, NewLease bool
	Offset             int64
}

// RecordOf returns what is compared of a record.
func RecordOf(r *db.Record) Record {
	return Record{Content: ContentOf(r), Revision: r.Revision, Offset: r.Stored.Offset}
}

// IsPut reports whether a record is neither a deletion nor the marker of a revision bump.
func IsPut(r *db.Record) bool { return !r.Deleted && len(r.Key) > 0 }

// made also asks the record before this one for what the put leaves as it is.
func (p *Put) made(r *Record) bool {
	changesKept := p.KeepsValue && r.NewValue || p.KeepsLease && r.NewLease
	return p.Makes(r.Content) && !changesKept
}

// Pair is what became of one record.
type Pair struct {
	// Put is the position of the put that it is paired with, or negative.
	Put int32
	// Limit bounds an unpaired record: it must have been made by a put before that.
	Limit int32
}

// Alignment is a db's records paired with the log's puts.
type Alignment struct {
	*Writes
	Records []Record
	Pairs   []Pair // of each record

	paired []bool // of each put
}

// Align pairs each revision with the latest entry up to an index that can have made
// it. Taking the latest never uses up a put that an earlier record needs, so every
// record that the log made is paired: with its own put, or with a later copy of it.
func (w *Writes) Align(records []Record, upTo uint64) *Alignment {
	a := &Alignment{Writes: w, Records: records, Pairs: make([]Pair, len(records)), paired: make([]bool, len(w.Puts))}
	walk := aligner{Alignment: a, heads: map[uint64]int32{}}
	walk.limit = int32(sort.Search(len(w.Puts), func(i int) bool { return w.Puts[i].Index > upTo }))
	for end := len(records); end > 0; {
		start := end - 1
		for start > 0 && records[start-1].Main == records[start].Main {
			start--
		}
		walk.pairRevision(start, end)
		end = start
	}
	return a
}

// aligner is the state of the backward walk.
type aligner struct {
	*Alignment
	// limit is the first put that a later revision has used up.
	limit int32
	// heads remembers how far each key's puts have been passed, as limit only falls.
	heads map[uint64]int32
}

// pairRevision pairs the records of one revision, which one entry made.
func (a *aligner) pairRevision(start, end int) {
	put := a.bestEntry(start, end)
	if put == none {
		for i := start; i < end; i++ {
			a.Pairs[i] = Pair{none, a.limit}
		}
		return
	}
	first, _ := a.entryOf(put)
	a.pairWithin(put, start, end)
	for _, pair := range a.Pairs[start:end] {
		if pair.Put != none {
			a.paired[pair.Put] = true
		}
	}
	a.limit = first
}

// bestEntry returns a put of the latest entry that can have made all the records.
// Failing that, it takes the latest that can have made some.
func (a *aligner) bestEntry(start, end int) int32 {
	best := int32(none)
	for i := end - 1; i >= start && best == none; i-- {
		record := &a.Records[i]
		put := a.lastBeforeLimit(record)
		for tries := 0; put != none && tries < patience; tries++ {
			if a.Puts[put].made(record) {
				if end-start == 1 || a.pairWithin(put, start, end) == end-start {
					return put
				}
				best = max(best, put)
			}
			put = a.Puts[put].previous
		}
	}
	return best
}

// lastBeforeLimit returns the last put of a record's key that is not used up.
func (a *aligner) lastBeforeLimit(record *Record) int32 {
	if a.limit > 0 && a.Puts[a.limit-1].Key == record.Key { // the usual case
		return a.limit - 1
	}
	put, seen := a.heads[record.Key]
	if !seen {
		put = a.lastPut(record.Key)
	}
	if put == none {
		return none
	}
	for put >= a.limit {
		put = a.Puts[put].previous
	}
	a.heads[record.Key] = put
	return put
}

// entryOf returns the positions of the first put of an entry, and of the one after its last.
func (w *Writes) entryOf(put int32) (first, next int32) {
	first, next = put, put+1
	for first > 0 && w.Puts[first-1].Index == w.Puts[put].Index {
		first--
	}
	for int(next) < len(w.Puts) && w.Puts[next].Index == w.Puts[put].Index {
		next++
	}
	return first, next
}

// pairWithin pairs records with the puts of one entry, and returns how many it could.
func (a *aligner) pairWithin(anyPut int32, start, end int) (count int) {
	first, limit := a.entryOf(anyPut)
	for i := end - 1; i >= start; i-- {
		a.Pairs[i] = Pair{none, limit}
		for put := limit - 1; put >= first; put-- {
			if a.Puts[put].made(&a.Records[i]) {
				a.Pairs[i].Put, limit = put, put
				count++
				break
			}
		}
	}
	return count
}

// PutOf returns the put that a record is paired with, or nil.
func (a *Alignment) PutOf(record int) *Put {
	if a.Pairs[record].Put == none {
		return nil
	}
	return &a.Puts[a.Pairs[record].Put]
}

// IsPaired reports whether the put at a position has a record.
func (a *Alignment) IsPaired(put int) bool { return a.paired[put] }

// Point is a state of the cluster: the revision that it had after an entry.
type Point struct {
	Revision int64
	Index    uint64
}

// PointAt returns the point that a record marks, if no other put can have made it.
func (a *Alignment) PointAt(record int) (Point, bool) {
	put := a.PutOf(record)
	if put == nil || !put.IsTelling() {
		return Point{}, false
	}
	_, count := a.makers(a.Records[record].Content)
	return Point{a.Records[record].Main, put.Index}, count == 1
}

// LastPoint returns the newest point that a record marks.
func (a *Alignment) LastPoint() (Point, bool) {
	for i := len(a.Records) - 1; i >= 0; i-- {
		if point, ok := a.PointAt(i); ok {
			return point, true
		}
	}
	return Point{}, false
}

// AlignStore pairs a store's records with the unbroken log that ends at upTo.
func AlignStore(ctx context.Context, s *store.Store, log *raftlog.Log, upTo uint64) (*Alignment, error) {
	since := log.Since(upTo)
	writes, err := ReadWrites(ctx, log.Between(since, upTo), s.Buckets)
	if err != nil || since == upTo {
		return writes.Align(nil, upTo), err
	}
	above := s.Revision - int64(upTo-since) // an entry makes at most one revision
	var records []Record
	err = s.Scan(ctx, func(r *db.Record) error {
		if r.Main > above && IsPut(r) {
			records = append(records, RecordOf(r))
		}
		return nil
	})
	return writes.Align(records, upTo), err
}

// FirstPointAbove returns the oldest point above a revision that a record marks.
func (a *Alignment) FirstPointAbove(revision int64) (Point, bool) {
	for i := range a.Records {
		if a.Records[i].Main <= revision {
			continue
		}
		if point, ok := a.PointAt(i); ok {
			return point, true
		}
	}
	return Point{}, false
}
