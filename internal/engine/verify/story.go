package verify

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// In a sound db, the story of each key keeps these rules:
//
//   - Up to a finished compaction, the key has one record, and no earlier deletion.
//   - Each record that the log made has its put.
//   - Above the compaction, each record follows from the one before, and each put that was
//     carried out has its record.
//   - The last record is what the log leaves of the key, and its lease exists.

// rules is what a story is held against. Its methods do no I/O.
type rules struct {
	timeline *match.Timeline
	writes   *index.Writes
	// The db has applied the log up to index, and has this revision there.
	index    uint64
	revision int64
	// mark is its compaction, and finished the last one that has run to its end.
	mark, finished int64
	buckets        db.Buckets
	// malformed are the records that are no well-formed Kubernetes objects, in order.
	malformed []db.Revision
	// The log may have made the revisions above mayBeLogged. Those above logStart are not older than it.
	mayBeLogged, logStart int64
	// Below the revision pinnedFrom, bounds are counted back from one side. A skipped write shifts those.
	pinnedFrom int64
}

func newRules(timeline *match.Timeline, writes *index.Writes, applied uint64) rules {
	r := rules{timeline: timeline, writes: writes, index: applied}
	r.mayBeLogged, r.logStart = timeline.BeforeLog()
	switch {
	case timeline.IsComplete:
	case len(timeline.Landmarks) > 0:
		r.pinnedFrom = timeline.Landmarks[0].Revision
	default:
		r.pinnedFrom = match.Forever
	}
	return r
}

// findings is what the stories show, in no order.
type findings struct {
	Verdict
	undecodable []Fault
	// suspects are the records that lack a put, although the log may have made them.
	suspects []suspect
	// paired counts the records that have one. lastPaired is the last of their entries, and
	// lastUnpaired the last revision with a put record that has none.
	paired       int
	lastPaired   uint64
	lastUnpaired int64
	// lastMaker is the latest put that can have made the db's last revision, or zero.
	lastMaker uint64
	// leftoverAt is where a record lies that the compaction had removed, or zero.
	leftoverAt int64
	// leaseless are the records of the live keys whose lease is not stored.
	leaseless []db.Revision
	// expectations counts the applied writes that expect a later revision than the db has.
	expectations int
	// hasCompactedUpdates means that some version has no previous record to be checked by.
	hasCompactedUpdates bool
}

// add takes in what the rules found for other keys.
func (f *findings) add(other *findings) {
	f.Broken = append(f.Broken, other.Broken...)
	f.Malformed = append(f.Malformed, other.Malformed...)
	f.Skipped = append(f.Skipped, other.Skipped...)
	f.Missing = append(f.Missing, other.Missing...)
	f.Resurrected = append(f.Resurrected, other.Resurrected...)
	f.undecodable = append(f.undecodable, other.undecodable...)
	f.suspects = append(f.suspects, other.suspects...)
	f.paired += other.paired
	f.leaseless = append(f.leaseless, other.leaseless...)
	f.expectations += other.expectations
	f.lastPaired = max(f.lastPaired, other.lastPaired)
	f.lastUnpaired = max(f.lastUnpaired, other.lastUnpaired)
	f.lastMaker = max(f.lastMaker, other.lastMaker)
	f.leftoverAt = cmp.Or(f.leftoverAt, other.leftoverAt)
	f.hasCompactedUpdates = f.hasCompactedUpdates || other.hasCompactedUpdates
}

func (f *findings) isSound() bool { return !f.faultsRecords() }

func (r *rules) check(s *index.Story, found *findings) {
	r.checkCompacted(s, found)
	r.checkMakers(s, found)
	r.checkLineage(s, found)
	r.checkPuts(s, found)
	r.checkLast(s, found)
}

func (r *rules) checkCompacted(s *index.Story, found *findings) {
	if len(s.Records) == 0 {
		return
	}
	first := &s.Records[0]
	found.hasCompactedUpdates = found.hasCompactedUpdates || first.Main <= r.mark && first.Version > 1
	isRepeated := len(s.Records) > 1 && s.Records[1].Main <= r.finished
	if found.leftoverAt == 0 && (isRepeated || first.Deleted && first.Main < r.finished) {
		found.leftoverAt = first.Offset
	}
}

func (r *rules) checkMakers(s *index.Story, found *findings) {
	for i := s.After(r.mayBeLogged); i < len(s.Records); i++ {
		record := &s.Records[i]
		if record.Deleted {
			continue
		}
		after, upTo := r.timeline.Entries(record.Main)
		upTo = min(upTo, r.index)
		put, _ := s.Makers(record.Content, after, upTo)
		if put == nil && record.Main < r.pinnedFrom {
			put, _ = s.Makers(record.Content, 0, upTo)
		}
		if put != nil {
			found.paired++
			found.lastPaired = max(found.lastPaired, put.Index)
			continue
		}
		found.lastUnpaired = max(found.lastUnpaired, record.Main)
		if r.writes.Count(upTo) > r.writes.Count(after) {
			found.suspects = append(found.suspects, suspect{*record, string(s.Key), after, upTo, r.timeline.IsLogged(record.Main)})
		}
	}
	if last := len(s.Records) - 1; last >= 0 && s.Records[last].Main == r.revision && !s.Records[last].Deleted {
		if put, _ := s.Makers(s.Records[last].Content, 0, r.index); put != nil {
			found.lastMaker = max(found.lastMaker, put.Index)
		}
	}
}

// checkLineage leaves out the records from before the log, which an earlier recovery may
// have left so. The log has no copy of a version or of a deleted key, but the previous
// record implies both.
func (r *rules) checkLineage(s *index.Story, found *findings) {
	isBroken := false
	for i := s.After(max(r.mark, r.logStart)); i < len(s.Records); i++ {
		record, previous := &s.Records[i], &index.Record{}
		if i > 0 {
			previous = &s.Records[i-1]
		}
		follows := record.Follows(previous)
		keeps := follows && r.keepsWhatItMust(s, record, previous)
		// The record after a changed one does not follow from that either.
		if !keeps && !isBroken {
			isUnchecked := previous.Version > 1 && previous.Main <= max(r.mark, r.logStart)
			found.Broken = append(found.Broken, Fault{Revision: record.Revision, Offset: record.Offset, Key: string(s.Key), MayBePrevious: follows || isUnchecked})
		}
		isBroken = !keeps && !isBroken
	}
}

// keepsWhatItMust is false if the record's put was to keep a value or a lease, and it has another.
func (r *rules) keepsWhatItMust(s *index.Story, record, previous *index.Record) bool {
	if record.Deleted || !s.HasKeepers() || !r.timeline.IsLogged(record.Main) {
		return true
	}
	after, upTo := r.timeline.Entries(record.Main)
	put, isOnly := s.Makers(record.Content, after, upTo)
	if !isOnly {
		return true
	}
	keepsValue := !put.KeepsValue || record.Content.HasValueOf(previous.Content)
	return keepsValue && (!put.KeepsLease || record.Content.Lease == previous.Content.Lease)
}

func (r *rules) checkPuts(s *index.Story, found *findings) {
	writes := s.WritesIn(0, r.index)
	for i := range writes {
		put := &writes[i]
		if put.Expects > r.revision {
			found.expectations++
		}
		if put.Verb != request.Put || r.timeline.OutcomeOf(put) != match.Done {
			continue
		}
		low, high := r.timeline.Revisions(put.Index)
		if low < r.pinnedFrom { // one more, for a skipped write after it
			high = min(high, match.Forever-1) + 1
		}
		isItsRecord := func(record index.Record) bool { return !record.Deleted && put.Makes(record.Content) }
		if low > r.mark && !slices.ContainsFunc(s.Records[s.After(low-1):s.After(max(low-1, high))], isItsRecord) {
			found.Skipped = append(found.Skipped, put.Index)
		}
	}
}

func (r *rules) checkLast(s *index.Story, found *findings) {
	var last index.Record
	var madeBy uint64
	if len(s.Records) > 0 {
		last = s.Records[len(s.Records)-1]
	}
	wrong := func(w *index.Write) WrongKey { return WrongKey{string(s.Key), w.Index, last.Revision, last.Offset} }
	if last.Main != 0 && s.MayChange() {
		madeBy = r.timeline.MadeBy(s, &last, r.index)
	}
	if put := r.timeline.LastingPut(s, madeBy, r.index); put != nil {
		found.Missing = append(found.Missing, wrong(put))
		return
	}
	if last.Version == 0 {
		return
	}
	switch end := r.timeline.EndOf(s, &last, r.index); {
	case end.Sure != nil && end.MayBeDeleted:
		found.Resurrected = append(found.Resurrected, wrong(end.Sure))
	case end.Sure != nil:
		found.Missing = append(found.Missing, wrong(end.Sure))
	default:
		r.checkLive(s, &last, found)
	}
}

// checkLive takes a key's last record, which the log leaves as it is.
func (r *rules) checkLive(s *index.Story, last *index.Record, found *findings) {
	if lease := last.Content.Lease; lease != 0 && !store.HasLease(r.buckets, lease) {
		found.leaseless = append(found.leaseless, last.Revision)
	}
	_, isMalformed := slices.BinarySearchFunc(r.malformed, last.Revision, db.Revision.Compare)
	if !isMalformed || len(s.WritesIn(r.index, match.Never)) > 0 {
		return
	}
	fault := Fault{Revision: last.Revision, Offset: last.Offset, Key: string(s.Key)}
	found.undecodable = append(found.undecodable, fault)
	if put, _ := s.Makers(last.Content, 0, r.index); put == nil || put.KeepsValue {
		found.Malformed = append(found.Malformed, fault)
	}
}
