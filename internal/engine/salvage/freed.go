package salvage

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Freed is what records outside a sound tree say against it.
type Freed struct {
	// NewestRevision is that of the last record in them, and NewestIndex that of the last commit.
	NewestRevision int64
	NewestIndex    uint64
	// OtherValues are the records that have another value there. One of the two has changed
	// on disk, or ends in a page that was never written.
	OtherValues []Write
	// OtherKeys are those that have another key there.
	OtherKeys []Write
}

// mostDifferences bounds each list. Where two histories part, every later record differs.
const mostDifferences = 1000

// SearchFreed looks for the signs of writes that a tree has lost without a trace. It reads
// the pages of a file that check does not use, or with no check, all. The tree may be
// another file's, or nil.
func SearchFreed(ctx context.Context, file *evidence.DB, check *db.Check, tree *db.Tree) (freed Freed, err error) {
	err = verify.EachFreedPage(ctx, file.File, check, func(page *db.Page) {
		freed.NewestIndex = max(freed.NewestIndex, indexIn(page))
		verify.EachRecord(page, func(r *db.Record) {
			freed.NewestRevision = max(freed.NewestRevision, r.Main)
			if tree != nil {
				freed.compare(r, tree)
			}
		})
	})
	return freed, err
}

// Compare looks up the records of another db in a tree.
func Compare(ctx context.Context, other *store.Store, tree *db.Tree) (found Freed, err error) {
	err = other.Scan(ctx, func(r *db.Record) error {
		found.compare(r, tree)
		return nil
	})
	return found, err
}

func (f *Freed) compare(r *db.Record, tree *db.Tree) {
	inTree, found := tree.Find(r.Revision)
	var list *[]Write
	switch {
	case !found:
		return
	case !bytes.Equal(inTree.Key, r.Key):
		list = &f.OtherKeys
	case !bytes.Equal(inTree.Value, r.Value):
		list = &f.OtherValues
	default:
		return
	}
	write := Write{string(inTree.Key), r.Main, r.Deleted}
	if len(*list) < mostDifferences && !slices.Contains(*list, write) {
		*list = append(*list, write)
	}
}

// Write is a record without its value.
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
