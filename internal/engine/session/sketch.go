package session

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Pairing costs over a hundred bytes a put, and a long log has millions. So only
// its newest stretch is paired, and all of it is sketched at four bytes a put.
// If the sketch or that stretch shows anything, the whole log is paired.

// defaultPairedBytes is how much of a log is paired before anything is amiss.
const defaultPairedBytes = 8 << 20

// sketch is the fingerprints of a log's puts and of a db's, in order.
type sketch struct {
	// Puts up to upTo are sketched, and those after pairedAfter are paired.
	pairedAfter, upTo uint64
	// A put's lowest bit says that only auth or an alarm could have refused it.
	puts, records []uint32
	// compacted counts the records at or below the compaction.
	compacted int
}

func (c content) fingerprint() uint32 {
	const odd = 0x9e3779b97f4a7c15
	return uint32((c.key+uint64(c.lease)*odd+uint64(c.value)<<32+uint64(c.size))*odd>>32) &^ 1
}

// newSketch returns nil for a log that is short enough to be paired whole.
func (t *View) newSketch(since, upTo uint64) *sketch {
	limit := t.options.PairedBytes
	if limit == 0 {
		limit = defaultPairedBytes
	}
	parts := uint64(t.Log.Bytes(since, upTo) / limit)
	if parts < 2 {
		return nil
	}
	return &sketch{pairedAfter: upTo - (upTo-since)/parts, upTo: upTo}
}

func (p *put) mark() uint32 {
	if p.isPlain() {
		return p.fingerprint() | 1
	}
	return p.fingerprint()
}

// NotePuts sketches an entry while the log is first read.
func NotePuts(marks []uint32, e *wal.Entry) []uint32 {
	if kind := e.Kind(); kind == wal.Put || kind == wal.Txn {
		request.Ops(e, func(op *request.Op) {
			if op.Verb == request.Put {
				p := putOf(op, e.Index, kind == wal.Txn)
				marks = append(marks, p.mark())
			}
		})
	}
	return marks
}

// takeNoted starts the sketch with the marks that NotePuts has made of the
// entries after since, and returns the last entry that they cover.
func (s *sketch) takeNoted(log *Log, since uint64) (upTo uint64) {
	upTo = since
	for i, held := log.find(upTo + 1); held; i, held = log.find(upTo + 1) {
		p := log.pieces[i]
		if s.puts, upTo = p.source.Log.Notes(s.puts, upTo+1, min(p.Last, s.pairedAfter)); upTo != p.Last {
			break
		}
	}
	return upTo
}

func (s *sketch) addRecord(c content, isCompacted bool) {
	if s.records = append(s.records, c.fingerprint()); isCompacted {
		s.compacted++
	}
}

// match walks both backwards, as align does. It returns how many of the last
// records are in the log, and whether all before them are simply older than it.
func (s *sketch) match(guarded, fromBirth bool) (matched int, clean bool) {
	puts, records := s.puts, s.records
	for ; len(records) > 0; records = records[:len(records)-1] {
		j, skips := len(puts)-1, false
		for ; j >= 0 && puts[j]&^1 != records[len(records)-1]; j-- {
			skips = skips || puts[j]&1 == 1
		}
		if skips && !guarded && len(records) > s.compacted {
			return 0, false
		}
		if j < 0 {
			break
		}
		puts = puts[:j]
	}
	const nearby = 16 // a longer stretch of rot breaks a page
	before := records[max(len(records)-nearby, 0):]
	goesOn := slices.ContainsFunc(puts, func(put uint32) bool { return slices.Contains(before, put&^1) })
	skipsFirst := len(records) == 0 && s.compacted == 0 && !guarded && slices.ContainsFunc(puts, func(put uint32) bool { return put&1 == 1 })
	matched = len(s.records) - len(records)
	return matched, matched > 0 && !goesOn && !skipsFirst && (!fromBirth || len(records) == 0)
}
