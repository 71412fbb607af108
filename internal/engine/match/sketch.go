package match

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Sketch is the fingerprints of a log's puts and of a db's, in order.
//
// Pairing costs over a hundred bytes a put, and a long log has millions. A sketch
// costs four, and tells only whether the two agree. If not, the caller pairs them.
type Sketch struct {
	puts, records []uint32
	// compacted counts the records at or below the compaction.
	compacted int
}

// plainBit is set in the fingerprint of a put that only auth or an alarm can refuse.
const plainBit = 1

func (c Content) fingerprint() uint32 {
	const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio, which mixes well
	mixed := c.Key + uint64(c.Lease)*odd + uint64(c.Value)<<32 + uint64(c.Size)
	return uint32(mixed*odd>>32) &^ plainBit
}

// NotePuts sketches an entry. It is meant to run while the log is first read.
func NotePuts(notes []uint32, e *wal.Entry) []uint32 {
	kind := e.Kind()
	if kind != wal.Put && kind != wal.Txn {
		return notes
	}
	request.Ops(e, func(op request.Op) {
		if op.Verb != request.Put {
			return
		}
		p := putOf(op, e, kind == wal.Txn)
		note := p.fingerprint()
		if p.isPlain() {
			note |= plainBit
		}
		notes = append(notes, note)
	})
	return notes
}

// NewSketch sketches the puts in (after, upTo], and reads only those without notes.
func NewSketch(ctx context.Context, log *raftlog.Log, after, upTo uint64) (*Sketch, error) {
	notes, covered := log.Notes(after, upTo)
	err := log.Between(covered, upTo)(ctx, wal.Kinds(wal.Put, wal.Txn), func(e *wal.Entry) error {
		notes = NotePuts(notes, e)
		return nil
	})
	return &Sketch{puts: notes}, err
}

// AddRecord takes the db's next put.
func (s *Sketch) AddRecord(c Content, isCompacted bool) {
	s.records = append(s.records, c.fingerprint())
	if isCompacted {
		s.compacted++
	}
}

// Records returns how many were added.
func (s *Sketch) Records() int { return len(s.records) }

// Match walks both backwards, as Align does. It returns how many of the last records
// are in the log, and whether all before them are simply older than it. With
// isGuarded, any put may have been refused. With isComplete, no record is older.
func (s *Sketch) Match(isGuarded, isComplete bool) (matched int, agree bool) {
	puts, records := s.puts, s.records
	for len(records) > 0 {
		found, passesPlain := lastIndexOf(puts, records[len(records)-1])
		if passesPlain && !isGuarded && len(records) > s.compacted {
			return 0, false
		}
		if found == none {
			break
		}
		puts, records = puts[:found], records[:len(records)-1]
	}
	matched = len(s.records) - len(records)
	switch {
	case matched == 0, isComplete && len(records) > 0, goesOn(puts, records):
		return matched, false
	case len(records) == 0 && s.compacted == 0 && !isGuarded: // nothing can have removed the first puts' records
		return matched, !slices.ContainsFunc(puts, func(put uint32) bool { return put&plainBit != 0 })
	}
	return matched, true
}

// lastIndexOf finds a record among the puts, and says whether a plain put follows it.
func lastIndexOf(puts []uint32, record uint32) (found int, passesPlain bool) {
	for i, put := range slices.Backward(puts) {
		if put&^plainBit == record {
			return i, passesPlain
		}
		passesPlain = passesPlain || put&plainBit != 0
	}
	return none, passesPlain
}

// goesOn reports whether the match would go on a little before the record at which
// it ended, which then has changed on disk.
func goesOn(puts, records []uint32) bool {
	const nearby = 16 // a longer stretch of changed bytes breaks a page
	before := records[max(len(records)-nearby, 0):]
	return slices.ContainsFunc(puts, func(put uint32) bool { return slices.Contains(before, put&^plainBit) })
}
