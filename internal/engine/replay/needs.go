package replay

import (
	"bytes"
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Entries calls visit for each entry of a stretch of log whose kind is in kinds.
type Entries = raftlog.Entries

// Needs is the part of a base that some entries can see or change. Only that
// part is loaded, so a replay costs memory by the log and not by the db.
type Needs struct {
	keys, values request.KeySet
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
				n.keys.Add(request.Span{Key: op.Key, End: op.End})
			}
			if op.KeepsValue || op.ComparesValue {
				n.values.Add(request.Span{Key: op.Key, End: op.End})
			}
		})
		return nil
	})
	n.keys.Seal()
	n.values.Seal()
	return n, err
}

// Load takes in the base's records, in order.
func (n *Needs) Load(r *db.Record) error {
	if !n.readsKeys || len(r.Key) == 0 {
		return nil
	}
	kv := n.live[string(r.Key)]
	if r.Deleted || !n.leases[r.Lease] && !n.keys.Has(r.Key) {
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
	if n.values.Has(r.Key) {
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
