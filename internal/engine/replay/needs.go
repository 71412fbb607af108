package replay

import (
	"context"
	"hash/maphash"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Entries calls visit for each entry of a stretch of log whose kind is in kinds.
type Entries = raftlog.Entries

// Needs is the part of a base that some entries can see or change. Only that
// part is loaded, so a replay costs memory by the log and not by the db.
type Needs struct {
	// named are the hashes of the single keys in play. A collision only loads a key in vain.
	named map[uint64]struct{}
	// filter holds named too. It turns most keys of a large db away at half the cost.
	filter store.Bloom
	ranges request.KeySet
	// valued are the keys whose value matters too.
	valued request.KeySet
	leases map[int64]bool

	live   map[string]*liveKey
	values map[string][]byte
	// hasLeasedKeys means that some key was loaded only for its lease, which it may lose again.
	hasLeasedKeys bool
	changesState  bool
	readsKeys     bool
}

// liveKey is a key's newest state, without its value. A KeyValue would take over twice the room.
type liveKey struct {
	name                              string
	created, modified, version, lease int64
}

var keySeed = maphash.MakeSeed()

// Survey reads the entries for what they will need.
func Survey(ctx context.Context, entries Entries) (*Needs, error) {
	n := &Needs{named: map[uint64]struct{}{}, leases: map[int64]bool{}, live: map[string]*liveKey{}, values: map[string][]byte{}}
	err := entries(ctx, request.StateChanges, func(e *wal.Entry) error {
		n.changesState = true
		n.readsKeys = n.readsKeys || request.KeyWrites.Has(e.Kind())
		request.Ops(e, n.add)
		return nil
	})
	n.filter = store.NewBloom(len(n.named))
	for hash := range n.named {
		n.filter.Add(hash)
	}
	n.ranges.Seal()
	n.valued.Seal()
	return n, err
}

func (n *Needs) add(op request.Op) {
	if op.Lease != 0 {
		n.leases[op.Lease] = true
	}
	if op.Verb != request.Put && op.Verb != request.Delete && op.Verb != request.Compare {
		return
	}
	span := request.Span{Key: op.Key, End: op.End}
	if len(op.End) > 0 {
		n.ranges.Add(span)
	} else {
		n.named[maphash.Bytes(keySeed, op.Key)] = struct{}{}
	}
	if op.KeepsValue || op.ComparesValue {
		n.valued.Add(span)
	}
}

// Load takes in the base's records, in order.
func (n *Needs) Load(r *db.Record) error {
	if !n.readsKeys || len(r.Key) == 0 {
		return nil
	}
	isInPlay := n.isNamed(r.Key) || n.ranges.Has(r.Key)
	switch {
	case isInPlay && !r.Deleted:
		n.keep(r)
	case r.Lease != 0 && n.leases[r.Lease] && !r.Deleted:
		n.hasLeasedKeys = true
		n.keep(r)
	case isInPlay || n.hasLeasedKeys:
		delete(n.live, string(r.Key))
		delete(n.values, string(r.Key))
	}
	return nil
}

func (n *Needs) isNamed(key []byte) bool {
	hash := maphash.Bytes(keySeed, key)
	if !n.filter.MayHave(hash) {
		return false
	}
	_, isNamed := n.named[hash]
	return isNamed
}

func (n *Needs) keep(r *db.Record) {
	k := n.live[string(r.Key)]
	if k == nil {
		k = &liveKey{name: string(r.Key)}
		n.live[k.name] = k
	}
	k.created, k.modified, k.version, k.lease = r.CreateRevision, r.Main, r.Version, r.Lease
	if n.valued.Has(r.Key) {
		n.values[k.name] = append(n.values[k.name][:0], r.Value...)
	}
}

// index returns the loaded keys in order. A replay replaces items and never
// changes one, so the same Needs can serve again.
func (n *Needs) index() *btree.BTree[*liveKey] {
	const degree = 32 // as in etcd's own index
	tree := btree.New(degree, func(a, b *liveKey) bool { return a.name < b.name })
	for _, k := range n.live {
		tree.ReplaceOrInsert(k)
	}
	return tree
}
