package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
)

func TestUndoOnACopyLeavesTheOriginalsWALAlone(t *testing.T) {
	t.Parallel()
	dir, walDir := unpacked(t), filepath.Join(t.TempDir(), "wal")
	fixtures.Check(t, os.Rename(filepath.Join(dir, "member", "wal"), walDir))
	before := fixtures.Fingerprint(t, filepath.Join(walDir, "0000000000000000-0000000000000000.wal"))
	execute(t, "recover", dir, "--wal-dir", walDir, "--in-place", "--yes").exits(exitDone)
	fixtures.Guard(t, walDir)
	dirCopy, walCopy := fixtures.Copy(t, dir), fixtures.Copy(t, walDir)
	execute(t, "undo", dirCopy, "--yes").exits(exitFailed).says("copied or moved", "--wal-dir")
	execute(t, "undo", dirCopy, "--yes", "--wal-dir", walCopy).exits(exitDone).says("The original WAL is back in " + walCopy)
	if fixtures.Fingerprint(t, filepath.Join(walCopy, "0000000000000000-0000000000000000.wal")) != before {
		t.Error("the copy's WAL is not the original")
	}
}

func TestInPlaceSaysWhenItReplacesALink(t *testing.T) {
	t.Parallel()
	dir, disk := unpacked(t), filepath.Join(t.TempDir(), "wal")
	link := filepath.Join(dir, "member", "wal")
	fixtures.Check(t, errors.Join(os.Rename(link, disk), os.Symlink(disk, link)))
	fixtures.Guard(t, disk)
	execute(t, "recover", dir, "--in-place", "--yes").exits(exitDone).says("member/wal was a link").omits("member/snap was")
}

func TestAMemberThatNeverJoinedHasNothingToRecover(t *testing.T) {
	t.Parallel()
	voter, learner := fixtures.Start(t, cluster.V36), fixtures.NewServer(t, cluster.V36, "b")
	voter.Put("key", "value")
	_, err := voter.Client().MemberAddAsLearner(voter.Context(), []string{learner.PeerURL})
	fixtures.Check(t, err)
	// It learns its ID from the voter. What it is sent before the kill is taken away again.
	learner.Launch("--initial-cluster", "a="+voter.PeerURL+",b="+learner.PeerURL, "--initial-cluster-state=existing")
	learner.Retry(func(context.Context) error { return hasFiles(fixtures.Segments(learner.Dir), 1) })
	learner.Kill()
	if records := fixtures.LogRecords(t, learner.Dir); len(records) > 3 {
		records[3].Cut(t)
	}
	fixtures.Remove(t, append(fixtures.Snaps(learner.Dir), fixtures.DB(learner.Dir))...)
	fixtures.EditDB(t, fixtures.DB(learner.Dir), func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("key"))
		return err
	})
	d := diagnose(t, learner.Dir)
	if findingOf(t, d, doctor.MemberNeverJoined); d.Next != "" || d.Recover.Outcome != doctor.No {
		t.Errorf("%+v", d)
	}
	execute(t, "recover", learner.Dir, "--dry-run").says("never received anything", "an empty cluster")
}

func TestAZeroedHeadStopsEtcd(t *testing.T) {
	t.Parallel()
	s := fixtures.NewServer(t, cluster.V34, "a")
	s.Dir = unpacked(t)
	fixtures.Whole(t, fixtures.Segments(s.Dir)[0]).Part(0, 512).Zero(t)
	d := diagnose(t, s.Dir)
	s.Launch()
	if expectEtcdSaid(t, findingOf(t, d, doctor.WALZeroed), s.WaitExit()); d.Verdicts[0].Starts.Outcome != doctor.No {
		t.Errorf("%+v", d.Verdicts[0].Starts)
	}
	fixtures.Remove(t, filepath.Join(s.Dir, "member", "wal"))
	execute(t, "recover", s.Dir, "--dry-run").exits(exitLoss).says("it has no WAL", "give --name")
	execute(t, "doctor", s.Dir, packedDir()).says("end the line with one of these names: a, b")
}

func TestGoingBackReportsUsersThatAreAllGone(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V35)
	_, addErr := s.Client().UserAdd(s.Context(), "ann", "password")
	revision := strconv.FormatInt(s.Put("key", "value"), 10)
	_, deleteErr := s.Client().UserDelete(s.Context(), "ann")
	fixtures.Check(t, errors.Join(addErr, deleteErr))
	backup := s.Backup()
	s.Stop()
	execute(t, "recover", backup, "--to-revision", revision, "--dry-run").exits(exitDone).says("users and roles have no history")
	execute(t, "recover", s.Dir, backup, "--to-revision", "99", "--dry-run").exits(exitFailed).says("reach revisions 1 to 2").omits("2, revision")
}
