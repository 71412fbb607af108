package match

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// end is a request that may end a record: a deletion, a revocation, or a put that
// replaces one revision of its key.
type end struct {
	index  uint64
	sender sender
	// isPlain means that only auth, an alarm or ifRevision can keep it from happening.
	isPlain bool
	// ifRevision, if set, is the revision that the key must have.
	ifRevision int64
}

type rangeEnds struct {
	span request.Span
	ends []end
}

// ends are the requests of a stretch of log that may end records, the oldest first.
type ends struct {
	deletions   map[uint64][]end // by key
	revocations map[int64][]end  // by lease
	ranges      []rangeEnds
	// replacements are the puts with a precondition, by the record that they expect.
	replacements map[version]end

	rangeOf map[[2]string]int
	covered request.KeySet // by the ranges
	// expected are the revisions that preconditions name, with their entries.
	expected []Point
}

type version struct {
	key      uint64
	revision int64
}

func newEnds() ends {
	return ends{
		deletions: map[uint64][]end{}, revocations: map[int64][]end{}, replacements: map[version]end{}, rangeOf: map[[2]string]int{},
	}
}

func (n *ends) addEnds(e *wal.Entry, from sender, deletes bool) {
	kind := e.Kind()
	precondition, isConditional := request.PreconditionOf(e)
	isConditional = isConditional && precondition.Revision > 0
	if !deletes && !isConditional && kind != wal.LeaseRevoke {
		return
	}
	if isConditional {
		n.expected = append(n.expected, Point{precondition.Revision, e.Index})
	}
	cannotFail := kind != wal.Txn || isFailSafe(e)
	request.Ops(e, func(op request.Op) {
		next := end{index: e.Index, sender: from, isPlain: cannotFail && op.Guard == request.Always}
		if isConditional && len(op.End) == 0 && string(op.Key) == string(precondition.Key) {
			next.isPlain, next.ifRevision = cannotFail, precondition.Revision
		}
		n.addEnd(op, next)
	})
}

func (n *ends) addEnd(op request.Op, next end) {
	switch {
	case op.Verb == request.Revoke && op.Lease != 0: // no lease has the ID zero, and the keys that have none stay
		n.revocations[op.Lease] = append(n.revocations[op.Lease], next)
	case op.Verb == request.Delete && len(op.End) > 0:
		n.addRange(request.Span{Key: op.Key, End: op.End}, next)
	case op.Verb == request.Delete:
		key := KeyHash(op.Key)
		n.deletions[key] = append(n.deletions[key], next)
	case op.Verb == request.Put && next.ifRevision > 0 && next.isPlain:
		n.replacements[version{KeyHash(op.Key), next.ifRevision}] = next
	}
}

func (n *ends) addRange(span request.Span, next end) {
	name := [2]string{string(span.Key), string(span.End)}
	i, seen := n.rangeOf[name]
	if !seen {
		i = len(n.ranges)
		n.rangeOf[name] = i
		n.ranges = append(n.ranges, rangeEnds{span: span.Clone()})
		n.covered.Add(span)
	}
	n.ranges[i].ends = append(n.ranges[i].ends, next)
}

func (n *ends) seal() { n.covered.Seal() }

// isFailSafe reports whether a transaction whose compares hold cannot fail. A put
// can for its lease or a missing key, and a read for a compacted revision.
func isFailSafe(e *wal.Entry) bool {
	const then = 1
	isSafe := true
	request.Ops(e, func(op request.Op) {
		switch {
		case op.Branch == then && op.Verb == request.Get, op.Branch > then+1:
			isSafe = false
		case op.Verb == request.Put && (op.Lease != 0 || op.KeepsValue || op.KeepsLease):
			isSafe = false
		}
	})
	return isSafe
}

// deletionsOf returns the requests that may delete a key that has this lease.
func (n *ends) deletionsOf(key []byte, lease int64) []end {
	all := slices.Concat(n.deletions[KeyHash(key)], n.revocations[lease])
	if !n.covered.Has(key) {
		return all
	}
	for _, r := range n.ranges {
		if r.span.Holds(key) {
			all = append(all, r.ends...)
		}
	}
	return all
}

// MayDelete reports whether an entry in (after, upTo] may delete a key that has this lease.
func (w *Writes) MayDelete(key []byte, lease int64, after, upTo uint64) bool {
	return slices.ContainsFunc(w.deletionsOf(key, lease), func(e end) bool { return after < e.index && e.index <= upTo })
}

// CountExpectedAbove returns how many preconditions up to an entry name a revision above this one.
func (w *Writes) CountExpectedAbove(revision int64, upTo uint64) (n int) {
	for _, expected := range w.expected {
		if expected.Revision > revision && expected.Index <= upTo {
			n++
		}
	}
	return n
}
