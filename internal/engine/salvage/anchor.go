package salvage

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// tie says what shows that the cluster had a revision after an entry.
type tie uint8

const (
	byLog tie = iota
	// byCommit rests on a commit's index, and on the last leaf that it leads to.
	byCommit
	// byGuess is for a mark that the log reaches, with no record after it to check the count by.
	byGuess
	// byNothing is for records that end at an unknown entry.
	byNothing
)

// point is a place where the records meet the log.
type point struct {
	match.Point
	tie tie
	// succeeded is an entry there that took effect, or zero.
	succeeded uint64
	commit    *commit // for byCommit
	// pastIndex is, for byNothing, how many revisions lie after its index.
	pastIndex int64
}

// anchored is the state at the anchor.
type anchored struct {
	*sifted
	gaps []gap
	// first is the earliest point that could be an anchor. The log cannot roll over a
	// gap before it.
	first, point point
	store        *store.Store
	metadata     metadata
	report       *verify.Report
	remade       remade
	seen         Seen
}

// oldGaps are those that stay in the result.
func (a *anchored) oldGaps() []gap {
	n := slices.IndexFunc(a.gaps, func(g gap) bool { return g.resumesAt > a.first.Revision+1 && g.wholeUpTo >= a.first.Revision })
	if n < 0 {
		n = len(a.gaps)
	}
	return a.gaps[:n]
}

func (a *anchored) missing() (gaps []db.Gap) {
	for _, g := range a.oldGaps() {
		gaps = append(gaps, g.Gap)
	}
	return gaps
}

// wholeAfter returns how far the records go on after a revision with none missing.
func (a *anchored) wholeAfter(revision int64) int64 {
	i := slices.IndexFunc(a.gaps, func(g gap) bool { return g.resumesAt > revision+1 })
	return max(revision, a.gaps[i].wholeUpTo) // the last gap never resumes
}

// unbrokenAfter is wholeAfter up to the first record that is known to be missing, or is disputed.
// It also returns the gaps on the way, at which a transaction may be cut.
func (a *anchored) unbrokenAfter(revision int64) (upTo int64, passed []gap) {
	for _, g := range a.gaps {
		switch {
		case g.resumesAt <= revision+1:
		case g.isHole || g.resumesAt == forever:
			return max(revision, min(g.wholeUpTo, a.firstDisputedAfter(revision)-1)), passed
		default:
			passed = append(passed, g)
		}
	}
	return revision, nil
}

func (a *anchored) firstDisputedAfter(revision int64) int64 {
	first := int64(forever)
	for disputed := range a.disputed {
		if disputed.Main > revision {
			first = min(first, disputed.Main)
		}
	}
	return first
}

// isCut reports whether a revision may lack some of its records.
func (a *anchored) isCut(revision int64) bool {
	return slices.ContainsFunc(a.gaps, func(g gap) bool { return g.wholeUpTo < revision && revision < g.resumesAt })
}

// anchor sifts the pool, has the log fill the gaps before the first point, and takes the state at the last.
func (s *salvager) anchor(ctx context.Context, h *history, heard []testimony) (*anchored, error) {
	a := &anchored{sifted: h.sift(s.bounds, heard)}
	gaps, logged := a.sifted.gaps(s.isComplete, s.distrusted), s.timeline.Logged(s.timeline)
	a.gaps = withoutLogged(gaps, logged, a.mark, a.mark)
	var err error
	if a.first, err = s.firstPoint(ctx, a); err != nil {
		return nil, err
	}
	if a.first.tie == byGuess {
		logged = s.timeline.Logged(s.guessed)
	}
	if a.sifted, a.remade, err = s.remake(ctx, a.sifted, gaps, a.first.Point); err != nil {
		return nil, err
	}
	a.gaps = withoutLogged(a.sifted.gaps(s.isComplete, s.distrusted), logged, a.mark, a.mark)
	// If keys are lost with their names, a deletion of many may have had more records.
	if len(gapsIn(a.gaps, 1, a.mark)) == 0 {
		a.gaps = withoutLogged(a.gaps, logged, a.mark, a.first.Revision)
	}
	a.point = a.first
	if later, found := s.lastPoint(a.first.Point, a.wholeAfter(a.first.Revision)); found {
		a.point = later
	}
	if a.metadata, err = s.metadataAt(ctx, a.point); err != nil {
		return nil, err
	}
	a.store = a.recordsIn(0, a.point.Revision, a.metadata.buckets).With(a.markers())
	return a, nil
}

// isComplete reports whether a record is known to be the last of its revision.
func (s *salvager) isComplete(last db.Revision) bool {
	entry, isKnown := s.entryOf(s.timeline, last.Main)
	return s.commitEnds[last.Main] || isKnown && int64(s.index.Writes.Entry(entry).Records) == last.Sub+1
}

// entryOf returns the entry that made a revision, if a timeline leaves only one.
func (s *salvager) entryOf(timeline *match.Timeline, revision int64) (entry uint64, isKnown bool) {
	after, upTo := timeline.Entries(revision)
	return upTo, upTo == after+1 && timeline.IsLogged(revision)
}

// pointsOf returns the states just before and just after a landmark's entry.
func pointsOf(l match.Landmark) []point {
	after := point{Point: l.Point, succeeded: l.Index}
	if l.Index == 0 {
		return []point{after}
	}
	before := point{Point: match.Point{Revision: l.Revision - 1, Index: l.Index - 1}, succeeded: l.Index}
	return []point{before, after}
}

// firstPoint returns the earliest point at or above the mark. Compaction may have removed
// what an earlier state needs.
func (s *salvager) firstPoint(ctx context.Context, a *anchored) (point, error) {
	if p, found := s.firstInLog(a); found {
		return p, nil
	}
	last := max(a.lastRevision(), a.mark, 1)
	if p, found := s.lastCommit(match.Point{Revision: max(a.mark, 1) - 1}, last); found {
		return p, nil
	}
	guess, err := s.guess(ctx)
	if err != nil {
		return point{}, err
	}
	if entry, isKnown := s.entryOf(guess, a.mark); isKnown && a.mark > 0 {
		return point{Point: match.Point{Revision: a.mark, Index: entry}, tie: byGuess, succeeded: entry}, nil
	}
	if a.isCut(last) && last > max(a.mark, 1) {
		last--
	}
	return point{Point: match.Point{Revision: last, Index: s.lastKnownIndex}, tie: byNothing}, nil
}

func (s *salvager) firstInLog(a *anchored) (_ point, found bool) {
	if entry, isKnown := s.entryOf(s.timeline, a.mark); isKnown && s.floor == 0 && a.mark > 0 {
		return point{Point: match.Point{Revision: a.mark, Index: entry}, succeeded: entry}, true
	}
	var fallback *point
	for _, l := range s.landmarks[s.landmarkFrom(max(a.mark, s.floor)):] {
		for _, p := range pointsOf(l) {
			switch {
			case p.Revision < max(a.mark, s.floor-1):
			case !a.isCut(p.Revision):
				return p, true
			case p.Revision < l.Revision && fallback == nil:
				fallback = &p // what is missing there is older than this entry
			}
		}
		if fallback != nil {
			return *fallback, true
		}
	}
	return point{}, false
}

// lastPoint returns the newest point after another, up to a revision. It takes a commit's
// word only to get past the end of the log, or past a hole in it.
func (s *salvager) lastPoint(after match.Point, upTo int64) (last point, found bool) {
	if i := s.landmarkFrom(upTo + 2); i > 0 {
		for _, p := range pointsOf(s.landmarks[i-1]) {
			if p.Revision <= upTo && p.Index > after.Index {
				last, found = p, true
			}
		}
	}
	if found {
		after = last.Point
	}
	reach := s.Log.Reach(after.Index)
	// If the log has more puts, a commit that ends here has more likely lost its last leaf.
	if !s.index.Writes.HasPuts(after.Index, reach) {
		after.Revision--
	}
	after.Index = reach + 1
	if p, isLater := s.lastCommit(after, upTo); isLater {
		return p, true
	}
	return last, found
}

// lastCommit returns the point of the newest commit from an index on, whose keys end
// after one revision and up to another.
func (s *salvager) lastCommit(from match.Point, upTo int64) (last point, found bool) {
	for _, c := range s.pool.commits() {
		p := point{Point: pointOf(c), tie: byCommit, commit: c}
		isInRange := p.Revision > from.Revision && p.Revision <= upTo && p.Index >= from.Index
		isSound := !c.isMisplaced && !s.pool.hasLowerTop(c) && s.isPlausible(p.Point)
		if isInRange && isSound && !s.onlyLosesLeases(c) && (!found || p.Index > last.Index) {
			last, found = p, true
		}
	}
	return last, found
}

// onlyLosesLeases reports whether a commit lies past the log's end with damaged leases, and has no
// revision that the log does not make. The state at the log's end is then the last that is whole.
func (s *salvager) onlyLosesLeases(c *commit) bool {
	end := s.Log.Last()
	return c.State.Index > end && !c.has(db.LeaseBucket) && c.revision == s.timeline.RevisionAt(end)
}

func pointOf(c *commit) match.Point { return match.Point{Revision: c.revision, Index: c.State.Index} }

// isDenied reports whether the log made a commit's last revision only after that commit's
// index. Its last leaf is then of another time, and may end within a transaction.
func (s *salvager) isDenied(c *commit) bool {
	return !c.isMisplaced && c.revision > s.revisionBy(c.State.Index)
}

// isNearLog reports whether an index can be of this log, and not a number that has changed on disk.
func (s *salvager) isNearLog(index uint64) bool {
	const mostEntriesLost = 1 << 32
	return s.Log.Last() == 0 || index <= s.Log.Last()+mostEntriesLost
}

// isPlausible reports whether a point fits among the landmarks. The last leaf that an old
// commit leads to may have been written over by a later one, or never have been written.
func (s *salvager) isPlausible(p match.Point) bool {
	if p.Index == 0 && p.Revision > 1 || !s.isNearLog(p.Index) {
		return false
	}
	isOvertaken := func(c *commit) bool { return !c.isMisplaced && c.State.Index < p.Index && c.revision > p.Revision }
	if slices.ContainsFunc(s.pool.commits(), isOvertaken) {
		return false
	}
	return s.fitsLandmarks(p)
}

// fitsLandmarks reports whether the cluster can have had a revision after an entry. An entry
// makes at most one.
func (s *salvager) fitsLandmarks(p match.Point) bool {
	next := s.landmarkAfter(p.Index)
	if next < len(s.landmarks) {
		l := s.landmarks[next]
		if l.Revision <= p.Revision || l.Revision-p.Revision > int64(l.Index-p.Index) {
			return false
		}
	}
	if next == 0 {
		return true
	}
	l := s.landmarks[next-1]
	return l.Revision <= p.Revision && p.Revision-l.Revision <= int64(p.Index-l.Index)
}

// recordsIn returns the records that are kept in (after, upTo] as a store.
func (s *sifted) recordsIn(after, upTo int64, buckets db.Buckets) *store.Store {
	from, to := s.after(after), s.after(upTo)
	content := store.New(buckets.Clone(), upTo, func(ctx context.Context, visit store.Visit) error {
		return s.scan(ctx, from, to, s.isKept, visit)
	})
	content.Compacted = min(s.mark, upTo)
	content.Swept = content.Compacted
	store.SetCompacted(content.Buckets, content.Compacted)
	const overhead = 34 // of a record in its leaf
	for i := from; i < to; i++ {
		if s.isKept(i) {
			content.Bytes += int64(s.copyOf(i).size) + overhead
		}
	}
	return content
}

// markers hold the place of the revisions that are lost above the mark. A store with a
// silent gap there would itself count as damaged, and one that ends in a gap would serve
// an older revision.
func (a *anchored) markers() (markers []store.Ref) {
	for _, g := range a.oldGaps() {
		place := db.Revision{Main: g.Before.Main, Sub: g.Before.Sub - 1}
		switch {
		case g.Before == db.Revision{} || g.Before.Main > a.point.Revision:
			place = db.Revision{Main: a.point.Revision}
		case place.Sub < 0:
			place = db.Revision{Main: g.Before.Main - 1}
		}
		if g.isHole && g.resumesAt > a.mark+1 && place.Main > a.mark && place.Compare(g.After) > 0 {
			markers = append(markers, store.Marker(place))
		}
	}
	return markers
}
