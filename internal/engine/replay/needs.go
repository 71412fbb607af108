package replay

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Entries calls visit for each entry of a stretch of log whose kind is in kinds.
type Entries func(ctx context.Context, kinds wal.KindSet, visit func(*wal.Entry) error) error

// keySet is a set of keys and ranges.
type keySet struct {
	keys   map[string]struct{}
	ranges []request.Span // disjoint and in order, once sealed
}

func (s *keySet) add(span request.Span) {
	if len(span.End) > 0 {
		s.ranges = append(s.ranges, span.Clone())
		return
	}
	if s.keys == nil {
		s.keys = map[string]struct{}{}
	}
	if _, known := s.keys[string(span.Key)]; !known {
		s.keys[string(span.Key)] = struct{}{}
	}
}

func (s *keySet) seal() {
	slices.SortFunc(s.ranges, func(a, b request.Span) int { return bytes.Compare(a.Key, b.Key) })
	var merged []request.Span
	for _, r := range s.ranges {
		if n := len(merged) - 1; n < 0 || !merged[n].Holds(r.Key) {
			merged = append(merged, r)
		} else if r.IsOpen() || !merged[n].IsOpen() && bytes.Compare(r.End, merged[n].End) > 0 {
			merged[n].End = r.End
		}
	}
	s.ranges = merged
}

func (s *keySet) has(key []byte) bool {
	if _, found := s.keys[string(key)]; found {
		return true
	}
	i := sort.Search(len(s.ranges), func(i int) bool { return bytes.Compare(s.ranges[i].Key, key) > 0 })
	return i > 0 && s.ranges[i-1].Holds(key)
}

// Needs is the part of a base that some entries can see or change. Only that
// part is loaded, so a replay costs memory by the log and not by the db.
type Needs struct {
	keys, values keySet
	leases       map[int64]bool
	live         map[string]*mvccpb.KeyValue
	changesState bool
	readsKeys    bool
}

// Survey reads the entries for what they will need.
func Survey(ctx context.Context, entries Entries) (*Needs, error) {
	n := &Needs{leases: map[int64]bool{}, live: map[string]*mvccpb.KeyValue{}}
	err := entries(ctx, request.StateChanges, func(e *wal.Entry) error {
		n.changesState = true
		n.readsKeys = n.readsKeys || request.KeyWrites.Has(e.Kind())
		request.Ops(e, func(op *request.Op) {
			if op.Lease != 0 {
				n.leases[op.Lease] = true
			}
			if op.Verb == request.Put || op.Verb == request.Delete || op.Verb == request.Compare {
				n.keys.add(request.Span{Key: op.Key, End: op.End})
			}
			if op.KeepsValue || op.ComparesValue {
				n.values.add(request.Span{Key: op.Key, End: op.End})
			}
		})
		return nil
	})
	n.keys.seal()
	n.values.seal()
	return n, err
}

// Load takes in the base's records, in order.
func (n *Needs) Load(r *db.Record) error {
	if !n.readsKeys || len(r.Key) == 0 {
		return nil
	}
	kv := n.live[string(r.Key)]
	if r.Deleted || !n.leases[r.Lease] && !n.keys.has(r.Key) {
		if kv != nil {
			delete(n.live, string(r.Key))
		}
		return nil
	}
	if kv == nil {
		kv = &mvccpb.KeyValue{Key: bytes.Clone(r.Key)}
		n.live[string(r.Key)] = kv
	}
	kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = r.CreateRevision, r.Main, r.Version, r.Lease
	if n.values.has(r.Key) {
		kv.Value = append(kv.Value[:0], r.Value...)
	}
	return nil
}

// index returns the loaded keys in order. A replay replaces items and never
// changes one, so the same Needs can serve again.
func (n *Needs) index() *btree.BTree[*mvccpb.KeyValue] {
	tree := btree.New(32, func(a, b *mvccpb.KeyValue) bool { return bytes.Compare(a.Key, b.Key) < 0 })
	for _, kv := range n.live {
		tree.ReplaceOrInsert(kv)
	}
	return tree
}
