package verify

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Pairing walks back from the index, and ends at a hole in the log: what the hole
// made could pair with anything. Before it, a record is judged by its neighbours. A
// landmark is a record that only one put can have made. If one unbroken run of the
// log leads from one landmark to the next, it made every record between them too.

const (
	// maxBeforeJump is how much of a sound log is read before a jump to a leader's snapshot.
	maxBeforeJump = 16 << 20
	// pastHole is how many entries after the last hole are judged this way too, since
	// pairing needs a few before it is sure.
	pastHole = 64
	// maxStrays bounds the records between two landmarks. A longer stretch of changed
	// bytes breaks a page.
	maxStrays = 64
	// severalPuts stands in place of a put's position.
	severalPuts = -1
)

type earlierFaults struct {
	corrupt     []Fault
	lookalikes  []lookalike
	unexplained []int64
}

// judgeEarlierRuns checks the records that the log made before its last run, and
// leaves alone what pairing has judged.
func (c *comparison) judgeEarlierRuns(ctx context.Context, p pairing) (faults earlierFaults, err error) {
	if first := c.Log.First(); first == 0 || first > c.since {
		return faults, nil
	}
	after := c.startOfEarlierRuns()
	writes, err := match.ReadWrites(ctx, c.Log.Between(after, min(c.upTo, max(c.since, p.inLogAt)+pastHole)), c.buckets)
	if err != nil || len(writes.Puts) == 0 {
		return faults, err
	}
	walk := newLandmarkWalk(writes, c.Log, c.store.Compacted)
	if c.IsComplete && after == 0 {
		walk.last = &landmark{match.Point{Revision: 1}, -1}
	}
	records := c.store
	if p.inLogFrom != 0 {
		records = records.UpTo(p.inLogFrom + pastHole)
	}
	if err := records.Scan(ctx, walk.visit); err != nil {
		return faults, err
	}
	walk.judgeNext()
	if c.isLogDamaged() {
		faults.lookalikes = walk.lookalikes
	}
	for _, fault := range sortFaults(walk.found) {
		isJudged := slices.ContainsFunc(p.corrupt, func(known Fault) bool { return known.Revision == fault.Revision })
		switch {
		case isJudged, p.inLogFrom != 0 && fault.Main >= p.inLogFrom:
		case len(fault.Entries) > 0:
			faults.corrupt = append(faults.corrupt, fault)
		default:
			faults.unexplained = append(faults.unexplained, fault.Main)
		}
	}
	return faults, nil
}

// mostHoles bounds how many runs of a log are paired in full. Each takes two reads of the db.
const mostHoles = 3

// judgeBeforeHole gives the run before the last hole all the checks of the last run, if that
// hole is damage or the log's early end. It takes the db as it was at that run's last landmark.
// If that is compacted, a lost entry may account for any record that is missing.
func (c *comparison) judgeBeforeHole(ctx context.Context, isWhole bool) (Verdict, error) {
	end := c.Log.Previous(c.since)
	if c.isShort {
		end = c.upTo
	}
	if end == 0 || c.holesPassed == mostHoles || !c.isShort && !c.isLogDamaged() {
		return Verdict{}, nil
	}
	last, found, err := match.LastLandmark(ctx, c.store, c.Log.Between(c.Log.Since(end), end))
	if !found || last.Revision <= c.state.Compacted {
		return Verdict{}, err
	}
	records := c.store.UpTo(last.Revision)
	part := subject{buckets: c.buckets, state: c.state, index: last.Index, revision: last.Revision, holesPassed: c.holesPassed + 1}
	part.scan = scanOf(records, c.check.Gaps, func(*db.Record) error { return nil })
	earlier, err := c.compare(ctx, part, c.windowOf(part))
	if err != nil {
		return Verdict{}, err
	}
	return earlier.judgeRecords(ctx, earlier.judgePairing(), isWhole)
}

// startOfEarlierRuns reads all of a damaged log, and only the end of a sound one.
func (c *comparison) startOfEarlierRuns() (after uint64) {
	after = c.Log.First() - 1
	if c.isLogDamaged() {
		return after
	}
	for after+1 < c.since && c.Log.Bytes(after, c.since) > maxBeforeJump {
		after += (c.since - after) / 2
	}
	return after
}

func (c *comparison) isLogDamaged() bool {
	return slices.ContainsFunc(c.Log.Suppliers(0, c.Log.Last()), func(s *evidence.Source) bool { return len(s.Log.Damage) > 0 })
}

type landmark struct {
	match.Point
	put int
}

// landmarkWalk judges a db's records, in order, against a log with holes.
type landmarkWalk struct {
	*match.Writes
	log       *raftlog.Log
	compacted int64
	makers    map[match.Content]int // the put that spells it out, or severalPuts
	keepers   map[uint64][]int      // by key, the puts that keep a value or a lease

	last *landmark
	// strays are the records since last that no put spells out.
	strays []match.Record
	// unconfirmed are strays between two landmarks. The later of those may be a hole's
	// repeat of a logged put, unless a third follows it.
	unconfirmed, found []Fault
	lookalikes         []lookalike
}

func newLandmarkWalk(writes *match.Writes, log *raftlog.Log, compacted int64) *landmarkWalk {
	w := &landmarkWalk{Writes: writes, log: log, compacted: compacted, makers: map[match.Content]int{}, keepers: map[uint64][]int{}}
	for i, put := range writes.Puts {
		_, isRepeated := w.makers[put.Content]
		switch {
		case put.KeepsValue || put.KeepsLease:
			w.keepers[put.Key] = append(w.keepers[put.Key], i)
		case isRepeated:
			w.makers[put.Content] = severalPuts
		default:
			w.makers[put.Content] = i
		}
	}
	return w
}

func (w *landmarkWalk) visit(r *db.Record) error {
	if !match.IsPut(r) {
		return nil
	}
	record := match.RecordOf(r)
	put, isMade := w.makers[record.Content]
	if !isMade {
		for _, p := range w.Lookalikes(record.Content) {
			w.lookalikes = append(w.lookalikes, lookalike{r.Revision, p.Index})
		}
	}
	switch {
	case !isMade && len(w.strays) < maxStrays:
		w.strays = append(w.strays, record)
	case !isMade || put == severalPuts:
	case w.Puts[put].IsTelling() && !w.mayKeep(record.Content, -1, len(w.Puts)):
		w.arrive(&landmark{match.Point{Revision: r.Main, Index: w.Puts[put].Index}, put})
	}
	return nil
}

// mayKeep reports whether a put between two others can have made c by keeping a value or lease.
func (w *landmarkWalk) mayKeep(c match.Content, after, before int) bool {
	return slices.ContainsFunc(w.keepers[c.Key], func(i int) bool { return after < i && i < before && w.Puts[i].Makes(c) })
}

// leadsTo reports whether the log can get from the last landmark to a revision at a
// put without a hole. An entry makes at most one revision.
func (w *landmarkWalk) leadsTo(put int, revision int64) bool {
	if w.last == nil || put <= w.last.put {
		return false
	}
	index := w.Puts[put].Index
	return w.log.Covers(w.last.Index, index) && revision-w.last.Revision <= int64(index-w.last.Index)
}

func (w *landmarkWalk) arrive(next *landmark) {
	confirmed := w.unconfirmed
	w.unconfirmed = nil
	if w.leadsTo(next.put, next.Revision) {
		w.found = append(w.found, confirmed...)
		for _, stray := range w.strays {
			if !w.mayKeep(stray.Content, w.last.put, next.put) {
				w.judgeBetween(stray, next.put)
			}
		}
	} else {
		w.judgeNext()
	}
	w.last, w.strays = next, w.strays[:0]
}

func (w *landmarkWalk) judgeBetween(stray match.Record, limit int) {
	fault := Fault{Revision: stray.Revision, Offset: stray.Offset}
	isSure := false
	for i := w.last.put + 1; i < limit; i++ {
		if w.Puts[i].Resembles(stray.Content) {
			fault.Entries = append(fault.Entries, w.Puts[i].Index)
			isSure = isSure || w.mustRemain(i)
		}
	}
	if isSure {
		w.found = append(w.found, fault)
	} else {
		w.unconfirmed = append(w.unconfirmed, fault)
	}
}

// mustRemain reports whether a put after the last landmark surely has a record.
func (w *landmarkWalk) mustRemain(i int) bool {
	put := &w.Puts[i]
	return w.IsCertain(put) && w.last.Revision >= w.compacted && w.makers[put.Content] == i
}

// judgeNext judges the record that follows a run's last landmark, if a put must have made it.
func (w *landmarkWalk) judgeNext() {
	if w.last == nil || len(w.strays) == 0 || w.last.put+1 == len(w.Puts) {
		return
	}
	stray, next := w.strays[0], w.last.put+1
	if w.leadsTo(next, stray.Main) && w.mustRemain(next) && w.Puts[next].Resembles(stray.Content) {
		w.found = append(w.found, Fault{Revision: stray.Revision, Offset: stray.Offset, Entries: []uint64{w.Puts[next].Index}})
	}
}
