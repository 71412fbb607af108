package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/snap"
	"github.com/etcdrescue/etcdrescue/wal"
)

func isUserWrite(r *wal.V2Request) bool {
	return r.Method != "SYNC" && r.Method != "QGET" && !strings.HasPrefix(r.Path, "/0/")
}

// HasUserV2 reports whether user v2 content is in sight.
func (t *View) HasUserV2() bool {
	return t.logsUserV2 || slices.ContainsFunc(t.snapshots(), func(s *snap.Snapshot) bool { return len(s.UserNodes()) > 0 })
}

// snapshots returns those with a v2 store, the oldest first.
func (t *View) snapshots() (all []*snap.Snapshot) {
	for _, s := range t.Sources {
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
func (t *View) v2Start() (start *snap.Snapshot, exact bool) {
	all := t.snapshots()
	for _, s := range all {
		if s.Index <= t.End {
			start = s
		}
	}
	switch {
	case start != nil:
		return start, t.Log.Covers(start.Index, t.End)
	case len(all) > 0 && !t.Log.Covers(0, t.End):
		return all[0], false
	}
	return nil, t.Log.Covers(0, t.End)
}

// V2Store returns the v2 store after the tail. Its /0 is not up to date.
//
// Unlike v3 entries these are applied here and not carried. The store names
// ordered keys by a counter that membership changes also advance, and those do
// not stay in the log.
func (t *View) V2Store(ctx context.Context) (v2store.Store, error) {
	store, from := v2store.New("/0", "/1"), uint64(0)
	if !t.HasUserV2() {
		return store, nil
	}
	if start, _ := t.v2Start(); start != nil {
		if err := store.Recovery(start.Data); err != nil {
			return nil, fmt.Errorf("loading the v2 store of snapshot %d: %w", start.Index, err)
		}
		from = start.Index
	}
	changes := t.Members.Changes
	return store, t.Log.Between(from, t.End)(ctx, membership.Kinds, func(e *wal.Entry) error {
		for len(changes) > 0 && changes[0].Index < e.Index {
			changes = changes[1:]
		}
		if len(changes) > 0 && changes[0].Index == e.Index {
			countChange(store, changes[0])
		} else if r, _ := e.Request(); r.V2 != nil {
			applyV2(store, r.V2)
		}
		return nil
	})
}

// countChange advances the store's counter as etcd's writes under /0 do.
func countChange(store v2store.Store, c membership.Change) {
	writes := 1
	if c.Rejected != "" {
		writes = 0
	} else if c.Op == membership.Remove {
		writes = 2
	}
	for range writes {
		_, _ = store.Set("/0/version", false, "", v2store.TTLOptionSet{}) // cannot fail, and is set again later
	}
}

// applyV2 follows applierV2store of etcd 3.4 and 3.5. A request that fails here
// failed there too.
func applyV2(store v2store.Store, r *wal.V2Request) {
	ttl := v2store.TTLOptionSet{Refresh: r.Refresh}
	if r.Expiration != 0 {
		ttl.ExpireTime = time.Unix(0, r.Expiration)
	}
	compares := r.PrevIndex > 0 || r.PrevValue != ""
	switch {
	case r.Method == "SYNC":
		store.DeleteExpiredKeys(time.Unix(0, r.Time))
	case r.Method == "POST":
		_, _ = store.Create(r.Path, r.Dir, r.Value, true, ttl)
	case r.Method == "DELETE" && compares:
		_, _ = store.CompareAndDelete(r.Path, r.PrevValue, r.PrevIndex)
	case r.Method == "DELETE":
		_, _ = store.Delete(r.Path, r.Dir, r.Recursive)
	case r.Method != "PUT":
	case r.PrevExist != nil && !*r.PrevExist:
		_, _ = store.Create(r.Path, r.Dir, r.Value, false, ttl)
	case compares:
		_, _ = store.CompareAndSwap(r.Path, r.PrevValue, r.PrevIndex, r.Value, ttl)
	case r.PrevExist != nil:
		_, _ = store.Update(r.Path, r.Value, ttl)
	default:
		_, _ = store.Set(r.Path, r.Dir, r.Value, ttl)
	}
}
