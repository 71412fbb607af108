package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

var repack = flag.Bool("repack", false, "stage the scripts' packed dirs anew with real etcd, and then do as -update")

const packedFolder = "testdata/packed"

// smallSegment keeps the packed dirs small, and lets a few writes fill a WAL segment.
const smallSegment = 16 << 10

// pack stores a data dir or a file under a name. Damage, if given, is done to a copy first.
func pack(t *testing.T, name, path string, damage ...func(dir string)) {
	folder := t.TempDir()
	copied := filepath.Join(folder, name)
	fixtures.CopyTo(t, path, copied)
	for _, harm := range damage {
		harm(copied)
	}
	archive := filepath.Join(packedFolder, name+".tar.gz")
	tar := exec.CommandContext(t.Context(), "tar", "-czSf", archive, "--owner=0", "--group=0", "--exclude=*.tmp", "-C", folder, name)
	fixtures.Check(t, tar.Run())
}

func repackAll(t *testing.T) {
	fixtures.Check(t, os.RemoveAll(packedFolder))
	fixtures.Check(t, os.MkdirAll(packedFolder, 0o755))
	packYoungMember(t)
	packLostQuorum(t)
	packOldMember(t)
}

func putMany(s *fixtures.Server, prefix string, count int, value string) {
	for i := range count {
		s.Put(fmt.Sprintf("%s%02d", prefix, i), value)
	}
}

// packYoungMember packs a cluster of one whose WAL holds its whole life. Revision 16
// deletes the 12 keys under /config/.
func packYoungMember(t *testing.T) {
	s := fixtures.NewServer(t, cluster.V36, "a")
	s.SegmentSize = smallSegment
	s.Start().WaitForClusterVersion()
	putMany(s, "/config/", 12, "version 1")
	s.Put("/config/00", "version 2")
	s.Put("/locks/scheduler", "a", clientv3.WithLease(s.Grant()))
	s.Delete("/config/", clientv3.WithPrefix())
	s.Stop()
	pack(t, "sound", s.Dir)

	// The last value is longer than a sector, so that its write can be torn.
	s.Start().Lag(func() {
		putMany(s, "/only-in-wal/", 5, "value")
		s.Put("/last-write", strings.Repeat("x", 2000))
	})
	pack(t, "torn-tail", s.Dir, func(dir string) {
		last := fixtures.EntryWith(t, dir, "/last-write")
		tear := (last.Offset/512 + 2) * 512
		fixtures.Place{Path: last.Path, Offset: tear, Size: smallSegment - tear}.Zero(t)
	})
	pack(t, "wal-hole", s.Dir, func(dir string) {
		fixtures.EntryWith(t, dir, "/only-in-wal/02").Middle(16).Garble(t)
	})

	s.Start().SetAlarm(pb.AlarmType_NOSPACE, true)
	s.Stop()
	pack(t, "no-space", s.Dir)
}

// packLostQuorum packs two of three voters. Only a has the last two writes.
func packLostQuorum(t *testing.T) {
	var servers []*fixtures.Server
	var peers []string
	for _, name := range []string{"a", "b", "c"} {
		s := fixtures.NewServer(t, cluster.V35, name)
		s.SegmentSize = smallSegment
		servers, peers = append(servers, s), append(peers, name+"="+s.PeerURL)
	}
	for _, s := range servers {
		s.Launch("--initial-cluster", strings.Join(peers, ","))
	}
	a, b, c := servers[0], servers[1], servers[2]
	a.WaitReady()
	a.WaitForClusterVersion()
	putMany(a, "/config/", 5, "version 1")
	b.WaitForRevision(6)
	b.Stop()
	a.WaitReady() // b may have been the leader
	a.Put("/config/00", "version 2")
	a.Truth()
	a.Put("/last-write", "acknowledged")
	a.Kill()
	c.Kill()
	pack(t, "member-a", a.Dir)
	pack(t, "member-b", b.Dir)
}

// packOldMember packs a member that is compacted, and whose early WAL is purged. The
// keys under /old/ are in the db and the backup, and no longer in the WAL.
func packOldMember(t *testing.T) {
	s := fixtures.NewServer(t, cluster.V36, "a", "--snapshot-count=40", "--max-wals=0")
	s.SegmentSize = smallSegment
	s.Start().WaitForClusterVersion()
	value := strings.Repeat("v", 400)
	putMany(s, "/old/", 40, value)
	putMany(s, "/busy/", 40, value)
	purged := len(fixtures.Segments(s.Dir)) - 1
	pack(t, "backup.db", s.Backup())

	putMany(s, "/busy/", 40, value)
	s.Compact(s.Truth().Revision)
	putMany(s, "/new/", 30, value)
	s.Stop()
	fixtures.Remove(t, fixtures.Segments(s.Dir)[:purged]...)

	zeroLeafOf := func(key string) func(string) {
		return func(dir string) { fixtures.LayoutOf(t, fixtures.DB(dir)).Record(t, key).Leaf.Zero(t) }
	}
	pack(t, "old", s.Dir)
	pack(t, "old-new-page-lost", s.Dir, zeroLeafOf("/new/15"))
	pack(t, "old-old-page-lost", s.Dir, zeroLeafOf("/old/15"))
	pack(t, "old-db-missing", s.Dir, func(dir string) { fixtures.Remove(t, fixtures.DB(dir)) })
}
