package clock

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

// never is the upper bound of what a backup has not seen.
const never instant = math.MaxInt64

const seenTolerance = instant(repo.Tolerance) * second / 1000

// seen is some revisions with the times between which a backup saw them come.
type seen struct {
	first, last int64
	after, by   instant
	isWide      bool
}

// Seen takes in that the revisions from first to last came between two times, of which either
// may be unknown. Calls come in order of revision. The last is for all that the backup never saw.
func (r *Readings) Seen(first, last int64, after, by repo.Time) {
	s := seen{first, last, instant(after) * 1000, instant(by) * 1000, repo.Sighting{After: after, By: by}.IsWide()}
	if by == 0 {
		s.by = never
	}
	if n := len(r.seen) - 1; n >= 0 && r.seen[n].after == s.after && r.seen[n].by == s.by {
		r.seen[n].last = last
	} else {
		r.seen = append(r.seen, s)
	}
}

// SeenEntries is Seen for readings whose positions are the indexes of entries.
func (r *Readings) SeenEntries(times repo.Times) {
	for _, s := range times {
		r.Seen(int64(s.First), int64(min(s.Last, math.MaxInt64)), s.After, s.By)
	}
}

// withSeen puts a backup's times in the place of the stamps. Those still count where the
// backup was not watching, within the bounds that it gives.
func withSeen(stamped []tick, all []seen) (ticks []tick) {
	if len(all) == 0 {
		return stamped
	}
	for _, s := range all {
		count := len(ticks)
		if s.after == 0 && count > 0 { // the log after a base is lost
			s.after = ticks[count-1].latest
		}
		for ; len(stamped) > 0 && stamped[0].position <= s.last; stamped = stamped[1:] {
			if t := stamped[0]; s.isWide && t.position >= s.first {
				t.earliest, t.latest = min(max(t.earliest, s.after), s.by), min(max(t.latest, s.after), s.by)
				ticks = append(ticks, t)
			}
		}
		hasStamps := len(ticks) > count
		bounds := tick{position: s.first, earliest: s.after, latest: s.by, isSeen: true, isUnwatched: s.isWide && !hasStamps}
		if !hasStamps && s.after != 0 {
			ticks = append(ticks, bounds)
		}
		if bounds.position = s.last; s.by != never && (len(ticks) == 0 || ticks[len(ticks)-1].position < s.last) {
			ticks = append(ticks, bounds)
		}
	}
	return neverFalling(ticks)
}

// CheckWatched fails with an *UnwatchedError if a bound lies in a backup's pause or gap. Between
// would take in all that was written in it. A window may end after the backup.
func (t *Timeline) CheckWatched(b Bounds) error {
	var unwatched *UnwatchedError
	if _, err := t.At(b.Since); !b.Since.IsZero() && errors.As(err, &unwatched) {
		return err
	}
	if _, err := t.At(b.Until); !b.Until.IsZero() && errors.As(err, &unwatched) && !unwatched.To.IsZero() {
		return err
	}
	return nil
}

// UnwatchedError means that a time lies where a backup did not see what was written.
type UnwatchedError struct {
	// To is zero if the backup has ended.
	Time, From, To time.Time
}

func (e *UnwatchedError) Error() string {
	zone := e.Time.Location()
	if e.To.IsZero() {
		return fmt.Sprintf("the state at %s is not known: the backup ends, or has a gap, at %s", Format(e.Time), Format(e.From.In(zone)))
	}
	return fmt.Sprintf("the state at %s is not known: the backup did not see the cluster from %s to %s", Format(e.Time), Format(e.From.In(zone)), Format(e.To.In(zone)))
}
