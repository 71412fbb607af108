package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// maxReplayedPuts bounds the memory of a replay that only explains the past. A
// put of a new key takes most of a kilobyte in it.
const maxReplayedPuts = 600_000

// Effect is what an entry did.
type Effect struct {
	replay.Effect
	// Inferred means that it comes from pairing records with entries, and not from
	// a replay.
	Inferred bool `json:"inferred,omitempty"`
}

// EffectOf finds an entry's effect among those that Effects returned.
func EffectOf(effects []Effect, index uint64) (Effect, bool) {
	i, found := slices.BinarySearchFunc(effects, index, func(e Effect, index uint64) int { return cmp.Compare(e.Index, index) })
	if !found {
		return Effect{}, false
	}
	return effects[i], true
}

// collecting returns options for a replay that appends each effect to a list.
func collecting(effects *[]Effect) replay.Options {
	return replay.Options{Preview: true, OnEffect: func(e replay.Effect) error {
		*effects = append(*effects, Effect{Effect: e})
		return nil
	}}
}

// Effects returns what the entries did, in order, as far as that can be known.
// Where the log holds the cluster's whole life, it also returns every record
// ever made, compacted or not.
func (v *View) Effects(ctx context.Context) (effects []Effect, everything *store.Store, err error) {
	if v.Base == nil {
		return nil, nil, nil
	}
	isAffordable, err := v.isReplayAffordable(ctx)
	if err != nil {
		return nil, nil, err
	}
	if isAffordable && v.origin.IsComplete && !v.origin.WasForced && v.Log.Covers(0, v.End) {
		all, err := v.witness(v.Version).Replay(ctx, store.Empty(), 0, v.End, collecting(&effects))
		if err != nil {
			return nil, nil, err
		}
		differing, _, err := replay.Differences(ctx, v.Base.Store, all.Added, 0)
		if err != nil || len(differing) == 0 {
			return effects, all.Store, err
		}
	}
	if effects, _, err = v.effectsBefore(ctx, v.Base, isAffordable); err != nil {
		return nil, nil, err
	}
	_, err = v.replayTail(ctx, v.Base, v.End, collecting(&effects))
	return effects, nil, err
}

func (v *View) isReplayAffordable(ctx context.Context) (bool, error) {
	puts := 0
	err := v.Log.Between(0, v.Base.Index)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		request.Ops(e, func(op request.Op) {
			if op.Verb == request.Put {
				puts++
			}
		})
		return nil
	})
	return puts <= maxReplayedPuts, err
}

// effectsBefore works out the effects of the entries that a base has applied. From the
// returned index on, they come from a replay that agrees with the base. Before it, and
// without mayReplay, they are inferred.
func (v *View) effectsBefore(ctx context.Context, b *Base, mayReplay bool) (effects []Effect, exactFrom uint64, err error) {
	upTo := min(b.Index, v.Log.Last())
	aligned, err := match.AlignStore(ctx, b.Store, v.Log, upTo)
	if err != nil {
		return nil, 0, err
	}
	exactFrom = b.Index + 1
	var replayed []Effect
	if from, found := aligned.FirstPointAbove(b.Store.Compacted); found && mayReplay && upTo == b.Index {
		if replayed, err = v.replayAgain(ctx, b, aligned, from); err != nil {
			return nil, 0, err
		}
		if replayed != nil {
			exactFrom = from.Index
		}
	}
	points, err := aligned.Infer(ctx, b.Store, v.Log, min(upTo, exactFrom-1))
	for _, p := range points {
		effects = append(effects, Effect{replay.Effect{Index: p.Index, Revision: p.Revision}, true})
	}
	return append(effects, replayed...), exactFrom, err
}

// replayAgain takes a base back to just before a put, and replays from there. It returns
// nil unless that makes the base's own records.
func (v *View) replayAgain(ctx context.Context, b *Base, aligned *match.Alignment, put match.Point) (effects []Effect, err error) {
	before := match.Point{Revision: put.Revision - 1, Index: put.Index - 1}
	start, _, err := rewind.Store(ctx, b.Store, &aligned.Journal, b.Index, before)
	if err != nil {
		return nil, err
	}
	start.Compacted = 0
	if err := rewind.Auth(ctx, start.Buckets, v.Log, put.Index); err != nil {
		return nil, err
	}
	made, err := v.witness(b.version).Replay(ctx, start, before.Index, b.Index, collecting(&effects))
	if err != nil {
		return nil, err
	}
	differing, _, err := replay.Differences(ctx, b.Store, made.Added, before.Revision)
	if len(differing) > 0 {
		return nil, err
	}
	return effects, err
}
