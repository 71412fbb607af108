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
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A member may have skipped a write long ago, or have an old value that changed on disk.
// Its own log no longer shows that. Another member does: after the same entry, all must
// hold the same keys.

// vote rejects the dbs that a majority outvotes, and with no majority, doubts them all.
func (x *examiner) vote(ctx context.Context, bases []*Base) error {
	candidates := votersOf(bases)
	if len(candidates) < 2 {
		return nil
	}
	var voters []*Base
	var states []*store.Store
	var ballots []plan.Ballot
	for _, b := range candidates {
		state, err := x.replayTail(ctx, b, b.Reach, replay.Options{Preview: true})
		if err != nil {
			return err
		}
		if len(state.Caveats) > 0 { // it may differ only for the replay's own rules
			continue
		}
		live, err := liveSums(ctx, state.Store)
		if err != nil {
			return err
		}
		voters, states = append(voters, b), append(states, state.Store)
		ballots = append(ballots, plan.Ballot{Member: b.Source.Identity().MemberID, Digest: digestOf(live, state.Revision)})
	}
	outvoted, isSplit := plan.Vote(ballots)
	if isSplit {
		return x.doubtAll(ctx, bases, voters, states)
	}
	for _, i := range outvoted {
		err := x.eachBaseOf(ctx, voters[i].Source, bases, func(b *Base) {
			b.IsOutvoted = true
			b.RejectReason = "it is outvoted: its keys differ from those of the majority of the members"
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *examiner) doubtAll(ctx context.Context, bases, voters []*Base, states []*store.Store) error {
	differing, err := differingKeys(ctx, states)
	if err != nil {
		return err
	}
	var names []string
	for _, b := range voters {
		names = append(names, b.Source.Label)
	}
	for _, voter := range voters {
		doubt := loss.Loss{
			Code:         loss.MembersDiverge,
			Message:      fmt.Sprintf("%s hold different keys after the same entry, and no majority shows which is right; this takes those of %s", text.List(names, 5), voter.Source.Label),
			DoubtfulKeys: differing,
		}
		if err := x.eachBaseOf(ctx, voter.Source, bases, func(b *Base) { b.Doubts = append(b.Doubts, doubt) }); err != nil {
			return err
		}
	}
	return nil
}

// eachBaseOf marks all the dbs of a source, since going back in time may take an older one.
func (x *examiner) eachBaseOf(ctx context.Context, s *evidence.Source, bases []*Base, mark func(*Base)) error {
	for _, b := range bases {
		if b.Source != s {
			continue
		}
		if err := x.examine(ctx, b, bases); err != nil {
			return err
		}
		mark(b)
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
