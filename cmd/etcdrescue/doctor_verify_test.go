package main

import (
	"testing"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// In these dirs every page is well formed, and only a comparison shows the fault.

func editBucket(t *testing.T, dir, name string, edit func(*bolt.Bucket) error) {
	fixtures.EditDB(t, fixtures.DB(dir), func(tx *bolt.Tx) error { return edit(tx.Bucket([]byte(name))) })
}

func TestDoctorFindsFaultsInASoundTree(t *testing.T) {
	t.Parallel()
	for code, stage := range map[doctor.Code]func(*testing.T, *forge.Cluster) string{
		doctor.DBWriteSkipped: func(_ *testing.T, c *forge.Cluster) string {
			c.LogOnly(&pb.InternalRaftRequest{Put: &pb.PutRequest{Key: []byte("/skipped"), Value: []byte("value")}})
			c.PutMany("/later/", 5)
			return c.Dir(forge.Files{})
		},
		doctor.VersionConflict: func(t *testing.T, c *forge.Cluster) string {
			dir := c.Dir(forge.Files{})
			editBucket(t, dir, db.ClusterBucket, func(b *bolt.Bucket) error { return b.Put([]byte(db.ClusterVersionKey), []byte("3.7.0")) })
			return dir
		},
		doctor.DBDeletedKeysBack: func(t *testing.T, c *forge.Cluster) string {
			var revision, record []byte
			editBucket(t, c.Dir(forge.Files{}), db.KeyBucket, func(b *bolt.Bucket) error {
				key, value := b.Cursor().First()
				revision, record = append(revision, key...), append(record, value...)
				return nil
			})
			c.Delete("/keys/000", "")
			c.PutMany("/later/", 5)
			c.Compact(c.Revision())
			dir := c.Dir(forge.Files{})
			editBucket(t, dir, db.KeyBucket, func(b *bolt.Bucket) error { return b.Put(revision, record) })
			return dir
		},
		doctor.DBKeysInFreePages: func(t *testing.T, c *forge.Cluster) string {
			purged := c.Compact(c.Revision())
			c.PutMany("/later/", 5)
			dir := c.Dir(forge.Files{Snapshot: purged})
			editBucket(t, dir, db.KeyBucket, func(b *bolt.Bucket) (err error) {
				for i := 0; i < 290 && err == nil; i++ {
					first, _ := b.Cursor().First()
					err = b.Delete(first)
				}
				return err
			})
			return dir
		},
	} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			c := forge.New(t, cluster.V35, 1)
			c.PutMany("/keys/", 300)
			dir := stage(t, c)
			d := diagnose(t, dir)
			findingOf(t, d, code)
			expectRecoverAgrees(t, d, dir)
		})
	}
}
