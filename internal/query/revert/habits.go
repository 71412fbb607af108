package revert

import (
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// A field manager that is not known counts as a person, until it shows one of two habits of
// a program: it changes one object again and again, as for a status in a ConfigMap, or it makes
// and removes objects in turn, as a CI runner does with its Pods.

// habit is how many changes in a row, or how many turns between making and removing, show a program.
const habit = 20

func streakAfter(last *sighting, now sighting, author intent.Author) int {
	switch {
	case last == nil || now.Manager != last.Manager || now.Manager == "" || intent.IsTool(now.Manager):
		return 0
	case author == intent.Person:
		return last.streak + 1
	}
	return last.streak
}

// asRoutine gives a key's last changes to a controller, back to those that it has already.
func asRoutine(changes []change) {
	last := len(changes) - 1
	for i := last; i >= max(0, last-2*habit); i-- {
		c := &changes[i]
		if c.manager != changes[last].manager || c.begins || c.ends {
			return
		}
		c.author = min(c.author, intent.Controller)
	}
}

// churn finds the short-lived objects of programs.
type churn struct {
	streams map[streamID]*stream
}

// streamID stands for one manager's objects of one resource in one namespace.
type streamID struct{ manager, namespace, resource string }

type stream struct {
	turns      int
	isRemoving bool
	// made are the objects since the first removal. The older ones may be meant to last.
	made []keys.Name
}

func (c *churn) see(name keys.Name, path kube.Path, a authorship) {
	if a.author != intent.Person || !a.begins && !a.ends || !intent.IsUnknown(a.manager) {
		return
	}
	if c.streams == nil {
		c.streams = map[streamID]*stream{}
	}
	id := streamID{a.manager, string(path.Namespace), resourceOf(path)}
	if c.streams[id] == nil {
		c.streams[id] = &stream{}
	}
	s := c.streams[id]
	if s.isRemoving != a.ends {
		s.turns, s.isRemoving = s.turns+1, a.ends
	}
	if a.begins && s.turns > 0 {
		s.made = append(s.made, name)
	}
}

// asRoutine gives the changes to short-lived objects to a controller. It follows the last call of see.
func (c *churn) asRoutine(all map[keys.Name][]change) {
	for id, s := range c.streams {
		if s.turns < habit {
			continue
		}
		for _, name := range s.made {
			for i := range all[name] {
				if c := &all[name][i]; c.manager == id.manager {
					c.author = min(c.author, intent.Controller)
				}
			}
		}
	}
}
