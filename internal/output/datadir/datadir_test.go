package datadir_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/output/datadir"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

var check = fixtures.Check

func TestMain(m *testing.M) {
	etcdwal.SegmentSizeBytes = 64 << 10 // dozens of results are written and read back
	os.Exit(m.Run())
}

// memberOf plans a cluster of one from a forged db and one more put. The db lies in
// memory, so there is no file that the writer could open or clone.
func memberOf(t *testing.T, c *forge.Cluster, v cluster.Version) (datadir.Member, *datadir.Original) {
	index := c.Index()
	content := fixtures.Read(t, c.Backup(index))
	file := db.Open(bytes.NewReader(content), int64(len(content)))
	tree := file.Tree(file.Commits[0])
	s := store.FromTree(tree, c.Revision(), 0)
	records := func(ctx context.Context) (datadir.Digest, error) { return datadir.DigestOf(ctx, s) }

	c.Put("/tail", "in the log")
	path := fixtures.Segments(c.Dir(forge.Files{}))[0]
	segment := fixtures.Read(t, path)
	log, err := wal.Read(t.Context(), []wal.Segment{{Name: filepath.Base(path), Data: bytes.NewReader(segment), Size: int64(len(segment))}})
	check(t, err)
	last, term := log.Last()
	tail := func(ctx context.Context, kinds wal.KindSet, visit func(*wal.Entry) error) error {
		return log.Entries(ctx, index+1, last, kinds, visit)
	}

	self := cluster.Member{ID: 0x51, Name: "a", PeerURLs: []string{"http://127.0.0.1:2380"}}
	data := datadir.Data{Store: s, Index: index, Term: term, Roster: cluster.Roster{Members: []cluster.Member{self}}, Version: v, ClusterVersion: v.String() + ".0"}
	return datadir.Member{Data: data, ID: self.ID, ClusterID: 0xc1, CurrentTerm: term, Tail: tail}, &datadir.Original{Tree: tree, Records: records}
}

// write makes a data dir, and lets tamper change it before it is read back.
func write(t *testing.T, m datadir.Member, tamper func(dir string)) (string, error) {
	dir := t.TempDir()
	steps := &disk.Steps{Before: func(step string) error {
		if step == "reading the result back" && tamper != nil {
			tamper(dir)
		}
		return nil
	}}
	datadir.Write(t.Context(), steps, m, filepath.Join(dir, "member"), filepath.Join(dir, "member", "wal"))
	return dir, steps.Err
}

func TestTheReadBackSeesEachDifference(t *testing.T) {
	c := forge.New(t, cluster.V36, 3)
	c.PutMany("/k/", 40)
	c.Compact(5)
	c.Grant(7)
	c.EnableAuth()
	c.SetAlarm(1, pb.AlarmType_NOSPACE, true)
	m, original := memberOf(t, c, cluster.V36)

	edit := func(bucket string, change func(*bolt.Bucket) error) func(string) {
		return func(dir string) {
			fixtures.EditDB(t, fixtures.DB(dir), func(tx *bolt.Tx) error { return change(tx.Bucket([]byte(bucket))) })
		}
	}
	dropFirst := func(b *bolt.Bucket) error {
		key, _ := b.Cursor().First()
		return b.Delete(key)
	}
	put := func(key string, value []byte) func(*bolt.Bucket) error {
		return func(b *bolt.Bucket) error { return b.Put([]byte(key), value) }
	}
	// takeFrom puts in the file of a sound output that differs in one thing.
	takeFrom := func(files func(string) []string, change func(*datadir.Member)) func(string) {
		other := m
		change(&other)
		otherDir, err := write(t, other, nil)
		check(t, err)
		return func(dir string) { check(t, os.WriteFile(files(dir)[0], fixtures.Read(t, files(otherDir)[0]), 0o600)) }
	}
	tampers := map[string]func(dir string){
		`db differs from the plan in ["keys"]`:               edit(db.KeyBucket, dropFirst),
		`db differs from the plan in ["leases"]`:             edit(db.LeaseBucket, dropFirst),
		`db differs from the plan in ["users"]`:              edit(db.UsersBucket, dropFirst),
		`db differs from the plan in ["roles"]`:              edit(db.RolesBucket, dropFirst),
		`db differs from the plan in ["auth switch"]`:        edit(db.AuthBucket, put(db.AuthEnabledKey, []byte{0})),
		`db differs from the plan in ["alarms"]`:             edit(db.AlarmBucket, dropFirst),
		`db differs from the plan in ["members"]`:            edit(db.MembersBucket, dropFirst),
		`db differs from the plan in ["voters"]`:             edit(db.MetaBucket, put(db.ConfStateKey, []byte(`{"voters":[9]}`))),
		`db differs from the plan in ["index"]`:              edit(db.MetaBucket, put(db.IndexKey, make([]byte, 8))),
		`db differs from the plan in ["compacted revision"]`: edit(db.MetaBucket, put(db.ScheduledKey, db.Revision{Main: 6}.Append(nil))),
		`db differs from the plan in ["cluster version"]`:    edit(db.ClusterBucket, dropFirst),
		`db is damaged`: edit(db.LeaseBucket, put("no lease", []byte("at all"))),

		`WAL differs from the plan in ["IDs"]`:                    takeFrom(fixtures.Segments, func(m *datadir.Member) { m.ClusterID++ }),
		`WAL differs from the plan in ["term"]`:                   takeFrom(fixtures.Segments, func(m *datadir.Member) { m.CurrentTerm++ }),
		`WAL differs from the plan in ["entries" "commit index"]`: takeFrom(fixtures.Segments, func(m *datadir.Member) { m.Tail = nil }),
		`.snap file differs from the plan in ["members"]`:         takeFrom(fixtures.Snaps, func(m *datadir.Member) { m.Roster.Removed = []cluster.ID{9} }),
	}
	for _, m.Original = range []*datadir.Original{nil, original} {
		_, err := write(t, m, nil)
		check(t, err)
		for says, tamper := range tampers {
			if _, err := write(t, m, tamper); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("copied %t: the error is %v, want %s", m.Copies(), err, says)
			}
		}
	}
}

func TestATailWithAHoleIsRefused(t *testing.T) {
	c := forge.New(t, cluster.V36, 1)
	c.Put("/a", "1")
	m, _ := memberOf(t, c, cluster.V36)
	m.Index--
	if _, err := write(t, m, nil); err == nil || !strings.Contains(err.Error(), "the tail goes from") {
		t.Errorf("the error is %v", err)
	}
}

// etcd 3.4.13 takes its revision from the last record and the last finished
// compaction alone, so it is the strictest judge.
func TestEtcdServesThePlannedRevision(t *testing.T) {
	for name, prepare := range map[string]func(*datadir.Member, *datadir.Original){
		"the last deletion is compacted away, and the compaction is not finished": func(m *datadir.Member, original *datadir.Original) {
			m.Store, m.Original = m.Store.Clone(), original
			delete(m.Store.Buckets[db.MetaBucket], db.FinishedKey)
			original.Tree.Buckets = m.Store.Buckets
		},
		"the last records are lost": func(m *datadir.Member, _ *datadir.Original) {
			m.Store = m.Store.Clone()
			m.Store.Revision += 3
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := forge.New(t, cluster.V34, 1)
			c.PutMany("/k/", 5)
			c.Delete("/k/004", "")
			c.Compact(c.Revision())
			m, original := memberOf(t, c, cluster.V34)
			m.Store = m.Store.Filter(func(r *db.Record) bool { return !r.Deleted })
			prepare(&m, original)

			s := fixtures.NewServer(t, cluster.V34, "a")
			dir, err := write(t, m, nil)
			check(t, err)
			s.Dir = dir
			if keys, revision := s.Start().Keys(0); len(keys) != 5 || revision != m.Store.Revision+1 {
				t.Errorf("etcd serves %q at revision %d, want one put after %d", keys, revision, m.Store.Revision)
			}
		})
	}
}
