package carve

import (
	"bytes"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// With copy-on-write, or in a short extent, a page's place does not tell whose it is.
// Its content can: a deleted db has no record that a later cluster made, and the
// later one has only what its own log made.

// successor is a member that may have started after another one was deleted.
type successor struct {
	log *memberLog
	// made has the hash of each record in its db that its log made.
	made map[uint64]bool
	// madeAll means that its db has no other put, and so was not restored from a backup.
	madeAll bool
}

// noteSuccessors reads the dbs that are young enough to have their whole log.
func (s *sorter) noteSuccessors() {
	const most, mostLeaves = 8, 1 << 15
	for _, m := range slices.Backward(s.members) {
		if m.db == nil || !m.log.isFromBirth() || m.db.leafCount > mostLeaves || len(s.successors) == most {
			continue
		}
		s.successors = append(s.successors, successorOf(m.db))
	}
	for _, m := range s.members {
		for _, t := range m.trees() {
			s.tellSuccessors(t)
		}
	}
}

func successorOf(t *tree) successor {
	next := successor{log: t.log, made: map[uint64]bool{}, madeAll: t.isComplete() && t.log.runsFrom(0)}
	for s := range t.leaves() {
		c := t.chooseLeaf(s)
		if c == nil {
			continue
		}
		c.page.eachRecord(func(r *db.Record) {
			if t.logHasPut(r) {
				next.made[hashRecord(r)] = true
			} else if !t.logExplains(r) {
				next.madeAll = false
			}
		})
	}
	return next
}

// logExplains allows for the requests that do not log a record's value.
func (t *tree) logExplains(r *db.Record) bool {
	_, keptValue := t.log.indexOf(t.puts, hashKeptValue(r.Key), 0)
	return r.Deleted || keptValue || t.logHasPut(r)
}

func (t *tree) logHasPut(r *db.Record) bool {
	_, found := t.log.indexOf(t.puts, hashPut(r.Key, r.Value), 0)
	return found
}

// tellSuccessors leaves out the members that came earlier. A restored db has their records by right.
func (s *sorter) tellSuccessors(t *tree) {
	for _, next := range s.successors {
		isLater := next.log.beganAfter(t.log)
		if t.log.isEmpty() {
			isLater = next.log.isWholeLife() && t.root.index > next.log.last.index
		}
		if next.log == t.log {
			t.logMadeAll = next.madeAll
		} else if isLater {
			t.successors = append(t.successors, next)
		}
	}
}

// withoutStrangers drops the versions of a leaf that are another history's. If there are
// two with the same bytes, both clusters got the same puts, and either page is right.
func (t *tree) withoutStrangers(all []*candidate) (ours []*candidate) {
	for _, c := range all {
		isTwin := func(other *candidate) bool { return other != c && bytes.Equal(other.data, c.data) }
		if !t.isStranger(c.page) || slices.ContainsFunc(all, isTwin) {
			ours = append(ours, c)
		}
	}
	return ours
}

func (t *tree) isStranger(leaf *page) (found bool) {
	e := leaf.place.extent
	isPlaced := t.trusts(e) && !t.disputed[e] && !t.isCopyOnWrite()
	if isPlaced || len(t.successors) == 0 && !t.logMadeAll {
		return false
	}
	leaf.eachRecord(func(r *db.Record) {
		hash := hashRecord(r)
		isTheirs := slices.ContainsFunc(t.successors, func(next successor) bool { return next.made[hash] })
		found = found || (isTheirs || t.logMadeAll) && !t.logExplains(r)
	})
	return found
}
