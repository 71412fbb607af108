package match

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// guards is what may refuse a request whatever it asks: auth, and the alarms.
type guards struct {
	alarms      []db.Alarm
	authEnabled bool
	// authRevisions are the highest that a request states before the first change to auth,
	// and after each.
	authRevisions []uint32
}

// sender is what auth looks at.
type sender struct {
	isRoot       bool
	authRevision uint32
}

func guardsOf(buckets db.Buckets) guards {
	return guards{alarms: store.Alarms(buckets), authEnabled: store.IsAuthEnabled(buckets)}
}

// For returns the same writes, to be compared with a db that has other buckets.
func (w *Writes) For(buckets db.Buckets) *Writes {
	other := *w
	other.guards = guardsOf(buckets)
	other.guards.authRevisions = w.guards.authRevisions
	return &other
}

func (w *Writes) noteSender(from sender) {
	g, changes := &w.guards, len(w.Journal.AuthChanges)
	for len(g.authRevisions) <= changes {
		g.authRevisions = append(g.authRevisions, 0)
	}
	g.authRevisions[changes] = max(g.authRevisions[changes], from.authRevision)
}

// IsGuarded reports whether auth or an alarm may have refused some of the writes.
func (w *Writes) IsGuarded() bool {
	hasAlarms := len(w.guards.alarms) > 0 || w.Journal.ChangesAlarms(journal.Anytime, 0)
	return hasAlarms || w.guards.authEnabled || len(w.Journal.AuthChanges) > 0
}

// isUnguarded reports whether neither auth nor an alarm can have refused an entry.
func (w *Writes) isUnguarded(index uint64, from sender, isPut bool) bool {
	if w.Journal.MayRefuse(w.guards.alarms, index, isPut) {
		return false
	}
	changes, _ := slices.BinarySearch(w.Journal.AuthChanges, index)
	if !from.isRoot {
		return !w.guards.authEnabled && changes == len(w.Journal.AuthChanges)
	}
	// Even root is refused if auth changed while its request was on the way. A fresh request
	// states a higher revision than those before the change.
	isRaised := changes == 0 || from.authRevision > slices.Max(w.guards.authRevisions[:changes])
	return isRaised && from.authRevision == w.guards.authRevisions[changes]
}

// IsCertain reports whether nothing can have refused a put.
func (w *Writes) IsCertain(p *Put) bool { return p.isPlain() && w.isUnguarded(p.Index, p.sender, true) }
