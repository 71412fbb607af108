package membership

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
)

// Seed is a stored copy of the membership at some index.
type Seed struct {
	State
	Index uint64
	// FromDB is true for the members bucket, and false for a .snap file.
	FromDB bool
	File   string
}

// Change is an event with its outcome.
type Change struct {
	Event
	// Rejected is why it had no effect, or empty.
	Rejected string
	// Unjudged means that the members before it are not known.
	Unjudged bool
}

// Point is the membership from some index on.
type Point struct {
	State
	Index uint64
	Basis string // the file that the replay started from, or "" for the log's start
	from  uint64 // and that file's index
}

// History is every change that can be seen, and the members after each.
type History struct {
	Changes []Change
	points  []Point
	covered func(after, upTo uint64) bool
}

// Replay folds the events, in order of index, from the earliest point that is
// known. Covered reports whether every entry in (after, upTo] was seen.
//
// At each seed it takes the stored copy if the given release would, or if
// entries before it are missing. etcd 3.4 and 3.5 trust the .snap file and never
// read the bucket; from 3.6 on the bucket rules.
func Replay(version cluster.Version, seeds []Seed, events []Event, covered func(after, upTo uint64) bool) *History {
	r := replayer{History: &History{covered: covered}, events: events, maxLearners: 1}
	r.seeds = slices.SortedStableFunc(slices.Values(seeds), func(a, b Seed) int { return cmp.Compare(a.Index, b.Index) })
	if covered(0, 1) {
		r.points = []Point{{}}
	}
	rest, bucketRules := events, false
	for _, seed := range r.seeds {
		for len(rest) > 0 && rest[0].Index <= seed.Index {
			r.apply(rest[0])
			rest = rest[1:]
		}
		trusted := seed.FromDB == release.ReadsMembersFromDB(version) || !seed.FromDB && !bucketRules
		if _, exact := r.At(seed.Index); trusted || !exact {
			r.adopt(seed, version)
			bucketRules = bucketRules || trusted && seed.FromDB
		}
	}
	for _, e := range rest {
		r.apply(e)
	}
	return r.History
}

// At returns the membership after the entry at index, and whether every entry
// that could have changed it was seen.
func (h *History) At(index uint64) (Point, bool) {
	for _, p := range slices.Backward(h.points) {
		if p.Index <= index {
			return p, h.covered(p.from, index)
		}
	}
	return Point{State: State{Roster: cluster.Roster{}.Sorted()}}, false
}

// Earliest returns the first index at which the members are known.
func (h *History) Earliest() (uint64, bool) {
	if len(h.points) == 0 {
		return 0, false
	}
	return h.points[0].Index, true
}

type replayer struct {
	*History
	seeds       []Seed
	events      []Event
	maxLearners int
}

func (r *replayer) adopt(seed Seed, version cluster.Version) {
	p := Point{State: seed.State, Index: seed.Index, Basis: seed.File, from: seed.Index}
	p.Roster = p.Sorted()
	if seed.FromDB && !release.ReadsMembersFromDB(version) {
		// 3.5.1 to 3.5.19 never write a promotion to the bucket.
		for _, c := range r.Changes {
			if c.Op == Promote && c.Rejected == "" {
				p.State, _ = p.Apply(c.Event, 0)
			}
		}
	}
	r.maxLearners = max(r.maxLearners, p.Learners())
	r.points = append(r.points, p)
}

func (r *replayer) apply(e Event) {
	if len(r.points) == 0 {
		r.Changes = append(r.Changes, Change{Event: e, Unjudged: true})
		return
	}
	p, exact := r.At(e.Index)
	change := Change{Event: e, Unjudged: !exact}
	next, err := p.Apply(e, r.limitFor(e, p.State))
	if err != nil {
		change.Rejected = err.Error()
	} else {
		p.State, p.Index = next, e.Index
		r.points, r.maxLearners = append(r.points, p), max(r.maxLearners, next.Learners())
	}
	r.Changes = append(r.Changes, change)
}

// limitFor infers the limit on learners, which is a flag and is not on disk. A
// later copy of the membership shows whether this learner was let in, and so
// does its starting up. Failing both, the most learners seen at once is the limit.
func (r *replayer) limitFor(e Event, before State) int {
	if e.Op != AddLearner || before.Learners() == 0 {
		return r.maxLearners
	}
	id := e.Member.ID
	switch {
	case slices.ContainsFunc(r.seeds, func(s Seed) bool { return s.Index >= e.Index && s.Knows(id) }),
		slices.ContainsFunc(r.events, func(later Event) bool { return later.Op == Publish && later.Member.ID == id }):
		return before.Learners() + 1
	case slices.ContainsFunc(r.seeds, func(s Seed) bool { return s.Index >= e.Index }):
		return before.Learners()
	}
	return r.maxLearners
}

// LastSeen returns a member as it last was, even if it has been removed since.
func (h *History) LastSeen(id cluster.ID) (cluster.Member, bool) {
	for _, p := range slices.Backward(h.points) {
		if m, found := p.Find(id); found {
			return m, true
		}
	}
	return cluster.Member{}, false
}
