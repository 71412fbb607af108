package revert

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// authorship is what the values show of who made a change, and of what kind it is.
type authorship struct {
	author intent.Author
	// begins marks a creation. ends marks the first step of a deletion: the put that marks
	// the object, or else its removal.
	begins, ends bool
	// orphans marks a put that takes away an owner reference.
	orphans bool
	// fits means that the object is chosen by its value, before the change or after it.
	fits bool
	// isReleaseBusy is that of intent.Version.
	isReleaseBusy bool
	// manager is that of a put. For a deletion, it is the last of a person that wrote the object.
	manager string
}

// witness follows each key's changes in order, and gives them their authorship.
type witness struct {
	objects *cascade.Reader
	fits    func(key, value []byte) bool
	last    map[keys.Name]*sighting
	churn   churn
	// hasMetSealed means that an encrypted value could not be opened.
	hasMetSealed bool
}

// sighting is what is kept of a key's last value.
type sighting struct {
	intent.Version
	fits bool
	// streak counts the changes in a row by one manager.
	streak int
}

func (w *witness) sight(key, value []byte) sighting {
	plain := w.objects.Plain(key, value)
	w.hasMetSealed = w.hasMetSealed || cascade.IsEncrypted(plain)
	return sighting{Version: intent.Of(plain), fits: w.fits == nil || w.fits(key, value)}
}

// see takes the last of a key's changes so far, with its value.
func (w *witness) see(name keys.Name, changes []change, value []byte) {
	key, c, last := []byte(name), &changes[len(changes)-1], w.last[name]
	path, isObject := w.objects.Prefixes.Parse(key)
	switch {
	case !isObject:
		isAfterDeletion := len(changes) > 1 && changes[len(changes)-2].isDeletion()
		c.authorship = authorship{author: intent.Person, begins: c.isCreation || isAfterDeletion && !c.isDeletion(), ends: c.isDeletion(), fits: true}
	case c.isDeletion():
		if last == nil || !last.IsDying {
			c.authorship = w.ending(path, last)
		}
		delete(w.last, name)
	default:
		now := w.sight(key, value)
		isNew := c.isCreation || len(changes) > 1 && changes[len(changes)-2].isDeletion()
		c.authorship = w.writing(path, last, now, isNew)
		now.streak = streakAfter(last, now, c.author)
		if now.streak >= habit {
			asRoutine(changes)
		}
		if last == nil {
			last = new(sighting)
			w.last[name] = last
		}
		*last = now
	}
	if isObject {
		w.churn.see(name, path, c.authorship)
	}
}

func (w *witness) ending(path kube.Path, last *sighting) authorship {
	if last == nil { // nothing shows that it does not fit
		return authorship{author: cascade.DeleterOf(path, nil), ends: true, fits: true}
	}
	return authorship{author: cascade.DeleterOf(path, &last.Version), ends: true, fits: last.fits, manager: last.Manager}
}

func (w *witness) writing(path kube.Path, last *sighting, now sighting, isNew bool) authorship {
	a := authorship{fits: now.fits || last != nil && last.fits, isReleaseBusy: now.IsReleaseBusy}
	switch {
	case now.IsDying && last != nil && last.IsDying:
		return authorship{}
	case now.IsDying:
		return w.ending(path, &now)
	case isNew && now.IsOpaque:
		a.author, a.begins = cascade.DeleterOf(path, nil), true
	case isNew:
		a.author, a.begins = cascade.MakerOf(path, now.Version), true
	case now.IsOpaque:
		a.author = cascade.DeleterOf(path, nil)
	case last == nil:
		a.author = now.LikelyAuthor()
	default:
		a.author = now.AuthorAfter(last.Version)
	}
	var earlier intent.Version
	if last != nil {
		earlier = last.Version
	}
	a.orphans = now.LosesOwner(earlier)
	a.manager = now.ManagerAfter(earlier, a.author)
	return a
}

// blameJointDeletions gives to a person the objects that went in one request, as with
// "etcdctl del --prefix". An API server deletes one at a time.
func (p *past) blameJointDeletions() {
	deletions := p.steps(func(_ keys.Name, c change) bool { return c.ends && c.isDeletion() })
	for i := 1; i < len(deletions); i++ {
		a, b := deletions[i-1].change(), deletions[i].change()
		if a.revision == b.revision && a.index == b.index && (a.revision != 0 || a.index != 0) {
			a.author, b.author = intent.Person, intent.Person
		}
	}
}

// seeHistory goes through the changes that readAll has found, with one pass over the log.
func (p *past) seeHistory(ctx context.Context, w *witness) error {
	steps := p.steps(func(keys.Name, change) bool { return true })
	places := make([]keys.Place, len(steps))
	for i, s := range steps {
		places[i] = s.change().place
	}
	return p.history.Values(ctx, places, func(i int, value []byte) error {
		s := steps[i]
		if s.nth == 0 && !s.change().isCreation {
			value = slices.Clone(value)
			if err := p.seeCopyBefore(ctx, w, s.name); err != nil {
				return err
			}
		}
		w.see(s.name, s.changes[:s.nth+1], value)
		return nil
	})
}

// seeCopyBefore shows the witness the value that a key's first change has replaced, if a backup or a freed page has it.
func (p *past) seeCopyBefore(ctx context.Context, w *witness, name keys.Name) error {
	first := p.changes[name][0]
	older, _, err := p.copyBefore(ctx, name, first)
	if err != nil || older.Origin == "" || older.Revision != first.follows && !first.isDeletion() {
		return err
	}
	value, err := p.read(ctx, older.place)
	w.last[name] = new(w.sight([]byte(name), value))
	return err
}
