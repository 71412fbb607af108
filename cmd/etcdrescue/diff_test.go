package main

import (
	"bytes"
	"fmt"
	"testing"

	bolt "go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func TestDiff(t *testing.T) {
	t.Parallel()
	members := fixtures.StartCluster(t, cluster.V36, 3)
	a := members[0]
	for i := range 12 {
		a.Put(fmt.Sprint("/k/", i%4), fmt.Sprint("value ", i))
	}
	stale := a.Backup()
	a.Put("/k/1", "rewritten")
	a.Delete("/k/2")
	a.Put("/k/3", "kept")
	uncompacted := a.Backup()
	a.Compact(a.Do(clientv3.OpGet("/k/3")).Get().Header.Revision)
	marked := a.Put("/k/marked", "the right value")
	last := a.Put("/k/last", "the last write")
	for _, m := range members {
		m.WaitForRevision(last)
		m.Truth() // commits the db
	}
	for _, m := range members {
		m.Kill()
	}
	dirs := []string{a.Dir, members[1].Dir, members[2].Dir}
	diff := func(t *testing.T, sources ...string) outcome {
		return execute(t, append([]string{"diff"}, sources...)...)
	}
	indexOf := func(text string) string { return numberOrDash(fixtures.EntryWith(t, a.Dir, text).Index) }

	t.Run("agreement", func(t *testing.T) {
		diff(t, dirs...).exits(exitDone).says("The 3 sources agree at revision " + decimal(last))
		diff(t, a.Dir, uncompacted).exits(exitDone).says("agree at revision " + decimal(marked-1))
		diff(t, a.Dir, stale).exits(exitFound).says("No difference was found", "only the records that compaction has spared")
	})
	t.Run("a changed value", func(t *testing.T) {
		odd := fixtures.Copy(t, dirs[2])
		rewrite(t, fixtures.DB(odd), "the right value", "the wrong value")
		diff(t, odd, dirs[0], dirs[1]).exits(exitFound).says(
			fmt.Sprintf("DIFFER from revision %d on (raft index %s). Side A has the majority", marked, indexOf("the right value")),
			"they differ in 1 key: /k/marked value:", "disagrees with its own WAL",
		).omits("right value", "wrong value")
		diff(t, odd, dirs[0]).exits(exitFound).says("No side has the majority")
		type side struct{ Source, Side string }
		result := decodeJSON[struct{ Sources []side }](diff(t, odd, dirs[0], dirs[1], "-w", "json").exits(exitFound))
		if result.Sources[0] != (side{odd, "B"}) || result.Sources[1].Side != "A" || result.Sources[2].Side != "A" {
			t.Errorf("sides: %+v", result.Sources)
		}
	})
	t.Run("a changed value across compactions", func(t *testing.T) {
		for _, backup := range []string{uncompacted, stale} {
			odd := fixtures.Copy(t, backup)
			rewrite(t, odd, "value 8", "VALUE 8")
			diff(t, a.Dir, odd).exits(exitFound).says("DIFFER from revision 10 on", "1 key: /k/0 value:")
		}
	})
	t.Run("a skipped last write", func(t *testing.T) {
		odd := fixtures.Copy(t, dirs[2])
		fixtures.EditDB(t, fixtures.DB(odd), func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(db.KeyBucket)).Delete(db.Revision{Main: last}.Append(nil))
		})
		diff(t, dirs[0], dirs[1], odd).exits(exitFound).says(
			fmt.Sprintf("DIFFER from revision %d on (raft index %s)", last, indexOf("the last write")), "/k/last presence:", "B lacks it")
	})
}

// rewrite changes every copy of some text in a file.
func rewrite(t *testing.T, path, from, to string) {
	t.Helper()
	fixtures.Patch(t, path, 0, bytes.ReplaceAll(fixtures.Read(t, path), []byte(from), []byte(to)))
}
