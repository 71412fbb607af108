package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// refill makes lost revisions again: it winds the db back to before them,
// replays the log, and takes the result if it also makes every record that
// survives.
func (s *salvager) refill(ctx context.Context) error {
	if len(s.gaps) == 0 || s.floats || s.Log.TermAt(s.Index) == 0 {
		return nil
	}
	aligned, err := s.alignStore(ctx, s.Store, s.Index)
	if err != nil {
		return err
	}
	const attempts = 3
	tried := 0
	for i, gap := range s.gaps {
		from, found := aligned.lastAnchor(gap.After.Main)
		if !found || tried == attempts {
			continue
		}
		tried++
		made, err := s.remake(ctx, from)
		if err != nil {
			return err
		}
		if made == nil {
			continue
		}
		// Surviving records after a gap vouch for it. After the last there are none.
		last, unwitnessed := made.Revision, false
		if s.endIsOpen() {
			guessed, err := s.guessedLeases(ctx, from.index-1, s.Index)
			if err != nil {
				return err
			}
			last, unwitnessed = 0, len(guessed) > 0 || len(made.Caveats) > 0 || aligned.guarded && made.authChanged
		}
		if from.revision <= s.Store.Compacted && from.revision > 2 || i > 0 || unwitnessed {
			s.doubt(Loss{
				Code: "refill-uncertain", FirstRevision: from.revision, LastRevision: last,
				Message: text.Range("revision", from.revision, made.Revision) + " came back from the log, but on a state that is not known in full: versions, or the outcome of a request, may differ from what was served",
			})
		}
		s.Store, s.gaps = s.Store.With(made.Added), s.gaps[:i]
		s.note("lost records made again from the log, from entry %d on", from.index)
		break
	}
	return nil
}

// remake replays from an anchor. If the records disagree, the lost ones may have
// been the only ones to name a lease that was revoked later.
func (s *salvager) remake(ctx context.Context, from anchor) (*remade, error) {
	guessed, err := s.guessedLeases(ctx, from.index-1, s.Index)
	if err != nil {
		return nil, err
	}
	// Each try is a replay: none of them, all, and then the first few one by one.
	const singly = 4
	tries := [][]int64{nil}
	if len(guessed) > 1 {
		tries = append(tries, guessed)
	}
	for _, leases := range slices.AppendSeq(tries, slices.Chunk(guessed[:min(len(guessed), singly)], 1)) {
		start := s.Store.Clone()
		for _, id := range leases {
			store.PutLease(start.Buckets, db.Lease{ID: id, TTL: unknownTTL})
		}
		if made, err := s.replayFrom(ctx, start, from, s.Index, nil); err != nil || made != nil && made.Revision >= s.Store.Revision {
			return made, err
		}
	}
	return nil, nil
}

type remade struct {
	*replay.Result
	authChanged bool
}

// replayFrom replays from an anchor to the entry that a store has applied last.
// It returns nil unless the replay agrees with the store's records.
func (t *View) replayFrom(ctx context.Context, s *store.Store, from anchor, upTo uint64, onEffect func(replay.Effect) error) (*remade, error) {
	authChanged, err := t.hasAny(ctx, from.index-1, upTo, wal.Kinds(wal.Auth))
	if err != nil {
		return nil, err
	}
	made, err := t.rewindAndReplay(ctx, s, from, upTo, onEffect)
	if err != nil {
		return nil, err
	}
	differing, _, err := differences(ctx, s, made.Added, from.revision-1)
	if err != nil || len(differing) > 0 {
		return nil, err
	}
	return &remade{made, authChanged}, nil
}

func (t *View) rewindAndReplay(ctx context.Context, s *store.Store, from anchor, upTo uint64, onEffect func(replay.Effect) error) (*replay.Result, error) {
	before := s.UpTo(from.revision - 1)
	before.Compacted = 0
	if err := t.rewindBuckets(ctx, before, s, from.index-1, upTo); err != nil {
		return nil, err
	}
	if err := t.rewindAuthRevision(ctx, before.Buckets, from.index); err != nil {
		return nil, err
	}
	return t.replay(ctx, before, from.index-1, upTo, replay.Options{Preview: true, OnEffect: onEffect})
}
