// Package undelete finds the last values of deleted keys, and puts them back
// into a running cluster.
package undelete

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// Origin is where a value was found.
type Origin string

// The origins, in the order in which they are asked.
const (
	History   Origin = "history"
	WAL       Origin = "wal"
	FreedPage Origin = "freed-page"
)

// Certainty is how sure it is that a value was its key's last.
type Certainty string

// The certainties.
const (
	// Certain values are the revision before the deletion.
	Certain Certainty = "certain"
	// Likely values are the log's last put of the key, and nothing suggests that it failed.
	Likely Certainty = "likely"
	// Possible values may never have been written, or not be the last.
	Possible Certainty = "possible"
)

// Certainties lists them from the weakest.
var Certainties = []Certainty{Possible, Likely, Certain}

// Key is a deleted key. Numbers are zero where unknown.
type Key struct {
	Name      keys.Name `json:"key_text"`
	Origin    Origin    `json:"origin"`
	Certainty Certainty `json:"certainty"`
	// Revision and Index are those of the put.
	Revision     int64      `json:"mod_revision,omitempty"`
	Index        uint64     `json:"index,omitempty"`
	DeletedAt    int64      `json:"deleted_revision,omitempty"`
	DeletedIndex uint64     `json:"deleted_index,omitempty"`
	DeletedBy    keys.Op    `json:"deleted_by,omitempty"`
	Lease        keys.Lease `json:"had_lease,omitempty"`
	Size         int        `json:"size"`

	place keys.Place
}

// Search is what to look for.
type Search struct {
	request.Span
	AtLeast Certainty
	// SinceRevision and SinceIndex, if set, pass over keys that are not known
	// to have been deleted then or later.
	SinceRevision int64
	SinceIndex    uint64
}

// Found is the outcome of a search.
type Found struct {
	// Keys are in order.
	Keys []*Key
	// Live counts the span's keys that are not deleted.
	Live int
	// Valueless are deleted keys of which no value is left, as text.
	Valueless []string

	history *keys.History
}

// Missing says what damage has kept from the search.
func (f *Found) Missing() []string { return f.history.Missing() }

// Each visits the keys with their values, which are valid during the call.
func (f *Found) Each(ctx context.Context, visit func(k *Key, value []byte) error) error {
	for _, k := range f.Keys {
		value, err := f.history.Value(ctx, k.place)
		if err != nil {
			return err
		}
		if err := cmp.Or(ctx.Err(), visit(k, value)); err != nil {
			return err
		}
	}
	return nil
}

// Find searches the db's history, the log and the db's freed pages. live must
// cover the search's span at the newest revision, and be t's Observer.
func Find(ctx context.Context, t *session.View, live *keys.Range, search Search) (*Found, error) {
	var revision int64
	if t.Base != nil {
		state, err := live.Finish(ctx, t)
		if err != nil {
			return nil, err
		}
		revision = state.Revision
	}
	selection := keys.Selection{Span: search.Span, Except: live.Has}
	history, err := keys.ReadHistory(ctx, t, selection)
	if err != nil {
		return nil, err
	}
	found := &Found{Live: live.Count(), history: history}
	candidates := fromHistory(history.Changes, t.Base != nil)
	if t.Base != nil {
		if err := found.addFreed(ctx, t, selection, revision, candidates); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(candidates)) {
		k := candidates[name]
		switch k.allowForDamage(t); {
		case k.DeletedAt < search.SinceRevision || k.DeletedIndex < search.SinceIndex:
		case k.Origin == "" && k.DeletedAt > 0:
			found.Valueless = append(found.Valueless, name.String())
		case k.Origin != "" && slices.Index(Certainties, k.Certainty) >= slices.Index(Certainties, search.AtLeast):
			found.Keys = append(found.Keys, k)
		}
	}
	return found, nil
}

// fromHistory takes each key's last put, and the deletion after it. Where no db
// shows that the keys are absent, only those with a deletion count.
func fromHistory(changes []*keys.Change, areAbsent bool) map[keys.Name]*Key {
	candidates := map[keys.Name]*Key{}
	for _, c := range changes {
		if c.Outcome != keys.Applied && c.Outcome != keys.Logged {
			continue
		}
		k := cmp.Or(candidates[c.Key], &Key{Name: c.Key})
		switch candidates[c.Key] = k; {
		case c.KeepsValue:
			k.DeletedAt, k.DeletedIndex, k.DeletedBy = 0, 0, ""
		case c.Op == keys.Put:
			*k = fromPut(c)
		case k.DeletedAt == 0 || c.Outcome == keys.Applied:
			k.DeletedAt, k.DeletedIndex, k.DeletedBy = c.Revision, c.Index, c.Op
		}
	}
	for name, k := range candidates {
		switch {
		case k.DeletedBy != "":
		case !areAbsent:
			delete(candidates, name)
		case k.Origin != "": // the put may have failed, or the log has a hole after it
			k.Certainty = Possible
		}
	}
	return candidates
}

// allowForDamage lowers the certainty where a later put may have been lost.
func (k *Key) allowForDamage(t *session.View) {
	switch {
	case k.Certainty == Certain && len(t.Base.Doubts) > 0:
		k.Certainty = Likely
	case k.Certainty == Likely && !t.Log.Covers(k.Index, cmp.Or(k.DeletedIndex, t.End)):
		k.Certainty = Possible
	}
}

func fromPut(c *keys.Change) Key {
	k := Key{Name: c.Key, Origin: WAL, Certainty: Likely, Revision: c.Revision, Index: c.Index, Lease: c.Lease, Size: c.Size, place: c.Place}
	if c.Origin == keys.FromDB {
		k.Origin = History
	}
	if c.Outcome == keys.Applied {
		k.Certainty = Certain
	} else if c.Conditional {
		k.Certainty = Possible
	}
	return k
}
