package keys

import (
	"context"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/kube/encryption"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// Edit is what a put did to a Kubernetes object.
type Edit struct {
	// Manager is the field manager that made it, if the object tells.
	Manager Name                  `json:"manager,omitempty"`
	Fields  []objects.FieldChange `json:"fields,omitempty"`
	// EarlierUnknown means that the value before is in no source, or does not
	// decode. Then Fields lists the whole object.
	EarlierUnknown bool            `json:"earlier_value_unknown,omitempty"`
	Undecoded      *objects.Opaque `json:"undecoded,omitempty"`
}

// Editor compares each put of a history with the value before it. It keeps only
// where the values lie, so nothing that is decrypted outlives a call.
type Editor struct {
	history *History
	config  *encryption.Config
	last    map[Name]*Change
}

// Editor returns one that must see every change in order, by Edit or by Skip.
// config may be nil.
func (h *History) Editor(config *encryption.Config) *Editor {
	return &Editor{history: h, config: config, last: map[Name]*Change{}}
}

// Skip takes note of a change without decoding it.
func (e *Editor) Skip(c *Change) {
	if c.Outcome != Rejected && !c.KeepsValue {
		e.last[c.Key] = c
	}
}

// Edit returns what a change did, or nil if it puts no value.
func (e *Editor) Edit(ctx context.Context, c *Change) (*Edit, error) {
	previous := e.last[c.Key]
	e.Skip(c)
	if c.Op != Put || c.KeepsValue {
		return nil, nil
	}
	after, opaque, err := e.open(ctx, c)
	if after == nil {
		return &Edit{Undecoded: opaque}, err
	}
	var before *objects.Object
	if previous != nil && c.follows(previous) {
		before, _, err = e.open(ctx, previous)
		if err != nil {
			return nil, err
		}
	}
	creates := c.Creates() || previous != nil && previous.Op != Put && c.Version == 0 && c.expects == nil
	edit := &Edit{Fields: objects.Compare(before, after), EarlierUnknown: before == nil && !creates}
	manager, managed := objects.ManagerOf(before, after)
	// With nothing to compare, the last manager may be that of an earlier write.
	isStale := edit.EarlierUnknown && managed.Add(time.Second).Before(c.Written.NotBefore)
	if !isStale {
		edit.Manager = Name(manager)
	}
	return edit, nil
}

// follows reports whether nothing shows a missing change between two of one key.
func (c *Change) follows(previous *Change) bool {
	switch {
	case previous.Op != Put || c.Creates():
		return false
	case c.Version != 0 && previous.Version != 0:
		return c.Version == previous.Version+1
	case c.expects != nil && previous.Revision != 0:
		return *c.expects == previous.Revision
	}
	return true
}

func (e *Editor) open(ctx context.Context, c *Change) (*objects.Object, *objects.Opaque, error) {
	value, err := e.history.Value(ctx, c.Place)
	if err != nil {
		return nil, nil, err
	}
	object, opaque := objects.Open(e.config, []byte(c.Key), value)
	return object, opaque, nil
}
