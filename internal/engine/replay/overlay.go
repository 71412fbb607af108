package replay

import (
	"bytes"
	"context"
	"maps"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// overlay is the key store under etcd's applier. etcd's own would need a
// writable copy of the whole db and an index of every revision. This one holds
// the newest state of the keys in play, and spools what is written.
type overlay struct {
	mvcc.KV // the applier calls nothing that is not defined below

	live      *btree.BTree[*liveKey]
	values    map[string][]byte // of the live keys whose value matters
	needs     *Needs
	spool     *store.Spool
	lessor    lease.Lessor
	backend   backend.Backend
	revision  int64
	compacted int64
}

func newOverlay(base *store.Store, needs *Needs) *overlay {
	return &overlay{live: needs.index(), values: maps.Clone(needs.values), needs: needs, revision: base.Revision, compacted: base.Compacted}
}

func (o *overlay) Rev() int64      { return o.revision }
func (o *overlay) FirstRev() int64 { return o.compacted }

func (o *overlay) Read(mvcc.ReadTxMode, *traceutil.Trace) mvcc.TxnRead { return &txn{overlay: o} }

// Write holds the backend's lock, as etcd's does: the lessor relies on it.
func (o *overlay) Write(*traceutil.Trace) mvcc.TxnWrite {
	o.backend.BatchTx().LockInsideApply()
	return &txn{overlay: o, locked: true}
}

// Range reads the newest state. Reads of older revisions change nothing, and
// are not replayed.
func (o *overlay) Range(_ context.Context, key, end []byte, _ mvcc.RangeOptions) (*mvcc.RangeResult, error) {
	var kvs []*mvccpb.KeyValue
	for _, k := range o.find(key, end) {
		kvs = append(kvs, k.keyValue([]byte(k.name), o.values[k.name]))
	}
	return &mvcc.RangeResult{KVs: kvs, Count: len(kvs), Rev: o.revision}, nil
}

func (k *liveKey) keyValue(key, value []byte) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{Key: key, Value: value, CreateRevision: k.created, ModRevision: k.modified, Version: k.version, Lease: k.lease}
}

// find follows mvcc: a nil end means one key, and an empty one no upper end.
func (o *overlay) find(key, end []byte) (found []*liveKey) {
	first := &liveKey{name: string(key)}
	collect := func(k *liveKey) bool {
		found = append(found, k)
		return true
	}
	switch {
	case end == nil:
		if k, exists := o.live.Get(first); exists {
			collect(k)
		}
	case len(end) == 0:
		o.live.AscendGreaterOrEqual(first, collect)
	default:
		o.live.AscendRange(first, &liveKey{name: string(end)}, collect)
	}
	return found
}

func (o *overlay) Compact(_ *traceutil.Trace, revision int64) (<-chan struct{}, error) {
	switch {
	case revision <= o.compacted:
		return nil, mvcc.ErrCompacted
	case revision > o.revision:
		return nil, mvcc.ErrFutureRev
	}
	o.compacted = revision
	return nil, nil
}

// txn makes one revision if it changes anything.
type txn struct {
	*overlay
	// changes has a nil for each change, since the applier only counts them.
	changes []*mvccpb.KeyValue
	locked  bool
}

func (t *txn) Changes() []*mvccpb.KeyValue { return t.changes }

func (t *txn) End() {
	if len(t.changes) > 0 {
		t.revision++
	}
	if t.locked {
		t.backend.BatchTx().Unlock()
	}
}

// record spools a change to a key, and moves the key to its new lease.
func (t *txn) record(name string, kv *mvccpb.KeyValue, deleted bool) {
	t.spool.Add(db.Revision{Main: t.revision + 1, Sub: int64(len(t.changes))}, deleted, kv)
	t.changes = append(t.changes, nil)
	item := lease.LeaseItem{Key: name}
	// Either call fails only for a lease that is not in play, which no entry asks about.
	if old := t.lessor.GetLease(item); old != lease.NoLease {
		_ = t.lessor.Detach(old, []lease.LeaseItem{item})
	}
	if kv.Lease != 0 {
		_ = t.lessor.Attach(lease.LeaseID(kv.Lease), []lease.LeaseItem{item})
	}
}

func (t *txn) Put(key, value []byte, id lease.LeaseID) int64 {
	next := t.revision + 1
	k := &liveKey{name: string(key), created: next, modified: next, version: 1, lease: int64(id)}
	if old, existed := t.live.ReplaceOrInsert(k); existed {
		k.created, k.version = old.created, old.version+1
	}
	if t.needs.valued.Has(key) {
		t.values[k.name] = bytes.Clone(value) // it may alias the entry
	}
	t.record(k.name, k.keyValue(key, value), false)
	return next
}

func (t *txn) DeleteRange(key, end []byte) (deleted, revision int64) {
	var tombstone mvccpb.KeyValue
	for _, k := range t.find(key, end) {
		t.live.Delete(k)
		delete(t.values, k.name)
		tombstone.Key = append(tombstone.Key[:0], k.name...)
		t.record(k.name, &tombstone, true)
		deleted++
	}
	return deleted, t.revision + int64(min(len(t.changes), 1))
}
