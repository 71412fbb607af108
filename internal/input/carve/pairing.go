package carve

import (
	"bytes"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// isMadeBy reports whether a log holds the puts that made the tree's newest records.
func (t *tree) isMadeBy(log *memberLog) bool {
	// Where the log has the commit's last entry, the very last records must be in it: a
	// cluster that was restored from this log's backup has all the older ones too.
	const manyPuts = 1024
	w := witness{log: log, puts: t.puts, upTo: t.root.index}
	if log.covers(t.root.index) {
		t.newestRecords(fewPuts, w.see)
		return w.endsConfirmed()
	}
	if t.top == nil {
		t.newestRecords(manyPuts, w.see)
		return w.agrees()
	}
	for _, leaf := range t.lastLeaves(t.top.page, db.Revision{}, &need{puts: manyPuts}, 0) {
		if !t.disputed[leaf.place.extent] {
			leaf.eachRecord(w.see)
		}
	}
	return w.agrees()
}

// endsInLog reports whether the tree's log made its very last put.
func (t *tree) endsInLog() bool {
	w := witness{log: t.log, puts: t.puts, upTo: t.root.index}
	t.newestRecords(1, w.see)
	return w.streak > 0
}

// offersNoWitness reports whether isMadeBy has nothing to compare.
func (t *tree) offersNoWitness(log *memberLog) bool {
	hasPuts := false
	t.newestRecords(1, func(r *db.Record) { hasPuts = hasPuts || !r.Deleted })
	isEmptied := !hasPuts && (t.root.compacted > 0 || t.top != nil)
	return t.lacksTop() || isEmptied || !log.hasPutUpTo(t.root.index)
}

// sample is enough of a record to know it again, even if its value's middle is lost.
type sample struct {
	revision db.Revision
	size     int
	start    []byte
	leafAt   int64 // in the image
}

func sampleOf(r *db.Record) sample {
	const kept = 256
	value := r.Stored.Value
	return sample{revision: r.Revision, size: len(value), start: bytes.Clone(value[:min(len(value), kept)])}
}

// isPastOf reports whether t is an earlier state of the same history as later.
// Then every record of later that is old enough must be in t too.
func (t *tree) isPastOf(later *tree) bool {
	const convincing = 3
	if t.root.index > later.root.index || t.root.compacted > later.root.compacted || t.reach == 0 {
		return false
	}
	samples := later.samplesUpTo(t.reach)
	same, wanted := 0, len(samples)
	check := func(visitAll func(func(*db.Record)), s sample) bool {
		found := false
		visitAll(func(r *db.Record) {
			if r.Revision == s.revision {
				other := sampleOf(r)
				found = other.size == s.size && bytes.Equal(other.start, s.start)
			}
		})
		return found
	}
	if t.top == nil {
		differs := func(s sample) bool { return !check(func(visit func(*db.Record)) { t.newestRecords(1, visit) }, s) }
		return wanted > 0 && !slices.ContainsFunc(samples, differs)
	}
	for s := range t.leaves() {
		for ; len(samples) > 0 && isBelow(samples[0].revision, s.high); samples = samples[1:] {
			c := t.chooseLeaf(s)
			if c == nil || c.page.isBroken() || samples[0].revision.Compare(s.first) < 0 && len(t.gaps) > 0 {
				continue
			}
			if c.at == samples[0].leafAt && !later.logHasRecordsOf(c.page) {
				continue // a page agrees with itself, whoever's it is
			}
			if !check(c.page.eachRecord, samples[0]) {
				return false
			}
			same++
		}
	}
	return same > 0 && same >= min(convincing, wanted)
}

// logHasRecordsOf reports whether the tree's log made the records of a leaf.
func (t *tree) logHasRecordsOf(leaf *page) bool {
	w := witness{log: t.log, puts: t.puts, upTo: t.log.last.index}
	leaf.eachRecord(w.see)
	return w.agrees()
}

// samplesUpTo returns records from all over the tree, in order. The last one that
// is old enough is among them, since that is where a fork would show.
func (t *tree) samplesUpTo(revision int64) (samples []sample) {
	const spread = 32
	leafAt := t.root.at
	take := func(r *db.Record) {
		if r.Main <= revision && (len(samples) == 0 || samples[len(samples)-1].revision.Compare(r.Revision) < 0) {
			next := sampleOf(r)
			next.leafAt = leafAt
			samples = append(samples, next)
		}
	}
	if t.top == nil {
		t.newestRecords(1, take)
		return samples
	}
	count := 0
	for s := range t.leaves() {
		if s.first.Main > revision {
			break
		}
		isLast := s.high == db.Revision{} || s.high.Main > revision
		if count++; !isLast && count%(t.leafCount/spread+1) != 0 {
			continue
		}
		if c := t.chooseLeaf(s); c != nil {
			leafAt = c.at
			c.page.eachRecord(take)
		}
	}
	return samples
}
