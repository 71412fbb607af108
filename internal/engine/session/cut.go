package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/sys/option"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// There are two ways to an earlier point. An older base and the log give it exactly, users
// and roles too. Failing that, a later base is taken back through its own history.

// ErrOutOfReach means that no source can give the point in time asked for.
var ErrOutOfReach = errors.New("out of reach")

var olderLeasesWarning = fmt.Sprintf(
	"some leases that have ended since are older than the log: those that a key names are back with %d s to live, and the others are not", rewind.UnknownTTL)

// OnlyCommitted cuts the tail at the last entry that is certainly committed.
func (v *View) OnlyCommitted(ctx context.Context) (*View, error) {
	end := max(v.Committed(), v.Base.Index)
	if end > v.End || v.Deltas != nil && (end == v.End || !v.Deltas.IsEmpty()) { // a watch sees only what is committed
		return v, nil
	}
	return v.endAt(ctx, v.Base, end, plan.AtCommit)
}

// usableBases returns the bases that are not rejected: those without doubts, and the others.
func (v *View) usableBases(ctx context.Context) (sure, doubted []*Base, err error) {
	for _, b := range slices.Concat([]*Base{v.Base}, v.Bases) {
		if b == nil || slices.Contains(sure, b) || slices.Contains(doubted, b) {
			continue
		}
		if err := v.examine(ctx, b, v.Bases); err != nil {
			return nil, nil, err
		}
		switch {
		case b.RejectReason != "":
		case len(b.Doubts) == 0:
			sure = append(sure, b)
		default:
			doubted = append(doubted, b)
		}
	}
	return sure, doubted, nil
}

// AtRevision returns the view that ends with the entry that made a revision.
func (v *View) AtRevision(ctx context.Context, revision int64) (*View, error) {
	sure, doubted, err := v.usableBases(ctx)
	if err != nil {
		return nil, err
	}
	var reached []reach
	for _, bases := range [][]*Base{sure, doubted} {
		for _, b := range bases {
			end, last, err := v.entryOf(ctx, b, revision)
			if err != nil {
				return nil, err
			}
			if end != 0 {
				return v.endAt(ctx, b, end, plan.AtPoint)
			}
			if cut, err := v.inDeltas(ctx, b, revision); cut != nil || err != nil {
				return cut, err
			}
			if tail := v.deltaTails[b]; tail != nil {
				last = max(last, tail.Last)
			}
			reached = append(reached, reach{uint64(max(1, b.Store.Compacted)), uint64(last)})
		}
		for _, b := range bases {
			if b.Store.Compacted <= revision && revision <= b.Store.Revision {
				return v.rewindToRevision(ctx, b, revision)
			}
		}
	}
	return nil, fmt.Errorf("revision %d is %w; the sources reach %s", revision, ErrOutOfReach, listReach("revision", reached))
}

// Through returns the view of a base whose state holds a revision, with all of that base's
// tail and deltas, and that state. So it also holds the revisions that follow.
func (v *View) Through(ctx context.Context, revision int64) (*View, *replay.Result, error) {
	sure, doubted, err := v.usableBases(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, b := range slices.Concat(sure, doubted) {
		if b.Store.Compacted > revision {
			continue
		}
		view, err := v.endAt(ctx, b, b.Reach, plan.AtPoint)
		if err != nil {
			return nil, nil, err
		}
		tail, err := v.DeltasAfter(ctx, b)
		if err != nil {
			return nil, nil, err
		}
		view = view.continuedBy(tail)
		if state, err := view.State(ctx); err != nil || revision <= state.Revision {
			return view, state, err
		}
	}
	return nil, nil, fmt.Errorf("revision %d is %w", revision, ErrOutOfReach)
}

// entryOf replays a base's tail up to a revision. It returns the entry that made that, or
// else zero and the last revision that the base is known to reach.
func (v *View) entryOf(ctx context.Context, b *Base, revision int64) (index uint64, last int64, err error) {
	if b.Store.Compacted <= revision && revision <= b.Store.Revision {
		return 0, b.Store.Revision, nil
	}
	state, err := v.replayTail(ctx, b, b.Reach, replay.Options{Preview: true, OnEffect: func(e replay.Effect) error {
		if e.Revision != revision {
			return nil
		}
		index = e.Index
		return replay.Stop
	}})
	if err != nil {
		return 0, 0, err
	}
	return index, state.Revision, nil
}

// AtIndex returns the view that ends with the given entry.
func (v *View) AtIndex(ctx context.Context, index uint64) (*View, error) {
	if v.Base != nil && index == v.End && v.Base.atIndex.Revision == 0 {
		return v.endAt(ctx, v.Base, index, plan.AtPoint)
	}
	sure, doubted, err := v.usableBases(ctx)
	if err != nil {
		return nil, err
	}
	bases := slices.Concat(sure, doubted)
	for _, b := range bases {
		switch {
		case index < b.Index || index > b.Reach:
		case b.atIndex.Revision == 0:
			return v.endAt(ctx, b, index, plan.AtPoint)
		case b.atIndex.Revision >= b.Store.Compacted:
			return v.withoutLaterRecords(ctx, b)
		}
	}
	var reached []reach
	for _, b := range bases {
		tied, err := v.tiedPart(ctx, b, index)
		if err != nil {
			return nil, err
		}
		if tied == nil {
			reached = append(reached, reach{b.Index, b.Reach})
			continue
		}
		effects, exactFrom, err := v.effectsBefore(ctx, tied)
		if err != nil {
			return nil, err
		}
		revision, earliest := revisionAt(effects, index, tied.Store)
		if index < b.Index && index <= tied.Index && revision != 0 {
			cut, err := v.rewindTo(ctx, b, match.Point{Revision: revision, Index: index}, true)
			if err == nil && index+1 < exactFrom {
				cut.Warnings = append(cut.Warnings, fmt.Sprintf("revision %d is taken for that of entry %d from its content, as the log cannot be replayed there", revision, index))
			}
			return cut, err
		}
		reached = append(reached, reach{min(earliest, b.Index), b.Reach})
	}
	return nil, option.Errorf("index %d is %w; the sources reach %s (%s may reach further back)",
		index, ErrOutOfReach, listReach("entry", reached), option.ToRevision)
}

// withoutLaterRecords takes a base whose records go on past its index back to that entry.
func (v *View) withoutLaterRecords(ctx context.Context, b *Base) (*View, error) {
	revision := b.atIndex.Revision
	cut, err := v.rewindTo(ctx, b, match.Point{Revision: revision, Index: b.Index}, false)
	if err == nil && !b.atIndex.IsProved {
		cut.Losses = append(cut.Losses, loss.Loss{
			Code: loss.IndexUnknown, FirstRevision: revision + 1,
			Message: fmt.Sprintf("revision %d is taken for that of entry %d, but the log cannot confirm that, so later writes may be missing", revision, b.Index),
		})
	}
	return cut, err
}

// tiedPart returns the part of a base whose end the run of the log around an entry leads to.
// That is all of it, unless a hole lies between, or its index is not known. It is then cut
// at its last landmark in the run. The result is nil if there is none.
func (v *View) tiedPart(ctx context.Context, b *Base, index uint64) (*Base, error) {
	if v.Log.Covers(index, b.Index) && !loss.Has(b.Doubts, loss.IndexUnknown) {
		return b, nil
	}
	x, err := v.witness(b.version).Index(ctx, b.Store)
	if err != nil {
		return nil, err
	}
	defer x.Records.Close()
	landmarks, err := match.Locate(ctx, x)
	landmarks = slices.DeleteFunc(landmarks, func(l match.Landmark) bool { return l.Index <= v.Log.Since(index) || l.Index > v.Log.Reach(index) })
	if len(landmarks) == 0 || err != nil {
		return nil, err
	}
	last := landmarks[len(landmarks)-1]
	part := *b
	part.Index, part.Store = last.Index, b.Store.UpTo(last.Revision)
	return &part, nil
}

// revisionAt returns the revision after an entry, if the entries of that revision and of the
// next are both known and it is not compacted. It also returns the earliest such entry.
func revisionAt(effects []Effect, index uint64, s *store.Store) (revision int64, earliest uint64) {
	made := slices.DeleteFunc(slices.Clone(effects), func(e Effect) bool { return e.Revision < max(s.Compacted, 1) })
	earliest = math.MaxUint64
	for i, e := range made {
		next := Effect{Effect: replay.Effect{Index: math.MaxUint64, Revision: s.Revision + 1}}
		if i+1 < len(made) {
			next = made[i+1]
		}
		if next.Revision != e.Revision+1 {
			continue
		}
		earliest = min(earliest, e.Index)
		if e.Index <= index && index < next.Index {
			revision = e.Revision
		}
	}
	return revision, earliest
}

func (v *View) rewindToRevision(ctx context.Context, b *Base, revision int64) (*View, error) {
	if b.Store.Revision == revision && !store.EverHadAuth(b.Store.Buckets) {
		return v.endAt(ctx, b, b.Index, plan.AtPoint)
	}
	effects, _, err := v.effectsBefore(ctx, b)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(effects, func(e Effect) bool { return e.Revision == revision }); i >= 0 {
		return v.rewindTo(ctx, b, match.Point{Revision: revision, Index: effects[i].Index}, true)
	}
	return v.rewindTo(ctx, b, match.Point{Revision: revision, Index: v.Log.Since(b.Index)}, false)
}

// rewindTo goes back through a base's own history. Without isInLog, the point's index is
// only where the log starts.
func (v *View) rewindTo(ctx context.Context, b *Base, to match.Point, isInLog bool) (*View, error) {
	bucketsAt := b.Index
	if !release.SavesIndexAtEachCommit(b.version) {
		bucketsAt = b.Reach
	}
	changes, err := v.Log.Journal(ctx, v.Log.Since(to.Index), bucketsAt)
	if err != nil {
		return nil, err
	}
	isInLog = isInLog && v.Log.Covers(to.Index, b.Index)
	back := *b
	back.Kind, back.Tree, back.needs, back.Reach = plan.Rewound, nil, nil, b.Index
	var older rewind.OlderLeases
	if back.Store, older, err = rewind.Store(ctx, b.Store, changes, bucketsAt, to); err != nil {
		return nil, err
	}
	made, err := rewind.AddNamedLeases(ctx, back.Store)
	if err != nil {
		return nil, err
	}
	cut, err := v.endAt(ctx, &back, b.Index, plan.AtPoint)
	if err != nil {
		return nil, err
	}
	switch {
	case !isInLog:
		cut.Warnings = append(cut.Warnings, fmt.Sprintf(
			"the log does not lead back to revision %d without a hole: leases that its keys name are back, with %d s to live where their own time is lost, and later leases and alarms may remain",
			to.Revision, rewind.UnknownTTL))
	case made+len(older.Named)+len(older.Unproved) > 0 && !b.hasGuessedLeases:
		cut.Warnings = append(cut.Warnings, olderLeasesWarning)
	}
	warning, err := v.authWarning(ctx, b, to.Index, isInLog)
	if warning != "" {
		cut.Warnings = append(cut.Warnings, warning)
	}
	return cut, err
}

// authWarning lists the changes to users and roles after an entry, which cannot be undone.
func (v *View) authWarning(ctx context.Context, b *Base, after uint64, isInLog bool) (string, error) {
	const shown = 20
	var changes []string
	err := v.Log.Between(after, b.Index)(ctx, wal.Kinds(wal.Auth), func(e *wal.Entry) error {
		changes = append(changes, fmt.Sprintf("entry %d: %s", e.Index, request.Describe(e, false)))
		return nil
	})
	if !isInLog && (len(changes) > 0 || store.EverHadAuth(b.Store.Buckets)) {
		changes = append(changes, "any that the log does not hold")
	}
	if len(changes) == 0 {
		return "", err
	}
	return fmt.Sprintf("users and roles have no history, and stay as of entry %d. Changes that are not undone: %s", b.Index, text.List(changes, shown)), err
}

// reach is the revisions or the entries that one base can give.
type reach struct{ first, last uint64 }

// listReach joins the ranges that touch.
func listReach(noun string, ranges []reach) string {
	const shown = 5
	slices.SortFunc(ranges, func(a, b reach) int { return cmp.Compare(a.first, b.first) })
	var joined []reach
	for _, r := range ranges {
		if n := len(joined) - 1; n >= 0 && r.first <= joined[n].last+1 {
			joined[n].last = max(joined[n].last, r.last)
		} else {
			joined = append(joined, r)
		}
	}
	words := make([]string, len(joined))
	for i, r := range joined {
		words[i] = text.Range(noun, r.first, r.last)
	}
	return text.List(words, shown)
}
