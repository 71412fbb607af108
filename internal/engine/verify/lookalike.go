package verify

import (
	"bytes"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Pairing is unsure at the start of the log and beside a hole. A record there that no put
// spells out may be older, or come from a lost entry, and a put that resembles it may have
// failed. The bytes tell the two apart: damage changes one byte, or all from the start of a
// page on, and a client's two values seldom differ in just that way.

const (
	// shortestLookalike leaves out counters and flags, which do differ in one byte.
	shortestLookalike = 64
	// mostLookalikes bounds the entries that are read.
	mostLookalikes = 256
	// smallestPage divides every page size.
	smallestPage = 4096
)

// lookalike is a record that no put spells out, and the entry of a put that resembles it.
type lookalike struct {
	db.Revision
	entry uint64
}

// judgeLookalikes returns the records that differ from their put as only damage would.
func (c *comparison) judgeLookalikes(ctx context.Context, lookalikes []lookalike) (faults []Fault, err error) {
	if len(lookalikes) == 0 {
		return nil, nil
	}
	slices.SortFunc(lookalikes, func(a, b lookalike) int { return a.Compare(b.Revision) })
	lookalikes = lookalikes[max(len(lookalikes)-mostLookalikes, 0):]
	err = c.store.UpTo(lookalikes[len(lookalikes)-1].Main).Scan(ctx, func(r *db.Record) error {
		for ; len(lookalikes) > 0 && lookalikes[0].Compare(r.Revision) <= 0; lookalikes = lookalikes[1:] {
			l := lookalikes[0]
			err := c.Log.Between(l.entry-1, l.entry)(ctx, request.KeyWrites, func(e *wal.Entry) error {
				request.Ops(e, func(op request.Op) {
					if l.Revision == r.Revision && op.Verb == request.Put && isDamagedCopy(r, op) {
						faults = append(faults, Fault{Revision: r.Revision, Offset: r.Stored.Offset, Key: string(op.Key)})
					}
				})
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return sortFaults(faults), err
}

func isDamagedCopy(r *db.Record, put request.Op) bool {
	if len(r.Key) != len(put.Key) || len(r.Value) != len(put.Value) || len(r.Value) < shortestLookalike {
		return false
	}
	first, last, differs := differingSpan(r.Value, put.Value)
	if keyFirst, keyLast, keyDiffers := differingSpan(r.Key, put.Key); keyDiffers {
		return !differs && keyFirst == keyLast
	}
	const sameByChance = 4 // bytes at the start of the other page
	valueAt := r.Stored.Offset + int64(len(r.Stored.Key)+bytes.LastIndex(r.Stored.Value, r.Value))
	startsPage := r.Stored.Offset >= 0 && (valueAt+int64(first))%smallestPage < sameByChance
	return differs && (first == last || startsPage)
}

// differingSpan returns the first and the last place at which two slices of one length differ.
func differingSpan(a, b []byte) (first, last int, differs bool) {
	for i := range a {
		if a[i] == b[i] {
			continue
		}
		if !differs {
			first = i
		}
		last, differs = i, true
	}
	return first, last, differs
}
