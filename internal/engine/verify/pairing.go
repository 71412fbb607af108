package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A record without a put is either older than the log or changed on disk. To tell
// which, the walk goes through the records in order and counts those that are paired
// with a telling put. One such pair can be chance: a client wrote the same again, and
// failed. After a few, the log surely made every later record.
const (
	pairsNeeded = 2
	// pairsNeededIfGuarded is higher, since a client that auth or an alarm refuses
	// tends to send again what is already stored.
	pairsNeededIfGuarded = 8
)

// searchedPuts bounds the search for the put that a changed record came from.
const searchedPuts = 1 << 12

// pairing is what the alignment shows.
type pairing struct {
	count int
	// inLogFrom is the revision from which the log surely made every record, or zero.
	inLogFrom int64
	// inLogAt is the entry that made it.
	inLogAt     uint64
	corrupt     []Fault
	unexplained []int64
	// changedKept are records that changed what their put was to leave as it was.
	changedKept []Fault
	skipped     []uint64
	// lookalikes are from before inLogFrom.
	lookalikes []lookalike
}

func (c *comparison) judgePairing() pairing {
	var p pairing
	if c.isFromBirth() {
		p.inLogFrom = 1
	}
	needed := pairsNeeded
	if c.aligned.IsGuarded() {
		needed = pairsNeededIfGuarded
	}
	telling, floor, firstCertain := 0, 0, c.firstCertainPut()
	for i, record := range c.aligned.Records {
		put := c.aligned.PutOf(i)
		if put == nil {
			c.judgeUnpaired(&p, i, floor, firstCertain)
			continue
		}
		p.count++
		floor = int(c.aligned.Pairs[i].Put) + 1
		if put.IsTelling() {
			telling++
		}
		if telling == needed && p.inLogFrom == 0 {
			p.inLogFrom, p.inLogAt = record.Main, put.Index
		}
	}
	if c.canSeeEnd() {
		p.skipped = c.skippedEntries(p.inLogFrom)
	}
	return p
}

// firstCertainPut returns the position of the first applied put that nothing can
// have refused, or one past the last put.
func (c *comparison) firstCertainPut() int {
	for i := range c.aligned.Puts {
		if put := &c.aligned.Puts[i]; put.Index <= c.upTo && c.aligned.IsCertain(put) {
			return i
		}
	}
	return len(c.aligned.Puts)
}

// judgeUnpaired looks among the puts between a record's paired neighbours for the one
// that it came from.
func (c *comparison) judgeUnpaired(p *pairing, i, floor, firstCertain int) {
	a := c.aligned
	record, limit := a.Records[i], int(a.Pairs[i].Limit)
	isInLog := p.inLogFrom != 0
	// A certain put before the next record's made a revision, so this one is in the log too.
	precedesPair := i+1 < len(a.Records) && a.PutOf(i+1) != nil
	followsCertain := precedesPair && record.Main > c.state.Compacted && firstCertain < limit
	if c.isShort {
		return
	}
	nearby := a.Puts[min(max(floor, limit-searchedPuts), limit):limit]
	if !isInLog && (precedesPair || p.count > 0) {
		for j := range nearby {
			put := &nearby[j]
			if put.Resembles(record.Content) && (put.Key == record.Key || a.IsLastWord(put, c.upTo)) {
				p.lookalikes = append(p.lookalikes, lookalike{record.Revision, put.Index})
			}
		}
	}
	if !isInLog && !followsCertain {
		return
	}
	fault := Fault{Revision: record.Revision, Offset: record.Offset}
	keeps := func(put match.Put) bool { return (put.KeepsValue || put.KeepsLease) && put.Makes(record.Content) }
	if isInLog && (record.NewValue || record.NewLease) && slices.ContainsFunc(nearby, keeps) {
		p.changedKept = append(p.changedKept, fault) // the previous record may be the changed one
		return
	}
	for j := range nearby {
		if put := &nearby[j]; put.Resembles(record.Content) && (isInLog || a.IsCertain(put)) {
			fault.Entries = append(fault.Entries, put.Index)
		}
	}
	switch {
	case len(fault.Entries) > 0:
		p.corrupt = append(p.corrupt, fault)
	case isInLog:
		p.unexplained = append(p.unexplained, record.Main)
	}
}

// canSeeEnd reports whether a put without a record means anything. It does not if
// pages are lost, or if records from past the log's end may have paired in its place.
func (c *comparison) canSeeEnd() bool {
	return len(c.check.Gaps) == 0 && (!c.isShort || c.endsInLog())
}

// endsInLog reports whether the db's last puts are in the log.
func (c *comparison) endsInLog() bool {
	const enough = 4 // that so many pair by chance is unlikely
	for i := max(len(c.aligned.Records)-enough, 0); i < len(c.aligned.Records); i++ {
		if c.aligned.PutOf(i) == nil {
			return false
		}
	}
	_, found := c.aligned.LastPoint()
	return found
}

// skippedEntries finds the puts that must have a record above the compaction and do
// not: certain ones, and those that take effect together with a paired one.
func (c *comparison) skippedEntries(inLogFrom int64) (skipped []uint64) {
	a, compacted := c.aligned, c.state.Compacted
	from := len(a.Puts)
	if compacted == 0 {
		from = 0
	}
	for i, record := range a.Records {
		put := a.PutOf(i)
		if put == nil || record.Main < compacted {
			continue
		}
		// A copy can pair too late but never too early, so this errs on the safe side.
		if put.IsTelling() && record.Main > compacted {
			from = min(from, int(a.Pairs[i].Put))
		} else if put.IsTelling() { // its own entry's other records may be compacted
			from = min(from, int(a.Pairs[i].Put)+1)
		}
		isInLog := inLogFrom != 0 && record.Main >= inLogFrom && !c.isShort
		isFirstOfRevision := i == 0 || a.Records[i-1].Main != record.Main
		if record.Main > compacted && isFirstOfRevision && a.UnpairedSibling(i, isInLog) {
			skipped = append(skipped, put.Index)
		}
	}
	for i := from; i < len(a.Puts) && a.Puts[i].Index <= c.upTo; i++ {
		if put := &a.Puts[i]; !a.IsPaired(i) && a.IsCertain(put) && !c.holds(put.Content) {
			skipped = append(skipped, put.Index)
		}
	}
	slices.Sort(skipped)
	return slices.Compact(skipped)
}

// judgePlace decides whether the pairing shows a db of another history, or one whose
// records end elsewhere than at its index.
func (c *comparison) judgePlace(p pairing, belongs bool) Verdict {
	if belongs {
		return Verdict{WrongIndex: true}
	}
	if !c.canSeeEnd() {
		return Verdict{}
	}
	a := c.aligned
	recent := 0
	for _, record := range a.Records {
		if record.Main > c.state.Compacted {
			recent++
		}
	}
	mustHavePaired := c.isFromBirth() || c.firstCertainPut() < len(a.Puts)
	if p.count == 0 && recent >= pairsNeeded && mustHavePaired && !c.isShort {
		return Verdict{Foreign: fmt.Sprintf("none of its last %d records was written by the log up to its index %d", recent, c.index)}
	}
	if len(a.Records) == 0 {
		return Verdict{}
	}
	last := len(a.Records) - 1
	top := a.PutOf(last)
	switch {
	case top == nil:
		return Verdict{WrongIndex: p.inLogFrom != 0 && c.isMadeAfterIndex(a.Records[last].Content)}
	case len(p.skipped) > 0 && p.skipped[0] >= top.Index: // etcd 3.5.0 to 3.5.2 could store the index before the write
		return Verdict{WrongIndex: true}
	}
	const implausible = 1 << 32 // entries lost from the log's end
	return Verdict{WrongIndex: c.isShort && c.index-c.upTo > implausible}
}

func (c *comparison) isMadeAfterIndex(content match.Content) bool {
	return slices.ContainsFunc(c.aligned.Puts, func(put match.Put) bool {
		return put.Index > c.upTo && !put.KeepsValue && put.Makes(content)
	})
}

// unprovenFrom doubts an index past the log's end, if the db lacks puts that the log
// still has. Those may have failed, or the index may be wrong.
func (c *comparison) unprovenFrom() uint64 {
	if !c.isShort || c.upTo == 0 || len(c.check.Gaps) > 0 || !c.endsInLog() {
		return 0
	}
	a := c.aligned
	top := a.PutOf(len(a.Records) - 1).Index
	if a.Puts[len(a.Puts)-1].Index > top {
		return top + 1
	}
	return 0
}

// belongs reports whether a store's last records were written by the entries after its
// index, whatever its members say. A restore changes both.
func (w Witness) belongs(ctx context.Context, s *store.Store, index uint64) (bool, error) {
	const landmarksNeeded = 4 // two clusters may well begin with the same few writes
	writes, err := match.ReadWrites(ctx, w.Log.Between(index, w.Log.Last()), s.Buckets)
	if err != nil {
		return false, err
	}
	above := s.Revision - int64(w.Log.Last()-w.Log.First()) - 1
	var records []match.Record
	err = s.Scan(ctx, func(r *db.Record) error {
		if r.Main > above && match.IsPut(r) {
			records = append(records, match.RecordOf(r))
		}
		return nil
	})
	landmarks := writes.Locate(records)
	if err != nil || len(landmarks) < landmarksNeeded {
		return false, err
	}
	// After the last landmark, the records must still be the log's.
	last := landmarks[len(landmarks)-1]
	return !slices.ContainsFunc(records, func(r match.Record) bool {
		return r.Main > last.Revision && !writes.MayMake(r.Content)
	}), nil
}
