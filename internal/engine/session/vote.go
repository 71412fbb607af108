package session

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A member may have skipped a write long ago, or have an old value that changed on disk.
// Its own log no longer shows that. Another member does: after the same entry, all must
// hold the same keys.

// vote rejects the dbs that a majority outvotes, and with no majority, doubts them all.
func (x *examiner) vote(ctx context.Context, bases []*Base) error {
	voters := votersOf(bases)
	if len(voters) < 2 {
		return nil
	}
	states := make([]*store.Store, len(voters))
	digests := make([]uint64, len(voters))
	for i, b := range voters {
		state, err := x.replayTail(ctx, b, b.Reach, replay.Options{Preview: true})
		if err != nil || len(state.Caveats) > 0 { // then a longer tail may differ for the replay's own rules
			return err
		}
		live, err := liveSums(ctx, state.Store)
		if err != nil {
			return err
		}
		states[i], digests[i] = state.Store, digestOf(live, state.Revision)
	}
	outvoted, isSplit := plan.Vote(digests)
	for _, i := range outvoted {
		voters[i].IsOutvoted = true
		voters[i].RejectReason = fmt.Sprintf("it is outvoted: its keys differ from those of the majority, %d of the %d sources", len(voters)-len(outvoted), len(voters))
	}
	if !isSplit {
		return nil
	}
	differing, err := differingKeys(ctx, states)
	if err != nil {
		return err
	}
	var names []string
	for _, b := range voters {
		names = append(names, b.Source.Label)
	}
	for _, b := range voters {
		b.Doubts = append(b.Doubts, loss.Loss{
			Code:         loss.MembersDiverge,
			Message:      fmt.Sprintf("%s hold different keys after the same entry, and no majority shows which is right; this takes those of %s", text.List(names, 5), b.Source.Label),
			DoubtfulKeys: differing,
		})
	}
	return nil
}

// votersOf returns one base of each source that reaches as far as the best. A db that
// contradicts its own log has no vote.
func votersOf(bases []*Base) (voters []*Base) {
	best := bestOf(bases)
	for _, b := range bases {
		if best == nil || !b.isExamined || b.File == nil || !b.IsSettled(best.Reach) {
			continue
		}
		if !slices.ContainsFunc(voters, func(other *Base) bool { return other.Source == b.Source }) {
			voters = append(voters, b)
		}
	}
	return voters
}

var digestSeed = maphash.MakeSeed()

// liveSums returns a checksum of each live key. Their history is left out, since it depends
// on how far each member has compacted.
func liveSums(ctx context.Context, s *store.Store) (map[uint64]uint32, error) {
	live := map[uint64]uint32{}
	return live, s.Scan(ctx, func(r *db.Record) error {
		if match.IsPut(r) {
			live[match.KeyHash(r.Key)] = store.Sum(r.Stored.Value)
		} else {
			delete(live, match.KeyHash(r.Key))
		}
		return nil
	})
}

func digestOf(live map[uint64]uint32, revision int64) uint64 {
	digest := uint64(revision)
	for key, sum := range live {
		digest += maphash.Comparable(digestSeed, [2]uint64{key, uint64(sum)})
	}
	return digest
}

// differingKeys names the keys that are not the same in all states.
func differingKeys(ctx context.Context, states []*store.Store) (names []string, err error) {
	lives := make([]map[uint64]uint32, len(states))
	for i, s := range states {
		if lives[i], err = liveSums(ctx, s); err != nil {
			return nil, err
		}
	}
	found := map[string]bool{}
	for _, s := range states {
		err := s.Scan(ctx, func(r *db.Record) error {
			key := match.KeyHash(r.Key)
			if slices.ContainsFunc(lives, func(live map[uint64]uint32) bool { return live[key] != lives[0][key] }) {
				found[text.Escape(r.Key)] = true
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(found)), nil
}
