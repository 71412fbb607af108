// Package salvage makes a base from dbs that are damaged.
//
// Patching the holes of a damaged tree gives a state that never existed. Salvage
// rebuilds an older state that is whole, and leaves the rest to the log:
//
//  1. Gather the records of every leaf of every db, reachable or not (gather.go).
//  2. Index them, tie them to the log, and repair those that differ from their put (amend.go).
//  3. Tell the records that compaction removed from those that are missing: by each key's
//     story (testimony.go), and by the pages (sift.go, vouch.go).
//  4. Make again from the log what is missing before the first point that ties a revision to
//     an entry (steps.go, remake.go).
//  5. Anchor at the newest such point up to which the records are whole (anchor.go). Take the
//     metadata buckets there (metadata.go), and verify that state like any db.
//  6. Roll forward, and check the replay with the records above the anchor. Where the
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

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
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
	// HasHash means that a checksum shows it unchanged since it was saved.
	HasHash bool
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
	// AtIndex is set if a replay has led to Index, and records go on from there.
	AtIndex AtIndex
	// UnconfirmedFrom is the first entry that only a commit's index says it has applied, or zero.
	UnconfirmedFrom uint64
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
	// Settled are the keys with differing copies, of which one is clearly the better. They are escaped, and in order.
	Settled []string
	Doubts  []loss.Loss
	Notes   []string
}

// AtIndex is the revision after a base's index, where its records go on past that.
type AtIndex struct {
	Revision int64
	IsProved bool
}

// Seen is gathered during the comparison with the log, which spares later steps a scan each.
type Seen struct {
	// Needs are those of the log from the anchor on.
	Needs *replay.Needs
	Signs kube.Signs
}

// salvager holds what the steps share. After the survey, only floor and the amendments change.
type salvager struct {
	verify.Witness
	// lastKnownIndex is the last entry that the sources are known to have held.
	lastKnownIndex uint64
	pool           *pool
	// index has every record of the pool, gone or not.
	index index.Index
	// guessed is the timeline's guess, or nil before it is needed.
	timeline, guessed *match.Timeline
	// landmarks are the timeline's, and the cluster's birth if the log has that.
	landmarks []match.Landmark
	// commitEnds are the revisions with which some commit ends, so no transaction is cut there.
	commitEnds map[int64]bool
	bounds     bounds
	// spool holds the records that the log has made again.
	spool *store.Spool
	// repaired are those of them that had changed on disk, and unconfirmed those that only seemed to.
	repaired, unconfirmed []db.Revision

	// floor is a revision below which the log is not replayed, as it disagrees with the records.
	floor int64
	amendments
}

// Run salvages the files, of which the first is the main one. It returns nil if they
// hold no record.
func Run(ctx context.Context, files []File, witness verify.Witness, lastKnownIndex uint64) (*Result, error) {
	s := &salvager{Witness: witness, lastKnownIndex: lastKnownIndex, spool: store.NewSpool(witness.Scratch), amendments: newAmendments()}
	var leftOut []File
	group, reading := errgroup.WithContext(ctx)
	group.Go(panics.Guarded(func() (err error) {
		s.pool, leftOut, err = gatherAll(reading, files)
		return err
	}))
	group.Go(panics.Guarded(func() (err error) {
		s.index.Writes, err = s.Writes(reading)
		return err
	}))
	if err := group.Wait(); err != nil {
		return nil, err
	}
	h, err := s.survey(ctx)
	if h == nil || err != nil {
		return nil, err
	}
	defer func() { s.index.Records.Close() }()
	result, err := s.rebuild(ctx, h)
	if err != nil {
		return nil, err
	}
	for _, f := range leftOut {
		result.Notes = append(result.Notes, fmt.Sprintf("%s is left out: its records differ from those of %s", f.Name, files[0].Name))
	}
	if result.Settled, err = h.namesOfCopies(h.settled); err != nil {
		return nil, err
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

// survey orders the pool, and finds the timeline and the compaction mark.
func (s *salvager) survey(ctx context.Context) (h *history, err error) {
	buckets := db.NewBuckets()
	if commits := s.pool.commits(); len(commits) > 0 {
		buckets = commits[0].Buckets
	}
	setting := s.Setting(s.index.Writes, buckets, match.Point{})
	h, landmarks, err := s.locate(ctx)
	if err != nil || h.lastRevision() == 0 && len(s.pool.commits()) == 0 {
		return nil, err
	}
	changed, err := s.Changed(ctx, s.index, match.NewTimeline(setting, setting.Trusted(landmarks)))
	if err != nil {
		return nil, err
	}
	for _, fault := range changed.Unconfirmed {
		s.unconfirmed = append(s.unconfirmed, fault.Revision)
	}
	for _, fault := range slices.Concat(changed.Corrupt, changed.Unconfirmed) {
		if err := s.repair(ctx, h, fault); err != nil {
			return nil, err
		}
	}
	if len(s.repaired) > 0 {
		s.index.Records.Close()
		if h, landmarks, err = s.locate(ctx); err != nil {
			return nil, err
		}
	}
	if s.timeline, err = match.NewTimeline(setting, landmarks).Refine(ctx, s.index); err != nil {
		return nil, err
	}
	s.landmarks = s.timeline.Landmarks
	if s.IsComplete {
		s.landmarks = slices.Concat([]match.Landmark{{Point: match.Point{Revision: 1}}}, s.landmarks)
	}
	s.commitEnds = map[int64]bool{}
	for _, c := range s.pool.commits() {
		if s.pool.endsWhole(c) && !s.isDenied(c) {
			s.commitEnds[c.revision] = true
		}
	}
	s.bounds = s.findBounds(h)
	return h, nil
}

func (s *salvager) referee() verify.Referee {
	return verify.Referee{Writes: s.index.Writes, Decode: s.DecodeObject}
}

// locate orders and indexes the pool, and finds the landmarks among its records.
func (s *salvager) locate(ctx context.Context) (h *history, landmarks []match.Landmark, err error) {
	if h, err = s.pool.order(s.referee()); err != nil {
		return nil, nil, err
	}
	all := store.New(nil, 0, func(ctx context.Context, visit store.Visit) error {
		return h.scan(ctx, 0, len(h.records), every, visit)
	})
	if s.index, err = s.Index(ctx, all); err != nil {
		return nil, nil, err
	}
	landmarks, err = match.Locate(ctx, s.index)
	return h, landmarks, err
}

// rebuild rolls the log over the gaps above the mark. If the state before them is incomplete,
// that replay goes astray. The records are then the better witness, so it starts again after
// the last of them, and leaves the gaps to the keys' stories.
func (s *salvager) rebuild(ctx context.Context, h *history) (*Result, error) {
	heard, err := s.hear(ctx, h)
	if err != nil {
		return nil, err
	}
	for {
		a, err := s.settle(ctx, h, heard)
		if err != nil {
			return nil, err
		}
		result, isAstray, err := s.rollForward(ctx, a)
		last := s.landmarkAfter(s.Log.Reach(a.point.Index)) - 1
		if !isAstray || s.floor != 0 || last < 0 || s.landmarks[last].Revision <= a.point.Revision+1 {
			return result, err
		}
		s.floor = s.landmarks[last].Revision
		clear(s.distrusted)
	}
}

// settle anchors and verifies until the log has nothing more to correct.
func (s *salvager) settle(ctx context.Context, h *history, heard []testimony) (*anchored, error) {
	for {
		for revision := range s.ended {
			if record := h.find(revision); record < len(h.records) && h.copyOf(record).revision() == revision {
				heard[h.records[record].best] = ended
			}
		}
		a, err := s.anchor(ctx, h, heard)
		if err != nil {
			return nil, err
		}
		if err = s.verify(ctx, a); err != nil || !s.amend(a) {
			return a, err
		}
	}
}

// verify compares the state at the anchor with the log.
func (s *salvager) verify(ctx context.Context, a *anchored) (err error) {
	at := a.point.Index
	if a.seen.Needs, err = replay.Survey(ctx, s.Log.Between(at, s.Log.Reach(at))); err != nil {
		return err
	}
	pooled := verify.Pooled{Store: a.store, Index: at, IsTied: a.point.tie != byNothing, Gaps: a.missing()}
	a.report, err = s.Pool(ctx, pooled, func(r *db.Record) error {
		a.seen.Signs.See(r.Key, r.Value)
		return a.seen.Needs.Load(r)
	})
	return err
}
