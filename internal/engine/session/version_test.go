package session_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// wantVersion also asks that the result bears no mark of a later release, which etcd would refuse.
func wantVersion(t *testing.T, view *session.View, want cluster.Version) {
	t.Helper()
	result, err := view.State(t.Context())
	fixtures.Check(t, err)
	if marked := result.Buckets.State().Version(); view.Version != want || marked > want {
		t.Errorf("the version is %s and the db is marked %s, want %s", view.Version, marked, want)
	}
}

func TestARejectedDBSaysNothingOfTheVersion(t *testing.T) {
	t.Parallel()
	c := newOldCluster(t, cluster.V34, 1)
	stranger := forge.New(t, cluster.V37, 1)
	stranger.PutMany("/other/", 50)
	dir := c.Dir(forge.Files{}) // with its whole log
	fixtures.CopyTo(t, fixtures.DB(stranger.Dir(forge.Files{})), fixtures.DB(dir))

	view := viewOf(t, dir)
	wantState(t, view, c.finalState())
	wantVersion(t, view, cluster.V34)
}

func TestTheLogOverrulesAVersionThatChangedInTheDB(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		wrote              cluster.Version
		bucket, key, value string
	}{
		{cluster.V34, db.ClusterBucket, db.ClusterVersionKey, "3.6.0"},
		{cluster.V35, db.ClusterBucket, db.ClusterVersionKey, "3.7.0"},
		{cluster.V36, db.MetaBucket, db.StorageVersionKey, "3.7.0"},
		{cluster.V37, db.ClusterBucket, db.ClusterVersionKey, "3.5.0"},
	} {
		c := newOldCluster(t, test.wrote, 1)
		dir := c.dir(forge.Files{})
		put(t, dir, test.bucket, test.key, []byte(test.value))

		view := viewOf(t, dir)
		wantProved(t, view, c.finalState())
		wantVersion(t, view, test.wrote)
		if conflict := view.Base.VersionConflict; !strings.Contains(conflict, test.value[:3]) || !strings.Contains(conflict, test.wrote.String()) {
			t.Errorf("%s %s in a db of %s: the conflict is %q", test.key, test.value, test.wrote, conflict)
		}
	}
}

// With no log, nothing else can correct the db.
func TestTheUsersVersionOverrulesTheSources(t *testing.T) {
	t.Parallel()
	c := newOldCluster(t, cluster.V35, 1)
	dir := c.dir(forge.Files{})
	put(t, dir, db.ClusterBucket, db.ClusterVersionKey, []byte("3.7.0"))
	backup := fixtures.Copy(t, fixtures.DB(dir))
	wantVersion(t, viewOf(t, backup), cluster.V37)

	view := viewWith(t, session.Config{EtcdVersion: cluster.V35}, backup)
	wantProved(t, view, c.finalState())
	wantVersion(t, view, cluster.V35)
}
