package sweep

import (
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func (sc *staged) revisionOf(key string) int64 {
	return sc.history[slices.IndexFunc(sc.history, func(c scene.Change) bool { return c.Key == key })].Main
}

// markCompaction stores a mark and removes nothing. It leaves no previous commit.
func (sc *staged) markCompaction(t *testing.T, mark string, revision int64) {
	fixtures.EditDB(t, sc.db(), func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(db.MetaBucket)).Put([]byte(mark), db.Revision{Main: revision}.Append(nil))
	})
	fixtures.Repage(t, sc.db(), 4096)
}

func TestALeafThatFitsItsPlaceIsFoundByTheCompaction(t *testing.T) {
	t.Parallel()
	sound := stage(t, cluster.V35, func(s *fixtures.Server) {
		s.Put("/gone", "soon")
		s.Delete("/gone")
		putMany(s, "/old/", 60)
		putMany(s, "/new/", 100)
	}, func(s *fixtures.Server) { putMany(s, "/tail/", 3) })
	mark := sound.revisionOf("/new/080")

	t.Run("one that is cut short", func(t *testing.T) {
		sc := sound.clone(t).old(t)
		sc.markCompaction(t, db.ScheduledKey, mark)
		expectLosses(t, "", sc.dir)

		l := sc.layout(t)
		leaf := l.Record(t, "/old/030").Leaf
		next := slices.IndexFunc(l.Records, func(r fixtures.DBRecord) bool { return r.Leaf.Offset > leaf.Offset })
		lost := sc.history[next-1].Main
		fixtures.EditDB(t, sc.db(), func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(db.KeyBucket)).Delete(db.Revision{Main: lost}.Append(nil))
		})
		sc.layout(t).Metas[1].Zero(t)
		leaf.Zero(t)
		got := lossOf(t, weigh(t, session.Chosen, sc.dir).Losses, loss.RevisionsLost)
		if got.FirstRevision > lost || got.LastRevision != lost {
			t.Errorf("%+v, but revision %d is lost", got, lost)
		}
	})

	t.Run("one from before the compaction", func(t *testing.T) {
		sc := sound.clone(t).old(t)
		sc.markCompaction(t, db.ScheduledKey, mark)
		sc.markCompaction(t, db.FinishedKey, mark)
		if base := weigh(t, session.Chosen, sc.dir).Base; routeOf(base) != salvaged {
			t.Errorf("the base is %q, although it holds a deletion from before its compaction", base.Kind)
		}
	})
}

// The key's next record creates it, as if its deletion had been compacted.
func TestAnOldRecordStaysIfALeafLostItsDeletion(t *testing.T) {
	t.Parallel()
	sound := stage(t, cluster.V36, func(s *fixtures.Server) {
		putMany(s, "/old/", 60)
		putMany(s, "/new/", 100)
		s.Compact(s.Put("/mark", "x"))
		putMany(s, "/before/", 5)
		s.Delete("/old/00", clientv3.WithPrefix())
		putMany(s, "/after/", 30)
		s.Put("/old/009", "made again")
	}, func(s *fixtures.Server) { putMany(s, "/tail/", 3) })

	fault{base: salvaged, damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 4096) // leaves no second copy
		records := sc.layout(t).Records
		deletion := slices.IndexFunc(records, func(r fixtures.DBRecord) bool { return r.Deleted && r.Key == "/old/009" })
		const tombstoneKeySize = 18
		key := records[deletion].Place
		key.Offset, key.Size = key.Offset-tombstoneKeySize, tombstoneKeySize
		key.Zero(t)
	}}.run(t, sound.clone(t))
}
