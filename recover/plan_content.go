package recover

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/output/datadir"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// planContent says what goes into the db and the WAL, given the state after the tail.
func (w *work) planContent(state *replay.Result, bump *Bump, isOffline bool) {
	t := w.cut
	w.member.CurrentTerm = highestTerm(t)
	w.isDisputed = len(state.Caveats) > 0
	markers := bump.markers()
	w.final = w.dataAt(t.End, reshape(state.With(markers), w.options, bump != nil))
	w.final.ClusterVersion = latestClusterVersion(t, state.Store)

	if isOffline {
		w.member.Data = w.final
	} else {
		w.member.Data = w.dataAt(t.Base.Index, t.Base.Store)
		// The entries that set it are not carried.
		w.member.ClusterVersion = w.final.ClusterVersion
		w.member.Tail = t.Log.Between(w.member.Index, t.End)
	}
	// A day of deltas or of a repository's log may be far larger than its keys, and than etcd's quota.
	if t.Base.Tree == nil || w.isSnapshot || w.dropsFreePages() || !t.Deltas.IsEmpty() || w.hasLongStoredTail() {
		return
	}
	w.member.Original = &datadir.Original{Tree: t.Base.Tree, Records: w.baseDigest, Early: w.early}
	if isOffline {
		w.member.Original.Added = slices.Concat(state.Added, markers)
	}
}

// dropsFreePages reports whether the db is to be smaller, which no copy is. A bump gives
// up the history anyway, so a db that is over its quota then gets that room back.
func (w *work) dropsFreePages() bool {
	o := w.options
	isOverQuota := slices.ContainsFunc(w.cut.Alarms(), func(a db.Alarm) bool { return a.Type == "NOSPACE" })
	return o.Defrag || o.Compact || o.dropsKeys() || isOverQuota && w.bumps()
}

func (w *work) dataAt(index uint64, s *store.Store) datadir.Data {
	t := w.cut
	index = max(index, 1) // etcd hangs on a snapshot at index 0, and entry 1 only adds a member
	marked := *s
	marked.Swept = max(s.Swept, sweptByEtcd(t.Base))
	return datadir.Data{
		Store: &marked,
		Index: index, Term: cmp.Or(t.Log.TermAt(index), t.Log.TermAt(index+1), w.member.CurrentTerm),
		Version: t.Version,
	}
}

// sweptByEtcd returns the revision of the compaction that etcd has finished in the
// base, or zero. Salvage says for itself how far its records are swept.
func sweptByEtcd(base *session.Base) int64 {
	stated := base.Store.Buckets.State()
	isSalvaged := base.Kind == plan.Carved || base.Kind == plan.Refilled
	if isSalvaged || stated.CompactionPending {
		return 0
	}
	return stated.Compacted
}

// highestTerm looks at every source, so that the term never goes down.
func highestTerm(t *session.View) uint64 {
	term := max(t.Log.Term, t.Base.Term, 1)
	for _, s := range t.Sources {
		term = max(term, s.DB.State().Term)
		for _, snap := range s.Snaps {
			term = max(term, snap.NameTerm)
		}
	}
	return term
}

// latestClusterVersion is the db's, unless the tail has raised it. It is never later
// than the release that will run on the result, which would refuse it. That happens
// if the stored one is corrupt, or if the user asks for an earlier release.
func latestClusterVersion(t *session.View, s *store.Store) string {
	latest := string(s.Buckets[db.ClusterBucket][db.ClusterVersionKey])
	logged, _ := t.Members.At(t.End)
	if latest == "" || cluster.ParseVersion(logged.ClusterVersion) > cluster.ParseVersion(latest) {
		latest = logged.ClusterVersion
	}
	if release.IsLater(latest, t.Version) {
		return t.Version.String() + ".0"
	}
	return latest
}

// markers returns the record that raises the revision. A nil bump has none.
func (b *Bump) markers() []store.Ref {
	if b == nil {
		return nil
	}
	return []store.Ref{store.Marker(db.Revision{Main: b.From + int64(b.By)})}
}

// reshape drops keys, compacts, and switches auth off.
func reshape(s *store.Store, o Options, isBumped bool) *store.Store {
	s = s.Clone()
	if o.dropsKeys() {
		dropped := o.droppedKeys()
		s = s.Filter(func(r *db.Record) bool { return !dropped.Has(r.Key) })
	}
	if isBumped || o.dropsKeys() || o.Compact && s.Revision > 1 {
		s.Compacted = s.Revision
	}
	if o.DisableAuth {
		s.Buckets[db.AuthBucket][db.AuthEnabledKey] = []byte{0}
	}
	return s
}

// baseDigest sums the base's records. Those of the timeline's own base were summed
// while it was checked.
func (w *work) baseDigest(ctx context.Context) (datadir.Digest, error) {
	base := w.cut.Base
	if base != w.timeline.Base {
		return datadir.DigestOf(ctx, base.Store)
	}
	err := w.timeline.Observe(ctx, &replay.Result{Store: base.Store})
	return *w.digest, err
}

// dbRoom is about how much space the db takes.
func (w *work) dbRoom() int64 {
	const smallBuckets = 1 << 20
	size := w.member.Store.Bytes
	if w.member.Copies() {
		return size + smallBuckets
	}
	if report := w.cut.Base.Report; report != nil { // free pages are not written
		size -= w.cut.Base.Store.Bytes - report.Check.UsedBytes
	}
	return size + size/4 + smallBuckets // records seldom fill a page to its end
}

// logRoom is about how much space the WAL takes.
func (w *work) logRoom() int64 {
	return w.cut.Log.Bytes(w.member.Index, w.cut.End) + datadir.LogReserve
}
