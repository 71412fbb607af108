package recover_test

import (
	"os"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

const force = "--force-new-cluster"

// expectPanic shows that etcd's own reset fails on a copy of a dir.
func expectPanic(t *testing.T, old *fixtures.Server, message string) {
	t.Helper()
	s := serverOn(t, old, fixtures.Copy(t, old.Dir))
	s.Launch(force, "--logger=zap")
	expectSaid(t, []string{s.WaitExit()}, message)
}

func TestAClusterThatOnceHadALearnerComesBackAndGrows(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a, w := startSmall(t, v), fixtures.NewWorkload(uint64(v))
		b := a.Grow("b")
		learner, learnerID := a.AddLearner("c")
		w.Auth, w.Alarms = true, true
		w.Run(a, 60)
		b.RootPassword, learner.RootPassword = a.RootPassword, a.RootPassword
		var want fixtures.Truth
		a.Lag(func() {
			w.Run(a, 60)
			want = a.Truth()
			learner.WaitForRevision(want.Revision)
		})
		killAll(b, learner)
		fixtures.Guard(t, a.Dir)
		if v == cluster.V34 {
			expectPanic(t, a, "unknown ConfChange Type")
		}

		p := plan(t, options{}, a.Dir)
		if len(p.Removed) != 2 || p.Member.Name != "a" || p.Member.ID != p.OldMemberID || p.ClusterID == p.OldClusterID || p.Version != v || p.Tail.AppliedOffline != "" {
			t.Errorf("the plan is %+v", p)
		}
		expectSaid(t, append(p.Warnings, p.Advice), "do not recover", "may hold later writes")

		side(t, "under force-new-cluster", func(t *testing.T) { serve(t, a, recovered(t, options{}, a.Dir), force).Expect(want) })
		side(t, "from the learner", func(t *testing.T) {
			expectPanic(t, learner, map[bool]string{true: "unknown ConfChange Type", false: "removed all voters"}[v == cluster.V34])
			record := recovered(t, options{}, learner.Dir)
			if serve(t, learner, record).Expect(want); record.Plan.Member.ID != learnerID {
				t.Errorf("the learner became %+v", record.Plan.Member)
			}
		})
		side(t, "grown to three", func(t *testing.T) {
			s := serverOn(t, a, apply(t, p).Output)
			s.PeerURL = a.PeerURL
			s.Start().Kill()
			expectPromised(t, s.Start(), p)
			s.Expect(want)
			expectLogin(t, s, "limited")
			second := s.Grow("b")
			third := s.Grow("c")
			s.Put("after", "growing")
			second.Expect(s.Truth())
			third.Expect(s.Truth())
		})
		if v < cluster.V37 {
			side(t, "on the next minor version", func(t *testing.T) {
				s := serve(t, a, recovered(t, options{}, a.Dir))
				s.Stop()
				s.Version++
				got := s.Start().Truth()
				if got.Revision != want.Revision || !slices.Equal(got.Keys, want.Keys) || !slices.Equal(got.Leases, want.Leases) {
					t.Error(want.Difference(got))
				}
				s.Put("after", "the upgrade")
			})
		}
	})
}

func expectLogin(t *testing.T, s *fixtures.Server, user string) {
	t.Helper()
	c, err := s.Dial(user, user)
	check(t, err)
	defer func() { _ = c.Close() }()
	_, err = c.Get(s.Context(), "/a/1")
	check(t, err)
	if _, err := c.Get(s.Context(), "/c/1"); err == nil {
		t.Errorf("%s may read what no role allows", user)
	}
}

func TestARemovedMemberComesBackUnderANewID(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		b := a.Grow("b")
		a.Put("key", "value")
		want, id := b.Truth(), b.ID()
		// With two voters, the removal commits only once b has logged it.
		_, err := a.Client().MemberRemove(a.Context(), uint64(id))
		check(t, err)
		killAll(a, b)
		record := recovered(t, options{}, b.Dir)
		if p := record.Plan; p.OldMemberID != id || p.Member.ID == id || p.Member.Name != "b" || p.Member.PeerURLs[0] != b.PeerURL {
			t.Errorf("member %s became %+v", id, p.Member)
		}
		s := serve(t, b, record, force)
		s.Expect(want)
		s.Put("key", "again")
	})
}

func TestTheLastAcknowledgedWriteIsKeptUnlessDropped(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		b := a.Grow("b")
		var before, after []string
		a.Lag(func() {
			a.Put("first", "1")
			before, _ = a.Keys(0)
			a.Put("last", "2")
			after, _ = a.Keys(0)
		})
		b.Kill()
		forced := serverOn(t, a, fixtures.Copy(t, a.Dir))
		if v > cluster.V34 { // 3.4.13 panics, since b was a learner once
			expectKeys(t, forced.Start(force), before)
		}
		record := recovered(t, options{}, a.Dir)
		if uncommitted := record.Plan.Tail.Uncommitted; len(uncommitted) != 1 {
			t.Fatalf("past the commit index: %+v", uncommitted)
		}
		expectSaid(t, []string{record.Plan.Tail.Uncommitted[0].Request}, "last")
		expectKeys(t, serve(t, a, record), after)
		expectKeys(t, serve(t, a, recovered(t, options{DropUncommitted: true}, a.Dir)), before)
	})
}

// besideOldPeers starts a's recovery at a's peer URL, while b and c keep their quorum.
func besideOldPeers(t *testing.T, v cluster.Version, o options) (s, b, c *fixtures.Server, warnings []string) {
	servers := fixtures.StartCluster(t, v, 3)
	a, b, c := servers[0], servers[1], servers[2]
	a.Put("key", "shared")
	a.Truth() // a follower of 3.4.13 can answer before it has stored the entry
	a.Kill()
	b.WaitReady()
	record := recovered(t, o, a.Dir)
	s = serverOn(t, a, record.Output)
	s.PeerURL = a.PeerURL
	expectPromised(t, s.Start(), record.Plan)
	return s, b, c, record.Plan.Warnings
}

func TestOldPeersAndTheRecoveredMemberIgnoreEachOther(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s, b, c, _ := besideOldPeers(t, v, options{})
		s.WaitForLog("cluster ID mismatch")
		s.Put("key", "new side")
		b.Put("key", "old side")
		for server, want := range map[*fixtures.Server]string{s: "new side", b: "old side", c: "old side"} {
			if got := server.Do(clientv3.OpGet("key")).Get().Kvs[0]; string(got.Value) != want || got.Version != 2 {
				t.Errorf("%s serves %v, want %q", server.Name, got, want)
			}
		}
	})
}

func TestOldPeersExitIfTheClusterIDIsKept(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s, b, c, warnings := besideOldPeers(t, v, options{KeepClusterID: true})
		expectSaid(t, warnings, "will exit for good")
		expectSaid(t, []string{b.WaitExit()}, "permanently removed")
		expectSaid(t, []string{c.WaitExit()}, "permanently removed")
		s.Put("key", "still serving")
	})
}

func TestAlarmsOfOtherMembersAreClearedAfterTheTail(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		b := a.Grow("b")
		var want fixtures.Truth
		a.Put("before", "the alarm")
		b.SetAlarm(pb.AlarmType_NOSPACE, true)
		a.Lag(func() {
			if _, err := a.Client().Put(a.Context(), "refused", "by the alarm"); err == nil {
				t.Error("the alarm refuses nothing")
			}
			want = a.Truth()
			b.SetAlarm(pb.AlarmType_CORRUPT, true)
		})
		b.Kill()
		record := recovered(t, options{}, a.Dir)
		if len(record.Plan.ClearedAlarms) != 2 {
			t.Errorf("the plan clears %+v", record.Plan.ClearedAlarms)
		}
		s := serve(t, a, record)
		s.Expect(want)
		s.Put("after", "the alarm")
	})
}

func TestACorruptAlarmOnTheSurvivorNeedsConsent(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V36)
	a.Put("key", "value")
	want := a.Truth()
	a.SetAlarm(pb.AlarmType_CORRUPT, true)
	a.Kill()
	out := t.TempDir()
	_, err := plan(t, options{}, a.Dir).Apply(t.Context(), out)
	expectLoss(t, err, "corrupt-alarm")
	expectNames(t, out)
	serve(t, a, recovered(t, options{AcceptLoss: true}, a.Dir)).Expect(want)
}

func TestAClusterWithNoWriteOrNoDBComesBackAndGrows(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		want := a.Truth()
		a.Kill()
		serve(t, a, recovered(t, options{}, a.Dir)).Expect(want)
		s, _ := exportAndRestore(t, a, options{}, a.Dir)
		s.Expect(want)

		fixtures.NewWorkload(2).Run(a.Start(), 30)
		want = a.Truth()
		a.Kill()
		check(t, os.Remove(fixtures.DB(a.Dir)))
		record := job{Verb: "reset", Dir: a.Dir}.must(t)
		expectPromised(t, a.Start(), record.Plan)
		a.Grow("b").Expect(want)
	})
}

func TestADirThatEveryReleaseHasWrittenComesBack(t *testing.T) {
	t.Parallel()
	a, w := startSmall(t, cluster.V34), fixtures.NewWorkload(4)
	for ; a.Version < cluster.V37; a.Start() {
		w.Run(a, 20)
		a.WaitForClusterVersion()
		a.Stop()
		a.Version++
	}
	a.WaitForClusterVersion()
	var want fixtures.Truth
	a.Lag(func() {
		w.Run(a, 20)
		want = a.Truth()
	})
	for _, source := range []string{a.Dir, without(t, a.Dir, itsDB)} {
		record := recovered(t, options{}, source)
		if expectKeys(t, serve(t, a, record), want.Keys); record.Plan.Version != cluster.V37 {
			t.Errorf("the plan is for etcd %s", record.Plan.Version)
		}
	}
}
