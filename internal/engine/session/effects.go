package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Effect is what an entry did.
type Effect struct {
	replay.Effect
	// Inferred means that it comes from pairing records with entries, and not from
	// a replay.
	Inferred bool `json:"inferred,omitempty"`
}

// Effects returns what the entries did, in order, as far as that can be known.
// Where the log holds the cluster's whole life, it also returns every record
// ever made, compacted or not.
func (t *View) Effects(ctx context.Context) (effects []Effect, everything *store.Store, err error) {
	if t.Base == nil {
		return nil, nil, nil
	}
	collect := func(e replay.Effect) error {
		effects = append(effects, Effect{Effect: e})
		return nil
	}
	replays, err := t.isReplayable(ctx)
	if err != nil {
		return nil, nil, err
	}
	if replays && t.born && !t.wasForced && t.Log.Covers(0, t.End) {
		all, err := t.replay(ctx, store.Empty(), 0, t.End, replay.Options{Preview: true, OnEffect: collect})
		if err != nil {
			return nil, nil, err
		}
		differing, _, err := differences(ctx, t.Base.Store, all.Added, 0)
		if err != nil || len(differing) == 0 {
			return effects, all.Store, err
		}
	}
	if replays {
		effects, _, err = t.effectsBefore(ctx, t.Base)
	} else {
		effects, err = t.inferAll(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	_, err = t.replay(ctx, t.Base.Store, t.Base.Index, t.End, replay.Options{Preview: true, Loaded: t.Base.needs, OnEffect: collect})
	return effects, nil, err
}

// maxReplayedPuts bounds the memory of a replay that only explains the past. A
// put of a new key takes most of a kilobyte in it.
const maxReplayedPuts = 600_000

func (t *View) isReplayable(ctx context.Context) (bool, error) {
	puts := 0
	err := t.Log.Between(0, t.Base.Index)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		request.Ops(e, func(op *request.Op) {
			if op.Verb == request.Put {
				puts++
			}
		})
		return nil
	})
	return puts <= maxReplayedPuts, err
}

func (t *View) inferAll(ctx context.Context) ([]Effect, error) {
	upTo := min(t.Base.Index, t.Log.Last())
	aligned, err := t.alignStore(ctx, t.Base.Store, upTo)
	if err != nil {
		return nil, err
	}
	return t.infer(ctx, t.Base.Store, aligned, upTo)
}

// EffectOf finds an entry's effect among those that Effects returned.
func EffectOf(effects []Effect, index uint64) (Effect, bool) {
	if i, found := slices.BinarySearchFunc(effects, index, func(e Effect, index uint64) int { return cmp.Compare(e.Index, index) }); found {
		return effects[i], true
	}
	return Effect{}, false
}

// effectsBefore works out the effects of entries that a base has applied. From
// the returned index on, they come from a replay that agrees with the base.
func (t *View) effectsBefore(ctx context.Context, b *Base) (effects []Effect, exactFrom uint64, err error) {
	upTo := min(b.Index, t.Log.Last())
	aligned, err := t.alignStore(ctx, b.Store, upTo)
	if err != nil {
		return nil, 0, err
	}
	exactFrom = b.Index + 1
	for i, s := range aligned.stamps {
		from, ok := anchor{}, s.Main > b.Store.Compacted && upTo == b.Index
		if ok {
			from, ok = aligned.anchorAt(i)
		}
		if !ok {
			continue
		}
		made, err := t.replayFrom(ctx, b.Store, from, upTo, func(e replay.Effect) error {
			effects = append(effects, Effect{Effect: e})
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
		if exactFrom = from.index; made == nil {
			effects, exactFrom = nil, b.Index+1
		}
		break
	}
	earlier, err := t.infer(ctx, b.Store, aligned, min(upTo, exactFrom-1))
	return append(earlier, effects...), exactFrom, err
}

// deletion is a revision that puts nothing, by its first key.
type deletion struct {
	revision int64
	key      []byte
	lease    int64
	after    uint64 // the entry of the last known revision before it
}

func (d *deletion) mayBeBy(e *wal.Entry) (deletes bool) {
	request.Ops(e, func(op *request.Op) {
		deletes = deletes || op.Verb == request.Delete && op.Covers(d.key) || op.Verb == request.Revoke && op.Lease == d.lease
	})
	return deletes
}

func inferred(revision int64, index uint64) Effect {
	return Effect{replay.Effect{Index: index, Revision: revision}, true}
}

// infer takes the pairing's word for puts. A revision that only deletes goes to
// the first entry after the revision before it that can have deleted its key.
func (t *View) infer(ctx context.Context, s *store.Store, aligned *alignment, upTo uint64) (effects []Effect, err error) {
	made := map[int64]uint64{}
	for _, stamp := range aligned.stamps {
		if stamp.put >= 0 && made[stamp.Main] == 0 && aligned.all[stamp.put].index <= upTo {
			made[stamp.Main] = aligned.all[stamp.put].index
			effects = append(effects, inferred(stamp.Main, made[stamp.Main]))
		}
	}
	if len(effects) == 0 {
		return nil, nil
	}
	pending, err := deletionsOf(ctx, s, made)
	if err != nil {
		return nil, err
	}
	paired := slices.Clone(effects)
	if len(pending) > 0 && pending[0].revision == s.Compacted {
		index, err := t.findCompacted(ctx, pending[0], paired, upTo)
		if err != nil {
			return nil, err
		}
		if index != 0 {
			effects = append(effects, inferred(s.Compacted, index))
		}
		for i := range pending {
			pending[i].after = max(pending[i].after, index)
		}
		pending = pending[1:]
	}
	err = t.Log.Between(paired[0].Index, upTo)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		for ; len(paired) > 0 && paired[0].Index <= e.Index; paired = paired[1:] {
			for len(pending) > 0 && pending[0].revision < paired[0].Revision {
				pending = pending[1:]
			}
		}
		if len(pending) > 0 && e.Index > pending[0].after && pending[0].mayBeBy(e) {
			effects, pending = append(effects, inferred(pending[0].revision, e.Index)), pending[1:]
		}
		return nil
	})
	slices.SortFunc(effects, func(a, b Effect) int { return cmp.Compare(a.Index, b.Index) })
	return effects, err
}

// deletionsOf lists the deletions that follow a revision whose entry is known.
func deletionsOf(ctx context.Context, s *store.Store, made map[int64]uint64) (found []deletion, err error) {
	var after uint64
	leases := map[string]int64{}
	err = s.Scan(ctx, func(r *db.Record) error {
		after = max(after, made[r.Main])
		if r.Deleted && r.Sub == 0 && made[r.Main] == 0 && after > 0 && r.Main >= s.Compacted {
			found = append(found, deletion{r.Main, slices.Clone(r.Key), leases[string(r.Key)], after})
		}
		if delete(leases, string(r.Key)); r.Lease != 0 {
			leases[string(r.Key)] = r.Lease
		}
		return nil
	})
	return found, err
}

// findCompacted returns the entry of the deletion at the compaction revision, or
// zero. The key's puts are gone from the db, so the log must say which was last.
func (t *View) findCompacted(ctx context.Context, d deletion, paired []Effect, upTo uint64) (index uint64, err error) {
	if next := slices.IndexFunc(paired, func(e Effect) bool { return e.Revision > d.revision }); next >= 0 {
		upTo = paired[next].Index - 1
	}
	err = t.Log.Between(t.Log.Since(upTo), upTo)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		if index == 0 && e.Index > d.after && d.mayBeBy(e) {
			index = e.Index
		}
		request.Ops(e, func(op *request.Op) {
			if op.Verb == request.Put && op.Covers(d.key) {
				index, d.lease = 0, op.Lease
			}
		})
		return nil
	})
	return index, err
}
