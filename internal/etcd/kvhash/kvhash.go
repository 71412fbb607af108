// Package kvhash computes etcd's hash of the keys and their history, as HashKV
// and "etcdutl hashkv" give it. It is the same in 3.4 to 3.7.
//
// etcd hashes a record at or below the compaction revision only if it is still
// its key's current one, which a single pass learns too late. But the hash is a
// CRC, so such records can be cut out of it afterwards.
package kvhash

import (
	"hash/crc32"
	"hash/maphash"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Hasher is a session.Observer. Its memory follows the number of keys that
// outlived the last compaction.
type Hasher struct {
	revision, compacted int64

	seed maphash.Seed
	// crc and size are of every record so far, whether it counts or not.
	crc  uint32
	size int64
	// old are the puts at or below the compaction revision, and current finds
	// those that no later record has replaced.
	old     []oldRecord
	current map[uint64]int32
	live    int64 // keys
}

type oldRecord struct {
	crcAfter, size uint32
	fate           fate
}

type fate uint8

const (
	kept fate = iota
	compactedAway
	replacedLater
)

// New returns a hasher of the records up to a revision, or of all if that is
// zero. etcd refuses a revision that is compacted or in the future, and the
// caller should too.
func New(revision int64) *Hasher {
	h := &Hasher{revision: revision}
	h.Start(0)
	return h
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// initial is the CRC of the bucket's name, with which etcd begins.
func initial() uint32 { return crc32.Checksum([]byte(db.KeyBucket), castagnoli) }

// Start forgets all records so far.
func (h *Hasher) Start(compacted int64) {
	*h = Hasher{revision: h.revision, compacted: compacted, seed: maphash.MakeSeed(), crc: initial(), current: map[uint64]int32{}}
}

// Visit takes the next record. To etcd, the marker of a revision bump is a put
// of the empty key.
func (h *Hasher) Visit(r *db.Record) {
	if h.revision > 0 && r.Main > h.revision {
		return
	}
	if r.Main <= h.compacted {
		h.visitOld(r)
		return
	}
	if len(h.current) > 0 {
		h.replace(maphash.Bytes(h.seed, r.Key), replacedLater)
	}
	if r.Deleted {
		h.live--
	} else if r.Version <= 1 {
		h.live++
	}
	h.write(r)
}

// visitOld leaves deletions out: releases differ in whether they keep one at the
// compaction revision, and so none hashes it.
func (h *Hasher) visitOld(r *db.Record) {
	key := maphash.Bytes(h.seed, r.Key)
	h.replace(key, compactedAway)
	if !r.Deleted {
		size := h.write(r)
		h.current[key] = int32(len(h.old))
		h.old = append(h.old, oldRecord{h.crc, uint32(size), kept})
	}
	h.live = int64(len(h.current))
}

func (h *Hasher) replace(key uint64, how fate) {
	if i, found := h.current[key]; found {
		h.old[i].fate = how
		delete(h.current, key)
	}
}

func (h *Hasher) write(r *db.Record) (size int) {
	h.crc = crc32.Update(crc32.Update(h.crc, castagnoli, r.Stored.Key), castagnoli, r.Stored.Value)
	size = len(r.Stored.Key) + len(r.Stored.Value)
	h.size += int64(size)
	return size
}

// Sum returns the hash.
func (h *Hasher) Sum() uint32 {
	// difference is the hash XOR the CRC of all records, as of pending bytes ago.
	var difference uint32
	var pending int64
	before, rest := initial(), h.size
	for _, r := range h.old {
		// With no key left, etcd hashes whatever compaction has spared.
		if r.fate == kept || r.fate == replacedLater && h.live <= 0 {
			pending += int64(r.size)
		} else {
			difference, pending = advance(difference, pending)^before^r.crcAfter, 0
		}
		before, rest = r.crcAfter, rest-int64(r.size)
	}
	return h.crc ^ advance(difference, pending+rest)
}
