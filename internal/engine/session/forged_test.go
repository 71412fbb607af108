package session_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// onOldestAndNewest runs a test on the files of the oldest and of the newest release. Those of 3.4
// have no term, and an index that may lag. It starts no server.
func onOldestAndNewest(t *testing.T, test func(*testing.T, cluster.Version)) {
	t.Parallel()
	for _, v := range []cluster.Version{cluster.V34, cluster.V37} {
		t.Run(v.String(), func(t *testing.T) { test(t, v) })
	}
}

// oldCluster is the usual case in small: it is compacted, and most of its keys are older than its log.
type oldCluster struct {
	*forge.Cluster
	t *testing.T
	// beforeCompaction is an entry after which all old keys exist, and purged is the last that the log lacks.
	beforeCompaction, purged uint64
}

func newOldCluster(t *testing.T, v cluster.Version, size int) oldCluster {
	c := oldCluster{Cluster: forge.New(t, v, size), t: t}
	c.Grant(1)
	c.PutLeased("/leased", "held", 1)
	c.beforeCompaction = c.PutMany("/old/", 80)
	c.Put("/old/003", "changed long ago")
	c.Delete("/old/070", "/old/075")
	c.PutMany("/aging/", 5)
	c.purged = c.Compact(c.Revision())
	c.PutMany("/new/", 30)
	c.Put("/new/003", "changed of late")
	c.Delete("/new/004", "")
	return c
}

func (c oldCluster) dir(f forge.Files) string {
	f.Snapshot = c.purged
	return c.Dir(f)
}

func (c oldCluster) layoutOf(dir string) *fixtures.Layout {
	return fixtures.LayoutOf(c.t, fixtures.DB(dir))
}

// dirWithoutLeaf returns a member's dir in which the leaf that holds a key is zeros.
func (c oldCluster) dirWithoutLeaf(member int, key string) string {
	dir := c.dir(forge.Files{Member: member})
	c.layoutOf(dir).Record(c.t, key).Leaf.Zero(c.t)
	return dir
}

func put(t *testing.T, dir, bucket, key string, value []byte) {
	t.Helper()
	fixtures.EditDB(t, fixtures.DB(dir), func(tx *bolt.Tx) error { return tx.Bucket([]byte(bucket)).Put([]byte(key), value) })
}

// commitUpTo adds the keys and the index of a later db to a dir's own, in one commit.
func (c oldCluster) commitUpTo(dir string, applied uint64) {
	later, err := bolt.Open(fixtures.DB(c.Dir(forge.Files{Applied: applied})), 0o600, &bolt.Options{ReadOnly: true})
	fixtures.Check(c.t, err)
	defer func() { fixtures.Check(c.t, later.Close()) }()
	from, err := later.Begin(false)
	fixtures.Check(c.t, err)
	fixtures.EditDB(c.t, fixtures.DB(dir), func(to *bolt.Tx) (err error) {
		for _, name := range []string{db.KeyBucket, db.MetaBucket} {
			bucket := to.Bucket([]byte(name))
			err = errors.Join(err, from.Bucket([]byte(name)).ForEach(func(key, value []byte) error {
				if slices.Equal(bucket.Get(key), value) {
					return nil
				}
				return bucket.Put(key, value)
			}))
		}
		return err
	})
	fixtures.Check(c.t, from.Rollback())
}

// state is what etcd would serve. Each live key has its whole stored record.
type state struct {
	revision int64
	keys     map[string]string
	leases   []db.Lease
}

// stateAt reads the db that was forged for an entry. The engine has no part in it.
func (c oldCluster) stateAt(index uint64) state {
	dir := c.Dir(forge.Files{Applied: index})
	s := state{keys: map[string]string{}, leases: []db.Lease{{ID: 1, TTL: 3000}}}
	for _, r := range c.layoutOf(dir).Records {
		s.revision, s.keys[r.Key] = r.Main, string(r.Bytes(c.t))
		if r.Deleted {
			delete(s.keys, r.Key)
		}
	}
	return s
}

func (c oldCluster) finalState() state { return c.stateAt(c.Index()) }

func viewWith(t *testing.T, config session.Config, sources ...string) *session.View {
	t.Helper()
	config.TmpDir = t.TempDir()
	opened, err := session.Open(t.Context(), sources, config)
	fixtures.Check(t, err)
	t.Cleanup(func() { fixtures.Check(t, opened.Close()) })
	view, err := opened.View(t.Context(), session.Options{})
	fixtures.Check(t, err)
	return view
}

func viewOf(t *testing.T, sources ...string) *session.View {
	t.Helper()
	return viewWith(t, session.Config{}, sources...)
}

func wantState(t *testing.T, view *session.View, want state) {
	t.Helper()
	got, err := view.State(t.Context())
	fixtures.Check(t, err)
	keys := map[string]string{}
	fixtures.Check(t, got.Scan(t.Context(), func(r *db.Record) error {
		keys[string(r.Key)] = string(r.Stored.Value)
		if r.Deleted || len(r.Key) == 0 {
			delete(keys, string(r.Key))
		}
		return nil
	}))
	all := maps.Clone(keys)
	maps.Copy(all, want.keys)
	wrong := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return keys[key] == want.keys[key] })
	if got.Revision != want.revision || len(wrong) > 0 {
		t.Errorf("from the %s at entry %d: revision %d, want %d; wrong keys: %q", view.Base.Kind, view.Base.Index, got.Revision, want.revision, wrong)
	}
	if leases := got.Buckets.State().Leases; !slices.Equal(leases, want.leases) {
		t.Errorf("the leases are %v, want %v", leases, want.leases)
	}
}

func wantLosses(t *testing.T, view *session.View, want ...loss.Code) {
	t.Helper()
	var got []loss.Code
	messages := ""
	for _, l := range view.Losses {
		got = append(got, l.Code)
		messages += fmt.Sprintf("\n%s: %s", l.Code, l.Message)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the losses are %v, want %v%s", got, want, messages)
	}
}

// wantProved asks for the exact state, with no need for consent.
func wantProved(t *testing.T, view *session.View, want state) {
	t.Helper()
	wantState(t, view, want)
	wantLosses(t, view)
}
