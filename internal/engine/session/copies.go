package session

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// readCopies holds the pages of each file against the best base.
func (x *examiner) readCopies(ctx context.Context, files []*Base, best *Base) (all []plan.OtherPages, err error) {
	for _, b := range files {
		if b.File == best.File && best.Tree != nil {
			b = best
		}
		if !b.isExamined {
			continue
		}
		pages := plan.OtherPages{Name: b.Name(), IsMember: b.Kind == plan.MemberDB && b.Source != best.Source, IsBelieved: b.isBelieved()}
		if pages.Copies, err = x.copiesIn(ctx, b, best); err != nil {
			return nil, err
		}
		all = append(all, pages)
	}
	return all, nil
}

func (x *examiner) copiesIn(ctx context.Context, b, best *Base) (found verify.Copies, err error) {
	// The vote sees neither history nor a db that is behind.
	if b.RejectReason != "" || b != best && best.Tree != nil {
		writes, err := x.writes(ctx)
		if err != nil {
			return found, err
		}
		referee := verify.Referee{Writes: writes, Decode: x.options.DecodeObject, Prefixes: best.signs.Prefixes}
		if b.RejectReason != "" {
			return referee.SearchFreed(ctx, b.File.File, nil, best.Tree)
		}
		if found, err = referee.Compare(ctx, b.Store, best.Tree); err != nil {
			return found, err
		}
	}
	// A lost meta page leaves a sound, older tree, and the newer pages beside it. So does a
	// copy that is made while etcd writes, but its owner never had those writes.
	if len(b.File.Damage) > 0 || b.Source.Kind == source.DataDir && !x.isHotCopy(b) {
		found.NewestRevision, found.NewestIndex = b.Report.Freed.NewestRevision, b.Report.Freed.NewestIndex
	}
	return found, nil
}

// isHotCopy reports whether a db is known to be a copy of one that etcd was writing to, or to have begun as such.
func (x *examiner) isHotCopy(b *Base) bool {
	return b.Kind == plan.ReceivedDB || b.Source.Kind == source.Repository || b.Source.Live || x.beganAsCopy(b.Source)
}

// beganAsCopy reports whether a member's first segment is still there, and does not start
// with the cluster's birth: the member was restored, recovered or sent a snapshot.
func (x *examiner) beganAsCopy(s *evidence.Source) bool {
	if s.Log == nil {
		return false
	}
	sequence, _, err := wal.ParseName(s.Log.Segments[0].Name)
	runs := s.Log.Runs()
	startsAtBirth := len(runs) > 0 && runs[0].First == 1 && x.origin.RestoredAt == 0
	return err == nil && sequence == 0 && !startsAtBirth
}

// writesAfter returns the records after a revision in any page of the files.
func writesAfter(ctx context.Context, files []*Base, revision int64) (writes []verify.Write, err error) {
	for _, b := range files {
		err := store.EachFreed(ctx, b.File.File, nil, func(r *db.Record) error {
			if r.Main > revision {
				writes = append(writes, verify.Write{Key: string(r.Key), Revision: r.Main})
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return writes, nil
}
