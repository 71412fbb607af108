package revert

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// selector turns each key's changes into an object.
type selector struct {
	*Reversal
	period      *period
	releaseEnds map[string]int64
	managers    map[string]bool
}

// story is a key's changes, of which those from start up to end are the accident's.
type story struct {
	name       keys.Name
	changes    []change
	start, end int
}

func (t story) during() []change { return t.changes[t.start:t.end] }

func (t story) existed() bool {
	if t.start == 0 {
		return !t.changes[0].begins
	}
	return !t.changes[t.start-1].isDeletion()
}

// storyOf takes in a whole Helm command, however the window cuts it.
func (s selector) storyOf(ctx context.Context, name keys.Name) (story, error) {
	p := s.period
	t := story{name: name, changes: p.changes[name]}
	t.start = countUpTo(t.changes, p.first-1)
	t.end = max(t.start, countUpTo(t.changes, max(p.last, p.prunedUntil[name])))
	if p.holds(t.changes[0]) {
		t.start = 0
	}
	for t.start > 0 && t.start < t.end && t.changes[t.start-1].isReleaseBusy {
		t.start--
	}
	if err := s.passOverCreation(ctx, &t); err != nil {
		return t, err
	}
	if len(s.releaseEnds) == 0 || t.end == len(t.changes) {
		return t, nil
	}
	nearest := t.changes[t.end]
	if nearest.isDeletion() && t.end > 0 {
		nearest = t.changes[t.end-1]
	}
	state, err := p.stateOf(ctx, nearest.asKey(name))
	t.end = max(t.end, countUpTo(t.changes, s.releaseEnds[state.Version.Release]))
	return t, err
}

// passOverCreation begins a story at the accident's first write, if somebody else has made the object.
// A Node that joins in the window and gets a wrong label must lose only that label.
func (s selector) passOverCreation(ctx context.Context, t *story) error {
	p := s.period
	first := slices.IndexFunc(t.during(), p.isAccident)
	if first <= 0 || t.existed() || slices.ContainsFunc(t.during(), func(c change) bool { return c.ends }) {
		return nil
	}
	// What a controller makes for an owner, or in a new namespace, may itself follow from the accident.
	creation := t.changes[t.start]
	state, err := p.stateOf(ctx, creation.asKey(t.name))
	path, _ := p.objects.Prefixes.Parse([]byte(t.name))
	isInNewNamespace := path.Namespace != nil && slices.ContainsFunc(p.changes[keys.Name(path.Beside("namespaces/"+path.Home()))], func(c change) bool {
		return c.begins && p.holds(c) && p.isAccident(c)
	})
	if creation.author == intent.Person || len(state.Owners) == 0 && !isInNewNamespace {
		t.start += first
	}
	return err
}

// objectOf returns a key as it was where the window starts, or if it was created, where that
// ends. It returns nil if there was no object to speak of at either.
func (s selector) objectOf(ctx context.Context, name keys.Name) (o *cascade.Object, isChosen bool, err error) {
	p := s.period
	t, err := s.storyOf(ctx, name)
	if err != nil {
		return nil, false, err
	}
	o = &cascade.Object{Key: string(name)}
	k := Key{Name: name}
	if t.existed() {
		if k, err = s.valueAtStart(ctx, t); err != nil {
			return nil, false, err
		}
	}
	if o.State, err = p.stateOf(ctx, k); err != nil {
		return nil, false, err
	}
	o.After = o.State
	if t.end > t.start {
		if o.After, err = p.stateOf(ctx, t.changes[t.end-1].asKey(name)); err != nil {
			return nil, false, err
		}
	}
	s.byName[o.Key] = &k
	_, isChosen = p.isChosen(name)
	o.IsNamed = isChosen && p.namesObjects()
	isAccident := slices.ContainsFunc(t.during(), p.isAccident)
	remains := t.end > t.start && !t.changes[t.end-1].isDeletion() && !o.After.IsDying()
	switch {
	case t.existed() && !o.IsDying():
	case remains && slices.ContainsFunc(t.during(), func(c change) bool { return c.begins }):
		o.Change, o.State, o.IsIncidental = cascade.Created, o.After, !isAccident
		return o, isChosen && isAccident, nil
	default:
		if isChosen && slices.ContainsFunc(t.during(), func(c change) bool { return c.begins && p.isAccident(c) }) {
			s.Fleeting = append(s.Fleeting, name)
		}
		return nil, false, nil
	}
	if k.Origin == "" {
		o.Excluded = cascade.NoValue
	}
	ending, err := s.followToItsEnd(ctx, o, t)
	// An object that was put back is the same one. Of any other key, nothing tells.
	isBack := remains && o.UID == o.After.UID && k.Origin != ""
	if o.WentAt == cascade.During && !isBack {
		o.IsIncidental = ending.author != intent.Person && !p.isAccident(ending)
		o.IsUnplaced = p.isUnplaced(ending)
		return o, isChosen && (isAccident || ending.fits && o.IsIncidental), err
	}
	if o.WentAt == cascade.During {
		o.WentAt = 0
	}
	isSameIntent := o.Version.Sum() == o.After.Version.Sum() && o.Version.HasSameTies(o.After.Version)
	isAsBefore := k.Origin != "" && isSameIntent && (o.UID != "" || o.IsSameObject(o.After))
	if isChosen = isChosen && isAccident && !isAsBefore; isChosen {
		o.Change = cascade.Changed
	}
	return o, isChosen, err
}

// valueAtStart returns a key's value from before the window, or one that may stand in for it.
func (s selector) valueAtStart(ctx context.Context, t story) (Key, error) {
	if t.start > 0 {
		return t.changes[t.start-1].asKey(t.name), nil
	}
	k, err := s.past.valueBefore(ctx, t.name, 0)
	first := t.changes[0]
	// What a person wrote stands in for nothing, since it is the accident. An older copy may.
	if k.isStandIn && !k.IsRevived && first.author == intent.Person && t.end > 0 {
		k, _, err = s.past.copyBefore(ctx, t.name, first)
		k.IsOutdated = k.Origin != "" && first.follows > 0
	}
	return k, err
}

// followToItsEnd notes when an object went and how it was then, and returns the first step of its deletion.
func (s selector) followToItsEnd(ctx context.Context, o *cascade.Object, t story) (ending change, err error) {
	life, k := t.changes[t.start:], s.byName[o.Key]
	if i := slices.IndexFunc(life, func(c change) bool { return c.ends || c.isDeletion() }); i >= 0 {
		ending, o.WentAt = life[i], life[i].at
		if t.start+i < t.end {
			o.WentAt = cascade.During
		}
	}
	if i := slices.IndexFunc(life, change.isDeletion); i >= 0 {
		k.DeletedAt, k.DeletedIndex, k.DeletedBy = life[i].revision, life[i].index, life[i].op
		life = life[:i]
	}
	o.Last = o.State
	if len(life) > 0 {
		o.Last, err = s.past.stateOf(ctx, life[len(life)-1].asKey(t.name))
	}
	return ending, err
}

// complete adds what only a member of the set needs.
func (s selector) complete(ctx context.Context, o *cascade.Object) error {
	name, k := keys.Name(o.Key), s.byName[o.Key]
	t, err := s.storyOf(ctx, name)
	if err != nil {
		return err
	}
	if o.Newest, err = s.past.stateOf(ctx, t.changes[len(t.changes)-1].asKey(name)); err != nil {
		return err
	}
	o.WasChangedSince = slices.ContainsFunc(t.changes[t.end:], func(c change) bool { return c.author == intent.Person })
	for _, manager := range []string{o.Version.Manager, o.After.Version.Manager, o.Newest.Version.Manager} {
		s.managers[manager] = true
	}
	isLeased := func(c change) bool { return c.lease != 0 || c.op == keys.LeaseEnd }
	// A key that was meant to last still is, if the accident gave it a lease.
	if k.Lease != 0 || k.Origin == "" && slices.ContainsFunc(t.during(), isLeased) {
		o.Excluded = cascade.HadLease
	}
	if o.IsUnplaced && !s.period.KeepsUnknown && o.Excluded == "" && !o.IsIncidental {
		o.Excluded = cascade.Unplaced
	}
	if o.Change == cascade.Created || o.Excluded != "" {
		return nil
	}
	s.past.allowForDamage(k)
	if o.Change == cascade.Changed || o.Path.IsCRD() {
		value, err := s.Value(ctx, o.Key)
		if err != nil {
			return err
		}
		o.Value = slices.Clone(value)
	}
	if o.Change == cascade.Changed {
		if k.Certainty == Possible && k.Origin != WAL { // it would take back more than the accident
			o.Excluded = cascade.Uncertain
		}
		if o.Fields == nil {
			o.Fields, err = s.changedFields(ctx, o, t)
		}
		return err
	}
	return s.excludeIfDeletedSince(ctx, o, t)
}

// changedFields returns those that the accident's writes have changed.
func (s selector) changedFields(ctx context.Context, o *cascade.Object, t story) (intent.Fields, error) {
	key, all := []byte(o.Key), intent.Fields{}
	previous := s.past.objects.Plain(key, o.Value)
	for _, c := range t.during() {
		if c.origin == "" {
			continue
		}
		value, err := s.past.read(ctx, c.place)
		if err != nil {
			return nil, err
		}
		value = slices.Clone(s.past.objects.Plain(key, value))
		if s.period.isAccident(c) {
			maps.Copy(all, intent.Changed(previous, value))
		}
		previous = value
	}
	return all, nil
}

// excludeIfDeletedSince respects a person who deleted the key again, after it had come back.
func (s selector) excludeIfDeletedSince(ctx context.Context, o *cascade.Object, t story) error {
	last := len(t.changes) - 1
	if !t.changes[last].isDeletion() || o.IsControllersOwn() {
		return nil
	}
	for i := last; i >= t.end; i-- {
		if !t.changes[i].begins {
			continue
		}
		// Another object of its name only stood in the way.
		state, err := s.past.stateOf(ctx, t.changes[i].asKey(t.name))
		isPersons := slices.ContainsFunc(t.changes[i:], func(c change) bool { return c.ends && c.author == intent.Person })
		if isPersons && state.UID == o.UID && (o.Resource() == "" || state.IsSameObject(o.State)) {
			o.Excluded = cascade.DeletedSince
		}
		return err
	}
	return nil
}
