package salvage

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Freed is what the free pages of a sound db say against it.
type Freed struct {
	// NewestRevision is that of the last record in them, and NewestIndex that of the last commit.
	NewestRevision int64
	NewestIndex    uint64
	// DiffersAt is the first revision whose record spans pages and has another value there,
	// or zero. One of the two has a page that was never written.
	DiffersAt int64
}

// SearchFreed looks for the signs of writes that a tree has lost without a trace. With no
// tree, it takes all pages as free.
func SearchFreed(ctx context.Context, file *evidence.DB, tree *db.Tree, check *db.Check) (freed Freed, err error) {
	err = verify.EachFreedPage(ctx, file.File, check, func(page *db.Page) {
		freed.NewestIndex = max(freed.NewestIndex, indexIn(page))
		verify.EachRecord(page, func(r *db.Record) {
			freed.NewestRevision = max(freed.NewestRevision, r.Main)
			end := r.Stored.Offset + int64(len(r.Stored.Key)+len(r.Stored.Value))
			if tree == nil || end <= page.Offset+file.PageSize {
				return
			}
			inTree, found := tree.Find(r.Revision)
			if found && string(inTree.Key) == string(r.Key) && string(inTree.Value) != string(r.Value) {
				freed.DiffersAt = min(cmp.Or(freed.DiffersAt, r.Main), r.Main)
			}
		})
	})
	return freed, err
}

// Write is the last record of a key.
type Write struct {
	Key      string
	Revision int64
	Deleted  bool
}

// WritesAfter returns the keys that have a record after a revision in any page of the files.
func WritesAfter(ctx context.Context, files []File, revision int64) ([]Write, error) {
	last := map[string]Write{}
	for _, f := range files {
		err := verify.EachFreed(ctx, f.DB.File, nil, func(r *db.Record) {
			if r.Main > revision && r.Main > last[string(r.Key)].Revision {
				last[string(r.Key)] = Write{string(r.Key), r.Main, r.Deleted}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	var writes []Write
	for _, key := range slices.Sorted(maps.Keys(last)) {
		writes = append(writes, last[key])
	}
	return writes, nil
}

// Orphans are keys that lie only in a sound db's free pages, with no deletion in sight.
// etcd leaves that if it starts on a tree that has lost its top, and runs on.
type Orphans struct {
	// Keys counts them, and Live the keys that the tree holds. Both are zero if the free
	// pages hold no more than compaction usually leaves there.
	Keys, Live int
}

// FindOrphans searches a db that is nearly all free pages.
func FindOrphans(ctx context.Context, file *evidence.DB, report *verify.Report, log *raftlog.Log) (Orphans, error) {
	// Compaction leaves deleted keys behind too, and the pages with their deletions may be
	// used again. It takes a wide margin to be worth a word.
	const fewest, timesLive, timesUsed = 100, 10, 4
	if len(report.Damage) > 0 || report.Check.UsedBytes*timesUsed > report.Store.Bytes {
		return Orphans{}, nil
	}
	writes, err := match.ReadWrites(ctx, log.Between(0, log.Last()), report.Store.Buckets)
	if err != nil {
		return Orphans{}, err
	}
	type state struct {
		revision        int64
		exists, isFreed bool
	}
	last := map[uint64]state{}
	err = verify.EachFreed(ctx, file.File, report.Check, func(r *db.Record) {
		key := match.KeyHash(r.Key)
		if r.Main > last[key].revision {
			// A key with a lease is meant to go.
			exists := !r.Deleted && r.Lease == 0 && !writes.MayDelete(r.Key, 0, 0, log.Last())
			last[key] = state{r.Main, exists, true}
		}
	})
	if err != nil {
		return Orphans{}, err
	}
	err = report.Store.Scan(ctx, func(r *db.Record) error {
		last[match.KeyHash(r.Key)] = state{r.Main, match.IsPut(r), false}
		return nil
	})
	var found Orphans
	for _, s := range last {
		switch {
		case s.exists && s.isFreed:
			found.Keys++
		case s.exists:
			found.Live++
		}
	}
	if found.Keys < max(fewest, timesLive*found.Live) {
		return Orphans{}, err
	}
	return found, err
}
