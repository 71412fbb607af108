package recover_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

func expectMixed(t *testing.T, phrase string, x, y string) {
	t.Helper()
	for _, sources := range [][]string{{x, y}, {y, x}} {
		_, err := etcdrecover.Collect(t.Context(), sources, config{})
		expectError(t, err, etcdrecover.ErrMixed, phrase)
	}
}

// without returns a copy of a data dir that lacks some files.
func without(t *testing.T, dir string, choose func(dir string) []string) string {
	t.Helper()
	dir = fixtures.Copy(t, dir)
	for _, path := range choose(dir) {
		check(t, os.Remove(path))
	}
	return dir
}

func itsDB(dir string) []string { return []string{fixtures.DB(dir)} }

func TestSeveralSources(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a, w := startRestored(t, v), fixtures.NewWorkload(uint64(v))
		stale, _ := a.AddLearner("stale")
		w.ValueSize = 16 << 10
		w.Run(a, 20)
		a.Put("marker", "before the backup")
		backup, atBackup := a.Backup(), a.Truth()
		var want fixtures.Truth
		a.Lag(func() {
			w.Run(a, 120)
			stale.WaitForRevision(a.Put("marker", "seen by both"))
			stale.Kill()
			w.Run(a, 20)
			want = a.Truth()
		})
		fixtures.Guard(t, a.Dir)
		fixtures.Guard(t, stale.Dir)

		side(t, "the freshest gives the data and the first the identity", func(t *testing.T) {
			record := recovered(t, options{}, stale.Dir, a.Dir)
			if p := record.Plan; p.Sources[0].Name != a.Dir || p.Member.Name != "stale" {
				t.Errorf("the plan is %+v", p)
			}
			expectSaid(t, record.Plan.Base.Why, a.Dir+" has the freshest log")
			serve(t, stale, record).Expect(want)
		})
		side(t, "a backup is rolled forward", func(t *testing.T) {
			walOnly := without(t, a.Dir, itsDB)
			_, err := collect(t, config{}, walOnly).Plan(t.Context(), options{AcceptLoss: true})
			expectLoss(t, err, "no-base")
			record := recovered(t, options{}, backup, walOnly)
			expectSaid(t, record.Plan.Base.Why, "it belongs")
			serve(t, a, record).Expect(want)
		})
		side(t, "a hole is filled from a peer", func(t *testing.T) {
			holed := without(t, a.Dir, func(dir string) []string { return fixtures.Segments(dir)[1:2] })
			expectLoss(t, plan(t, options{}, holed).Refusal(), "entries-lost")
			record := recovered(t, options{}, holed, without(t, stale.Dir, itsDB))
			if serve(t, a, record).Expect(want); len(record.Plan.Tail.From) != 2 {
				t.Errorf("the tail is from %q", record.Plan.Tail.From)
			}
		})
		side(t, "a backup alone needs a name", func(t *testing.T) {
			evidence := collect(t, config{}, backup)
			_, err := evidence.Plan(t.Context(), options{})
			expectError(t, err, etcdrecover.ErrOptions, "Options.Name", "stale")
			_, err = evidence.Plan(t.Context(), options{Name: "stale", KeepClusterID: true})
			expectError(t, err, etcdrecover.ErrOptions, "only a WAL holds the cluster ID")
			record := recovered(t, options{Name: "stale"}, backup)
			if serve(t, a, record).Expect(atBackup); record.Plan.Member.PeerURLs[0] != stale.PeerURL {
				t.Errorf("the member is %+v", record.Plan.Member)
			}
			byID := plan(t, options{Name: strings.ToUpper(record.Plan.Member.ID.String())}, backup)
			fresh := plan(t, options{Name: "new", PeerURLs: []string{"https://10.0.0.9:2380/"}}, backup)
			if byID.Member.Name != "stale" || fresh.OldMemberID != 0 || fresh.Member.PeerURLs[0] != "https://10.0.0.9:2380" {
				t.Errorf("by ID it is %+v, and by a new name %+v", byID.Member, fresh.Member)
			}
		})
	})
}

func TestAHigherTermBeatsALongerLog(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V36)
	a.Put("key", "shared")
	a.Put("key", "commits the one before")
	a.Stop()
	deposed := fixtures.Copy(t, a.Dir)
	appendUncommitted(t, deposed, 20)
	a.Start().Put("key", "acknowledged")
	want := a.Truth()
	a.Kill()
	if p := plan(t, options{}, deposed); len(p.Tail.Uncommitted) != 20 {
		t.Fatalf("alone, it keeps %+v", p.Tail)
	}
	record := recovered(t, options{}, deposed, a.Dir)
	if s := record.Plan.Sources; s[0].Name != a.Dir || s[0].LastIndex >= s[1].LastIndex {
		t.Errorf("the ranking is %+v", s)
	}
	serve(t, a, record).Expect(want)
}

// appendUncommitted logs puts as a leader does that has lost its peers.
func appendUncommitted(t *testing.T, dir string, count uint64) {
	log, err := etcdwal.Open(zap.NewNop(), filepath.Join(dir, "member", "wal"), &walpb.Snapshot{})
	check(t, err)
	_, _, entries, err := log.ReadAll()
	check(t, err)
	last := entries[len(entries)-1]
	for i := range count {
		data, err := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: i + 1}, Put: &pb.PutRequest{Key: []byte("uncommitted")}})
		check(t, err)
		check(t, log.Save(&raftpb.HardState{}, []*raftpb.Entry{{Term: last.Term, Index: new(last.GetIndex() + 1 + i), Data: data}}))
	}
	check(t, log.Close())
}

func TestSourcesThatDoNotBelongTogetherAreRefused(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		write := func(s *fixtures.Server, value string) (backup string) {
			for _, key := range []string{"x", "y", "z"} {
				s.Put(key, value)
			}
			defer s.Stop()
			return s.Backup()
		}
		a := startSmall(t, v)
		shared := write(a, "shared")
		reset := serverOn(t, a, fixtures.Copy(t, a.Dir))
		// Under the same name and URL, a restore gets the same cluster ID.
		restored := serverOn(t, a, filepath.Join(t.TempDir(), "restored"))
		restored.PeerURL = a.PeerURL
		restored.Restore(shared)
		write(restored.Start(), "restored side")
		resetBackup := write(reset.Start(force), "reset side")
		ownBackup := write(a.Start(), "own side")
		other := startSmall(t, v)
		otherBackup := write(other, "another cluster")

		expectMixed(t, "of cluster", a.Dir, other.Dir)
		expectMixed(t, otherBackup, a.Dir, otherBackup)
		expectMixed(t, "forked", a.Dir, reset.Dir)
		expectMixed(t, "Name only one side", a.Dir, restored.Dir)
		expectMixed(t, resetBackup, a.Dir, resetBackup)
		expectMixed(t, resetBackup, without(t, a.Dir, itsDB), resetBackup)
		expectMixed(t, "forked", ownBackup, resetBackup)
		check(t, plan(t, options{}, a.Dir, ownBackup, shared).Refusal())
	})
}

// A 3.4 backup has no term, so a log that begins right after it shares nothing with it.
func TestABackupThatCannotBeShownToBelongNeedsConsent(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V34)
	a.Put("fills the first segment", strings.Repeat("x", a.SegmentSize))
	backup := a.Backup()
	a.Put("key", "value")
	want := a.Truth()
	a.Kill()
	rest := without(t, a.Dir, func(dir string) []string { return append(itsDB(dir), fixtures.Segments(dir)[0]) })
	expectLoss(t, plan(t, options{}, rest, backup).Refusal(), "belonging-unproven")
	serve(t, a, recovered(t, options{AcceptLoss: true}, rest, backup)).Expect(want)
}
