package salvage

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// amendments are what the log has corrected in the pages' evidence.
type amendments struct {
	// ended records are gone, and needed ones are not.
	ended, needed map[db.Revision]bool
	// endedLate are the ended records whose deletion may lie in a hole above the mark.
	endedLate map[db.Revision]bool
	// distrusted records count as missing, so that the log makes them again.
	distrusted map[db.Revision]bool
	// repaired counts the records whose key, value and lease were taken from the log.
	repaired int
	spool    *store.Spool
	// repairs are entries of the metadata buckets.
	repairs db.Buckets
	// wrongLeases are commits whose leases the keys contradict.
	wrongLeases map[*commit]bool

	// floor is a revision below which the log is not replayed, as it disagrees with the records.
	floor int64
	// flagged are the records that the check of a tree found fault with.
	flagged []db.Revision

	// closed are the stretches in which the log shows that nothing is missing.
	closed []window
	// tried are the stretches that it could not fill.
	tried map[window]bool
	// guessed are the records that it made again on a state that is not known in full, and
	// replayed the stretches that it took them from.
	guessed  map[db.Revision]bool
	replayed []window
	// unwitnessed is such a replay that ran to the log's end, with no record after it to check it by.
	unwitnessed *window
}

func newAmendments() amendments {
	return amendments{
		ended: map[db.Revision]bool{}, needed: map[db.Revision]bool{}, distrusted: map[db.Revision]bool{},
		endedLate: map[db.Revision]bool{},
		repairs:   db.Buckets{}, wrongLeases: map[*commit]bool{}, tried: map[window]bool{}, guessed: map[db.Revision]bool{},
	}
}

// takeReports starts from what the check of each tree has found. That saw the records which
// the mark has since made gone, and they may have been its evidence.
func (s *salvager) takeReports(ctx context.Context, h *history) error {
	for _, f := range s.pool.files {
		if f.Report == nil {
			continue
		}
		for _, fault := range f.Report.Corrupt {
			record := h.find(fault.Revision)
			if record == len(h.records) || !h.isAt(record, f, fault.Offset) || s.isMispaired(fault) {
				continue
			}
			isRepaired, err := s.repair(ctx, h, fault)
			if err != nil {
				return err
			}
			if !isRepaired {
				s.flagged = append(s.flagged, fault.Revision)
			}
		}
		for _, fault := range f.Report.Broken {
			s.flagged = append(s.flagged, fault.Revision)
		}
		for _, main := range f.Report.Unexplained {
			s.flagged = append(s.flagged, db.Revision{Main: main})
		}
	}
	return nil
}

// isMispaired reports whether the landmarks rule out each entry that a record was taken to
// come from. A tree with lost writes does not end where its index says, and pairs amiss.
func (s *salvager) isMispaired(fault verify.Fault) bool {
	return len(fault.Entries) > 0 && len(s.possibleMakers(fault)) == 0
}

func (s *salvager) possibleMakers(fault verify.Fault) []uint64 {
	return slices.DeleteFunc(slices.Clone(fault.Entries), func(index uint64) bool {
		return !s.fitsLandmarks(match.Point{Revision: fault.Main, Index: index}) || !s.fitsLandmarks(match.Point{Revision: fault.Main - 1, Index: index - 1})
	})
}

// isAt reports whether a record's best copy is the element at an offset of a file.
func (h *history) isAt(record int, f *file, offset int64) bool {
	const longestKey = 18
	c := h.copyOf(record)
	if c.is(isUnreadable) {
		return false
	}
	ref := h.refTo(c)
	return ref.File == f.DB.File && offset < ref.Offset && ref.Offset <= offset+longestKey
}

// amend acts on a report, and says whether that changed anything.
func (s *salvager) amend(ctx context.Context, a *anchored) (isAmended bool, err error) {
	report := a.report
	note := func(set map[db.Revision]bool, revision db.Revision) {
		isAmended = isAmended || !set[revision]
		set[revision] = true
	}
	// The log can make a record again if there is a point before it. Its versions are then
	// right only if those before them are.
	distrust := func(revision db.Revision) {
		if revision.Main > a.first.Revision && len(s.guessed)+len(a.oldGaps()) == 0 && a.first.tie == byLog {
			note(s.distrusted, revision)
		}
	}
	for _, fault := range report.Corrupt {
		isRepaired, err := s.repair(ctx, a.history, fault)
		if err != nil {
			return false, err
		}
		if isAmended = isAmended || isRepaired; !isRepaired {
			distrust(fault.Revision)
		}
	}
	for _, fault := range report.Broken {
		distrust(fault.Revision)
	}
	for _, main := range report.Unexplained {
		distrust(db.Revision{Main: main})
	}
	if report.WrongIndex { // the last record is the only sign of where they end
		distrust(report.Check.Last)
	}
	for _, key := range a.deleted {
		// A deletion above the mark is missing only from a hole. Otherwise its record has changed.
		hasHole := a.hasHoleAboveMark()
		if key.Main <= a.mark && (hasHole || s.mayPrecedeMark(key)) {
			note(s.ended, key.Revision)
			s.endedLate[key.Revision] = hasHole && key.EndedBy > s.lastCompactedEntry()
		}
	}
	for _, revision := range a.unlinkedOf(report.Missing) {
		note(s.needed, revision)
	}
	for _, name := range store.AuthBuckets {
		if len(report.Repairs[name]) > 0 && s.repairs[name] == nil {
			s.repairs[name], isAmended = report.Repairs[name], true
		}
	}
	if from := a.metadata.leasesFrom; report.WrongBucket == db.LeaseBucket && from != nil && !isAmended {
		s.wrongLeases[from], isAmended = true, true
	}
	return isAmended, nil
}

// unlinkedOf returns the last record of each key, if only a branch says that it is gone.
func (a *anchored) unlinkedOf(keys []verify.MissingKey) (revisions []db.Revision) {
	wanted := map[uint64]bool{}
	for _, key := range keys {
		wanted[match.KeyHash([]byte(key.Name))] = true
	}
	for i := a.after(a.mark) - 1; i >= 0 && len(wanted) > 0; i-- {
		c := a.copyOf(i)
		if wanted[c.key] && a.fates[i]&isUnlinked != 0 {
			revisions = append(revisions, c.revision())
		}
		delete(wanted, c.key)
	}
	return revisions
}

// repair takes a changed record's key, value and lease from the put that is nearest to it.
func (s *salvager) repair(ctx context.Context, h *history, fault verify.Fault) (bool, error) {
	c := h.copyOf(h.find(fault.Revision))
	if s.pool.leaves[c.leaf].file == remadeFile {
		return false, nil
	}
	var reader store.RefReader
	stored, err := reader.Read(s.pool.refTo(c))
	if err != nil {
		return false, err
	}
	var best *mvccpb.KeyValue
	least := math.MaxInt
	consider := func(op request.Op) {
		if op.KeepsLease {
			op.Lease = stored.Lease
		}
		if d := distance(op, stored); op.Verb == request.Put && d < least {
			least = d
			best = &mvccpb.KeyValue{
				Key: slices.Clone(op.Key), Value: slices.Clone(op.Value), Lease: op.Lease,
				CreateRevision: stored.CreateRevision, ModRevision: stored.Main, Version: stored.Version,
			}
		}
	}
	for _, index := range s.possibleMakers(fault) {
		err := s.Log.Between(index-1, index)(ctx, wal.AllKinds, func(e *wal.Entry) error {
			request.Ops(e, consider)
			return nil
		})
		if err != nil {
			return false, err
		}
	}
	if best == nil {
		return false, nil
	}
	if s.spool == nil {
		s.spool = store.NewSpool(s.Scratch)
	}
	s.spool.Add(fault.Revision, false, best)
	s.repaired++
	return true, s.addRemade(s.spool.Refs[len(s.spool.Refs)-1])
}

func (s *salvager) addRemade(ref store.Ref) error {
	var reader store.RefReader
	r, err := reader.Read(ref)
	if err == nil {
		s.pool.addRemade(ref, r)
	}
	return err
}

// distance counts the bits in which a put and a record differ.
func distance(op request.Op, r *db.Record) int {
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
