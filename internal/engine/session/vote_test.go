package session_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

const skippedKey = "/old/020"

// dirThatSkippedAWrite looks sound by itself: the write is compacted, and older than the log.
func (c oldCluster) dirThatSkippedAWrite(f forge.Files) string {
	dir := c.dir(f)
	record := c.layoutOf(dir).Record(c.t, skippedKey)
	fixtures.EditDB(c.t, fixtures.DB(dir), func(tx *bolt.Tx) error { return tx.Bucket([]byte(db.KeyBucket)).Delete(record.Append(nil)) })
	return dir
}

func TestAnOutvotedMemberIsNotUsed(t *testing.T) {
	onOldestAndNewest(t, func(t *testing.T, v cluster.Version) {
		c := newOldCluster(t, v, 3)
		// Its db is the furthest, so it would be taken if it were right.
		odd := c.dirThatSkippedAWrite(forge.Files{})
		second, third := c.dir(forge.Files{Member: 1, Applied: c.Index() - 3}), c.dir(forge.Files{Member: 2, Applied: c.Index() - 6})
		for _, sources := range [][]string{{odd, second, third}, {second, third, odd}} {
			view := viewOf(t, sources...)
			wantProved(t, view, c.finalState())
			says := view.Sources[slices.Index(sources, odd)].Label + " is outvoted"
			if !strings.Contains(strings.Join(view.Warnings, "\n"), says) {
				t.Errorf("the warnings do not say that %s: %q", says, view.Warnings)
			}
		}
	})
}

// A member that crashed last may hold one entry that the others never got.
func TestAnOutvotedMemberIsNotUsedForItsLongerLog(t *testing.T) {
	t.Parallel()
	c := newOldCluster(t, cluster.V36, 3)
	behind := c.Index() - 1
	view := viewOf(t, c.dirThatSkippedAWrite(forge.Files{}),
		c.dir(forge.Files{Member: 1, Applied: behind, LogTo: behind}), c.dir(forge.Files{Member: 2, Applied: behind, LogTo: behind}))
	wantProved(t, view, c.finalState())
}

func TestMembersThatDifferWithNoMajorityNeedConsent(t *testing.T) {
	onOldestAndNewest(t, func(t *testing.T, v cluster.Version) {
		c := newOldCluster(t, v, 3)
		odd, sound := c.dirThatSkippedAWrite(forge.Files{}), c.dir(forge.Files{Member: 1})
		for _, sources := range [][]string{{odd, sound}, {sound, odd}} {
			view := viewOf(t, sources...)
			wantLosses(t, view, loss.MembersDiverge)
			if l := view.Losses[0]; len(l.Keys) > 0 || !slices.Equal(l.DoubtfulKeys, []string{skippedKey}) {
				t.Errorf("%q are called lost and %q doubtful, want only %s doubtful", l.Keys, l.DoubtfulKeys, skippedKey)
			}
		}
	})
}

func TestCopiesOfOneMemberAreNoMajority(t *testing.T) {
	t.Parallel()
	c := newOldCluster(t, cluster.V36, 3)
	odd, sound := c.dirThatSkippedAWrite(forge.Files{}), c.dir(forge.Files{Member: 1})
	backup := fixtures.Copy(t, fixtures.DB(c.dirThatSkippedAWrite(forge.Files{Applied: c.Index() - 5})))
	wantLosses(t, viewOf(t, odd, fixtures.Copy(t, odd), sound), loss.MembersDiverge)
	wantLosses(t, viewOf(t, odd, backup, sound), loss.MembersDiverge)
	wantProved(t, viewOf(t, odd, fixtures.Copy(t, odd), backup, sound, c.dir(forge.Files{Member: 2})), c.finalState())
}

func TestACutOnAnOlderDBKeepsTheSplit(t *testing.T) {
	t.Parallel()
	c := newOldCluster(t, cluster.V36, 3)
	odd, at := c.dirThatSkippedAWrite(forge.Files{}), c.Index()-5
	older := fixtures.Read(t, fixtures.DB(c.dirThatSkippedAWrite(forge.Files{Applied: at})))
	fixtures.Check(t, os.WriteFile(fmt.Sprintf("%s/member/snap/%016x.snap.db", odd, at), older, 0o600))
	cut, err := viewOf(t, odd, c.dir(forge.Files{Member: 1})).AtIndex(t.Context(), at+1)
	fixtures.Check(t, err)
	wantLosses(t, cut, loss.MembersDiverge)
}
