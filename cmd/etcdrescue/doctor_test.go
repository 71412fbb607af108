package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/kballard/go-shellquote"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// follow runs a command that was suggested.
func follow(t *testing.T, command string) outcome {
	t.Helper()
	words, err := shellquote.Split(command)
	fixtures.Check(t, err)
	return execute(t, words[1:]...)
}

func editMembers(t *testing.T, dir string, edit func(*bolt.Bucket) error) {
	fixtures.EditDB(t, fixtures.DB(dir), func(tx *bolt.Tx) error { return edit(tx.Bucket([]byte(db.MembersBucket))) })
}

var zombie = cluster.Member{ID: 0xdead, Name: "zombie", PeerURLs: []string{"http://127.0.0.1:1"}}

func TestDoctorPutsTheVerdictFirstAndReplacingBeforeRecovering(t *testing.T) {
	t.Parallel()
	execute(t, "doctor", packedDir()).exits(exitDone).says(
		"Will etcd start? Yes, and it serves once 2 of the 2 voters run. Will --force-new-cluster work? No: entry 10 adds a learner",
		"Can recover keep everything? Yes", "WARNING force-drops-writes",
		"do not recover: remove this member, wipe its data dir and add it again.",
		"Only if the quorum is lost for good, stop every member, and recover. etcdrescue recover",
	).omits("acknowledged, and only in the WAL")
}

func TestDoctorForeseesForceNewClusterWithALearner(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		voter := fixtures.Start(t, v, "--snapshot-count=5")
		learner, _ := voter.AddLearner("b")
		for i := range 20 {
			voter.Put("key", fmt.Sprint(i))
		}
		voter.Retry(func(context.Context) error { return hasFiles(fixtures.Snaps(learner.Dir), 2) })
		learner.Kill()
		voter.Kill()

		d := diagnose(t, learner.Dir)
		if d.Count(doctor.Error) > 0 || d.Verdicts[0].ForceNewCluster.Outcome != doctor.No || d.Advice == "" {
			t.Fatalf("on the learner: %+v", d)
		}
		learner.Launch("--force-new-cluster")
		expectEtcdSaid(t, findingOf(t, d, doctor.ForceRemovesVoters), learner.WaitExit())

		d = diagnose(t, voter.Dir)
		warned := slices.ContainsFunc(d.Findings, func(f doctor.Finding) bool { return f.Code == doctor.ForceKeepsLearner })
		if kept := len(voter.Start("--force-new-cluster").Members()) == 2; kept && !warned || warned == (v == cluster.V37) || kept != (v == cluster.V34) {
			t.Errorf("etcd kept the learner: %t; the findings are %+v", kept, d.Findings)
		}
	})
}

func hasFiles(files []string, n int) error {
	if len(files) < n {
		return fmt.Errorf("only %q of %d files", files, n)
	}
	return nil
}

func TestDoctorFindsWhatBlocksAnUpgrade(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V35, "--enable-v2")
	s.V2("PUT", "/legacy", "value=1")
	s.Put("key", "value")
	self := s.Members()[0]
	s.Stop()
	self.IsLearner = true
	editMembers(t, s.Dir, func(members *bolt.Bucket) error {
		if err := members.Put([]byte(zombie.ID.String()), zombie.MarshalStored()); err != nil {
			return err
		}
		return members.Put([]byte(self.ID.String()), self.MarshalStored())
	})
	d := diagnose(t, s.Dir)
	findingOf(t, d, doctor.UpgradeMemberMismatch)
	findingOf(t, d, doctor.UpgradeFalseLearner)
	if d.Count(doctor.Error) > 0 {
		t.Errorf("3.5 starts on it, yet: %+v", d.Findings)
	}
	follow(t, findingOf(t, d, doctor.UpgradeV2Content).Next).exits(exitDone)
	upgraded := fixtures.NewServer(t, cluster.V36, "a")
	upgraded.Dir = s.Dir + "-recovered"
	if left := diagnose(t, upgraded.Dir).Findings; len(left) > 0 {
		t.Errorf("after the suggested command: %+v", left)
	}
	if members := upgraded.Start().Members(); len(members) != 1 || members[0].IsLearner {
		t.Errorf("3.6 lists %+v", members)
	}
}

func TestDoctorFindsAMemberThatOnlyTheDBLists(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V37)
	s.Stop()
	editMembers(t, s.Dir, func(members *bolt.Bucket) error {
		return members.Put([]byte(zombie.ID.String()), zombie.MarshalStored())
	})
	findingOf(t, diagnose(t, s.Dir), doctor.ForceMissesMember)
}

func TestDoctorOnAlarmsDeletesAndBackups(t *testing.T) {
	t.Parallel()
	s := fixtures.NewServer(t, cluster.V36, "a")
	s.Dir += " with a space"
	s.Start()
	for i := range 12 {
		s.Put(fmt.Sprintf("/registry/pods/default/%d\x1b[2J", i), "value")
	}
	s.Delete("/registry/pods/", clientv3.WithPrefix())
	backup := s.Backup()
	s.SetAlarm(pb.AlarmType_NOSPACE, true)
	execute(t, "doctor", s.Dir).exits(exitRunning)
	s.Kill()

	execute(t, "doctor", s.Dir).exits(exitDone).says("revision 14 deleted 12 keys at once", "--to-revision 13").omits("\x1b")
	follow(t, diagnose(t, s.Dir+"/member/").Next).exits(exitDone).says("Clears the NOSPACE alarm")
	s.Start().SetAlarm(pb.AlarmType_CORRUPT, true)
	s.Kill()
	if f := findingOf(t, diagnose(t, s.Dir), doctor.AlarmCorrupt); f.Severity != doctor.Error {
		t.Errorf("its own CORRUPT alarm: %+v", f)
	}

	findingOf(t, diagnose(t, backup), doctor.RevisionMayGoBack)
	for code, harm := range map[doctor.Code]func(fixtures.Place){
		doctor.BackupHashMismatch: func(file fixtures.Place) { file.Part(-1, 1).Flip(t) },
		doctor.BackupTruncated:    func(file fixtures.Place) { file.Part(-5, 1).Cut(t) },
		doctor.BackupNoHash:       func(file fixtures.Place) { file.Part(-32, 1).Cut(t) },
	} {
		file := fixtures.Copy(t, backup)
		harm(fixtures.Whole(t, file))
		d := diagnose(t, file)
		output, err := exec.CommandContext(t.Context(), fixtures.Etcdutl(t, s.Version), "snapshot", "restore", file, "--data-dir", file+".dir").CombinedOutput()
		if expectEtcdSaid(t, findingOf(t, d, code), string(output)); err == nil || d.Verdicts[0].Restores.Outcome == doctor.Yes {
			t.Errorf("%s: the restore gave %v, and the verdict is %+v", code, err, d.Verdicts[0].Restores)
		}
	}
}

func TestDoctorWeighsSeveralSourcesTogether(t *testing.T) {
	t.Parallel()
	s := fixtures.NewServer(t, cluster.V35, "a", "--snapshot-count=5")
	s.SegmentSize = 4 << 10
	s.Start()
	for i := range 30 {
		s.Put(fmt.Sprint("key", i), fmt.Sprintf("%0500d", i))
	}
	backup := s.Backup()
	last := s.Put("after", "the backup")
	s.Kill()
	fixtures.Remove(t, fixtures.DB(s.Dir), fixtures.Segments(s.Dir)[0])
	if d := diagnose(t, s.Dir); d.Recover.Outcome != doctor.No || d.Next != "" {
		t.Errorf("without the backup: %+v", d)
	}
	d := diagnose(t, s.Dir, backup)
	if d.Recover.Outcome != doctor.Yes {
		t.Fatalf("with the backup: %+v", d)
	}
	follow(t, d.Next).exits(exitDone).says(fmt.Sprintf("Keeps revision %d", last))
	findingOf(t, diagnose(t, s.Dir, packedDir()), doctor.SourcesMixed)
}

func TestDoctorFindsADivergenceOlderThanTheLogs(t *testing.T) {
	t.Parallel()
	s := fixtures.NewServer(t, cluster.V36, "a", "--snapshot-count=5")
	s.SegmentSize = 4 << 10
	s.Start()
	for i := range 40 {
		s.Put(fmt.Sprint("key", i), fmt.Sprintf("%0500d", i))
	}
	s.Stop()
	fixtures.Remove(t, fixtures.Segments(s.Dir)[:2]...)
	twin, wrong := fixtures.Copy(t, s.Dir), fixtures.Copy(t, s.Dir)
	fixtures.LayoutOf(t, fixtures.DB(wrong)).Record(t, "key1").Middle(1).Flip(t)
	if d := diagnose(t, s.Dir, twin); d.Count(doctor.Error) > 0 {
		t.Fatalf("equal members: %+v", d.Findings)
	}
	f := findingOf(t, diagnose(t, wrong, s.Dir, twin), doctor.MembersDiverge)
	if follow(t, f.Next).exits(exitFound).says("key1"); f.Source != wrong {
		t.Errorf("it blames %s", f.Source)
	}
}
