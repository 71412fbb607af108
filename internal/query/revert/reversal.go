package revert

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// Reversal is what takes back the changes of a Query.
type Reversal struct {
	Values
	Set *cascade.Set
	// Notes say what the window's times became.
	Notes []string
	Reach Reach
	// IsBeyondReach means that the window begins before the sources show every change.
	IsBeyondReach bool
	// HidesKeys means that a range was deleted whose keys the sources may not all name.
	HidesKeys bool
	// Routine counts the chosen objects that are left alone, by the unknown managers that were taken for their controllers.
	Routine []Tally
	// Fleeting are the chosen keys that people both created and deleted in the window.
	Fleeting []keys.Name
	// Managers are those that wrote the objects, in the window or before it.
	Managers []string

	period *period
}

// FindReversal finds the changes of a query, and each key's value from before them. All values are
// of one moment, the accident's start. So what comes back is a state that the cluster had.
func FindReversal(ctx context.Context, view *session.View, q Query) (*Reversal, error) {
	p, err := readPeriod(ctx, view, q)
	if err != nil {
		return nil, err
	}
	r := &Reversal{Values: Values{p.past, map[string]*Key{}}, Notes: p.notes, Reach: p.datedReach(), IsBeyondReach: p.isBeyondReach, period: p}
	r.HidesKeys = p.hidesKeys()
	p.beginAtFirstWrite()
	if err := p.blamePrunings(ctx); err != nil {
		return nil, err
	}
	s := selector{Reversal: r, period: p, managers: map[string]bool{}}
	if s.releaseEnds, err = p.releaseEnds(ctx); err != nil {
		return nil, err
	}
	var known, chosen []*cascade.Object
	for _, name := range p.candidates() {
		o, isChosen, err := s.objectOf(ctx, name)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if o != nil {
			known = append(known, o)
		}
		if isChosen {
			chosen = append(chosen, o)
		}
	}
	r.Set = p.objects.Reverting(known, chosen, func(o *cascade.Object) bool { return o.Resource() != "" && p.Objects.Excludes(o.Path) })
	for _, o := range r.Set.Objects {
		if err := s.complete(ctx, o); err != nil {
			return nil, err
		}
	}
	r.Routine, r.Managers = p.countRoutine(r.Set), slices.Sorted(maps.Keys(s.managers))
	return r, nil
}

// Concerns reports whether the query names a key, and the window has changed it.
func (r *Reversal) Concerns(key string) bool {
	_, isChosen := r.period.isChosen(keys.Name(key))
	return isChosen && slices.ContainsFunc(r.period.changes[keys.Name(key)], r.period.holds)
}

// beginAtFirstWrite moves a start that was given as a time up to the first write that may be
// a person's. What controllers made before that comes back too, such as a StatefulSet's claim.
func (p *period) beginAtFirstWrite() {
	if p.FromTime.IsZero() || p.isBeyondReach {
		return
	}
	steps := p.steps(func(_ keys.Name, c change) bool {
		return p.holds(c) && (c.ends || c.author == intent.Person || p.isAccident(c))
	})
	first := slices.IndexFunc(steps, func(s step) bool {
		path, _ := p.objects.Prefixes.Parse([]byte(s.name))
		return !s.change().ends || s.change().author == intent.Person || cascade.DeleterOf(path, nil) == intent.Person
	})
	// "kubectl delete all" begins with the Pods.
	for first > 0 && p.distance(*steps[first-1].change(), *steps[first].change()) <= lead {
		first--
	}
	if first >= 0 {
		p.first = steps[first].change().at
	}
}

// candidates returns the keys whose values must be read, in order: those that the window
// has changed or that have gone or lost an owner since, and all that one of those may be tied to.
func (p *period) candidates() (names []keys.Name) {
	homes, isTouched := map[string]bool{}, map[keys.Name]bool{}
	for name, changes := range p.changes {
		path, isChosen := p.isChosen(name)
		for _, c := range changes {
			isTouched[name] = isTouched[name] || (c.ends || c.orphans) && (c.at >= p.first || p.holds(c))
			if isChosen && p.holds(c) && (p.isAccident(c) || c.ends && p.namesObjects()) {
				isTouched[name], homes[path.Home()] = true, true
			}
		}
	}
	for name := range p.changes {
		path, isObject := p.objects.Prefixes.Parse([]byte(name))
		if isTouched[name] || p.prunedUntil[name] != 0 || isObject && (path.Namespace == nil || homes[string(path.Namespace)]) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// releaseEnds returns where each Helm command ends that began in the window and outlasts it.
func (p *period) releaseEnds(ctx context.Context) (map[string]int64, error) {
	ends := map[string]int64{}
	for name, changes := range p.changes {
		n := countUpTo(changes, p.last)
		if n == 0 || !changes[n-1].isReleaseBusy || !p.holds(changes[n-1]) {
			continue
		}
		end := slices.IndexFunc(changes[n:], func(c change) bool { return !c.isReleaseBusy })
		if end < 0 { // Helm was stopped, so nothing shows which later writes are its own
			continue
		}
		state, err := p.stateOf(ctx, changes[n-1].asKey(name))
		if err != nil {
			return nil, err
		}
		ends[state.Version.Release] = max(ends[state.Version.Release], changes[n+end].at)
	}
	return ends, nil
}

// countUpTo counts a key's changes up to a place.
func countUpTo(changes []change, at int64) int {
	n, _ := slices.BinarySearchFunc(changes, at, func(c change, at int64) int { return cmp.Or(cmp.Compare(c.at, at), -1) })
	return n
}

func (p *period) hidesKeys() bool {
	if p.history == nil {
		return false
	}
	var from, to uint64 = 0, math.MaxUint64
	for i, c := range p.history.Changes {
		switch at := placeOf(i); {
		case c.Index == 0:
		case at < p.first && p.first != math.MaxInt64:
			from = c.Index
		case at > p.last && p.last != 0:
			to = min(to, c.Index)
		}
	}
	return slices.ContainsFunc(p.rangeDeletions, func(index uint64) bool { return from < index && index < to })
}

func (p *period) countRoutine(set *cascade.Set) []Tally {
	isGuessed := func(c change) bool {
		return p.holds(c) && c.author == intent.Controller && c.fits && intent.IsUnknown(c.manager) && !p.isAccident(c)
	}
	managers := tallies{}
	for name, changes := range p.changes {
		_, isChosen := p.isChosen(name)
		if i := slices.IndexFunc(changes, isGuessed); i >= 0 && isChosen && !set.Has(string(name)) {
			managers.add(changes[i].manager)
		}
	}
	return managers.sorted()
}
