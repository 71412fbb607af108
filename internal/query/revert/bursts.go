package revert

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Burst is changes that people made with no long pause between them. It may be an accident.
type Burst struct {
	// From and To are zero if the data has no clock.
	From time.Time `json:"from_time,omitzero"`
	To   time.Time `json:"to_time,omitzero"`
	// FromRevision is the one before the first change. It and ToRevision are zero unless both are known.
	FromRevision int64 `json:"from_revision,omitempty"`
	ToRevision   int64 `json:"to_revision,omitempty"`
	// Remade objects were deleted and made again.
	Deleted int `json:"deleted"`
	Remade  int `json:"remade"`
	Changed int `json:"changed"`
	Created int `json:"created"`
	// Each of these has the most frequent first. Managers are those of the writes: no deletion has one.
	Resources  []Tally `json:"resources"`
	Namespaces []Tally `json:"namespaces,omitempty"`
	Managers   []Tally `json:"managers,omitempty"`
}

// Tally counts the objects that have something in common.
type Tally struct {
	Name    keys.Name `json:"name"`
	Objects int       `json:"objects"`
}

// Objects counts all of the burst's.
func (b Burst) Objects() int { return b.Deleted + b.Remade + b.Changed + b.Created }

// Bursts is those within reach, the oldest first.
type Bursts struct {
	List  []Burst `json:"bursts"`
	Reach Reach   `json:"reach"`
	// Missing says what damage has kept from the search.
	Missing []string `json:"-"`
	// HasSealed means that some objects are encrypted, and no key opens them.
	HasSealed bool `json:"-"`
}

// Likeliest returns at most so many bursts, in their order: half are the newest, and the
// others are those that have destroyed the most. Everyday work must not hide an accident.
func (b *Bursts) Likeliest(count int) []Burst {
	if count >= len(b.List) {
		return b.List
	}
	places := make([]int, len(b.List))
	for i := range places {
		places[i] = len(places) - 1 - i
	}
	harm := func(place int) int { return b.List[place].Objects() - b.List[place].Created }
	slices.SortStableFunc(places[(count+1)/2:], func(i, j int) int { return cmp.Compare(harm(j), harm(i)) })
	var chosen []Burst
	for _, place := range slices.Sorted(slices.Values(places[:count])) {
		chosen = append(chosen, b.List[place])
	}
	return chosen
}

const (
	// pause ends a burst. One kubectl or helm command seldom waits as long between two writes.
	pause = 10 * time.Second
	// lead is how long before a burst the deletion of a dependent still belongs to it.
	lead = 3 * time.Second
	// pauseInRevisions stands in for the pause where the data has no clock.
	pauseInRevisions = 50
)

// FindBursts lists what people have changed, without the controllers' routine.
func FindBursts(ctx context.Context, view *session.View, q Query) (*Bursts, error) {
	p, err := readPeriod(ctx, view, q)
	if err != nil {
		return nil, err
	}
	g := grouper{period: p, dying: map[cascade.Root]*group{}}
	isWithinReach := func(c change) bool { return c.index != 0 || c.revision > p.reach.Revision }
	for _, s := range p.steps(func(_ keys.Name, c change) bool {
		return p.holds(c) && isWithinReach(c) && (c.ends || c.isDeletion() || p.isAccident(c))
	}) {
		g.add(s)
	}
	found := &Bursts{List: []Burst{}, Reach: p.datedReach(), Missing: p.missing(), HasSealed: p.hasSealed}
	for _, group := range g.groups {
		if burst := g.describe(group); burst.Objects() > 0 {
			found.List = append(found.List, burst)
		}
	}
	return found, nil
}

// group is the steps of one burst, and the changes at its ends.
type group struct {
	steps       []step
	first, last change
}

type grouper struct {
	*period
	groups []*group
	// dying has the group in which each namespace or CRD was marked, until it is gone.
	dying map[cascade.Root]*group
	// dependents are the last deletions that looked like routine.
	dependents []step
}

func (g *grouper) add(s step) {
	c := *s.change()
	path, isChosen := g.isChosen(s.name)
	root, isRoot := g.objects.RootOf([]byte(s.name))
	cause := cmp.Or(g.dying[root], g.dying[cascade.Root{Kind: cascade.Namespace, Name: string(path.Namespace)}],
		g.dying[cascade.Root{Kind: cascade.CRD, Name: string(path.AppendResource(nil))}])
	var joined *group
	switch {
	case cause != nil && (c.ends || c.isDeletion()): // a cascade is one accident, however long it takes
		joined = cause
		if cause == g.groups[len(g.groups)-1] && g.distance(cause.last, c) <= pause {
			cause.last = c
		}
	case !isChosen:
	case g.isAccident(c):
		joined = g.groupFor(c)
	case c.ends:
		g.dependents = append(slices.DeleteFunc(g.dependents, func(d step) bool { return g.distance(*d.change(), c) > lead }), s)
	}
	if joined != nil && isChosen {
		joined.steps = append(joined.steps, s)
	}
	if isRoot && c.isDeletion() {
		delete(g.dying, root)
	} else if isRoot && c.ends {
		g.dying[root] = joined
	}
}

// groupFor returns the last group, or after a pause a new one.
func (g *grouper) groupFor(c change) *group {
	if n := len(g.groups); n > 0 && g.distance(g.groups[n-1].last, c) <= pause {
		g.groups[n-1].last = c
		return g.groups[n-1]
	}
	next := &group{first: c, last: c}
	// "kubectl delete all" begins with the Pods.
	if i := slices.IndexFunc(g.dependents, func(d step) bool { return g.distance(*d.change(), c) <= lead }); i >= 0 && c.ends {
		next.first = *g.dependents[i].change()
	}
	g.groups = append(g.groups, next)
	return next
}

func (p *period) distance(earlier, later change) time.Duration {
	first, to := p.written(earlier), p.written(later).NotBefore
	from := cmp.Or(first.NotBefore, first.NotAfter) // a write that is older than a repository has only the latter
	if from.IsZero() || to.IsZero() {
		return time.Duration(min(later.at-earlier.at, 2*pauseInRevisions)) * pause / pauseInRevisions
	}
	return to.Sub(from)
}

func (g *grouper) describe(group *group) Burst {
	first, last := g.written(group.first), g.written(group.last)
	b := Burst{From: first.NotBefore, To: cmp.Or(last.NotAfter, last.NotBefore)}
	if group.first.revision > 1 && group.last.revision != 0 {
		b.FromRevision, b.ToRevision = group.first.revision-1, group.last.revision
	}
	byKey := map[keys.Name][]*change{}
	for _, s := range group.steps {
		byKey[s.name] = append(byKey[s.name], s.change())
	}
	resources, namespaces, managers := tallies{}, tallies{}, tallies{}
	for name, changes := range byKey {
		if !b.count(changes) {
			continue
		}
		path, _ := g.objects.Prefixes.Parse([]byte(name))
		resources.add(resourceOf(path))
		namespaces.add(path.Home())
		if i := slices.IndexFunc(changes, func(c *change) bool { return !c.ends && c.author != intent.Nobody }); i >= 0 {
			managers.add(changes[i].manager)
		}
	}
	b.Resources, b.Namespaces, b.Managers = resources.sorted(), namespaces.sorted(), managers.sorted()
	return b
}

func resourceOf(path kube.Path) string { return cmp.Or(string(path.AppendResource(nil)), "keys") }

// count adds one key's changes, and reports whether they have left a trace.
func (b *Burst) count(changes []*change) bool {
	isGone := func(c *change) bool { return c.ends || c.isDeletion() }
	first, last := changes[0], changes[len(changes)-1]
	switch {
	case first.begins && isGone(last):
		return false
	case first.begins:
		b.Created++
	case isGone(last):
		b.Deleted++
	case slices.ContainsFunc(changes, isGone):
		b.Remade++
	default:
		b.Changed++
	}
	return true
}

type tallies map[string]int

func (t tallies) add(name string) {
	if name != "" {
		t[name]++
	}
}

func (t tallies) sorted() (all []Tally) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		all = append(all, Tally{keys.Name(name), t[name]})
	}
	slices.SortStableFunc(all, func(a, b Tally) int { return cmp.Compare(b.Objects, a.Objects) })
	return all
}

// Flags returns those with which revert selects the burst.
func (b Burst) Flags() []string {
	if b.FromRevision == 0 && !b.From.IsZero() {
		return []string{"--from-time", b.From.Format(time.RFC3339Nano), "--to-time", b.To.Format(time.RFC3339Nano)}
	}
	flags := []string{"--from-revision", strconv.FormatInt(max(b.FromRevision, 1), 10)}
	if b.ToRevision != 0 {
		flags = append(flags, "--to-revision", strconv.FormatInt(b.ToRevision, 10))
	}
	return flags
}

// Counts gives words such as "3 deleted, 1 changed".
func (b Burst) Counts() string {
	var parts []string
	for i, count := range []int{b.Deleted, b.Remade, b.Changed, b.Created} {
		if count > 0 {
			parts = append(parts, strconv.Itoa(count)+" "+[]string{"deleted", "deleted and made again", "changed", "created"}[i])
		}
	}
	return strings.Join(parts, ", ")
}

// ListTallies gives the first few as plain text.
func ListTallies(tallies []Tally) string {
	const most = 4
	items := make([]string, len(tallies))
	for i, t := range tallies {
		items[i] = t.Name.String() + " (" + strconv.Itoa(t.Objects) + ")"
	}
	return text.List(items, most)
}

// When gives the burst's time or, if the data has no clock, its revisions.
func (b Burst) When() string {
	if b.From.IsZero() {
		return "In " + text.Range("revision", b.FromRevision+1, b.ToRevision)
	}
	return clock.Format(b.From) + ", within " + max(b.To.Sub(b.From).Round(time.Second), time.Second).String()
}
