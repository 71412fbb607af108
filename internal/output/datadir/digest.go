package datadir

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Digest sums records or entries in their order, to compare what was written with
// what reads back. It is a session.Observer, so a db can be summed while it is checked.
type Digest struct {
	count   uint64
	content uint32
	// recent is the content that is not yet summed. A CRC is several times faster on a few
	// kilobytes than on one small record. The same content leaves the same bytes here.
	recent     [4 << 10]byte
	recentSize int
	// places sums where each one stands: a record's revision, or an entry's term.
	places uint64
}

func (d *Digest) add(place uint64, content []byte) {
	const fnvPrime = 0x100000001b3
	d.count++
	d.places = (d.places ^ place) * fnvPrime
	if len(content) <= len(d.recent)-d.recentSize {
		d.recentSize += copy(d.recent[d.recentSize:], content)
		return
	}
	d.content = crc32.Update(d.content, castagnoli, d.recent[:d.recentSize])
	d.content = crc32.Update(d.content, castagnoli, content)
	d.recentSize = 0
}

// Start forgets all records so far.
func (d *Digest) Start(int64) { *d = Digest{} }

// Visit adds a record.
func (d *Digest) Visit(r *db.Record) { d.add(uint64(r.Main)^uint64(r.Sub)<<40, r.Stored.Value) }

// DigestOf sums the records of a store.
func DigestOf(ctx context.Context, s *store.Store) (d Digest, err error) {
	err = s.Scan(ctx, func(r *db.Record) error {
		d.Visit(r)
		return nil
	})
	return d, err
}

// Fingerprint sums what etcd would serve from the data, and the place in the log
// at which it would. It leaves out the members.
//
// It also leaves out whatever differs between healthy members: the layout of the
// file, how far a compaction has got, and password hashes, which 3.4 salts anew on
// each. It must stay the same in every release, since cluster IDs follow from it.
func (d Data) Fingerprint(ctx context.Context) ([]byte, error) {
	swept, err := d.Store.Sweep(ctx)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	state := swept.Buckets.State()
	sum.Write(fmt.Appendf(nil, "%d %d %d %d %q\n", d.Index, d.Term, swept.Revision, swept.Compacted, d.ClusterVersion))
	sum.Write(fmt.Appendf(nil, "%t %q %q %d\n", state.AuthEnabled, state.Users, state.Roles, len(state.Leases)))
	var numbers []byte
	add := func(values ...int64) {
		numbers = numbers[:0]
		for _, value := range values {
			numbers = binary.AppendVarint(numbers, value)
		}
		sum.Write(numbers)
	}
	for _, lease := range state.Leases {
		add(lease.ID, lease.TTL)
	}
	err = swept.Scan(ctx, func(r *db.Record) error {
		// Patch releases differ on whether they keep the deletions of the compacted revision.
		mayBeGone := r.Deleted && r.Main <= swept.Compacted
		if !mayBeGone && len(r.Key) > 0 {
			add(r.Main, r.Sub, r.CreateRevision, r.Version, r.Lease, int64(store.Sum(r.Key)), int64(store.Sum(r.Value)))
		}
		return nil
	})
	return sum.Sum(nil), err
}
