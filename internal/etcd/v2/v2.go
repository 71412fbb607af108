// Package v2 applies requests to etcd's v2 store, as 3.4 and 3.5 do. Later releases
// no longer have that code.
package v2

import (
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/wal"
)

// IsUserWrite reports whether the entry changes a user's v2 keys.
func IsUserWrite(e *wal.Entry) bool {
	r, _ := e.Request() // one that does not decode changes nothing
	return r.V2 != nil && r.V2.Method != "SYNC" && r.V2.Method != "QGET" && !strings.HasPrefix(r.V2.Path, "/0/")
}

// CountChange advances the store's counter as etcd's writes under /0 do.
func CountChange(store v2store.Store, c membership.Change) {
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

// Apply follows applierV2store of etcd 3.4 and 3.5. A request that fails here
// failed there too.
func Apply(store v2store.Store, r *wal.V2Request) {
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
