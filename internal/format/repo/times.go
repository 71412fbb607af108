package repo

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// Tolerance is how well the time of an entry must be known to count as exact.
const Tolerance Time = 1000

// Sighting is what a backup saw: no entry from First on was there at the time After, and
// all up to Last were there at the time By. Either time may be unknown.
type Sighting struct {
	First, Last uint64
	After, By   Time
}

// Sighting returns what the chunk's name says.
func (c Chunk) Sighting() Sighting { return Sighting{max(c.First, c.Last), c.Last, c.After, c.By} }

// Sighting returns what the base's name says.
func (b Base) Sighting() Sighting { return Sighting{Last: b.Index, By: b.Taken} }

// IsWide reports whether nobody was watching when the entries were written.
func (s Sighting) IsWide() bool { return s.After == 0 || s.By == 0 || s.By-s.After > Tolerance }

// Widen allows for a clock that was set back, in the sightings of one member's log. The times
// that such a clock has shown twice then count as unwatched. It sorts and changes its argument.
func Widen(sightings []Sighting) []Sighting {
	slices.SortStableFunc(sightings, func(a, b Sighting) int { return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First)) })
	earliest, latest := Time(math.MaxInt64), Time(0)
	for i := range slices.Backward(sightings) {
		s := &sightings[i]
		earliest = min(earliest, cmp.Or(s.By, earliest))
		s.After = min(s.After, earliest)
	}
	for i := range sightings {
		if s := &sightings[i]; s.By != 0 {
			latest = max(latest, s.By)
			s.By = latest
		}
	}
	return sightings
}

// Times says when every entry was written, in order and without a hole. The last element
// has no end: it stands for what the backups never saw.
type Times []Sighting

// Merge takes the narrowest bounds that any member's sightings give. A member that was cut
// off believes that an entry has not come when another already has it. Its word is dropped.
// Without any sighting, the result is nil.
func Merge(sightings []Sighting) (times Times) {
	if len(sightings) == 0 {
		return nil
	}
	uppers := slices.DeleteFunc(slices.Clone(sightings), func(s Sighting) bool { return s.By == 0 })
	slices.SortFunc(uppers, func(a, b Sighting) int { return cmp.Compare(a.Last, b.Last) })
	for i := len(uppers) - 2; i >= 0; i-- {
		uppers[i].By = min(uppers[i].By, uppers[i+1].By)
	}
	upperOf := func(index uint64) Sighting {
		if i := sort.Search(len(uppers), func(i int) bool { return uppers[i].Last >= index }); i < len(uppers) {
			return uppers[i]
		}
		return Sighting{Last: math.MaxUint64}
	}
	lowers := slices.DeleteFunc(slices.Clone(sightings), func(s Sighting) bool {
		by := upperOf(s.First).By
		return s.After == 0 || by != 0 && s.After > by
	})
	slices.SortFunc(lowers, func(a, b Sighting) int { return cmp.Compare(a.First, b.First) })

	var after Time
	for index := uint64(0); ; {
		for ; len(lowers) > 0 && lowers[0].First <= index; lowers = lowers[1:] {
			after = max(after, lowers[0].After)
		}
		upper := upperOf(index)
		span := Sighting{index, upper.Last, after, upper.By}
		if len(lowers) > 0 {
			span.Last = min(span.Last, lowers[0].First-1)
		}
		if n := len(times) - 1; n >= 0 && times[n].After == span.After && times[n].By == span.By {
			times[n].Last = span.Last
		} else {
			times = append(times, span)
		}
		if span.Last == math.MaxUint64 {
			return times
		}
		index = span.Last + 1
	}
}

// Of returns the element that holds an entry.
func (t Times) Of(index uint64) Sighting {
	return t[sort.Search(len(t), func(i int) bool { return t[i].Last >= index })]
}

// Moment is a time, found in the log.
type Moment struct {
	// Index is the last entry that is known to have been written by then.
	Index uint64
	// The entries after it up to Latest may have been, and those up to Unwatched by more than
	// the tolerance. Either is the largest number if the backups do not reach the time.
	Latest, Unwatched uint64
}

// At finds a time. It reports false if no entry is known to be as old.
func (t Times) At(when Time) (m Moment, found bool) {
	next := sort.Search(len(t), func(i int) bool { return t[i].By == 0 || t[i].By > when })
	if next == 0 {
		return m, false
	}
	index := t[next-1].Last
	m = Moment{index, index, index}
	for _, s := range t[next:] {
		if s.After >= when {
			break
		}
		if m.Latest = s.Last; s.After < when-Tolerance {
			m.Unwatched = s.Last
		}
	}
	return m, true
}
