package diff

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Difference says how the sides differ in a key.
type Difference string

// The differences.
const (
	InPresence Difference = "presence"
	InValue    Difference = "value"
	// InMetadata is a revision, a version or a lease. After a lost write, every
	// later key differs so.
	InMetadata Difference = "metadata"
)

// Key is a key in which the sides differ.
type Key struct {
	Key     keys.Name  `json:"key"`
	Differs Difference `json:"differs_in"`
	Sides   []Holding  `json:"sides"`

	hash  uint64
	first int64 // the oldest of its revisions
}

// Holding is what one side has of a key.
type Holding struct {
	Side string `json:"side"`
	// Revision is zero if the key is absent.
	Revision int64 `json:"mod_revision"`
}

// listKeys puts the keys whose content differs first, and those in order of age.
func (r *Result) listKeys(ctx context.Context, sides []*member, limit int) error {
	var lives []map[uint64]stamp
	for _, side := range sides {
		lives = append(lives, side.live())
	}
	for _, live := range lives {
		for hash := range live {
			if key, differs := takeKey(hash, sides, lives); differs {
				r.Keys = append(r.Keys, key)
			}
		}
	}
	rank := func(k Key) int { return slices.Index([]Difference{InMetadata}, k.Differs) }
	slices.SortFunc(r.Keys, func(a, b Key) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.first, b.first)) })
	if r.KeyCount = len(r.Keys); limit > 0 {
		r.Keys = r.Keys[:min(limit, r.KeyCount)]
	}
	err := name(ctx, r.Keys, sides)
	slices.SortFunc(r.Keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.first, b.first), cmp.Compare(a.Key, b.Key))
	})
	return err
}

// takeKey compares a key across the sides, and removes it from all.
func takeKey(hash uint64, sides []*member, lives []map[uint64]stamp) (key Key, differs bool) {
	key.hash = hash
	first := lives[0][hash]
	for i, live := range lives {
		s := live[hash]
		delete(live, hash)
		switch {
		case s.revision == 0:
			key.Differs = InPresence
		case key.Differs != InPresence && s.value != first.value:
			key.Differs = InValue
		case key.Differs == "" && s != first:
			key.Differs = InMetadata
		}
		if key.Sides = append(key.Sides, Holding{sides[i].Side, s.revision}); s.revision != 0 {
			key.first = min(s.revision, cmp.Or(key.first, s.revision))
		}
	}
	return key, key.Differs != ""
}

// name reads the dbs again for the keys behind some hashes.
func name(ctx context.Context, list []Key, sides []*member) (err error) {
	unnamed := map[uint64]*Key{}
	for i := range list {
		unnamed[list[i].hash] = &list[i]
	}
	for i := 0; i < len(sides) && len(unnamed) > 0 && err == nil; i++ {
		err = sides[i].state.Scan(ctx, func(r *db.Record) error {
			if key := unnamed[hashOf(r.Key)]; key != nil {
				key.Key = keys.Name(r.Key)
				delete(unnamed, key.hash)
			}
			return nil
		})
	}
	return err
}
