package clock

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// reading is what one write says the time was.
type reading struct {
	position int64 // a revision, or a raft index
	key      uint64
	stamp
	// isRenewal marks an update of a Lease. Its stamp is never a leftover from an
	// earlier write, as that of any other object can be.
	isRenewal bool
}

var keySeed = maphash.MakeSeed()

// Readings collects the stamps of writes, in any order. All must be placed by
// revision, or all by raft index. The zero value is ready, and a pointer to it is
// a session.Observer.
type Readings struct {
	// Decrypt, if set, returns the content of an encrypted value, or nil.
	Decrypt func(key, value []byte) []byte

	all       []reading
	heard     []tick
	seen      []seen
	last      int64
	encrypted int
}

// Start forgets all readings so far.
func (r *Readings) Start(int64) { *r = Readings{Decrypt: r.Decrypt} }

// HasEncrypted reports whether some value was passed over because there is no Decrypt.
func (r *Readings) HasEncrypted() bool { return r.encrypted > 0 }

// Visit takes in a db's record, placed by its revision.
func (r *Readings) Visit(record *db.Record) {
	r.add(record.Main, record.Key, record.Value, record.Version > 1)
}

// VisitEntry takes in the puts of a log entry, placed by its index.
func (r *Readings) VisitEntry(e *wal.Entry) {
	position := int64(e.Index)
	r.last = max(r.last, position)
	precondition, hasPrecondition := request.PreconditionOf(e)
	creates := hasPrecondition && precondition.Revision == 0
	request.Ops(e, func(op request.Op) {
		if op.Verb == request.Put {
			r.add(position, op.Key, op.Value, !creates)
		}
	})
}

func (r *Readings) add(position int64, key, value []byte, isUpdate bool) {
	r.last = max(r.last, position)
	if bytes.HasPrefix(value, []byte(kubevalue.EncryptedMark)) {
		if r.Decrypt == nil {
			r.encrypted++
			return
		}
		value = r.Decrypt(key, value)
	}
	s := stampOf(value)
	if s.at != 0 {
		r.all = append(r.all, reading{position, maphash.Bytes(keySeed, key), s, s.isLease && isUpdate})
	}
}

// Merge takes in readings that are placed by raft index. revisionOf gives the
// revision that an entry made, or zero to leave its readings out.
func (r *Readings) Merge(byIndex *Readings, revisionOf func(index uint64) int64) {
	for _, one := range byIndex.all {
		one.position = revisionOf(uint64(one.position))
		if one.position != 0 {
			r.all = append(r.all, one)
		}
	}
}

// news returns the readings in order, without those that repeat their key's
// previous stamp. Such a write has kept an old stamp, or was read from two sources.
func (r *Readings) news() []reading {
	// Stamps this close count as a repeat too, so that one busy key cannot crowd
	// the others out of a vote.
	const closest = second / 2
	slices.SortFunc(r.all, func(a, b reading) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(a.at, b.at))
	})
	previous := map[uint64]instant{}
	r.all = slices.DeleteFunc(r.all, func(one reading) bool {
		step := one.at - previous[one.key]
		if -closest < step && step < closest {
			return true
		}
		previous[one.key] = one.at
		return false
	})
	return r.all
}
