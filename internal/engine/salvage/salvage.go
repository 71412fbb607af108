// Package salvage makes a base from dbs that are damaged.
//
// Patching the holes of a damaged tree gives a state that never existed. Salvage
// rebuilds an older state that is whole, and leaves the rest to the log:
//
//  1. Gather the records of every leaf of every db, reachable or not (gather.go).
//  2. Tell the records that compaction removed from those that are missing (sift.go).
//  3. Anchor: find the newest revision up to which the records are whole, and that the
//     log ties to an index (anchor.go). Take the metadata buckets there (metadata.go).
//  4. Verify that state against the log, like any db, and amend the pool with what
//     that shows (amend.go). A gap in the compacted part of the log is filled from
//     the log if it can be (refill.go).
//  5. Roll forward, and check the replay with the records above the anchor. Where the
//     log has a hole, whole records bridge it (roll.go).
//
// It stops at the first revision that neither can supply. What is not proved on the
// way becomes a doubt, which needs the user's consent (doubts.go).
package salvage

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// File is a db that may hold records of this history.
type File struct {
	DB   *evidence.DB
	Name string
	// Report is that of its newest commit, or nil.
	Report *verify.Report
	// IsUnproven means that nothing but its records can show that it belongs.
	IsUnproven bool
	// Early may be a search of it that is already under way, if it is the only file.
	Early *EarlySearch
}

// Result is a candidate for a base.
type Result struct {
	Store *store.Store
	// Index is the last entry that it has applied.
	Index uint64
	// EndRevision is the revision after the log that follows it.
	EndRevision int64
	// IsBeyondLog means that it holds revisions that no readable entry made.
	IsBeyondLog bool
	// HasGuessedLeases means that it is exact only once the log has revoked some leases.
	HasGuessedLeases bool
	// IsCarved means that some of it came from pages that no meta page reaches.
	IsCarved bool
	// Used are the files that supplied a record or a bucket, the main one first.
	Used []*evidence.DB
	// NewestRevision is that of the last record in any page, kept or not.
	NewestRevision int64
	// NewestIndex is the last entry that some commit of the main file had applied.
	NewestIndex uint64
	// Seen is what the last scan of Store's records gathered, or nil if there was none.
	Seen *Seen
	// Report is what the comparison with the log found at the anchor, after all repairs.
	Report *verify.Report
	Doubts []loss.Loss
	Notes  []string
}

// Seen is gathered during the comparison with the log, which spares later steps a scan each.
type Seen struct {
	// Needs are those of the log from the anchor on.
	Needs *replay.Needs
	Signs kube.Signs
}

// maxAmendments bounds the rounds of verifying and amending. Each kind of amendment
// needs one round, and one kind can hide the next.
const maxAmendments = 4

// salvager holds what the steps share. Only amendments change it.
type salvager struct {
	verify.Witness
	// lastKnownIndex is the last entry that the sources are known to have held.
	lastKnownIndex uint64
	pool           *pool
	writes         *match.Writes // of the whole log
	landmarks      []match.Landmark
	// commitEnds are the revisions with which some commit ends, so no transaction is cut there.
	commitEnds map[int64]bool
	bounds     bounds
	// markIsGuessed means that only gaps in the leaves show the last compaction.
	markIsGuessed bool
	amendments
}

// Run salvages the files, of which the first is the main one. It returns nil if they
// hold no record.
func Run(ctx context.Context, files []File, witness verify.Witness, lastKnownIndex uint64) (*Result, error) {
	s := &salvager{Witness: witness, lastKnownIndex: lastKnownIndex, amendments: newAmendments()}
	var leftOut []File
	group, reading := errgroup.WithContext(ctx)
	group.Go(panics.Guarded(func() (err error) {
		s.pool, leftOut, err = gatherAll(reading, files)
		return err
	}))
	group.Go(panics.Guarded(func() (err error) {
		s.writes, err = s.Writes(reading, db.NewBuckets())
		return err
	}))
	if err := group.Wait(); err != nil {
		return nil, err
	}
	h, err := s.survey(ctx)
	if h == nil || err != nil {
		return nil, err
	}
	result, err := s.rebuild(ctx, h)
	if err != nil {
		return nil, err
	}
	for _, f := range leftOut {
		result.Notes = append(result.Notes, fmt.Sprintf("%s is left out: its records differ from those of %s", f.Name, files[0].Name))
	}
	result.NewestRevision = h.lastRevision()
	for _, c := range s.pool.files[0].commits {
		if !c.isMisplaced && s.isNearLog(c.State.Index) {
			result.NewestIndex = max(result.NewestIndex, c.State.Index)
		}
	}
	s.pool.forgetBranches()
	return result, nil
}

// survey orders the pool, and finds the landmarks and the compaction mark.
func (s *salvager) survey(ctx context.Context) (h *history, err error) {
	if commits := s.pool.commits(); len(commits) > 0 {
		s.writes = s.writes.For(commits[0].Buckets)
	}
	h, err = s.pool.order(s.writes)
	if err != nil || h.lastRevision() == 0 && len(s.pool.commits()) == 0 {
		return nil, err
	}
	if s.landmarks, err = s.locate(ctx, h); err != nil {
		return nil, err
	}
	s.commitEnds = map[int64]bool{}
	for _, c := range s.pool.commits() {
		if s.pool.endsWhole(c) && !s.isDenied(c) {
			s.commitEnds[c.revision] = true
		}
	}
	s.bounds, s.markIsGuessed = s.findBounds(h)
	return h, nil
}

// rebuild rolls the log over the gaps above the mark. If the state before them is incomplete,
// that replay goes astray. The records are then the better witness, so it starts again after
// the last of them, and leaves each gap to a replay of its own.
func (s *salvager) rebuild(ctx context.Context, h *history) (*Result, error) {
	if err := s.takeReports(ctx, h); err != nil {
		return nil, err
	}
	for {
		a, err := s.settle(ctx, h)
		if err != nil {
			return nil, err
		}
		result, isAstray, err := s.rollForward(ctx, a)
		last := s.landmarkAfter(s.Log.Reach(a.point.Index)) - 1
		if !isAstray || s.floor != 0 || last < 0 || s.landmarks[last].Revision <= a.point.Revision+1 {
			return result, err
		}
		s.floor, h = s.landmarks[last].Revision, a.history
		clear(s.distrusted)
	}
}

// settle anchors and verifies until the log has nothing more to correct.
func (s *salvager) settle(ctx context.Context, h *history) (*anchored, error) {
	for round := 0; ; round++ {
		var err error
		if len(s.pool.copies) > len(h.recordOf) { // the log has made some again
			if h, err = s.pool.order(s.writes); err != nil {
				return nil, err
			}
		}
		a, err := s.anchor(ctx, h)
		if err != nil {
			return nil, err
		}
		isAmended := false
		if round < maxAmendments {
			if isAmended, err = s.refill(ctx, a); err != nil {
				return nil, err
			}
		}
		if !isAmended {
			if err = s.verify(ctx, a); err != nil {
				return nil, err
			}
			if round >= maxAmendments {
				return a, nil
			}
			if isAmended, err = s.amend(ctx, a); !isAmended || err != nil {
				return a, err
			}
		}
	}
}

// verify compares the state at the anchor with the log.
func (s *salvager) verify(ctx context.Context, a *anchored) (err error) {
	index := a.point.Index
	if a.seen.Needs, err = replay.Survey(ctx, s.Log.Between(index, s.Log.Reach(index))); err != nil {
		return err
	}
	pooled := verify.Pooled{Store: a.store, Index: index, Gaps: a.missing()}
	a.report, err = s.Pool(ctx, pooled, func(r *db.Record) error {
		a.seen.Signs.See(r.Key, r.Value)
		return a.seen.Needs.Load(r)
	})
	if err != nil {
		return err
	}
	a.deleted, a.maybeDeleted = a.report.Resurrected, a.report.MaybeDeleted
	if s.Log.Last() == 0 || s.Log.IsUnbrokenTo(index) {
		return nil
	}
	return s.findDeletedAcrossHoles(ctx, a)
}

// findDeletedAcrossHoles looks beyond the one run of the log that a report covers. A lost
// entry may have put a key again, so a deletion is sure only if the record is older than it.
func (s *salvager) findDeletedAcrossHoles(ctx context.Context, a *anchored) error {
	survivors := s.writes.Survivors(a.point.Index)
	err := a.store.Scan(ctx, func(r *db.Record) error {
		survivors.Visit(r)
		return nil
	})
	fates := survivors.Fates()
	a.deleted, a.maybeDeleted = slices.Clone(a.deleted), fates.MaybeDeleted
	for _, key := range fates.Deleted {
		before := s.landmarkAfter(key.EndedBy) - 1
		isOlder := before >= 0 && key.Main <= s.landmarks[before].Revision
		if isOlder && s.mayPrecedeMark(key) {
			a.deleted = append(a.deleted, key)
		} else {
			a.maybeDeleted = append(a.maybeDeleted, key)
		}
	}
	return err
}
