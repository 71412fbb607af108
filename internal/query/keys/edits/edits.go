// Package edits tells what each write in a history did to a Kubernetes object. It
// is apart from package keys, which the public library links, because it needs
// Kubernetes' types.
package edits

import (
	"context"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/kube/encryption"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// Edit is what a put did to a Kubernetes object.
type Edit struct {
	// Manager is the field manager that made it, if the object tells.
	Manager keys.Name             `json:"manager,omitempty"`
	Fields  []objects.FieldChange `json:"fields,omitempty"`
	// EarlierUnknown means that the value before is in no source, or does not
	// decode. Then Fields lists the whole object.
	EarlierUnknown bool            `json:"earlier_value_unknown,omitempty"`
	Undecoded      *objects.Opaque `json:"undecoded,omitempty"`
}

// Editor compares each put of a history with the value before it. It keeps only
// where the values lie, so nothing that is decrypted outlives a call.
type Editor struct {
	history *keys.History
	config  *encryption.Config
	last    map[keys.Name]*keys.Change
}

// NewEditor returns one that must see every change in order, by Edit or by Skip.
// config may be nil.
func NewEditor(h *keys.History, config *encryption.Config) *Editor {
	return &Editor{history: h, config: config, last: map[keys.Name]*keys.Change{}}
}

// Skip takes note of a change without decoding it.
func (e *Editor) Skip(c *keys.Change) {
	if c.Outcome != keys.Rejected && !c.KeepsValue {
		e.last[c.Key] = c
	}
}

// Edit returns what a change did, or nil if it puts no value.
func (e *Editor) Edit(ctx context.Context, c *keys.Change) (*Edit, error) {
	previous := e.last[c.Key]
	e.Skip(c)
	if c.Op != keys.Put || c.KeepsValue {
		return nil, nil
	}
	after, opaque, err := e.open(ctx, c)
	if after == nil {
		return &Edit{Undecoded: opaque}, err
	}
	var before *objects.Object
	if previous != nil && c.Follows(previous) {
		before, _, err = e.open(ctx, previous)
		if err != nil {
			return nil, err
		}
	}
	creates := c.Creates() || previous != nil && c.Recreates(previous)
	edit := &Edit{Fields: objects.Compare(before, after), EarlierUnknown: before == nil && !creates}
	manager, managed := objects.ManagerOf(before, after)
	// With nothing to compare, the last manager may be that of an earlier write.
	isStale := edit.EarlierUnknown && managed.Add(time.Second).Before(c.Written.NotBefore)
	if !isStale {
		edit.Manager = keys.Name(manager)
	}
	return edit, nil
}

func (e *Editor) open(ctx context.Context, c *keys.Change) (*objects.Object, *objects.Opaque, error) {
	value, err := e.history.Value(ctx, c.Place)
	if err != nil {
		return nil, nil, err
	}
	object, opaque := objects.Open(e.config, []byte(c.Key), value)
	return object, opaque, nil
}
