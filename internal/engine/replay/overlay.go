package replay

import (
	"bytes"
	"context"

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

	live      *btree.BTree[*mvccpb.KeyValue]
	needs     *Needs
	spool     *store.Spool
	lessor    lease.Lessor
	backend   backend.Backend
	revision  int64
	compacted int64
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
	kvs := o.find(key, end)
	return &mvcc.RangeResult{KVs: kvs, Count: len(kvs), Rev: o.revision}, nil
}

// find follows mvcc: a nil end means one key, and an empty one no upper end.
func (o *overlay) find(key, end []byte) (kvs []*mvccpb.KeyValue) {
	o.live.AscendGreaterOrEqual(&mvccpb.KeyValue{Key: key}, func(kv *mvccpb.KeyValue) bool {
		within := end == nil && bytes.Equal(kv.Key, key) || end != nil && (len(end) == 0 || bytes.Compare(kv.Key, end) < 0)
		if within {
			kvs = append(kvs, kv)
		}
		return within
	})
	return kvs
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
	changes   []*mvccpb.KeyValue
	locked    bool
	tombstone mvccpb.KeyValue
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

// record notes a put of kv, or its deletion. The applier only counts the changes, so a
// deletion of many keys needs no copy of each.
func (t *txn) record(kv *mvccpb.KeyValue, deleted bool) {
	stored := kv
	if deleted {
		t.tombstone.Key = kv.Key
		stored = &t.tombstone
	}
	t.spool.Add(db.Revision{Main: t.revision + 1, Sub: int64(len(t.changes))}, deleted, stored)
	t.changes = append(t.changes, kv)
	item := []lease.LeaseItem{{Key: string(kv.Key)}}
	// Either call fails only for a lease that is not in play, which no entry asks about.
	if old := t.lessor.GetLease(item[0]); old != lease.NoLease {
		_ = t.lessor.Detach(old, item)
	}
	if stored.Lease != 0 {
		_ = t.lessor.Attach(lease.LeaseID(kv.Lease), item)
	}
}

func (t *txn) Put(key, value []byte, id lease.LeaseID) int64 {
	next := t.revision + 1
	kv := &mvccpb.KeyValue{Key: key, Value: value, CreateRevision: next, ModRevision: next, Version: 1, Lease: int64(id)}
	if old, existed := t.live.ReplaceOrInsert(kv); existed {
		kv.CreateRevision, kv.Version = old.CreateRevision, old.Version+1
	}
	t.record(kv, false)
	if !t.needs.values.Has(key) {
		kv.Value = nil
	}
	return next
}

func (t *txn) DeleteRange(key, end []byte) (deleted, revision int64) {
	for _, kv := range t.find(key, end) {
		t.live.Delete(kv)
		t.record(kv, true)
		deleted++
	}
	return deleted, t.revision + int64(min(len(t.changes), 1))
}
