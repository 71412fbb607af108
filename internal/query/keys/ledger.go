package keys

import (
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ledger follows which keys exist through a stretch of log that cannot be
// replayed, since compaction has removed the state before it.
type ledger struct {
	selection Selection
	keys      map[Name]*standing
	// present are the keys that may exist, in order.
	present *btree.BTree[Name]
	leased  map[Lease][]Name
	// journal has the leases and alarms of the entries so far.
	journal journal.Journal
}

type standing struct {
	isNoted bool
	// exists and isGone are both false where that is not known.
	exists, isGone bool
	lease          Lease
	// spent is the last revision that a write has expected the key to have.
	spent int64
}

func newLedger(selection Selection) *ledger {
	l := &ledger{
		selection: selection, keys: map[Name]*standing{}, present: btree.NewOrdered[Name](32),
		leased: map[Lease][]Name{},
	}
	if len(selection.End) == 0 && selection.Selects(selection.Key) {
		l.present.ReplaceOrInsert(Name(selection.Key))
	}
	return l
}

func (l *ledger) of(key Name) *standing {
	if l.keys[key] == nil {
		l.keys[key] = &standing{}
	}
	return l.keys[key]
}

func (l *ledger) note(c *Change) {
	s := l.of(c.Key)
	s.isNoted, s.spent = true, max(s.spent, c.Revision-1)
	s.exists, s.isGone = c.Op == Put && !c.Conditional, c.Op != Put && !c.Conditional
	if s.isGone {
		l.present.Delete(c.Key)
		s.lease = 0
	} else if c.Op == Put {
		l.present.ReplaceOrInsert(c.Key)
		if c.Lease != 0 && c.Lease != s.lease {
			l.leased[c.Lease] = append(l.leased[c.Lease], c.Key)
		}
		s.lease = c.Lease
	}
}

// follow takes in the leases and alarms that an entry begins or ends.
func (l *ledger) follow(e *wal.Entry) {
	l.journal.Add(e)
	if e.Kind() == wal.LeaseRevoke {
		request.Ops(e, func(op request.Op) { delete(l.leased, Lease(op.Lease)) })
	}
}

// mayBeRefused reports whether auth, an alarm, or a missing lease or key may have
// stopped an entry.
func (l *ledger) mayBeRefused(e *wal.Entry) bool {
	user := string(request.HeaderOf(e).User)
	mayBeDenied := user != "" && user != "root"
	if mayBeDenied || l.journal.ShowsAlarm(e.Index) {
		return true
	}
	mayLackSomething := false
	request.Ops(e, func(op request.Op) {
		mayLackLease := op.Lease != 0 && !l.journal.ShowsLease(op.Lease, e.Index)
		needsKey := op.KeepsValue || op.KeepsLease
		if op.Verb == request.Put && (mayLackLease || needsKey) {
			mayLackSomething = true
		}
	})
	return mayLackSomething
}

// rulesOut reports whether an entry's precondition cannot have held. Of the
// writes that expect one revision, only the first can succeed.
func (l *ledger) rulesOut(e *wal.Entry) bool {
	p, ok := request.PreconditionOf(e)
	if !ok || !l.selection.Selects(p.Key) {
		return false
	}
	s := l.of(Name(p.Key))
	if p.Revision == 0 {
		return s.exists
	}
	if p.Revision <= s.spent || s.isGone {
		return true
	}
	if !l.mayBeRefused(e) {
		s.spent = p.Revision
	}
	return false
}

// targets returns the selected keys that an operation would change.
func (l *ledger) targets(op request.Op) (keys []Name) {
	switch {
	case op.Verb == request.Revoke:
		seen := map[Name]bool{}
		for _, key := range l.leased[Lease(op.Lease)] {
			if l.keys[key].lease == Lease(op.Lease) && !seen[key] {
				keys, seen[key] = append(keys, key), true
			}
		}
	case op.Verb == request.Delete && len(op.End) > 0:
		l.present.AscendGreaterOrEqual(Name(op.Key), func(key Name) bool {
			covered := op.Covers([]byte(key))
			if covered {
				keys = append(keys, key)
			}
			return covered
		})
	case !l.selection.Selects(op.Key):
	case op.Verb == request.Put, op.Verb == request.Delete && !l.of(Name(op.Key)).isGone:
		keys = []Name{Name(op.Key)}
	}
	return keys
}
