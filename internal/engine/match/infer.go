package match

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Infer returns the entry up to an index that probably made each revision of a store,
// in order. It takes the pairing's word for puts. A revision that only deletes goes
// to the first entry, after that of the revision before it, that can have deleted
// its key.
func (a *Alignment) Infer(ctx context.Context, s *store.Store, log *raftlog.Log, upTo uint64) ([]Point, error) {
	puts := a.pairedRevisions(upTo)
	if len(puts) == 0 {
		return nil, nil
	}
	pending, err := deletionsOf(ctx, s, puts)
	if err != nil {
		return nil, err
	}
	points := slices.Clone(puts)
	if len(pending) > 0 && pending[0].revision == s.Compacted {
		index, err := findCompacted(ctx, log, pending[0], puts, upTo)
		if err != nil {
			return nil, err
		}
		if index != 0 {
			points = append(points, Point{s.Compacted, index})
		}
		pending = pending[1:]
		for i := range pending {
			pending[i].after = max(pending[i].after, index)
		}
	}
	err = log.Between(puts[0].Index, upTo)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		for ; len(puts) > 0 && puts[0].Index <= e.Index; puts = puts[1:] {
			for len(pending) > 0 && pending[0].revision < puts[0].Revision { // its entry was not found
				pending = pending[1:]
			}
		}
		if len(pending) > 0 && e.Index > pending[0].after && pending[0].mayBeBy(e) {
			points = append(points, Point{pending[0].revision, e.Index})
			pending = pending[1:]
		}
		return nil
	})
	slices.SortFunc(points, func(a, b Point) int { return cmp.Compare(a.Index, b.Index) })
	return points, err
}

func (a *Alignment) pairedRevisions(upTo uint64) (points []Point) {
	for i, r := range a.Records {
		put := a.PutOf(i)
		isNew := len(points) == 0 || points[len(points)-1].Revision != r.Main
		if put != nil && put.Index <= upTo && isNew {
			points = append(points, Point{r.Main, put.Index})
		}
	}
	return points
}

// deletion is a revision that puts nothing, by its first key.
type deletion struct {
	revision int64
	key      []byte
	lease    int64
	after    uint64 // the entry of the last known revision before it
}

func (d *deletion) mayBeBy(e *wal.Entry) (deletes bool) {
	request.Ops(e, func(op request.Op) {
		coversKey := op.Verb == request.Delete && op.Covers(d.key)
		revokesLease := op.Verb == request.Revoke && op.Lease == d.lease
		deletes = deletes || coversKey || revokesLease
	})
	return deletes
}

// deletionsOf lists the deletions that follow a revision whose entry is known.
func deletionsOf(ctx context.Context, s *store.Store, puts []Point) (found []deletion, err error) {
	var known Point
	leases := map[string]int64{}
	err = s.Scan(ctx, func(r *db.Record) error {
		for ; len(puts) > 0 && puts[0].Revision <= r.Main; puts = puts[1:] {
			known = puts[0]
		}
		followsKnown := known.Index > 0 && known.Revision < r.Main
		if r.Deleted && r.Sub == 0 && followsKnown && r.Main >= s.Compacted {
			found = append(found, deletion{r.Main, slices.Clone(r.Key), leases[string(r.Key)], known.Index})
		}
		delete(leases, string(r.Key))
		if r.Lease != 0 {
			leases[string(r.Key)] = r.Lease
		}
		return nil
	})
	return found, err
}

// findCompacted returns the entry of the deletion at the compaction revision, or
// zero. The key's puts are gone from the db, so the log must say which was last.
func findCompacted(ctx context.Context, log *raftlog.Log, d deletion, puts []Point, upTo uint64) (index uint64, err error) {
	if next := slices.IndexFunc(puts, func(p Point) bool { return p.Revision > d.revision }); next >= 0 {
		upTo = puts[next].Index - 1
	}
	err = log.Between(log.Since(upTo), upTo)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		if index == 0 && e.Index > d.after && d.mayBeBy(e) {
			index = e.Index
		}
		request.Ops(e, func(op request.Op) {
			if op.Verb == request.Put && op.Covers(d.key) {
				index, d.lease = 0, op.Lease
			}
		})
		return nil
	})
	return index, err
}
