package sweep

import (
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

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
