package match

import (
	"math"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
)

// Never is an entry after all others, and Forever such a revision.
const Never, Forever = math.MaxInt64, math.MaxInt64

// Outcome says whether an entry made a revision, or whether a write was carried out.
type Outcome uint8

// The outcomes.
const (
	Undecided Outcome = iota
	Done
	NotDone
)

// Setting is what a timeline needs to know beside its landmarks.
type Setting struct {
	Guards
	raftlog.Origin
	// Commit is the last entry that is known to be committed.
	Commit uint64
	// End is where the db ends, or the zero Point if that is not known.
	End Point
}

// Timeline bounds the revision after each entry. Nothing changes it once it is made.
type Timeline struct {
	Setting
	Landmarks []Landmark

	// void are entries that the log holds, but that a new leader may have replaced in a hole.
	void []stretch
	// outcomes has one for each entry that is held. done and notDone count them up to each.
	outcomes      []Outcome
	done, notDone []int32
}

// Range is the revisions from First to Last.
type Range struct{ First, Last int64 }

// stretch is the entries in (after, upTo].
type stretch struct{ after, upTo uint64 }

// NewTimeline takes landmarks that can all precede the setting's End.
func NewTimeline(setting Setting, landmarks []Landmark) *Timeline {
	t := &Timeline{Setting: setting, Landmarks: landmarks, outcomes: make([]Outcome, len(setting.writes.Entries))}
	t.void = t.findVoid()
	for position, e := range t.writes.Entries {
		switch at := t.writes.IndexAt(position); {
		case t.isVoid(at):
		case e.Verb == 0 && !t.WasForced: // a forced start reuses the index of a write that the db keeps
			t.outcomes[position] = NotDone
		case e.PutsPlainly && !t.mayRefuse(at, e):
			t.outcomes[position] = Done
		}
	}
	t.settle()
	return t
}

// findVoid looks at the end of each run. Unless the same leader goes on after the hole, only
// a landmark or the commit index shows that an entry there was ever applied.
func (t *Timeline) findVoid() (void []stretch) {
	log := t.writes.Extent
	for first := log.First(); first != 0; {
		end := log.Reach(first)
		next := log.Next(end)
		applied := first - 1
		if i := t.LandmarkAfter(end) - 1; i >= 0 {
			applied = max(applied, t.Landmarks[i].Index)
		}
		switch {
		case next != 0 && log.TermAt(next) != log.TermAt(end):
			void = append(void, stretch{applied, end})
		case next == 0 && t.End.Index > end:
			void = append(void, stretch{max(applied, t.Commit), end})
		}
		first = next
	}
	return void
}

func (t *Timeline) isVoid(at uint64) bool {
	return slices.ContainsFunc(t.void, func(s stretch) bool { return s.after < at && at <= s.upTo })
}

// Since returns the index after which the log shows every entry up to this one.
func (t *Timeline) Since(at uint64) uint64 {
	since := t.writes.Since(at)
	for _, s := range t.void {
		if s.after < min(at, s.upTo) {
			since = max(since, min(at, s.upTo))
		}
	}
	return since
}

// Covers reports whether the log shows every entry in (after, upTo].
func (t *Timeline) Covers(after, upTo uint64) bool { return t.Since(upTo) <= after }

// settle takes in the landmarks, and decides the entries that counting leaves no choice for.
func (t *Timeline) settle() {
	for _, l := range t.Landmarks {
		t.outcomes[t.writes.Count(l.Index)-1] = Done
	}
	t.count()
	for i := range len(t.Landmarks) + 1 {
		w := t.windowAt(i)
		if !w.isClosed() {
			continue
		}
		least, most := t.made(w.from.Index, w.to.Index)
		switch w.to.Revision - w.from.Revision {
		case most:
			t.decideRest(w, Done)
		case least:
			t.decideRest(w, NotDone)
		}
	}
	t.count()
}

func (t *Timeline) outcomesIn(w window) []Outcome {
	return t.outcomes[t.writes.Count(w.from.Index):t.writes.Count(w.to.Index)]
}

func (t *Timeline) decideRest(w window, outcome Outcome) {
	outcomes := t.outcomesIn(w)
	for i := range outcomes {
		if outcomes[i] == Undecided {
			outcomes[i] = outcome
		}
	}
}

func (t *Timeline) count() {
	if t.done == nil {
		t.done, t.notDone = make([]int32, len(t.outcomes)+1), make([]int32, len(t.outcomes)+1)
	}
	for i, outcome := range t.outcomes {
		t.done[i+1], t.notDone[i+1] = t.done[i], t.notDone[i]
		switch outcome {
		case Done:
			t.done[i+1]++
		case NotDone:
			t.notDone[i+1]++
		case Undecided:
		}
	}
}

// made bounds how many revisions the entries in (after, upTo] made. One that is not held may have made one.
func (t *Timeline) made(after, upTo uint64) (least, most int64) {
	from, to := t.writes.Count(after), t.writes.Count(upTo)
	return int64(t.done[to] - t.done[from]), int64(upTo-after) - int64(t.notDone[to]-t.notDone[from])
}

// window is the entries from one known point to the next. An end whose revision is zero is open.
type window struct{ from, to Point }

func (w window) isClosed() bool { return w.from.Revision != 0 && w.to.Revision != 0 }

// windowAt returns the window that ends with a landmark, or the one after the last.
func (t *Timeline) windowAt(landmark int) window {
	w := window{to: Point{Index: Never}}
	switch {
	case landmark > 0:
		w.from = t.Landmarks[landmark-1].Point
	case t.IsComplete:
		w.from = Point{Revision: 1}
	}
	switch {
	case landmark < len(t.Landmarks):
		w.to = t.Landmarks[landmark].Point
	case t.End.Revision != 0:
		w.to = t.End
	}
	return w
}

// LandmarkAfter returns the position of the first landmark after an entry.
func (t *Timeline) LandmarkAfter(at uint64) int {
	return sort.Search(len(t.Landmarks), func(i int) bool { return t.Landmarks[i].Index > at })
}

// LandmarkFrom returns the position of the first landmark at or after a revision.
func (t *Timeline) LandmarkFrom(revision int64) int {
	return sort.Search(len(t.Landmarks), func(i int) bool { return t.Landmarks[i].Revision >= revision })
}

// addsUp reports whether the entries of a window can have made its revisions.
func (t *Timeline) addsUp(w window) bool {
	least, most := t.made(w.from.Index, w.to.Index)
	revisions := w.to.Revision - w.from.Revision
	return !w.isClosed() || least <= revisions && revisions <= most
}

// Revisions bounds the revision after an entry.
func (t *Timeline) Revisions(at uint64) (low, high int64) {
	w := t.windowAt(t.LandmarkAfter(at))
	if at >= w.to.Index {
		w = window{w.to, Point{Index: Never}}
	}
	return t.revisionsIn(w, at)
}

func (t *Timeline) revisionsIn(w window, at uint64) (low, high int64) {
	switch {
	case at == w.from.Index && w.from.Revision != 0:
		return w.from.Revision, w.from.Revision
	case at == w.to.Index && w.to.Revision != 0:
		return w.to.Revision, w.to.Revision
	case !t.addsUp(w): // the db has skipped a write, or has one that no entry made
		return w.from.Revision, w.to.Revision
	}
	low, high = 1, Forever
	if w.from.Revision != 0 {
		least, most := t.made(w.from.Index, at)
		low, high = w.from.Revision+least, w.from.Revision+min(most, Forever-w.from.Revision)
	}
	if w.to.Revision != 0 {
		least, most := t.made(at, w.to.Index)
		low, high = max(low, w.to.Revision-most), min(high, w.to.Revision-least)
	}
	return low, high
}

// BeforeLog bounds the revision that the cluster had before the log's first entry.
func (t *Timeline) BeforeLog() (low, high int64) {
	if len(t.outcomes) == 0 {
		return Forever, Forever
	}
	return t.Revisions(t.writes.First() - 1)
}

// RevisionAt returns the revision after an entry, or zero if that is not known exactly.
func (t *Timeline) RevisionAt(at uint64) int64 {
	if low, high := t.Revisions(at); low == high {
		return low
	}
	return 0
}

// Entries bounds the entry that made a revision: it lies in (after, upTo].
func (t *Timeline) Entries(revision int64) (after, upTo uint64) {
	next := t.LandmarkFrom(revision)
	w := t.windowAt(next)
	switch {
	case next < len(t.Landmarks) && w.to.Revision == revision:
		return w.to.Index - 1, w.to.Index
	case w.to.Revision != 0 && revision > w.to.Revision:
		w = window{w.to, Point{Index: Never}}
	}
	// firstWith returns the first entry of the window whose bounds pass a test, or its last.
	firstWith := func(passes func(low, high int64) bool) uint64 {
		from, to := w.from.Index+1, w.to.Index
		for from < to {
			if middle := from + (to-from)/2; passes(t.revisionsIn(w, middle)) {
				to = middle
			} else {
				from = middle + 1
			}
		}
		return to
	}
	upTo = firstWith(func(low, _ int64) bool { return low >= revision })
	if _, high := t.revisionsIn(w, w.from.Index); high >= revision {
		return w.from.Index, upTo
	}
	return firstWith(func(_, high int64) bool { return high >= revision }) - 1, upTo
}

// IsLogged reports whether an entry that the log shows must have made a revision.
func (t *Timeline) IsLogged(revision int64) bool {
	after, upTo := t.Entries(revision)
	_, before := t.Revisions(after)
	return before < revision && t.Covers(after, upTo)
}

// Logged returns the revisions for which IsLogged holds, one range for each run of the log. The ranges
// end where ends has them, which may be a guess. Their start never is: no entry could make up for what lay before it.
func (t *Timeline) Logged(ends *Timeline) (ranges []Range) {
	for first := t.writes.First(); first != 0; first = t.writes.Next(t.writes.Reach(first)) {
		end := t.writes.Reach(first)
		for _, s := range t.void {
			if s.upTo == end {
				end = min(end, s.after)
			}
		}
		_, before := t.Revisions(first - 1)
		if last, _ := ends.Revisions(end); before < last {
			ranges = append(ranges, Range{First: before + 1, Last: last})
		}
	}
	return ranges
}

// Outcome says whether an entry made a revision.
func (t *Timeline) Outcome(at uint64) Outcome {
	if t.writes.TermAt(at) == 0 {
		return Undecided
	}
	return t.outcomes[t.writes.Count(at)-1]
}

// RunsIfExpected reports whether only its own condition can have kept a write from being carried out.
func (t *Timeline) RunsIfExpected(w *index.Write) bool {
	return !w.CanFail() && !t.isVoid(w.Index) && !t.mayRefuse(w.Index, t.writes.Entry(w.Index))
}

// OutcomeOf says whether a write was carried out. A deletion that was may have found no key.
func (t *Timeline) OutcomeOf(w *index.Write) Outcome {
	outcome := t.Outcome(w.Index)
	switch {
	case outcome == Done && w.IsInOnlyBranch, w.Guard == request.Always && t.RunsIfExpected(w):
		return Done
	case outcome == NotDone:
		return NotDone
	}
	return Undecided
}

// IsDecided reports whether the outcome of every entry up to an index is known.
func (t *Timeline) IsDecided(upTo uint64) bool {
	held := t.writes.Count(upTo)
	return int(t.done[held]+t.notDone[held]) == held
}

// Shortfalls returns, for each window with fewer revisions than its entries surely made, the
// first of those entries.
func (t *Timeline) Shortfalls() (entries []uint64) {
	for i := range len(t.Landmarks) + 1 {
		w := t.windowAt(i)
		if least, _ := t.made(w.from.Index, w.to.Index); w.isClosed() && least > w.to.Revision-w.from.Revision {
			entries = append(entries, t.writes.IndexAt(t.writes.Count(w.from.Index)+slices.Index(t.outcomesIn(w), Done)))
		}
	}
	return entries
}
