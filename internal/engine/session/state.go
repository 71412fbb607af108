package session

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// replayTail is the one way in which a base's tail is applied.
func (x *examiner) replayTail(ctx context.Context, b *Base, end uint64, options replay.Options) (*replay.Result, error) {
	if b == nil {
		return nil, ErrNoBase
	}
	options.Loaded = b.needs
	return x.witness(b.version).Replay(ctx, b.Store, b.Index, end, options)
}

// State applies the tail to the base. Its password hashes use the lowest bcrypt cost, so
// never write the authUsers bucket from this result.
func (v *View) State(ctx context.Context) (*replay.Result, error) {
	return v.withDeltas(v.replayTail(ctx, v.Base, v.End, replay.Options{Preview: true}))
}

// StateToWrite is State with passwords hashed at their full cost.
func (v *View) StateToWrite(ctx context.Context) (*replay.Result, error) {
	return v.withDeltas(v.replayTail(ctx, v.Base, v.End, replay.Options{}))
}

// StateSeeing is State for a caller that wants the base's records too. For a Shallow view,
// one read of the db then serves both.
func (v *View) StateSeeing(ctx context.Context, see func(*db.Record)) (*replay.Result, error) {
	base := *v.Base
	var err error
	if base.needs, err = replay.Survey(ctx, v.Log.Between(base.Index, v.End)); err != nil {
		return nil, err
	}
	err = base.Store.Scan(ctx, func(r *db.Record) error {
		see(r)
		return base.needs.Load(r)
	})
	if err != nil {
		return nil, err
	}
	return v.withDeltas(v.replayTail(ctx, &base, v.End, replay.Options{Preview: true}))
}

// Observe makes sure that the Observer has seen exactly the records of state.
func (v *View) Observe(ctx context.Context, state *replay.Result) error {
	rest, observer := state.Store, v.options.Observer
	if v.observed == v.Base && state.Compacted == v.Base.Store.Compacted {
		rest = store.Empty().With(state.Added)
	} else {
		observer.Start(state.Compacted)
	}
	v.observed, v.isObserverFed = nil, true // a second call starts over
	return rest.Scan(ctx, func(r *db.Record) error {
		observer.Visit(r)
		return nil
	})
}

// Records indexes the view's state. It goes on from the index of the db's check, if that was kept.
func (v *View) Records(ctx context.Context, state *replay.Result) (*index.Records, error) {
	records, isKept := v.keptIndexes[v.Base.Store]
	if !isKept {
		return index.ReadRecords(ctx, state.Store, v.Scratch())
	}
	delete(v.keptIndexes, v.Base.Store)
	return records, records.AddAll(ctx, store.Empty().With(state.Added))
}

// ObserveAfresh makes the next Observe start over, for an Observer whose question has changed.
func (v *View) ObserveAfresh() { v.observed = nil }

// Prefixes returns where Kubernetes' objects lie, in the newest keys and in any older db.
func (v *View) Prefixes(ctx context.Context) (kube.Prefixes, error) {
	signs, err := v.Signs(ctx)
	for _, b := range v.Bases {
		if b.RejectReason == "" {
			signs.Prefixes.Add(b.signs.Prefixes)
		}
	}
	return signs.Prefixes, err
}

// Signs returns what the keys show of who installed the cluster.
func (v *View) Signs(ctx context.Context) (signs kube.Signs, err error) {
	entries := v.Log.Between(0, v.Log.Last())
	if v.Base != nil {
		signs, entries = v.Base.signs, v.Log.Between(v.Base.Index, v.End)
		signs.Prefixes = signs.Prefixes.Clone()
	}
	err = entries(ctx, wal.Kinds(wal.Put, wal.Txn), func(e *wal.Entry) error {
		request.Ops(e, func(op request.Op) {
			if op.Verb == request.Put {
				signs.See(op.Key, op.Value)
			}
		})
		return nil
	})
	return signs, err
}
