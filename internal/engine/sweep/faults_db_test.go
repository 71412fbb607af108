package sweep

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// inOldDB damages the db of a cluster whose early log is gone, and takes away
// the previous commit, which would often serve too.
func inOldDB(damage func(t *testing.T, l *fixtures.Layout)) func(*testing.T, *staged) {
	return func(t *testing.T, sc *staged) {
		l := sc.old(t).layout(t)
		l.Metas[1].Zero(t)
		damage(t, l)
	}
}

// valueOf returns the value of a key in an inline bucket.
func valueOf(t *testing.T, l *fixtures.Layout, bucket, key string) fixtures.Place {
	return l.Buckets[bucket].Find(t, key).End().Part(0, 8)
}

func shiftIndex(by int) func(*testing.T, *staged) {
	return inOldDB(func(t *testing.T, l *fixtures.Layout) {
		valueOf(t, l, db.MetaBucket, db.IndexKey).Write(t, binary.BigEndian.AppendUint64(nil, l.Index+uint64(by)))
	})
}

func tearLastCommit(t *testing.T, sc *staged) {
	fixtures.EditDB(t, sc.old(t).db(), func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(db.MetaBucket)).Put([]byte(db.IndexKey), binary.BigEndian.AppendUint64(nil, sc.lastIndex(t)))
	})
	sc.layout(t).Root.Zero(t)
}

// lastChild is the last element of the top page of the bucket "key".
func lastChild(t *testing.T, l *fixtures.Layout) int64 {
	return int64(binary.LittleEndian.Uint16(l.Buckets[db.KeyBucket].Part(10, 2).Bytes(t))) - 1
}

var dbFaults = []fault{
	{name: "no db", base: plan.WholeLog, damage: func(t *testing.T, sc *staged) { fixtures.Remove(t, sc.db()) }},
	{name: "an empty db", base: plan.WholeLog, damage: func(t *testing.T, sc *staged) { fixtures.Whole(t, sc.db()).Cut(t) }},
	{name: "a db cut short", base: plan.WholeLog, damage: func(t *testing.T, sc *staged) { fixtures.Whole(t, sc.db()).Part(9000, 0).Cut(t) }},
	{name: "no db and no early log", losses: hopeless, damage: func(t *testing.T, sc *staged) { fixtures.Remove(t, sc.old(t).db()) }},
	{name: "a db older than the snapshot", damage: func(t *testing.T, sc *staged) { fixtures.CopyTo(t, sc.earlyDB, sc.db()) }},
	{name: "a db older than the log", losses: "entries-lost", damage: func(t *testing.T, sc *staged) {
		fixtures.CopyTo(t, sc.earlyDB, sc.old(t).db())
	}},
	{name: "a bad newest meta page", base: plan.MemberDB, damage: func(t *testing.T, sc *staged) {
		sc.old(t).layout(t).Metas[0].Part(20, 30).Garble(t)
	}},
	{name: "no meta page", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) { l.Metas[0].Zero(t) })},
	{name: "a torn last commit", base: plan.PreviousCommit, damage: tearLastCommit},
	{name: "a zeroed leaf that the log holds", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/060").Leaf.Zero(t)
	})},
	{name: "a misdirected leaf", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/060").Leaf.Write(t, l.Record(t, "/old/020").Leaf.Bytes(t))
	})},
	{name: "a cycle", damage: inOldDB(func(t *testing.T, l *fixtures.Layout) { l.Point(t, lastChild(t, l), l.Buckets[db.KeyBucket]) })},
	{name: "a shared page", damage: inOldDB(func(t *testing.T, l *fixtures.Layout) { l.Point(t, lastChild(t, l)-1, l.Records[0].Leaf) })},
	{name: "a bad freelist", base: plan.MemberDB, damage: func(t *testing.T, sc *staged) {
		fixtures.EditDB(t, sc.old(t).db(), func(*bolt.Tx) error { return nil })
		sc.layout(t).Freelist.Part(10, 60).Garble(t)
	}},
	{name: "a record that does not decode", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/060").Part(0, 4).Garble(t)
	})},
	{name: "a record out of order", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		r := l.Record(t, "/new/060")
		r.Part(-r.Size-12, 1).Flip(t)
	})},
	{name: "a rotted value", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/060").Middle(30).Garble(t)
	})},
	{name: "a rotted key", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/060").Find(t, "new").Flip(t)
	})},
	{name: "a rotted deletion", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/new/091").Find(t, "new").Flip(t)
	})},
	{name: "an index that is too low", base: salvaged, damage: shiftIndex(-1)},
	{name: "an index that is too high", base: salvaged, damage: shiftIndex(5)},
	{name: "an index far past the log", base: salvaged, damage: shiftIndex(1 << 30)},
	{name: "16 KiB pages", base: plan.MemberDB, damage: func(t *testing.T, sc *staged) { fixtures.Repage(t, sc.old(t).db(), 16<<10) }},
	{name: "16 KiB pages with a zeroed leaf", base: salvaged, damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 16<<10)
		sc.layout(t).Record(t, "/new/095").Leaf.Zero(t)
	}},
	{name: "a zeroed branch", base: salvaged, losses: "db-carved tail-uncertain", damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 4096) // leaves no previous commit
		sc.layout(t).Buckets[db.KeyBucket].Zero(t)
	}, check: func(t *testing.T, sc *staged, o *oracle.Outcome) {
		if !slices.Equal(o.History, sc.history) {
			t.Error("not every record was carved")
		}
	}},
	{name: "zeros from a value into the next page", losses: "record-rotted revisions-lost tail-uncertain", damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 4096) // lays the leaves out in order
		l := sc.layout(t)
		next := l.Record(t, "/old/030").Leaf
		last := l.Records[slices.IndexFunc(l.Records, func(r fixtures.DBRecord) bool { return r.Leaf == next })-1]
		last.Part(-100, next.End().Offset-last.End().Offset+100).Zero(t)
	}},
	{name: "a zeroed leaf that the log does not hold", losses: "revisions-lost tail-uncertain", damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 4096) // leaves no stale copy
		sc.layout(t).Record(t, "/old/030").Leaf.Zero(t)
	}, check: func(t *testing.T, sc *staged, o *oracle.Outcome) {
		lost := slices.DeleteFunc(slices.Clone(sc.history), func(c scene.Change) bool { return slices.Contains(o.History, c) })
		// The revision before the page may have had more changes in it.
		l, first := lossOf(t, o.Losses, loss.RevisionsLost), lost[0].Main
		if l.FirstRevision < first-1 || l.FirstRevision > first || l.LastRevision != lost[len(lost)-1].Main {
			t.Errorf("%+v, but lost are %v", l, lost)
		}
	}},
}

// stageGuarded has auth, and keys that were deleted and then compacted away.
func stageGuarded(t *testing.T, v cluster.Version) *staged {
	return stage(t, v, func(s *fixtures.Server) {
		s.EnableAuth("secret")
		putMany(s, "/gone/", 40)
		putMany(s, "/old/", 40)
		s.Backup() // commits, so that the compaction frees whole pages
		s.Delete("/gone/", clientv3.WithPrefix())
		s.Put("/gone/001", "made anew")
		putMany(s, "/new/", 45)
		s.Compact(s.Put("/compacted", "here"))
		putMany(s, "/recent/", 20)
	}, func(s *fixtures.Server) { putMany(s, "/tail/", 3) })
}

var guardedFaults = []fault{
	{name: "auth switched off by a bit", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		valueOf(t, l, db.AuthBucket, db.AuthEnabledKey).Flip(t)
	})},
	{name: "an auth revision that grew", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		valueOf(t, l, db.AuthBucket, db.AuthRevisionKey).Middle(1).Flip(t)
	})},
	{name: "a compaction mark that grew", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		valueOf(t, l, db.MetaBucket, db.ScheduledKey).Middle(1).Flip(t)
	})},
	{name: "a record refilled under auth", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		l.Record(t, "/recent/015").Part(0, 4).Garble(t)
	})},
	{name: "a lost auth bucket", losses: "auth-lost tail-uncertain", damage: func(t *testing.T, sc *staged) {
		fixtures.Repage(t, sc.old(t).db(), 4096)
		sc.layout(t).Buckets[db.AuthBucket].Zero(t)
	}, check: func(t *testing.T, _ *staged, o *oracle.Outcome) {
		if message := lossOf(t, o.Losses, "auth-lost").Message; !strings.Contains(message, "SWITCHED OFF") {
			t.Error(message)
		}
	}},
	{name: "a lost user that the log holds", damage: func(t *testing.T, sc *staged) { sc.layout(t).Buckets[db.UsersBucket].Zero(t) }},
	{name: "carving beside deleted keys", base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
		leaveFreedCopy(t, l, l.Buckets[db.KeyBucket])
		l.Buckets[db.KeyBucket].Zero(t)
	})},
}

// leaveFreedCopy puts a copy of a page after the last one, as an earlier commit might have.
// Only an earlier top page proves where a compacted bucket starts, and whether etcd has left
// one depends on when it committed.
func leaveFreedCopy(t *testing.T, l *fixtures.Layout, page fixtures.Place) {
	end := l.Used.End()
	content := page.Bytes(t)
	binary.LittleEndian.PutUint64(content, uint64(end.Offset/l.PageSize))
	end.Write(t, content)
}
