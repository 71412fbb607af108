package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ErrWhichHistory means that a repository does not say which cluster a question is about.
var ErrWhichHistory = errors.New("name the folder of one history as the source")

// Point is a place in a history. At most one field is set.
type Point struct {
	Revision int64
	Index    uint64
	Time     time.Time
}

func (p Point) isSet() bool { return p.Revision > 0 || p.Index > 0 || !p.Time.IsZero() }

// isAfter reports whether the point can be reached from a base by going forward. One that is
// not set is the end.
func (p Point) isAfter(b Base) bool {
	switch {
	case p.Revision > 0:
		return b.Revision <= p.Revision
	case p.Index > 0:
		return b.Index <= p.Index
	}
	return p.Time.IsZero() || b.Taken <= repo.TimeOf(p.Time)
}

// Want is the part of a history that a question needs. The zero value is its end.
type Want struct {
	From, Until Point
	// All starts at the oldest base, whatever From is.
	All bool
}

// candidate is a history, with what speaks for it.
type candidate struct {
	*History
	end End
	// agreement is with the data dir beside the repository.
	agreement repo.Agreement
	// hasBegun means that it has a base before the point.
	hasBegun bool
}

// compareCandidates prefers the history of the data dir. Otherwise it is the one that was
// written to last, of those that had begun by the point. If none had, it is the oldest.
func compareCandidates(a, b candidate) int {
	preferTrue := func(holds func(candidate) bool) int {
		switch {
		case holds(a) == holds(b):
			return 0
		case holds(a):
			return 1
		}
		return -1
	}
	byAge := cmp.Compare(b.Number, a.Number)
	if a.hasBegun {
		byAge = cmp.Or(cmp.Compare(a.end.Written, b.end.Written), -byAge)
	}
	return cmp.Or(
		preferTrue(func(c candidate) bool { return len(c.Bases()) > 0 }),
		preferTrue(func(c candidate) bool { return c.agreement == repo.Agrees }),
		preferTrue(func(c candidate) bool { return c.agreement != repo.Differs }),
		preferTrue(func(c candidate) bool { return c.hasBegun }),
		byAge,
	)
}

// ranBeside reports whether another cluster was written to as well, at about the point.
// Only the user knows then which one is meant.
func (c candidate) ranBeside(chosen candidate, point Point) bool {
	const leeway = repo.Time(10 * time.Minute / time.Millisecond)
	if c.Cluster == chosen.Cluster || c.agreement != chosen.agreement || !c.hasBegun || !chosen.hasBegun {
		return false
	}
	when := min(chosen.end.Written, cmp.Or(repo.TimeOf(point.Time), chosen.end.Written))
	return c.end.Written > max(firstTaken(chosen.Bases()), when-leeway) && chosen.end.Written > firstTaken(c.Bases())
}

// wipedBefore returns the histories in whose place the chosen one has begun empty. That happens
// when etcd starts again on a lost disk, and its backup goes on. all has the newest first.
func wipedBefore(chosen candidate, all []candidate) (older []candidate) {
	for _, c := range slices.Backward(all) {
		isEmpty := c.descendsFromNone(older)
		switch {
		case c.History == chosen.History && isEmpty:
			return older
		case c.History == chosen.History:
			return nil
		case !isEmpty && len(c.Bases()) > 0:
			older = append(older, c)
		}
	}
	return nil
}

// descendsFromNone reports whether the revision is below all that is stored of some older
// histories, and no higher than its own entries have made. A recovery or a reset begins within an
// older history, and a restore brings its revision along.
func (h *History) descendsFromNone(older []candidate) bool {
	bases := h.Bases()
	if len(bases) == 0 || len(older) == 0 {
		return false
	}
	newest := bases[len(bases)-1]
	mayBeParent := func(c candidate) bool { return c.Bases()[0].Revision <= newest.Revision }
	return uint64(newest.Revision) <= newest.Index+1 && !slices.ContainsFunc(older, mayBeParent)
}

// choose returns the history that a question is about, and a warning if there are others.
func (r *Repository) choose(ctx context.Context, point Point, beside []*evidence.Source) (chosen candidate, warnings []string, err error) {
	var all []candidate
	for _, h := range slices.Backward(r.Histories) {
		c := candidate{History: h, hasBegun: slices.ContainsFunc(h.Bases(), point.isAfter)}
		if c.agreement, err = h.agreementWith(ctx, evidence.FirstMember(beside)); err != nil {
			return chosen, nil, err
		}
		if c.end, err = h.End(); err != nil {
			return chosen, nil, err
		}
		all = append(all, c)
	}
	chosen = slices.MaxFunc(all, compareCandidates)
	if slices.ContainsFunc(all, func(c candidate) bool { return c.ranBeside(chosen, point) }) {
		return chosen, nil, fmt.Errorf("several clusters have written to it at the same time; %w: %s", ErrWhichHistory, r.describe(all))
	}
	if point.Time.IsZero() && slices.ContainsFunc(wipedBefore(chosen, all), func(c candidate) bool { return c.hasBegun }) {
		return chosen, nil, fmt.Errorf("its newest history began empty, so an older one probably holds your data; %w: %s", ErrWhichHistory, r.describe(all))
	}
	if others := slices.DeleteFunc(all, func(c candidate) bool { return c.History == chosen.History }); len(others) > 0 {
		warnings = []string{fmt.Sprintf("the cluster was restored, reset or made anew, so %s holds several histories. %s is used. To use another, name its folder as the source: %s",
			r.Label, chosen.Name(), r.describe(others))}
	}
	return chosen, warnings, nil
}

func (r *Repository) describe(histories []candidate) string {
	folder := strings.TrimSuffix(r.Label, "/") + "/"
	if r.Unpacked {
		folder = "once unpacked, "
	}
	var words []string
	for _, c := range histories {
		words = append(words, fmt.Sprintf("%s%s (until %s, its last base at revision %d)", folder, c.Name(), clock.Format(c.end.Alive.Time()), c.revision()))
	}
	return text.List(words, 3)
}

// agreementWith compares a source's log with the history. s may be nil.
func (h *History) agreementWith(ctx context.Context, s *evidence.Source) (repo.Agreement, error) {
	if s == nil || s.Log == nil {
		return repo.Unknown, nil
	}
	if id := s.Identity().ClusterID; id != 0 && uint64(id) != h.Cluster {
		return repo.Differs, nil
	}
	last, term := s.Log.Last()
	log := Log{Committed: min(last, s.Log.State.Commit), Term: max(term, s.Log.State.Term)}
	log.MarkAt = func(index uint64) (mark repo.Mark, isHeld bool, err error) {
		err = s.Log.Entries(ctx, index, index, wal.AllKinds, func(e *wal.Entry) error {
			mark, isHeld = live.MarkOf(e), e.Trust != wal.Salvaged
			return nil
		})
		return mark, isHeld, err
	}
	agreement, _, err := h.Compare(log)
	return agreement, err
}
