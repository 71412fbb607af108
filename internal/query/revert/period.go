package revert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Window is the changes after one point, up to another. A zero sets no bound.
type Window struct {
	// FromRevision is the last revision that stays, and ToRevision the last that is taken back.
	FromRevision, ToRevision int64
	// The times include the writes that are in doubt at both ends.
	FromTime, ToTime time.Time
}

// HasStart reports whether the window begins anywhere but with the data.
func (w Window) HasStart() bool { return w.FromRevision != 0 || !w.FromTime.IsZero() }

func (w Window) times() clock.Bounds { return clock.Bounds{Since: w.FromTime, Until: w.ToTime} }

// Query asks for the changes of some keys in a window.
type Query struct {
	Window
	// Selection has a Span only for a KEY. Without one, it means Kubernetes' objects.
	keys.Selection
	// Managers, if there are any, are those whose writes count as the accident.
	Managers []string
	// KeepsUnknown also takes the deletions that only a backup shows, and that may lie before the window.
	KeepsUnknown bool
	// Crypto opens and seals encrypted values. Its Prefixes are not used.
	Crypto cascade.Reader

	readings *clock.Readings
}

// needsTimes is false for a window of revisions. A list has no start, and shows times.
func (q *Query) needsTimes() bool { return !q.HasStart() || !q.times().IsZero() }

// Observer returns one for the view that the query is put to, or nil. It saves a read of the db.
func (q *Query) Observer() session.Observer {
	if !q.needsTimes() {
		return nil
	}
	q.readings = &clock.Readings{Decrypt: q.Crypto.Decrypt}
	return q.readings
}

// ErrNoObjects means that a query without a KEY has met data that is not Kubernetes'.
var ErrNoObjects = errors.New("the sources hold no Kubernetes objects")

// Reach is how far back the sources show every change.
type Reach struct {
	// IsWhole means that they reach back to the cluster's first write.
	IsWhole bool `json:"whole,omitempty"`
	// Revision is the oldest that can be gone back to. It and Time are zero where unknown.
	Revision int64     `json:"revision,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

// period is a past whose changes have their authorship, and the place of a window in it.
type period struct {
	*past
	Query
	// revisions are the window's, as far as the clock and the numbers tell.
	revisions clock.Window
	// first and last are the places of the window's ends.
	first, last int64
	reach       Reach
	// isBeyondReach means that the window begins before the reach.
	isBeyondReach bool
	// hasSealed means that the authors of some changes are hidden by encryption.
	hasSealed bool
	notes     []string
	// prunedUntil is set by blamePrunings.
	prunedUntil map[keys.Name]int64
	// timeline is read on demand, and is nil if the data has no clock.
	timeline *clock.Timeline
}

// readPeriod turns to an older history if only that holds the window: a backup from just after
// the accident, or a repository's log from before a gap.
func readPeriod(ctx context.Context, view *session.View, q Query) (*period, error) {
	if view.Base == nil {
		return nil, session.ErrNoBase
	}
	p, err := readPeriodIn(ctx, view, q)
	if err != nil || !p.isBeyondReach {
		return p, err
	}
	older, state, err := view.Through(ctx, p.revisions.First-1)
	switch {
	case errors.Is(err, session.ErrOutOfReach):
		return p, nil
	case err != nil:
		return nil, err
	case state.Revision < p.revisions.Last:
		return p, nil
	}
	q.readings = nil
	earlier, err := readPeriodIn(ctx, older, q)
	if err != nil {
		return nil, err
	}
	note := fmt.Sprintf("only a history that ends at revision %d holds the window, so a preview does not see later changes", state.Revision)
	earlier.notes = slices.Concat(p.notes, []string{note})
	return earlier, nil
}

func readPeriodIn(ctx context.Context, view *session.View, q Query) (*period, error) {
	p, err := newPeriod(ctx, view, q)
	if err != nil {
		return nil, err
	}
	if p.revisions, err = p.findRevisions(ctx); err != nil {
		return nil, err
	}
	w := &witness{objects: &p.objects, fits: q.Fits, last: map[keys.Name]*sighting{}}
	if err := p.readChanges(ctx, w); err != nil {
		return nil, err
	}
	p.hasSealed = w.hasMetSealed
	w.churn.asRoutine(p.changes)
	p.blameJointDeletions()
	return p, nil
}

// readChanges reads only a db and the log after it, if that holds the whole window.
func (p *period) readChanges(ctx context.Context, w *witness) error {
	for _, candidate := range []*session.View{p.view, keys.FromOldestDB(p.view)} {
		if compacted := candidate.Base.Store.Compacted; compacted == 0 || compacted < p.revisions.First {
			p.view, p.first, p.last = candidate, p.revisions.First, p.revisions.Last
			p.reach = Reach{IsWhole: compacted == 0, Revision: compacted}
			return p.scan(ctx, w)
		}
	}
	return p.readCompacted(ctx, w)
}

func newPeriod(ctx context.Context, view *session.View, q Query) (*period, error) {
	signs, err := view.Signs(ctx)
	if err != nil {
		return nil, err
	}
	if q.Key == nil && !signs.Kubernetes && !signs.Prefixes.HasOwn() {
		return nil, ErrNoObjects
	}
	p := &period{past: &past{view: view, objects: q.Crypto, isNumbered: true}, Query: q}
	if p.objects.Prefixes, err = view.Prefixes(ctx); err != nil {
		return nil, err
	}
	prefix := q.Objects.Prefix
	if path, isObject := p.objects.Prefixes.Parse(q.Key); isObject && prefix == "" {
		prefix = path.Cluster()
	}
	if q.Key == nil || prefix != "" {
		p.objects.Prefixes, err = p.objects.Prefixes.Choose(prefix)
	}
	p.Objects.Prefixes = p.objects.Prefixes
	return p, err
}

func (p *period) findRevisions(ctx context.Context) (w clock.Window, err error) {
	w = clock.Always
	if p.needsTimes() {
		if err := p.readTimeline(ctx); err != nil {
			return w, err
		}
	}
	if !p.times().IsZero() {
		if err := p.timeline.CheckWatched(p.times()); err != nil {
			return w, fmt.Errorf("%w; give other times, or revisions", err)
		}
		if w, err = p.timeline.Between(p.FromTime, p.ToTime); err != nil {
			return w, err
		}
		p.notes = p.timeline.Explain(p.times(), "revision")
	}
	if p.FromRevision != 0 {
		w.First = p.FromRevision + 1
	}
	if p.ToRevision != 0 {
		w.Last = p.ToRevision
	}
	state, err := p.view.State(ctx)
	if err == nil && p.FromRevision > state.Revision {
		err = fmt.Errorf("%w: the newest is %d", keys.ErrFuture, state.Revision)
	}
	return w, err
}

// readTimeline fails for data without a clock only if the window is given by times.
func (p *period) readTimeline(ctx context.Context) error {
	state, err := p.view.State(ctx)
	if err != nil {
		return err
	}
	if p.readings == nil {
		p.timeline, err = times.ReadDecrypting(ctx, p.view, p.objects.Decrypt)
	} else if err = p.view.Observe(ctx, state); err == nil {
		p.timeline, err = times.Complete(ctx, p.view, p.readings)
	}
	if errors.Is(err, clock.ErrNoClock) && p.times().IsZero() {
		return nil
	}
	return err
}

// isRead selects the keys of the span. With Kubernetes' objects come all others, which they may be tied to.
func (p *period) isRead(key []byte) bool {
	path, isObject := p.objects.Prefixes.Parse(key)
	if !isObject {
		return p.Key != nil && len(key) > 0 && p.Holds(key)
	}
	return !cascade.IsBookkeeping(path) && (p.Key == nil || p.objects.Prefixes.IsKey(p.Key) || p.Overlaps(request.Prefix(key[:1+len(path.Root)])))
}

// isChosen reports whether the query names a key.
func (p *period) isChosen(name keys.Name) (path kube.Path, isChosen bool) {
	key := []byte(name)
	path, isObject := p.objects.Prefixes.Parse(key)
	if p.Key != nil && !p.Holds(key) {
		return path, false
	}
	return path, isObject && p.Objects.SelectsOrHolds(path) || !isObject && !p.Objects.Narrows()
}

// namesObjects reports whether the query asks for some names or resources, and not just for a place.
func (p *period) namesObjects() bool { return len(p.Objects.Names)+len(p.Objects.Resources) > 0 }

// isAccident reports whether a change is of the kind that the query looks for.
func (p *period) isAccident(c change) bool {
	if c.author == intent.Person && (len(p.Managers) == 0 || c.ends) {
		return c.fits
	}
	isManager := func(name string) bool { return strings.EqualFold(name, c.manager) }
	return c.author != intent.Nobody && c.fits && slices.ContainsFunc(p.Managers, isManager)
}

// scan keeps of the time before the window only each key's last change, and all of a Helm release's records.
func (p *period) scan(ctx context.Context, w *witness) error {
	return p.scanStore(ctx, p.isRead, func(r *db.Record, c change) {
		name := keys.Name(r.Key)
		changes := p.changes[name]
		changes = append(changes, c)
		w.see(name, changes, r.Value)
		if last := len(changes) - 1; c.at < p.first && !changes[last].isReleaseBusy {
			changes = append(changes[:0], changes[last])
		}
		p.changes[name] = changes
	})
}

// readCompacted also reads the log, the backups and the freed pages.
func (p *period) readCompacted(ctx context.Context, w *witness) error {
	selection := keys.Selection{Span: request.Prefix(nil), Except: func(key []byte) bool { return !p.isRead(key) }}
	if p.Key != nil && !p.objects.Prefixes.IsKey(p.Key) && !p.objects.Prefixes.HasOwn() && !p.Holds([]byte("/registry/")) {
		selection.Span = p.Span
	}
	if err := p.readAll(ctx, selection); err != nil {
		return err
	}
	if !p.needsTimes() { // the changes and the reach have times all the same
		if err := p.readTimeline(ctx); err != nil {
			return err
		}
	}
	holdsTime := func(*keys.Change) bool { return true }
	dates, err := p.history.DateBy(ctx, p.timeline, p.objects.Decrypt)
	if err == nil {
		holdsTime, _, err = dates.Within(p.times())
	}
	if err != nil && (!errors.Is(err, clock.ErrNoClock) || !p.times().IsZero()) {
		return err
	}
	if err := p.placeWindow(holdsTime); err != nil {
		return err
	}
	p.findReach()
	if p.isBeyondReach {
		p.addDeletionsBeforeReach()
	}
	return p.seeHistory(ctx, w)
}

// errUnnumbered means that a revision cannot be found among the entries.
var errUnnumbered = fmt.Errorf("%w, and the WAL does not show which entries lie in the window. --from-time and --to-time may place it", keys.ErrCompacted)

// placeWindow finds the window among the changes. One whose revision is unknown lies
// between those of its neighbours. That must settle on which side of a bound it is.
func (p *period) placeWindow(holdsTime func(*keys.Change) bool) error {
	byNumber := windowOf(p.FromRevision, p.ToRevision)
	if p.FromRevision != 0 {
		byNumber.First++
	}
	all := p.history.Changes
	next := make([]int64, len(all)+1)
	next[len(all)] = math.MaxInt64
	for i, c := range slices.Backward(all) {
		next[i] = cmp.Or(c.Revision, next[i+1])
	}
	p.first, p.last = math.MaxInt64, 0
	var previous int64
	for i, c := range all {
		if c.Outcome != keys.Applied && c.Outcome != keys.Logged {
			continue
		}
		lowest, highest := c.Revision, c.Revision
		if c.Revision == 0 {
			lowest, highest = p.history.RevisionBounds(c)
			lowest = max(lowest, previous+1)
			highest = max(lowest, min(cmp.Or(highest, math.MaxInt64), next[i]-1, p.history.Compacted))
		}
		previous = max(previous, c.Revision)
		v := judge(byNumber, lowest, highest)
		if v == unknown && holdsTime(c) {
			return errUnnumbered
		}
		if v == inside && holdsTime(c) {
			p.first, p.last = min(p.first, placeOf(i)), placeOf(i)
		}
	}
	return nil
}

// findReach takes the start of the unbroken log, if that is older than the compaction.
func (p *period) findReach() {
	p.reach = Reach{IsWhole: p.history.Compacted == 0, Revision: p.history.OldestRevision()}
	p.isBeyondReach = !p.reach.IsWhole && p.HasStart() && p.revisions.First <= p.reach.Revision
}

// addDeletionsBeforeReach adds those that only a backup shows: of the keys that it has and the history lacks.
func (p *period) addDeletionsBeforeReach() {
	for name := range p.copies {
		if len(p.changes[name]) == 0 && p.isInBackup(name) {
			p.changes[name] = []change{{at: beforeHistory, op: keys.Gone}}
		}
	}
}

// holds reports whether a change lies in the window. One from before the history may.
func (p *period) holds(c change) bool {
	return p.first <= c.at && c.at <= p.last || p.isUnplaced(c)
}

func (p *period) isUnplaced(c change) bool { return p.history != nil && c.at == beforeHistory }

// written returns when a change was made.
func (p *period) written(c change) clock.Span {
	switch {
	case p.history != nil && c.at > beforeHistory:
		return p.history.Changes[c.at-placeOf(0)].Written
	case p.timeline != nil && c.revision != 0:
		return p.timeline.Of(c.revision)
	}
	return clock.Span{}
}

// datedReach returns the reach with its time, if the timeline has been read.
func (p *period) datedReach() Reach {
	reach := p.reach
	switch {
	case p.timeline == nil:
	case reach.IsWhole:
		reach.Time = p.timeline.Oldest()
	default:
		reach.Time = p.timeline.Of(reach.Revision).NotAfter
	}
	return reach
}
