package backups

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// identity tells one cluster from another. A backup holds no cluster ID, and the
// members' IDs are not enough: clusters with the same flags get the same ones, and
// a restore may change them. So the oldest records are compared too.
type identity struct {
	members []cluster.ID
	oldest  map[db.Revision]uint32 // a checksum of each record
}

// sampleSize is enough to outvote a damaged record, and lies on a few pages.
const sampleSize = 64

var errSampled = errors.New("the sample is complete")

func (id *identity) addRoster(r cluster.Roster) {
	id.members = append(id.members, r.Removed...)
	for _, m := range r.Members {
		id.members = append(id.members, m.ID)
	}
}

// addDB takes the members and the oldest records of a db, which may be nil.
func (id *identity) addDB(ctx context.Context, d *evidence.DB) error {
	if d == nil || d.Tree == nil {
		return nil
	}
	id.addRoster(d.Tree.State.Roster)
	if id.oldest == nil {
		id.oldest = map[db.Revision]uint32{}
	}
	count := 0
	_, err := d.Tree.Scan(ctx, func(r *db.Record) error {
		id.oldest[r.Revision] = crc32.ChecksumIEEE(r.Stored.Value)
		count++
		if count == sampleSize {
			return errSampled
		}
		return nil
	})
	if errors.Is(err, errSampled) {
		return nil
	}
	return err
}

// addSource takes whatever any file of a source says, since its db may be lost.
func (id *identity) addSource(ctx context.Context, s *evidence.Source) error {
	for _, snap := range s.Snaps {
		if snap.Snapshot != nil {
			id.addRoster(snap.Roster)
		}
	}
	if err := id.addDB(ctx, s.DB); err != nil || s.Log == nil {
		return err
	}
	if self := s.Identity().MemberID; self != 0 {
		id.members = append(id.members, self)
	}
	last, _ := s.Log.Last()
	return s.Log.Entries(ctx, 1, last, wal.Kinds(wal.ConfChange), func(e *wal.Entry) error {
		request, _ := e.Request() // the engine reports one that does not decode
		if request.ConfChange != nil {
			id.members = append(id.members, cluster.ID(request.ConfChange.GetNodeId()))
		}
		return nil
	})
}

func (id *identity) isKnown() bool { return len(id.members)+len(id.oldest) > 0 }

func (id *identity) sharesMember(other *identity) bool {
	return slices.ContainsFunc(id.members, func(m cluster.ID) bool { return slices.Contains(other.members, m) })
}

// sharesHistory goes by the records that both have, and by the members if there are none.
func (id *identity) sharesHistory(other *identity) bool {
	same, different := 0, 0
	for revision, sum := range id.oldest {
		theirs, both := other.oldest[revision]
		switch {
		case both && theirs == sum:
			same++
		case both:
			different++
		}
	}
	if same+different == 0 {
		return id.sharesMember(other)
	}
	return same >= different
}

// sharesLog is stricter. A restore keeps the history, but it starts a new raft log,
// which the backups from before it do not fit.
func (id *identity) sharesLog(other *identity) bool {
	return id.sharesHistory(other) && (len(id.members) == 0 || id.sharesMember(other))
}
