package session

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ErrOutOfReach means that no source can give the point in time asked for.
var ErrOutOfReach = errors.New("out of reach")

// cutTo returns the timeline that ends at the given entry of a base. What lies
// beyond is left out on request, so it is no loss.
func (t *View) cutTo(ctx context.Context, b *Base, end uint64) (*View, error) {
	cut := *t
	cut.Base, cut.End, cut.Losses, cut.Warnings = b, end, slices.Clone(b.Doubts), slices.Clone(t.Warnings)
	err := cut.accountForTail(ctx)
	cut.Warnings = slices.Compact(cut.Warnings)
	return &cut, err
}

// StateToWrite is State with passwords hashed at their full cost.
func (t *View) StateToWrite(ctx context.Context) (*replay.Result, error) {
	return t.replay(ctx, t.Base.Store, t.Base.Index, t.End, replay.Options{Loaded: t.Base.needs})
}

// OnlyCommitted cuts the tail at the last entry that is certainly committed.
func (t *View) OnlyCommitted(ctx context.Context) (*View, error) {
	end := max(t.Committed(), t.Base.Index)
	if end > t.End {
		return t, nil
	}
	cut, err := t.cutTo(ctx, t.Base, end)
	if err == nil { // a lost end may have held a later commit index too
		cut.Losses = slices.DeleteFunc(slices.Clone(t.Losses), func(l Loss) bool { return l.Code == "entries-lost" })
	}
	return cut, err
}

// fitBases returns the bases that can serve, those without doubts first.
func (t *View) fitBases(ctx context.Context) (fit []*Base, err error) {
	for _, b := range t.Bases {
		if err := t.examine(ctx, b); err != nil {
			return nil, err
		}
		if b.RejectReason == "" {
			fit = append(fit, b)
		}
	}
	slices.SortStableFunc(fit, func(a, b *Base) int { return min(len(a.Doubts), 1) - min(len(b.Doubts), 1) })
	return fit, nil
}

// AtRevision returns the timeline that ends with the entry that made a revision.
func (t *View) AtRevision(ctx context.Context, revision int64) (*View, error) {
	fit, err := t.fitBases(ctx)
	if err != nil {
		return nil, err
	}
	var reach [][2]uint64
	for _, clean := range []bool{true, false} {
		// An older base and the log undo everything, users and roles too.
		for _, b := range fit {
			if (len(b.Doubts) == 0) != clean || b.Store.Revision >= revision {
				continue
			}
			end := uint64(0)
			_, err := t.replay(ctx, b.Store, b.Index, b.Reach, replay.Options{Preview: true, Loaded: b.needs, OnEffect: func(e replay.Effect) error {
				if e.Revision == revision {
					end = e.Index
					return replay.Stop
				}
				return nil
			}})
			if err != nil {
				return nil, err
			}
			if end != 0 {
				return t.cutTo(ctx, b, end)
			}
		}
		for _, b := range fit {
			if (len(b.Doubts) == 0) == clean && b.Store.Revision >= revision && revision >= b.Store.Compacted {
				return t.rewind(ctx, b, revision, 0)
			}
		}
	}
	for _, b := range fit {
		state, err := t.replay(ctx, b.Store, b.Index, b.Reach, replay.Options{Preview: true, Loaded: b.needs})
		if err != nil {
			return nil, err
		}
		reach = append(reach, [2]uint64{uint64(max(1, b.Store.Compacted)), uint64(state.Revision)})
	}
	return nil, fmt.Errorf("revision %d is %w; the sources reach %s", revision, ErrOutOfReach, listRanges("revision", reach))
}

// AtIndex returns the timeline that ends with the given entry.
func (t *View) AtIndex(ctx context.Context, index uint64) (*View, error) {
	fit, err := t.fitBases(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range fit {
		if b.Index <= index && index <= b.Reach {
			return t.cutTo(ctx, b, index)
		}
	}
	var reach [][2]uint64
	for _, b := range fit {
		effects, from, err := t.effectsBefore(ctx, b)
		if err != nil {
			return nil, err
		}
		revision := int64(0)
		for _, e := range effects {
			if e.Index <= index && e.Index >= from {
				revision = max(revision, e.Revision)
			}
		}
		if index < b.Index && revision >= max(b.Store.Compacted, 1) {
			return t.rewind(ctx, b, revision, index)
		}
		reach = append(reach, [2]uint64{min(from, b.Index), b.Reach})
	}
	return nil, fmt.Errorf("index %d is %w; the sources reach %s (--to-revision may reach further back)", index, ErrOutOfReach, listRanges("entry", reach))
}

// rewind goes back through a base's own history. Index is the entry that is
// wanted, or zero for the one that made the revision.
func (t *View) rewind(ctx context.Context, b *Base, revision int64, index uint64) (*View, error) {
	if b.Store.Revision == revision && index == 0 && !everHadAuth(b.Store.Buckets) {
		return t.cutTo(ctx, b, b.Index)
	}
	back := *b
	back.Kind, back.Tree, back.needs, back.Reach, back.Store = Rewound, nil, nil, b.Index, b.Store.UpTo(revision)
	if index == 0 {
		effects, _, err := t.effectsBefore(ctx, b)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(effects, func(e Effect) bool { return e.Revision == revision }); i >= 0 {
			index = effects[i].Index
		}
	}
	cut, err := t.cutTo(ctx, &back, b.Index)
	if err != nil {
		return nil, err
	}
	known := index != 0
	if !known {
		index = t.Log.Since(b.Index)
	}
	if err := t.rewindBuckets(ctx, back.Store, b.Store, index, b.Index); err != nil {
		return nil, err
	}
	made, err := restoreLeases(ctx, back.Store)
	if made > 0 || !known {
		cut.Warnings = append(cut.Warnings, fmt.Sprintf("the log does not reach back to revision %d: leases that its keys name are back, with %d s to live where their own time is lost, and later leases may remain", revision, unknownTTL))
	}
	authChanges := Loss{FirstIndex: index + 1, LastIndex: b.Index}
	if err == nil {
		err = t.listEntries(ctx, &authChanges, wal.Auth)
	}
	if len(authChanges.LeftOut) > 0 || !known && everHadAuth(back.Store.Buckets) {
		var changes []string
		for _, e := range authChanges.LeftOut {
			changes = append(changes, fmt.Sprintf("entry %d: %s", e.Index, e.Request))
		}
		if !known {
			changes = append(changes, "any from before the log's start")
		}
		cut.Warnings = append(cut.Warnings, fmt.Sprintf("users and roles have no history, and stay as of entry %d. Changes that are not undone: %s", b.Index, text.List(changes, 20)))
	}
	return cut, err
}

// everHadAuth also sees users and roles that are all deleted: each change raises the auth revision from 1.
func everHadAuth(b db.Buckets) bool {
	revision := b[db.AuthBucket][db.AuthRevisionKey]
	return len(b[db.UsersBucket])+len(b[db.RolesBucket]) > 0 || len(revision) == 8 && binary.BigEndian.Uint64(revision) > 1
}

// listRanges joins the ranges that touch.
func listRanges(noun string, ranges [][2]uint64) string {
	slices.SortFunc(ranges, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	var words []string
	for len(ranges) > 0 {
		joined := ranges[0]
		for ranges = ranges[1:]; len(ranges) > 0 && ranges[0][0] <= joined[1]+1; ranges = ranges[1:] {
			joined[1] = max(joined[1], ranges[0][1])
		}
		words = append(words, text.Range(noun, joined[0], joined[1]))
	}
	return text.List(words, 5)
}
