// Package match ties revisions to raft indexes, without applying anything.
//
// A db does not say which entry made a revision, and a log does not say which
// entries succeeded. But every put in the db has the key, value and lease of a put
// in the log, in the same order. There are two ways to use that:
//
//   - Where the index of the db's last entry is known, [Writes.Align] walks both
//     backwards and pairs each revision with the latest entry that can have made it.
//   - Where it is not, [Writes.Locate] takes the records that only one put can have
//     made, and keeps the longest chain of them that one history allows.
package match

import (
	"context"
	"hash/maphash"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

var keySeed = maphash.MakeSeed()

// KeyHash stands for a key.
func KeyHash(key []byte) uint64 { return maphash.Bytes(keySeed, key) }

// Content is what a put and the record that it made have in common.
type Content struct {
	Key         uint64
	Lease       int64
	Value, Size uint32
}

func contentOf(key, value []byte, lease int64) Content {
	return Content{KeyHash(key), lease, valueSum(value), uint32(len(value))}
}

// valueSum stands for a value. Every value of the log is summed, and its copy in the
// db too. On Kubernetes' objects, XXH3 does that in less than half the time of a CRC.
func valueSum(value []byte) uint32 { return uint32(xxh3.Hash(value)) }

// ContentOf returns the content of a record.
func ContentOf(r *db.Record) Content { return contentOf(r.Key, r.Value, r.Lease) }

// none is the position of a put that does not exist.
const none = -1

// Put is one put in the log, which may or may not have taken effect.
type Put struct {
	Content
	Index                  uint64
	Name                   string // the key
	KeepsValue, KeepsLease bool

	guard    request.Guard
	sender   sender
	branch   int32
	previous int32 // the put before it with the same key
	// isAlone means that its entry has no other write.
	isAlone bool
}

func putOf(op request.Op, e *wal.Entry, inTxn bool) Put {
	p := Put{
		Content: contentOf(op.Key, op.Value, op.Lease), Index: e.Index, KeepsValue: op.KeepsValue, KeepsLease: op.KeepsLease,
		guard: op.Guard, branch: int32(op.Branch), previous: none,
	}
	if inTxn { // any other part of it can fail it
		p.guard = max(p.guard, request.IfUnchanged)
	}
	return p
}

// Makes reports whether the put can have made a record with this content.
func (p *Put) Makes(c Content) bool {
	sameValue := p.KeepsValue || p.Value == c.Value && p.Size == c.Size
	sameLease := p.KeepsLease || p.Lease == c.Lease
	return p.Key == c.Key && sameValue && sameLease
}

// Resembles reports whether c could be this put's record after a change on disk in
// one of its key, its value and its lease. Such a change keeps the size.
func (p *Put) Resembles(c Content) bool {
	const shortestTellingValue = 4 // shorter ones are too often the same by chance
	if p.KeepsValue || p.Size != c.Size {
		return false
	}
	sameValue := p.Value == c.Value
	if p.Key == c.Key {
		return sameValue || p.KeepsLease || p.Lease == c.Lease
	}
	return sameValue && c.Size >= shortestTellingValue && p.Lease == c.Lease
}

// isPlain reports whether only auth or an alarm can refuse the put.
func (p *Put) isPlain() bool {
	return p.guard == request.Always && p.Lease == 0 && !p.KeepsValue && !p.KeepsLease
}

// IsTelling reports whether pairing with this put is good evidence. A put that
// creates a key if it is absent is not: programs repeat those at every start.
func (p *Put) IsTelling() bool { return p.guard != request.IfOther && !p.KeepsValue }

// Writes is the writes that a stretch of log asks for. It is not changed once read.
type Writes struct {
	Puts []Put
	// Journal holds the stretch's other changes.
	Journal journal.Journal

	latest map[uint64]int32 // the last put of each key
	ends
	guards guards
}

// ReadWrites reads some entries. Buckets are those of the db that they are compared with.
func ReadWrites(ctx context.Context, entries raftlog.Entries, buckets db.Buckets) (*Writes, error) {
	w := &Writes{latest: map[uint64]int32{}, ends: newEnds(), guards: guardsOf(buckets)}
	err := entries(ctx, request.KeyWrites|journal.Kinds, func(e *wal.Entry) error {
		w.Journal.Add(e)
		w.add(e)
		return nil
	})
	w.seal()
	return w, err
}

func (w *Writes) add(e *wal.Entry) {
	kind := e.Kind()
	if !request.KeyWrites.Has(kind) {
		return
	}
	header := request.HeaderOf(e)
	from := sender{header.IsRoot(), uint32(header.AuthRevision)}
	w.noteSender(from)
	first, writes := len(w.Puts), 0
	request.Ops(e, func(op request.Op) {
		if op.Verb == request.Put || op.Verb == request.Delete {
			writes++
		}
		if op.Verb != request.Put {
			return
		}
		p := putOf(op, e, kind == wal.Txn)
		p.Name, p.sender = string(op.Key), from
		if previous, seen := w.latest[p.Key]; seen {
			p.previous = previous
		}
		w.latest[p.Key] = int32(len(w.Puts))
		w.Puts = append(w.Puts, p)
	})
	puts := len(w.Puts) - first
	if puts == 1 && writes == 1 {
		w.Puts[first].isAlone = true
	}
	w.addEnds(e, from, writes > puts)
}

// lastPut returns the position of a key's last put, or none.
func (w *Writes) lastPut(key uint64) int32 {
	if i, seen := w.latest[key]; seen {
		return i
	}
	return none
}

// makers returns the last put that can have made a record, and how many can, up to two.
func (w *Writes) makers(c Content) (last int32, count int) {
	last = none
	tries := 0
	for i := w.lastPut(c.Key); i != none && count < 2; i = w.Puts[i].previous {
		if tries++; tries > patience {
			return last, 2
		}
		if !w.Puts[i].Makes(c) {
			continue
		}
		if count++; count == 1 {
			last = i
		}
	}
	return last, count
}

// Spells reports whether some put spells out this content in full.
func (w *Writes) Spells(c Content) bool {
	for i := w.lastPut(c.Key); i != none; i = w.Puts[i].previous {
		if w.Puts[i].Makes(c) && !w.Puts[i].KeepsValue {
			return true
		}
	}
	return false
}

// MayMake reports whether some put can have made a record with this content.
func (w *Writes) MayMake(c Content) bool {
	_, count := w.makers(c)
	return count > 0
}

// Fits reports whether some put that spells out its value has this key, and would make a
// record of about this size. It spares reading the records that no such put made.
func (w *Writes) Fits(key uint64, recordSize int) bool {
	const mostFraming = 56 // the tags, lengths and numbers of a KeyValue
	tries := 0
	for i := w.lastPut(key); i != none; i = w.Puts[i].previous {
		framing := recordSize - len(w.Puts[i].Name) - int(w.Puts[i].Size)
		if tries++; tries > patience || 0 < framing && framing <= mostFraming {
			return true
		}
	}
	return false
}

// PutsIn returns the puts of the entries in (after, upTo].
func (w *Writes) PutsIn(after, upTo uint64) []Put {
	from := sort.Search(len(w.Puts), func(i int) bool { return w.Puts[i].Index > after })
	to := sort.Search(len(w.Puts), func(i int) bool { return w.Puts[i].Index > upTo })
	return w.Puts[from:max(from, to)]
}

// Lookalikes returns the last puts that have a record's key, lease and size, but another value.
func (w *Writes) Lookalikes(c Content) (puts []*Put) {
	tries := 0
	for i := w.lastPut(c.Key); i != none && tries < patience; i = w.Puts[i].previous {
		tries++
		if p := &w.Puts[i]; p.Lease == c.Lease && p.Value != c.Value && p.Resembles(c) {
			puts = append(puts, p)
		}
	}
	return puts
}

// IsLastWord reports whether no later entry up to an index may put or delete a put's key.
func (w *Writes) IsLastWord(p *Put, upTo uint64) bool {
	return w.Puts[w.lastPut(p.Key)].Index == p.Index && !w.MayDelete([]byte(p.Name), p.Lease, p.Index, upTo)
}
