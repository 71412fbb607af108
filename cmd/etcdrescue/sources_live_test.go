package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
)

// keepBusy writes to a server, and compacts and defragments it, until the test ends.
// It compacts no further than keep, so that the truth can still be asked for.
func keepBusy(t *testing.T, s *fixtures.Server, keep func() int64) {
	ctx, client := t.Context(), s.Client()
	var workers sync.WaitGroup
	every := func(interval time.Duration, work func(n int)) {
		workers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				work(n)
				time.Sleep(interval)
			}
		})
	}
	// A request may fail: only what the server then holds counts.
	every(2*time.Millisecond, func(n int) {
		_, _ = client.Put(ctx, fmt.Sprintf("/busy/%d", n%200), strings.Repeat("x", n%7*1500))
		_, _ = client.Delete(ctx, fmt.Sprintf("/busy/%d", n*7%1000))
	})
	every(700*time.Millisecond, func(int) { _, _ = client.Compact(ctx, keep()) })
	every(1100*time.Millisecond, func(int) { _, _ = client.Defragment(ctx, s.ClientURL) })
	t.Cleanup(workers.Wait)
}

// expectKeys compares what get reads from a source with what the server holds at that revision.
func expectKeys(t *testing.T, s *fixtures.Server, atLeast int64, source string, flags ...string) {
	t.Helper()
	got := decodeJSON[struct {
		Header struct{ Revision int64 }
		Kvs    []*mvccpb.KeyValue
	}](execute(t, append([]string{"get", source, "", "--prefix", "-w", "json"}, flags...)...).exits(exitDone))
	if got.Header.Revision < atLeast {
		t.Fatalf("revision %d was acknowledged before the capture, which ends at %d", atLeast, got.Header.Revision)
	}
	var want *clientv3.GetResponse
	s.Retry(func(ctx context.Context) (err error) {
		want, err = s.Client().Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(got.Header.Revision))
		return err
	})
	if !slices.EqualFunc(got.Kvs, want.Kvs, func(a, b *mvccpb.KeyValue) bool {
		return bytes.Equal(a.Key, b.Key) && a.ModRevision == b.ModRevision && bytes.Equal(a.Value, b.Value)
	}) {
		t.Fatalf("the keys at revision %d differ from the server's", got.Header.Revision)
	}
}

func TestLiveReadsABusyMember(t *testing.T) {
	t.Parallel()
	// etcd purges every 30 seconds, so only one release is followed that far.
	for version, untilPurge := range map[cluster.Version]bool{cluster.V34: false, cluster.V36: true} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			s := fixtures.NewServer(t, version, "a", "--snapshot-count=40", "--max-wals=2", "--max-snapshots=2")
			s.SegmentSize = 1 << 20
			s.Start()
			var keep atomic.Int64
			keepBusy(t, s, keep.Load)
			first, deadline := fixtures.Segments(s.Dir)[0], time.Now().Add(3*fixtures.Patience)
			for round, purged := 0, false; round < 8 || untilPurge && !purged; round++ {
				if time.Now().After(deadline) {
					t.Fatal("etcd has purged nothing")
				}
				purged = fixtures.Segments(s.Dir)[0] != first
				keep.Store(s.Put("/acknowledged", strconv.Itoa(round)))
				if version == cluster.V34 {
					// Before 3.4.21, a single member answers before it saves the entry. The next write waits for that.
					s.Put("/after", "")
				}
				expectKeys(t, s, keep.Load(), s.Dir, "--live")
				for _, f := range decodeJSON[doctor.Diagnosis](execute(t, "doctor", s.Dir, "--live", "-w", "json")).Findings {
					if f.Severity == doctor.Error {
						t.Fatalf("on a healthy member: %+v", f)
					}
				}
				time.Sleep(300 * time.Millisecond)
			}
		})
	}
}

func TestEveryCommandOnARunningMember(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V35, "--snapshot-count=3")
	for i := range 6 {
		s.Put(fmt.Sprintf("/config/service-%d", i), "value")
	}
	s.Delete("/config/service-1")
	s.Retry(func(context.Context) error { return hasFiles(fixtures.Snaps(s.Dir), 1) })
	for i := range commandsOn("", "") {
		tmp := t.TempDir()
		args := slices.Concat(commandsOn(s.Dir, filepath.Join(t.TempDir(), "out"))[i], []string{"--tmp-dir", tmp})
		if args[0] == "diff" {
			args[2] = s.Backup()
		}
		execute(t, args...).exits(exitRunning).says("--live").omits("Config.")
		switch live := execute(t, append(args, "--live")...); args[0] {
		case "recover":
			live.exits(exitRunning).says("not for recover")
		case "export":
			live.exits(exitDone).says("etcd still runs", "only if you must restore it")
		default:
			live.exits(exitDone)
		}
		expectEmpty(t, tmp)
	}
	expectKeys(t, s, 2, fixtures.DB(s.Dir), "--live")
}

func TestFilesDeletedUnderARunningEtcd(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux offers another process's open files")
	}
	s := fixtures.Start(t, cluster.V36)
	s.Put("/before", "value", clientv3.WithLease(s.Grant()))
	for _, name := range []string{"member/snap/db", "member/wal", "member", "."} {
		fixtures.Check(t, os.RemoveAll(filepath.Join(s.Dir, name)))
		if name == "member" { // what is left must not pass for the member
			fixtures.CopyTo(t, filepath.Join(unpacked(t), "member"), filepath.Join(s.Dir, "member.old"))
		}
		revision := s.Put("/after/"+name, "written to a deleted file")
		for _, command := range []string{"doctor", "recover --dry-run"} {
			execute(t, append(strings.Fields(command), s.Dir)...).exits(exitRunning).says("do not stop etcd", "export with --live").omits("stop etcd first")
		}
		expectKeys(t, s, revision, s.Dir, "--live")
	}
	backup := filepath.Join(t.TempDir(), "saved.db")
	execute(t, "export", filepath.Dir(s.Dir), "--live", "--out", backup).exits(exitDone).says("do not stop etcd")
	want := s.Truth()
	s.Kill()
	s.Restore(backup)
	s.Start().Expect(want)
}

func TestLiveLeavesAStoppedMembersEvidenceAlone(t *testing.T) {
	t.Parallel()
	dir := unpacked(t)
	records := fixtures.LogRecords(t, dir)
	records[len(records)-1].Middle(4).Cut(t)
	if plain, live := execute(t, "doctor", dir).says("torn"), execute(t, "doctor", dir, "--live"); plain.stdout != live.stdout {
		t.Errorf("%s\nwith --live:\n%s", plain.stdout, live.stdout)
	}
}
