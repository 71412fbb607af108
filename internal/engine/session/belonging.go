package session

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// hasForeignWAL reports whether a db and the .snap files beside it know no member
// that the WAL names. Pairing cannot tell if that WAL is the shorter.
func (t *View) hasForeignWAL(b *Base) bool {
	s, roster := b.Source, b.Tree.State.Roster
	self := s.Identity().MemberID
	knows := func(id cluster.ID) bool {
		return roster.Knows(id) || slices.ContainsFunc(s.Snaps, func(snap evidence.Snap) bool { return snap.Snapshot != nil && snap.Roster.Knows(id) })
	}
	if self == 0 || len(roster.Members) == 0 || b.Index <= t.restoredAt || len(s.Log.Runs()) == 0 || knows(self) ||
		slices.ContainsFunc(t.events, func(e membership.Event) bool { return knows(e.Member.ID) }) {
		return false
	}
	// A new member can be sent a snapshot from before its own addition.
	return !slices.ContainsFunc(s.Snaps, func(snap evidence.Snap) bool { return snap.NameIndex+1 == s.Log.Runs()[0].First })
}

// mayBeRestoredFrom reports whether a backup could be what the log's cluster
// began with, and that cluster has no db left to say otherwise.
func (t *View) mayBeRestoredFrom(b *Base) bool {
	a := b.Report
	if b.Kind != BackupDB || t.restoredAt == 0 || t.Log.TermAt(1) == 0 || a.Paired > 0 || b.vouched ||
		slices.ContainsFunc(slices.Concat(b.Tree.Damage, a.Check.Damage), costsData) {
		return false
	}
	return !slices.ContainsFunc(t.Bases, func(other *Base) bool { return other.Kind != BackupDB && !lacks(other.Tree, db.MetaBucket) })
}

// takeAsRestored does to a backup what the restore did: it keeps the data, and
// replaces the index and the members.
func (t *View) takeAsRestored(b *Base) {
	b.Report = &Report{Check: b.Report.Check, HashMismatch: b.Report.HashMismatch, Kubernetes: b.Report.Kubernetes, Kubeadm: b.Report.Kubeadm}
	b.Store, b.Tree, b.needs = b.Store.Clone(), nil, nil
	b.Index, b.Term, b.Reach = t.restoredAt, 0, t.Log.Reach(t.restoredAt)
	b.Store.Buckets[db.MembersBucket], b.Store.Buckets[db.RemovedBucket] = db.Bucket{}, db.Bucket{}
	delete(b.Store.Buckets[db.MetaBucket], db.TermKey)
	store.SetIndex(b.Store.Buckets, b.Index, 0)
	b.Doubts = []Loss{{Code: "belonging-unproven", Message: "the log's cluster was restored from a backup, and nothing shows that it was " + b.Name() +
		": if it was another, keys are wrong or missing, and if the restore bumped the revision, that is undone"}}
	t.addDoubts(b)
}
