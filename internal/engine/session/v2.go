package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	v2 "github.com/etcdrescue/etcdrescue/internal/etcd/v2"
	"github.com/etcdrescue/etcdrescue/snap"
	"github.com/etcdrescue/etcdrescue/wal"
)

// HasUserV2 reports whether user v2 content is in sight.
func (v *View) HasUserV2() bool {
	return v.events.hasUserV2 || slices.ContainsFunc(v.snapshots(), func(s *snap.Snapshot) bool { return len(s.UserNodes()) > 0 })
}

// snapshots returns those with a v2 store, the oldest first.
func (v *View) snapshots() (all []*snap.Snapshot) {
	for _, s := range v.Sources {
		for _, file := range s.Snaps {
			if file.Snapshot != nil && file.Root != nil {
				all = append(all, file.Snapshot)
			}
		}
	}
	slices.SortFunc(all, func(a, b *snap.Snapshot) int { return cmp.Compare(a.Index, b.Index) })
	return all
}

// v2Start picks the snapshot to go on from, or nil for an empty store.
func (v *View) v2Start() (start *snap.Snapshot, exact bool) {
	all := v.snapshots()
	for _, s := range all {
		if s.Index <= v.End {
			start = s
		}
	}
	switch {
	case start != nil:
		return start, v.Log.Covers(start.Index, v.End)
	case len(all) > 0 && !v.Log.Covers(0, v.End):
		return all[0], false
	}
	return nil, v.Log.Covers(0, v.End)
}

// V2Store returns the v2 store after the tail. Its /0 is not up to date.
//
// Unlike v3 entries these are applied here and not carried. The store names
// ordered keys by a counter that membership changes also advance, and those do
// not stay in the log.
func (v *View) V2Store(ctx context.Context) (v2store.Store, error) {
	store, from := v2store.New("/0", "/1"), uint64(0)
	if !v.HasUserV2() {
		return store, nil
	}
	if start, _ := v.v2Start(); start != nil {
		if err := store.Recovery(start.Data); err != nil {
			return nil, fmt.Errorf("loading the v2 store of snapshot %d: %w", start.Index, err)
		}
		from = start.Index
	}
	changes := v.Members.Changes
	return store, v.Log.Between(from, v.End)(ctx, membership.Kinds, func(e *wal.Entry) error {
		for len(changes) > 0 && changes[0].Index < e.Index {
			changes = changes[1:]
		}
		if len(changes) > 0 && changes[0].Index == e.Index {
			v2.CountChange(store, changes[0])
		} else if r, _ := e.Request(); r.V2 != nil {
			v2.Apply(store, r.V2)
		}
		return nil
	})
}
