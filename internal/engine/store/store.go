// Package store is a db's content apart from any file: the small buckets, and a
// stream of records. Stores are cut, patched and extended without being copied,
// which is how a question about a large db is answered in little memory.
package store

import (
	"context"
	"errors"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Visit receives records in order of revision.
type Visit = func(*db.Record) error

// Store is the content of a db. Its methods return new stores, and leave it as it is.
type Store struct {
	Buckets db.Buckets
	// Revision is the one that etcd would serve.
	Revision int64
	// Compacted is the oldest revision that etcd would serve, or zero. Older
	// records may linger, as they do in a real db.
	Compacted int64
	// Swept is the revision up to which no such record lingers.
	Swept int64
	// Bytes is about the size of all records.
	Bytes int64

	scan func(context.Context, Visit) error
}

// Empty returns the store of a cluster that has just been born.
func Empty() *Store {
	return &Store{Buckets: db.NewBuckets(), Revision: 1, scan: func(context.Context, Visit) error { return nil }}
}

// New returns a store of the records that scan visits.
func New(buckets db.Buckets, revision int64, scan func(context.Context, Visit) error) *Store {
	return &Store{Buckets: buckets, Revision: revision, scan: scan}
}

// ErrChanged means that a db no longer reads as it did when it was checked.
var ErrChanged = wal.ErrChanged

// FromTree returns the sound records of a tree whose check found so many gaps.
func FromTree(tree *db.Tree, revision int64, gaps int) *Store {
	return &Store{
		Buckets: tree.Buckets, Revision: revision, Compacted: tree.State.Compacted, Bytes: tree.Extent(),
		scan: func(ctx context.Context, visit Visit) error {
			check, err := ScanTree(ctx, "reading the db", tree, visit)
			if err == nil && len(check.Gaps) > gaps {
				return ErrChanged
			}
			return err
		},
	}
}

// ScanTree scans a tree and reports progress.
func ScanTree(ctx context.Context, name string, tree *db.Tree, visit Visit) (*db.Check, error) {
	stage := progress.Start(ctx, name, tree.Extent())
	defer stage.End()
	return tree.Scan(ctx, func(r *db.Record) error {
		stage.Add(int64(len(r.Stored.Value)))
		return visit(r)
	})
}

// Scan visits every record.
func (s *Store) Scan(ctx context.Context, visit Visit) error { return s.scan(ctx, visit) }

// Clone returns a store whose buckets may be changed.
func (s *Store) Clone() *Store {
	clone := *s
	clone.Buckets = s.Buckets.Clone()
	return &clone
}

// Filter keeps the records for which keep is true.
func (s *Store) Filter(keep func(*db.Record) bool) *Store {
	kept := s.Clone()
	kept.scan = func(ctx context.Context, visit Visit) error {
		return s.scan(ctx, func(r *db.Record) error {
			if keep(r) {
				return visit(r)
			}
			return nil
		})
	}
	return kept
}

// UpTo drops the records after a revision.
func (s *Store) UpTo(revision int64) *Store {
	cut := s.Clone()
	cut.Revision = revision
	cut.scan = func(ctx context.Context, visit Visit) error {
		passed := errors.New("passed the revision")
		err := s.scan(ctx, func(r *db.Record) error {
			if r.Main > revision {
				return passed
			}
			return visit(r)
		})
		if errors.Is(err, passed) {
			return nil
		}
		return err
	}
	return cut
}

// Then continues the store with the records and buckets of a later one.
func (s *Store) Then(later *Store) *Store {
	rest := later.Filter(func(r *db.Record) bool { return r.Main > s.Revision })
	joined := rest.Clone()
	joined.Revision = max(s.Revision, later.Revision)
	joined.Bytes += s.Bytes
	joined.Swept = min(s.Swept, later.Swept)
	joined.scan = func(ctx context.Context, visit Visit) error {
		if err := s.scan(ctx, visit); err != nil {
			return err
		}
		return rest.scan(ctx, visit)
	}
	return joined
}

// With adds records, given in order, in place of any of the same revision.
func (s *Store) With(refs []Ref) *Store {
	merged := s.Clone()
	if len(refs) == 0 {
		return merged
	}
	merged.Revision = max(s.Revision, refs[len(refs)-1].Main)
	for _, ref := range refs {
		merged.Bytes += int64(ref.Size)
	}
	merged.scan = func(ctx context.Context, visit Visit) error {
		var reader RefReader
		rest := refs
		flush := func(upTo *db.Revision) (replaced bool, err error) {
			for ; err == nil && len(rest) > 0 && (upTo == nil || rest[0].Compare(*upTo) <= 0); rest = rest[1:] {
				var r *db.Record
				if r, err = reader.Read(rest[0]); err == nil {
					err = errors.Join(visit(r), ctx.Err())
				}
				replaced = upTo != nil && rest[0].Revision == *upTo
			}
			return replaced, err
		}
		err := s.scan(ctx, func(r *db.Record) error {
			if replaced, err := flush(&r.Revision); replaced || err != nil {
				return err
			}
			return visit(r)
		})
		if err == nil {
			_, err = flush(nil)
		}
		return err
	}
	return merged
}
