package salvage

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// amendments are what the check at the anchor has corrected. They only grow, so the rounds end.
type amendments struct {
	// ended records are gone.
	ended map[db.Revision]bool
	// distrusted records count as missing, so that the log makes them again.
	distrusted map[db.Revision]bool
	// repairs are entries of the metadata buckets.
	repairs db.Buckets
	// wrongLeases are commits whose leases the keys contradict.
	wrongLeases map[*commit]bool
}

func newAmendments() amendments {
	return amendments{ended: map[db.Revision]bool{}, distrusted: map[db.Revision]bool{}, repairs: db.Buckets{}, wrongLeases: map[*commit]bool{}}
}

// amend acts on the report at an anchor, and says whether that changed anything.
func (s *salvager) amend(a *anchored) (isAmended bool) {
	report := a.report
	note := func(set map[db.Revision]bool, revision db.Revision) {
		isAmended = isAmended || !set[revision]
		set[revision] = true
	}
	// The log can make a record again if there is a point before it. Its versions are then
	// right only if those before them are.
	distrust := func(revision db.Revision) {
		if revision.Main > a.first.Revision && len(a.remade.doubtful)+len(a.oldGaps()) == 0 && a.first.tie == byLog {
			note(s.distrusted, revision)
		}
	}
	for _, fault := range slices.Concat(report.Corrupt, report.Broken) {
		if !fault.MayBePrevious {
			distrust(fault.Revision)
		}
	}
	for _, main := range report.Unexplained {
		distrust(db.Revision{Main: main})
	}
	if report.WrongIndex { // the last record is the only sign of where they end
		distrust(report.Check.Last)
	}
	for _, key := range report.Resurrected {
		// Above the mark, the deletion would have a record. That record has changed, then.
		if key.Main <= a.mark && key.Index <= a.mayBeOld {
			note(s.ended, key.Revision)
		} else if key.Main <= a.mark {
			s.distrustEntry(key.Index, distrust)
		}
	}
	for _, name := range store.AuthBuckets {
		if len(report.Repairs[name]) > 0 && s.repairs[name] == nil {
			s.repairs[name], isAmended = report.Repairs[name], true
		}
	}
	from := a.metadata.leasesFrom
	if report.WrongBucket != db.LeaseBucket || from == nil || isAmended {
		return isAmended
	}
	// A key ends with its lease. Leases that lie in the page with the index are of its moment, so
	// they outweigh records that may have been deleted anyway, unless a live one contradicts them too.
	isLive := func(revision db.Revision) bool { return a.fates[a.find(revision)] != doubtful }
	if !from.hasLeasePages && !slices.ContainsFunc(report.Leaseless, isLive) {
		for _, revision := range report.Leaseless {
			note(s.ended, revision)
		}
	}
	if !isAmended {
		s.wrongLeases[from] = true
	}
	return true
}

func (s *salvager) distrustEntry(entry uint64, distrust func(db.Revision)) {
	if revision := s.timeline.RevisionAt(entry); revision != 0 {
		distrust(db.Revision{Main: revision})
	}
}

// repair takes a changed record's key, value and lease from the put that is nearest to it.
func (s *salvager) repair(ctx context.Context, h *history, fault verify.Fault) error {
	var reader store.RefReader
	stored, err := reader.Read(h.refTo(h.copyOf(h.find(fault.Revision))))
	if err != nil {
		return err
	}
	best := &mvccpb.KeyValue{CreateRevision: stored.CreateRevision, ModRevision: stored.Main, Version: stored.Version}
	least := math.MaxInt
	consider := func(op request.Op) {
		if op.KeepsLease {
			op.Lease = stored.Lease
		}
		if d := distance(op, stored); op.Verb == request.Put && d < least {
			least = d
			best.Key, best.Value, best.Lease = slices.Clone(op.Key), slices.Clone(op.Value), op.Lease
		}
	}
	for _, entry := range fault.Entries {
		err := s.Log.Between(entry-1, entry)(ctx, request.KeyWrites, func(e *wal.Entry) error {
			request.Ops(e, consider)
			return nil
		})
		if err != nil {
			return err
		}
	}
	s.addRemade(h.pool, fault.Revision, false, best)
	s.repaired = append(s.repaired, fault.Revision)
	return s.spool.Err()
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
