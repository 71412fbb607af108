package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ErrMixed means that the sources are not one history of one cluster.
var ErrMixed = errors.New("the sources do not belong together")

func mixed(format string, args ...any) error {
	return fmt.Errorf("%w: %s. Name only one side", ErrMixed, fmt.Sprintf(format, args...))
}

// Freshness is where a log ends.
type Freshness struct{ Term, Index uint64 }

// Compare is raft's rule: the higher last term wins, and then the longer log.
func (f Freshness) Compare(other Freshness) int {
	return cmp.Or(cmp.Compare(f.Term, other.Term), cmp.Compare(f.Index, other.Index))
}

func logFreshness(s *evidence.Source) Freshness {
	index, term := s.Log.Last()
	return Freshness{term, index}
}

// mergeLogs takes the freshest log, and fills its holes from the others.
func mergeLogs(ctx context.Context, sources []*evidence.Source) (*Log, error) {
	logs := slices.DeleteFunc(slices.Clone(sources), func(s *evidence.Source) bool { return s.Log == nil })
	slices.SortStableFunc(logs, func(a, b *evidence.Source) int { return logFreshness(b).Compare(logFreshness(a)) })
	merged := &Log{}
	for i, s := range logs {
		for _, fresher := range logs[:i] {
			if err := sameHistory(ctx, fresher, s); err != nil {
				return nil, err
			}
		}
		merged.fill(s)
	}
	return merged, nil
}

func sameHistory(ctx context.Context, a, b *evidence.Source) error {
	if x, y := a.Identity().ClusterID, b.Identity().ClusterID; x != y && x != 0 && y != 0 {
		return mixed("%s is of cluster %s and %s of cluster %s", a.Label, x, b.Label, y)
	}
	for _, x := range a.Log.Runs() {
		for _, y := range b.Log.Runs() {
			first, last := max(x.First, y.First), min(x.Last, y.Last)
			var err error
			switch {
			case first > last:
			case x.Term == y.Term:
				err = sameEntries(ctx, a, b, first, last)
			case first <= b.Log.State.Commit:
				// The fresher log must hold all that the other has committed.
				err = mixed("their histories forked: entry %d has term %d in %s, but was committed with term %d in %s, so one side was reset or restored", first, x.Term, a.Label, y.Term, b.Label)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// sameEntries compares entries of one term: --force-new-cluster writes entries
// of its own under the old leader's term.
func sameEntries(ctx context.Context, a, b *evidence.Source, first, last uint64) error {
	const batch = 1 << 16
	for ; first <= last; first += batch {
		var sums []uint32
		upTo := min(last, first+batch-1)
		err := a.Log.Entries(ctx, first, upTo, wal.AllKinds, func(e *wal.Entry) error {
			sums = append(sums, store.Sum(e.Data))
			return nil
		})
		if err == nil {
			err = b.Log.Entries(ctx, first, upTo, wal.AllKinds, func(e *wal.Entry) error {
				if sums[e.Index-first] != store.Sum(e.Data) {
					return mixed("their histories forked: entry %d of term %d differs between %s and %s, so one side was reset or restored", e.Index, e.Term, a.Label, b.Label)
				}
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compareDBs holds the last revisions of one db against a later one. It returns
// how many are the same, or the evidence of a fork.
func compareDBs(older, newer *Base) (same int, fork string) {
	oldRevision, oldOK := older.Tree.LastRevision()
	newRevision, newOK := newer.Tree.LastRevision()
	if !oldOK || !newOK {
		return 0, ""
	}
	if oldRevision > newRevision {
		return 0, fmt.Sprintf("%s is at revision %d with index %d, but %s at the lower revision %d with index %d",
			older.Name(), oldRevision, older.Index, newer.Name(), newRevision, newer.Index)
	}
	const sample = 8
	var differing []int64
	for main := oldRevision; main > max(oldRevision-sample, 1); main-- {
		x, inOld := older.Tree.Find(db.Revision{Main: main})
		y, inNew := newer.Tree.Find(db.Revision{Main: main})
		switch {
		case !inOld || !inNew:
		case bytes.Equal(x.Stored.Value, y.Stored.Value):
			same++
		case len(x.Stored.Value) != len(y.Stored.Value) || !bytes.Equal(x.Key, y.Key):
			differing = append(differing, main, main) // rot keeps the size, and seldom hits the key
		default:
			differing = append(differing, main)
		}
	}
	if len(differing) > 1 {
		return 0, fmt.Sprintf("revision %d differs between %s and %s", differing[0], older.Name(), newer.Name())
	}
	return same, ""
}
