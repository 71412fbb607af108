package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/bits"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// salvager mends one damaged db. It tries the exact routes first, and notes a
// doubt for each step that is not.
type salvager struct {
	*View
	*Base
	tree  *db.Tree // nil if no list of buckets was found
	check *db.Check
	gaps  []db.Gap
	// floats means that the records may end at another entry than Index.
	floats bool
}

// salvage returns a base made from a damaged one, or nil if nothing is left.
func (t *View) salvage(ctx context.Context, damaged *Base) (*Base, error) {
	s := &salvager{View: t, Base: &Base{
		Kind: Refilled, Source: damaged.Source, File: damaged.File, Store: damaged.Store, Index: damaged.Index, Term: damaged.Term, examined: true,
	}}
	s.Doubts = slices.Clone(damaged.Doubts)
	var steps []func(context.Context) error
	if damaged.Tree != nil && damaged.Tree.HasRoot {
		if damaged.Index == 0 && damaged.Store.Revision <= 1 && len(damaged.Report.Check.Gaps) == 0 {
			return nil, nil
		}
		s.tree, s.check, s.gaps = damaged.Tree, damaged.Report.Check, damaged.Report.Check.Gaps
		s.floats = damaged.Report.WrongIndex || damaged.Index == 0
		s.mendMarks(damaged.Report)
		steps = append(steps, func(ctx context.Context) error { return s.mendRot(ctx, damaged.Report.Rotted) })
	} else {
		steps = append(steps, s.findRoot)
	}
	for _, step := range append(steps, s.borrow, s.refill, s.carve, s.findIndex, s.refill, s.doubtNeighbours, s.mendBuckets, s.closeGaps) {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	if s.tree == nil && s.Store.Revision <= 1 {
		return nil, nil
	}
	if wrong := damaged.Report; wrong != nil && wrong.WrongBucket != "" && len(wrong.mends[wrong.WrongBucket]) == 0 {
		s.doubt(Loss{Code: "bucket-differs", Message: fmt.Sprintf("the bucket %q of %s differs from what the log makes it", wrong.WrongBucket, s.Name())})
	}
	s.Reach = t.Log.Reach(s.Index)
	return s.Base, nil
}

func (s *salvager) doubt(loss Loss) { s.Doubts = append(s.Doubts, loss) }

func (s *salvager) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *salvager) endIsOpen() bool {
	return len(s.gaps) > 0 && s.gaps[len(s.gaps)-1].Before == db.Revision{}
}

// mendMarks puts in the entries of small buckets that the log has corrected.
func (s *salvager) mendMarks(a *Report) {
	s.Store = s.Store.Clone()
	for _, name := range slices.Sorted(maps.Keys(a.mends)) {
		if maps.Copy(s.Store.Buckets[name], a.mends[name]); len(a.mends[name]) > 0 {
			s.note("a changed entry of its bucket %q corrected from the log", name)
		}
	}
	s.Store.Compacted = s.Store.Buckets.State().Compacted
	s.Store.Revision = max(1, a.Check.Last.Main, s.Store.Compacted)
}

// mendRot takes the key, value and lease of rotted records from the log.
func (s *salvager) mendRot(ctx context.Context, rotted []Rot) error {
	if len(rotted) == 0 {
		return nil
	}
	spool, err := store.NewSpool(s.options.Scratch)
	if err != nil {
		return err
	}
	for _, rot := range rotted {
		stored, found := s.tree.Find(rot.Revision)
		var best *mvccpb.KeyValue
		least := math.MaxInt
		for _, index := range rot.entries {
			err := s.Log.Between(index-1, index)(ctx, wal.AllKinds, func(e *wal.Entry) error {
				request.Ops(e, func(op *request.Op) {
					if op.KeepsLease {
						op.Lease = stored.Lease
					}
					if d := distance(op, &stored); found && op.Verb == request.Put && d < least {
						least, best = d, &mvccpb.KeyValue{
							Key: slices.Clone(op.Key), Value: slices.Clone(op.Value), Lease: op.Lease,
							CreateRevision: stored.CreateRevision, ModRevision: stored.Main, Version: stored.Version,
						}
					}
				})
				return nil
			})
			if err != nil {
				return err
			}
		}
		if best != nil {
			spool.Add(rot.Revision, false, best)
		} else {
			s.doubt(Loss{Code: "record-rotted", FirstRevision: rot.Main, LastRevision: rot.Main, Message: fmt.Sprintf("revision %d differs from the log", rot.Main)})
		}
	}
	s.Store = s.Store.With(spool.Refs)
	s.note("%s that had changed on disk taken from the log", text.Count(len(spool.Refs), "record"))
	return spool.Flush()
}

// distance counts the bits in which a put and a record differ.
func distance(op *request.Op, r *db.Record) int {
	if len(op.Key) != len(r.Key) || len(op.Value) != len(r.Value) {
		return math.MaxInt
	}
	n := bits.OnesCount64(uint64(op.Lease ^ r.Lease))
	stored := slices.Concat(r.Key, r.Value)
	for i, c := range slices.Concat(op.Key, op.Value) {
		n += bits.OnesCount8(c ^ stored[i])
	}
	return n
}

// borrow takes the older revisions from a sound db that the log cannot bring up
// to date. That is exact if compaction has removed nothing newer than that db.
func (s *salvager) borrow(context.Context) error {
	for _, donor := range s.Bases {
		if donor.RejectReason != "" || donor.Tree == nil || donor.Store == nil || len(donor.Doubts) > 0 || len(s.gaps) == 0 {
			continue
		}
		upTo := donor.Store.Revision
		if upTo < s.Store.Compacted || donor.Index > s.Index || upTo <= s.gaps[0].After.Main {
			continue
		}
		s.Store = donor.Store.Then(s.Store)
		s.gaps = slices.DeleteFunc(slices.Clone(s.gaps), func(g db.Gap) bool {
			return g.Before != db.Revision{} && g.Before.Compare(db.Revision{Main: upTo + 1}) <= 0
		})
		if len(s.gaps) > 0 && s.gaps[0].After.Main <= upTo {
			s.gaps[0].After = donor.Report.Check.Last
		}
		s.note("revisions up to %d taken from %s", upTo, donor.Name())
	}
	return nil
}

// findIndex ties records that may end anywhere to the log: it cuts them at the
// last one whose entry is known, and leaves the rest to be refilled.
func (s *salvager) findIndex(ctx context.Context) error {
	if !s.floats && !s.endIsOpen() {
		return nil
	}
	end := s.Log.Last()
	if !s.floats {
		end = s.Log.Reach(s.Index)
	}
	aligned, err := s.alignStore(ctx, s.Store, end)
	if err != nil {
		return err
	}
	top, found := aligned.lastAnchor(s.Store.Revision)
	for !s.floats && found && top.index > s.Index { // pages of a commit that never finished
		s.Store = s.Store.UpTo(top.revision - 1)
		top, found = aligned.lastAnchor(s.Store.Revision)
	}
	if !s.floats {
		return nil
	}
	s.floats = false
	if found = found && top.revision >= s.Store.Compacted; found {
		// The records that are cut must come back.
		made, err := s.replayFrom(ctx, s.Store, top, end, nil)
		if err != nil {
			return err
		}
		found = made != nil || len(s.gaps) > 0
	}
	if !found {
		if s.tree == nil || s.Index == 0 || s.Index > s.LastKnownIndex {
			s.Index = s.LastKnownIndex
		}
		s.doubt(Loss{
			Code: "index-unknown", FirstRevision: s.Store.Revision + 1,
			Message: "nothing shows at which entry of the log the records of " + s.Name() + " end, so later writes may be missing or applied twice",
		})
		return nil
	}
	// The small buckets are as of some later or earlier entry.
	whole := s.Store
	s.Store = whole.UpTo(top.revision)
	if err := errors.Join(s.advanceLeases(ctx, s.Store.Buckets, s.Index, top.index), s.rewindBuckets(ctx, s.Store, whole, top.index, end)); err != nil {
		return err
	}
	s.gaps = slices.DeleteFunc(slices.Clone(s.gaps), func(g db.Gap) bool { return g.After.Main >= top.revision })
	if n := len(s.gaps) - 1; n >= 0 && (s.gaps[n].Before == db.Revision{} || s.gaps[n].Before.Main > top.revision) {
		s.gaps[n].Before = db.Revision{Main: top.revision}
	}
	if changed, err := s.hasAny(ctx, min(s.Index, top.index), end, wal.Kinds(wal.Auth)); err != nil {
		return err
	} else if changed {
		s.doubt(Loss{Code: "auth-uncertain", Message: "users or roles changed near the db's lost index; check them, as they may be older or weaker than they were"})
	}
	s.Index, s.Term = top.index, 0
	s.note("its records end at entry %d, and the log takes over from there", top.index)
	return nil
}

func (t *View) hasAny(ctx context.Context, after, upTo uint64, kinds wal.KindSet) (found bool, err error) {
	err = t.Log.Between(after, upTo)(ctx, kinds, func(*wal.Entry) error {
		found = true
		return nil
	})
	return found, err
}

// doubtNeighbours names a record that runs into the zeros of a zeroed page: they
// may have begun in its value. One that came from the log has no offset.
func (s *salvager) doubtNeighbours(ctx context.Context) error {
	if s.check == nil {
		return nil
	}
	size, zeroed := s.File.PageSize, map[int64]bool{}
	for _, d := range s.check.Damage {
		if d.Kind == db.BadPage && isZero(s.File.Data, d.Offset, 1) {
			zeroed[d.Offset] = true
		}
	}
	if len(zeroed) == 0 {
		return nil
	}
	return s.Store.Scan(ctx, func(r *db.Record) error {
		last := r.Stored.Offset + int64(len(r.Stored.Key)+len(r.Stored.Value)) - 1
		if r.Stored.Offset > 0 && zeroed[(last/size+1)*size] && bytes.HasSuffix(r.Stored.Value, []byte{0, 0}) && isZero(s.File.Data, last, size-last%size) {
			s.doubt(Loss{
				Code: "record-rotted", FirstRevision: r.Main, LastRevision: r.Main, Keys: []string{text.Escape(r.Key)},
				Message: fmt.Sprintf("the value of revision %d ends in the same zeros as a zeroed page, and may have lost its end", r.Main),
			})
		}
		return nil
	})
}

func isZero(file io.ReaderAt, offset, size int64) bool {
	content := make([]byte, size)
	n, _ := file.ReadAt(content, offset) // what cannot be read is not zeros
	return n == len(content) && len(bytes.TrimLeft(content, "\x00")) == 0
}

// closeGaps reports what is still missing, and marks its place: a store with a
// silent gap in its revisions would itself count as damaged.
func (s *salvager) closeGaps(ctx context.Context) error {
	if len(s.gaps) == 0 {
		return nil
	}
	aligned, err := s.alignStore(ctx, s.Store, min(s.Index, s.Log.Last()))
	if err != nil {
		return err
	}
	var markers []store.Ref
	first := len(s.Doubts)
	for _, gap := range s.gaps {
		loss := Loss{Code: "revisions-lost", FirstRevision: max(gap.After.Main, 2), LastRevision: gap.Before.Main}
		if gap.Before.Sub == 0 && gap.Before.Main > 0 {
			loss.LastRevision = max(gap.Before.Main-1, loss.FirstRevision)
		}
		loss.Message = "records of " + text.Range("revision", loss.FirstRevision, loss.LastRevision) + " may be gone with damaged pages of " + s.Name()
		if gap.Before == (db.Revision{}) {
			loss.Message = fmt.Sprintf("records from revision %d on may be gone with damaged pages of %s", loss.FirstRevision, s.Name())
		} else if !gap.Before.Follows(gap.After, s.Store.Compacted) {
			place := db.Revision{Main: gap.Before.Main, Sub: gap.Before.Sub - 1}
			if place.Sub < 0 {
				place = db.Revision{Main: gap.Before.Main - 1}
			}
			markers = append(markers, store.Marker(place))
		}
		loss.Message += "; a key written there has its older value or is absent, and one deleted there is back"
		loss.FirstIndex, loss.LastIndex = aligned.entriesAround(gap, s.Log.Since(s.Index), s.Index)
		s.doubt(loss)
	}
	err = s.Store.Scan(ctx, func(r *db.Record) error {
		for i, gap := range s.gaps {
			if r.Version > 1 && gap.Holds(db.Revision{Main: r.CreateRevision}) {
				s.Doubts[first+i].Keys = append(s.Doubts[first+i].Keys, text.Escape(r.Key))
			}
		}
		return nil
	})
	s.Store = s.Store.With(markers)
	return err
}

// entriesAround returns the entries that may have made the revisions of a gap,
// or zeros if they are older than the log.
func (a *alignment) entriesAround(gap db.Gap, since, upTo uint64) (first, last uint64) {
	first, last = since+1, upTo
	for _, s := range a.stamps {
		if s.put >= 0 && s.Compare(gap.After) <= 0 {
			first = a.all[s.put].index
		} else if s.put >= 0 && !gap.Holds(s.Revision) {
			if last = a.all[s.put].index; s.Main > gap.Before.Main && first == since+1 && s.put == 0 {
				return 0, 0
			}
			break
		}
	}
	if first > last {
		return 0, 0
	}
	return first, last
}
