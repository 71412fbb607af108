package live

import (
	"time"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/wal"
)

// stamp gives a time to the entries that this poll has read.
func (f *Follower) stamp(start time.Time, news *News) {
	news.After = f.watch.see(f.look(start, news))
	by := repo.TimeAfter(time.Now())
	for _, entries := range [][]repo.Entry{news.Entries, f.pending} {
		for i := range entries {
			if entries[i].By == 0 {
				entries[i].After, entries[i].By = min(repo.TimeOf(news.After), by), by // the clock may have been set back
			}
		}
	}
	// An entry that has waited so long has changed nothing: the db would show it.
	const longestApply = 2 * repo.Tolerance
	if news.CurrentAt = f.watch.currentAt; len(f.pending) > 0 && by-f.pending[0].By < longestApply {
		news.CurrentAt = f.pending[0].After.Time()
	}
}

// look sums up what a poll shows of whether the member is in touch with its cluster.
func (f *Follower) look(start time.Time, news *News) look {
	const (
		// A member that is only slow gets a few entries late.
		mostLate = 7
		// Each API server and each node renews a lease every ten seconds.
		longestInKubernetes = 15 * time.Second
	)
	// etcd lets go of a segment for a moment when it starts the next.
	if f.unlockedPolls++; !news.IsAtEnd || !f.cursor.isUnlocked() {
		f.unlockedPolls = 0
	}
	news.IsStopped = f.unlockedPolls > 1 || f.unlockedPolls == 1 && !f.watch.hasSeenEnd
	hasNews, hasPeers := news.read > 0 || news.hasSnapshot, f.db.members > 1
	if hasNews && f.last > f.from {
		f.grownAt = start
	}
	isOverdue := hasPeers && f.isKubernetes && start.Sub(f.grownAt) > longestInKubernetes
	return look{
		start: start, hasNews: hasNews, isAtEnd: news.IsAtEnd,
		isWhole:      f.unlockedPolls == 0 && f.db.index <= f.last,
		isOutOfTouch: news.IsAtEnd && (news.IsStopped || f.state.Term > f.lastTerm || isOverdue),
		wasCutOff:    isOverdue || news.hasSnapshot || hasPeers && (news.late > mostLate || news.hasStart),
		isAhead:      f.last > f.state.Commit,
	}
}

// countSave takes in a state record, after which so many entries are not committed. A current
// member gets an entry before its commit. Only the first saves count: later in a burst, any
// member may fall behind.
func (n *News) countSave(uncommitted uint64) {
	const mostSaves = 4
	batch := uint64(n.read - n.saved)
	if batch > 0 && n.saves < mostSaves {
		n.saves, n.saved, n.late = n.saves+1, n.read, n.late+int(batch-min(batch, uncommitted))
	}
}

var publishKinds = wal.Kinds(wal.V2, wal.Cluster)

// isOwnStart reports whether the member publishes its name in an entry, as it does at each
// start. A request's ID begins with the last two bytes of the ID of the member that made it.
func (f *Follower) isOwnStart(e *repo.Entry) bool {
	entry := AsWAL(e)
	return publishKinds.Has(entry.Kind()) && uint16(MarkOf(entry).Request>>48) == uint16(f.Identity.MemberID)
}

// isRenewal reports whether an entry writes one of Kubernetes' leases.
func isRenewal(e *repo.Entry) (renews bool) {
	request.Ops(AsWAL(e), func(op request.Op) {
		path, _ := kube.Parse(op.Key) // any other key has no resource
		renews = renews || string(path.Resource) == "leases" || string(path.Resource) == "masterleases"
	})
	return renews
}
