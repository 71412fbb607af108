package clock

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sort"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// ErrNoClock means that no value in the data says when it was written.
var ErrNoClock = errors.New("the data has no clock: etcd stores no times, and no Kubernetes object with a time was found")

// OutsideError means that a time lies before or after all that the data knows.
type OutsideError struct {
	Time, Oldest, Newest time.Time
}

// IsEarly reports whether the time lies before the data, and not after it.
func (e *OutsideError) IsEarly() bool { return !e.Time.After(e.Oldest.Add(time.Second)) }

func (e *OutsideError) Error() string {
	side, zone := "after", e.Time.Location()
	if e.IsEarly() {
		side = "before"
	}
	return fmt.Sprintf("%s is %s the data, whose times run from %s to %s", Format(e.Time), side, Format(e.Oldest.In(zone)), Format(e.Newest.In(zone)))
}

// Format writes a time in its own zone, in a form that Parse reads.
func Format(t time.Time) string {
	if _, offset := t.Zone(); offset == 0 {
		return t.Format(time.DateTime) + " UTC"
	}
	return t.Format(time.DateTime + " -07:00")
}

// Timeline ties revisions to times. One that is made of log entries has raft
// indexes wherever this says revisions.
type Timeline struct {
	ticks []tick // never empty
	last  int64
}

// Timeline keeps the readings that agree. It fails with ErrNoClock if there are none.
func (r *Readings) Timeline() (*Timeline, error) {
	ticks := withSeen(withHeard(believedTicks(r.news()), r.heard), r.seen)
	switch {
	case len(ticks) > 0:
		return &Timeline{ticks: ticks, last: r.last}, nil
	case r.encrypted > 0:
		return nil, fmt.Errorf("%w (encrypted values were not read: %d)", ErrNoClock, r.encrypted)
	}
	return nil, ErrNoClock
}

// Oldest returns the first time in the data.
func (t *Timeline) Oldest() time.Time { return t.ticks[0].known() }

// Newest returns the last time in the data. In a running cluster it is at most a
// few seconds before the last write.
func (t *Timeline) Newest() time.Time { return t.ticks[len(t.ticks)-1].known() }

// known returns the lower bound, or the upper for a base that is older than any other time.
func (t tick) known() time.Time { return cmp.Or(t.earliest, t.latest).time() }

// Moment is a time, found in the data.
type Moment struct {
	Time time.Time `json:"time"`
	// Revision is the last one known to have been written by then. It never holds
	// a later write, so it is the one to go back to.
	Revision int64 `json:"revision"`
	// Latest is the last revision that may have been written by then. The writes
	// after Revision and up to Latest have no time that decides it.
	Latest int64 `json:"latest_revision"`
	// Before is when Revision was written, and After when the one after Latest
	// was. After is zero if no later time is known.
	Before time.Time `json:"revision_time"`
	After  time.Time `json:"next_time,omitzero"`
	// IsSeen means that only a backup's times were used.
	IsSeen bool `json:"-"`
}

// Doubt is the length of the stretch around the time in which the data has no clock.
func (m Moment) Doubt() time.Duration {
	if m.After.IsZero() {
		return m.Time.Sub(m.Before)
	}
	return m.After.Sub(m.Before)
}

// String says which revision the time became and how wide the doubt is. It has
// no full stop at its end.
func (m Moment) String() string { return m.Describe("revision") }

// Describe is String with another noun for the numbers, such as "entry".
func (m Moment) Describe(noun string) string {
	doubt := max(m.Doubt().Round(time.Second), time.Second)
	found := fmt.Sprintf("%s is %s %d, to within %s", Format(m.Time), noun, m.Revision, doubt)
	if m.Latest == m.Revision {
		return found + "; no write is in doubt"
	}
	return fmt.Sprintf("%s; %s may also be from before that time", found, text.Range(noun, m.Revision+1, m.Latest))
}

// At finds a time. It fails with an *OutsideError if the data does not reach it, and with
// an *UnwatchedError if it lies in a backup's pause.
func (t *Timeline) At(when time.Time) (Moment, error) {
	m, err := t.locate(when)
	next := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].position > m.Revision })
	if err != nil || next == len(t.ticks) {
		return m, err
	}
	if after := t.ticks[next]; after.isUnwatched && instantOf(when)-after.earliest > seenTolerance {
		return Moment{}, &UnwatchedError{when, after.earliest.time(), after.latest.time()}
	}
	return m, nil
}

func (t *Timeline) locate(when time.Time) (Moment, error) {
	at := instantOf(when)
	surely := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].latest > at })
	// The cluster may have lived for one more lease period than its stamps show.
	if surely == 0 || when.After(t.Newest().Add(time.Duration(leasePeriod)*time.Microsecond)) {
		return Moment{}, &OutsideError{Time: when, Oldest: t.Oldest(), Newest: t.Newest()}
	}
	before := t.ticks[surely-1]
	m := Moment{Time: when, Revision: before.position, Latest: t.last, Before: before.known()}
	m.IsSeen = before.isSeen && (surely == len(t.ticks) || t.ticks[surely].isSeen)
	next := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].earliest > at })
	if next < len(t.ticks) {
		m.Latest = max(m.Revision, t.ticks[next].position-1)
		m.After = t.ticks[next].earliest.time()
	}
	return m, nil
}

// Window is the revisions from First to Last, both included.
type Window struct{ First, Last int64 }

// Always is the window without bounds.
var Always = Window{First: 0, Last: math.MaxInt64}

// Holds reports whether the revision lies in the window.
func (w Window) Holds(revision int64) bool { return w.First <= revision && revision <= w.Last }

// Between returns the revisions that may have been written from since to until,
// so those in doubt at both ends too. A zero time sets no bound, and neither does
// one that leaves out none of the data. If the bounds leave out all of it,
// Between fails with an *OutsideError.
func (t *Timeline) Between(since, until time.Time) (Window, error) {
	w := Always
	var outside *OutsideError
	if !since.IsZero() {
		// A write made at that very instant is inside.
		m, err := t.locate(since.Add(-time.Microsecond))
		switch {
		case err == nil:
			w.First = m.Revision + 1
		case errors.As(err, &outside) && !outside.IsEarly():
			outside.Time = since
			return Window{}, outside
		}
	}
	if !until.IsZero() {
		if until.Before(t.Oldest()) {
			return Window{}, &OutsideError{Time: until, Oldest: t.Oldest(), Newest: t.Newest()}
		}
		next := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].earliest > instantOf(until) })
		if next < len(t.ticks) {
			w.Last = t.ticks[next].position - 1
		}
	}
	return w, nil
}

// Bounds are the times that a listing is limited to. A zero time sets no bound.
type Bounds struct{ Since, Until time.Time }

// IsZero reports whether there is no bound.
func (b Bounds) IsZero() bool { return b.Since.IsZero() && b.Until.IsZero() }

// Explain says what each bound became, in a sentence without a full stop.
func (t *Timeline) Explain(b Bounds, noun string) (sentences []string) {
	for _, bound := range []time.Time{b.Since, b.Until} {
		if bound.IsZero() {
			continue
		}
		m, err := t.At(bound)
		if err != nil {
			sentences = append(sentences, err.Error())
		} else {
			sentences = append(sentences, m.Describe(noun))
		}
	}
	return sentences
}

// Span is when a revision was written. Either end is zero if it is not known.
type Span struct {
	NotBefore time.Time `json:"not_before,omitzero"`
	NotAfter  time.Time `json:"not_after,omitzero"`
	// IsSeen means that NotBefore is a backup's time.
	IsSeen bool `json:"-"`
}

// Of returns when a revision was written.
func (t *Timeline) Of(revision int64) (s Span) {
	after := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].position > revision })
	if after > 0 {
		s.NotBefore, s.IsSeen = t.ticks[after-1].earliest.time(), t.ticks[after-1].isSeen
	}
	from := sort.Search(len(t.ticks), func(i int) bool { return t.ticks[i].position >= revision })
	if from < len(t.ticks) {
		s.NotAfter = max(t.ticks[from].latest, t.ticks[max(after, 1)-1].earliest).time()
	}
	return s
}

// Bound returns the span's start in the form that a Clock gives.
func (s Span) Bound() Time {
	if s.NotBefore.IsZero() {
		return Time{}
	}
	if s.IsSeen {
		return timeOf(s.NotBefore.Unix(), Backup)
	}
	return timeOf(s.NotBefore.Unix(), Kubernetes)
}

// String gives words that can follow "written" or "deleted".
func (s Span) String() string {
	width := s.NotAfter.Sub(s.NotBefore)
	switch {
	case s.NotBefore.IsZero() && s.NotAfter.IsZero():
		return "at an unknown time"
	case s.NotBefore.IsZero():
		return "by " + Format(s.NotAfter)
	case s.NotAfter.IsZero():
		return "at or after " + Format(s.NotBefore)
	case width <= time.Second:
		return "at " + Format(s.NotBefore)
	}
	return fmt.Sprintf("at %s or up to %s later", Format(s.NotBefore), (width + time.Second - 1).Truncate(time.Second))
}
