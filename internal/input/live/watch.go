package live

import (
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

// watch keeps the last time at which the member had all that the cluster had written. An
// entry that comes later was written after that time.
//
// Usually that is the previous look at the WAL. But a member that is down or has no leader
// gets its entries late. So does one that is cut off or has only just started, which shows
// only afterwards: its silence ends with a snapshot, with many entries that are already
// committed, or with the entry in which it publishes itself. Under Kubernetes, a long silence
// shows it by itself.
type watch struct {
	// lastNewsAt is when entries were last seen to come. Those before the first end were there already.
	currentAt, lastNewsAt time.Time
	hasSeenEnd, isBehind  bool
	// awaitsNews means that nothing has come since the member was out of touch.
	awaitsNews bool
}

// look is what one read of the WAL has shown.
type look struct {
	start   time.Time
	hasNews bool
	// isWhole means that etcd is not known to have entries beyond the end that was found.
	isAtEnd, isWhole bool
	// isOutOfTouch means that etcd is not running, or has no leader.
	isOutOfTouch bool
	// wasCutOff means that the silence before it was probably not the cluster's.
	wasCutOff bool
	// isAhead means that the last entry came before its commit, as it does on a current member.
	isAhead bool
}

func (w *watch) wasSilent(now time.Time) bool {
	return now.Sub(w.lastNewsAt) > time.Duration(repo.Tolerance)*time.Millisecond
}

// see returns the time after which the look's news were written.
func (w *watch) see(l look) (after time.Time) {
	wasSilent := w.wasSilent(l.start)
	if l.wasCutOff && wasSilent && w.hasSeenEnd && !w.isBehind {
		w.isBehind = true
		if w.lastNewsAt.Before(w.currentAt) {
			w.currentAt = w.lastNewsAt
		}
	}
	after = w.currentAt
	if l.hasNews && w.hasSeenEnd {
		w.lastNewsAt, w.awaitsNews = l.start, false
	}
	switch {
	case l.isOutOfTouch:
		w.isBehind, w.awaitsNews = true, true
	case l.hasNews && l.isAhead, !l.hasNews && wasSilent && !w.awaitsNews:
		w.isBehind = false
	}
	if l.isAtEnd && l.isWhole && !w.isBehind {
		w.currentAt = l.start
	}
	w.hasSeenEnd = w.hasSeenEnd || l.isAtEnd
	return after
}
