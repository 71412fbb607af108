package recover_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestABumpRaisesTheRevisionAndEndsOldWatches(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		const bump = 1_000_000_000
		a, want := crashed(t, v)
		o := options{BumpRevision: bump, MarkCompacted: true}
		s := serve(t, a, recovered(t, o, a.Dir))
		expectKeys(t, s, want.Keys)
		if answer := <-s.Client().Watch(s.Context(), "last", clientv3.WithRev(want.Revision+1)); answer.CompactRevision != want.Revision+bump {
			t.Errorf("a watch from before the bump gets %+v", answer)
		}
		s.Kill()
		again, _ := exportAndRestore(t, a, o, s.Dir)
		expectKeys(t, again, want.Keys)
		if revision := again.Put("next", "write"); revision != want.Revision+2*bump+1 {
			t.Errorf("after two bumps from %d, a write gets revision %d", want.Revision, revision)
		}
		again.Compact(again.Put("and", "a compaction"))
	})
}

func TestCompactAndDefragEndARealNoSpace(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		const quota, quotaFlag = 1 << 20, "--quota-backend-bytes=1048576"
		a, value := startSmall(t, v, quotaFlag), strings.Repeat("x", 64<<10)
		var err error
		for err == nil {
			_, err = a.Client().Put(a.Context(), "churn", value)
		}
		expectError(t, err, rpctypes.ErrNoSpace)
		a.Retry(func(ctx context.Context) error {
			alarms, err := a.Client().AlarmList(ctx)
			if err == nil && len(alarms.Alarms) == 0 {
				return errors.New("no alarm yet")
			}
			return err
		})
		want := a.Truth()
		a.Kill()

		plain := plan(t, options{}, a.Dir)
		expectSaid(t, plain.Warnings, "--compact --defrag")
		record := recovered(t, options{Compact: true, Defrag: true}, a.Dir)
		info, err := os.Stat(fixtures.DB(record.Output))
		if check(t, err); info.Size() > quota/2 || len(record.Plan.ClearedAlarms) != 1 {
			t.Errorf("the db has %d bytes, and the plan clears %v", info.Size(), record.Plan.ClearedAlarms)
		}
		s := serve(t, a, record, quotaFlag)
		expectKeys(t, s, want.Keys)
		s.Put("churn", value)
		_, err = s.Client().Get(s.Context(), "churn", clientv3.WithRev(want.Revision-1))
		expectError(t, err, rpctypes.ErrCompacted)
	})
}

func TestDefragAloneKeepsTheHistory(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V37)
	for range 20 {
		a.Put("churn", strings.Repeat("x", 64<<10))
	}
	a.Compact(a.Put("churn", "small"))
	var want fixtures.Truth
	a.Lag(func() {
		fixtures.NewWorkload(3).Run(a, 40)
		want = a.Truth()
	})
	record := recovered(t, options{Defrag: true}, a.Dir)
	if size := len(fixtures.Read(t, fixtures.DB(record.Output))); size > 256<<10 {
		t.Errorf("the db still has %d bytes", size)
	}
	serve(t, a, record).Expect(want)
}

func TestUserV2KeysSurviveUnlessDropped(t *testing.T) {
	t.Parallel()
	for _, v := range []cluster.Version{cluster.V34, cluster.V35} {
		side(t, v.String(), func(t *testing.T) {
			const everything, enable = "/?recursive=true&sorted=true", "--enable-v2"
			a := startSmall(t, v, enable, "--snapshot-count=12")
			a.V2("PUT", "/early", "value=before+the+snapshot")
			fixtures.NewWorkload(1).Run(a, 15)
			a.Stop()
			a.Flags = []string{enable}
			a.Start().V2("POST", "/queue", "value=first")
			learner, id := a.AddLearner("b")
			_, err := a.Client().MemberRemove(a.Context(), uint64(id))
			check(t, err)
			learner.Kill()
			for _, r := range [][3]string{
				{"POST", "/queue", "value=second"}, {"PUT", "/dir", "dir=true"}, {"PUT", "/dir/key", "value=1"},
				{"PUT", "/dir/key", "value=2&prevValue=1"}, {"PUT", "/dir/key", "value=refused&prevValue=1"},
				{"PUT", "/dir/key", "value=refused&prevExist=false"}, {"PUT", "/early", "value=updated&prevExist=true"},
				{"PUT", "/gone", "value=1"}, {"DELETE", "/gone?prevValue=1", ""}, {"DELETE", "/dir", ""}, {"POST", "/queue", "value=third"},
			} {
				a.V2(r[0], r[1], r[2])
			}
			wantV2, want := a.V2("GET", everything, ""), a.Truth()
			expectSaid(t, []string{wantV2}, "updated", "third")
			a.Kill()

			record := recovered(t, options{}, a.Dir)
			s := serve(t, a, record, enable)
			if got := s.V2("GET", everything, ""); got != wantV2 || !record.Plan.KeepsV2 {
				t.Errorf("the v2 keys are\n%swant\n%s", got, wantV2)
			}
			s.Expect(want)
			_, p := exportAndRestore(t, a, options{}, a.Dir)
			expectSaid(t, p.Warnings, "holds no v2 keys")

			s = serve(t, a, recovered(t, options{DropV2: true}, a.Dir), enable)
			expectSaid(t, []string{s.V2("GET", "/early", "")}, "Key not found")
			if s.Stop(); v == cluster.V35 { // 3.6 refuses a dir with user v2 content
				s.Version, s.Flags = cluster.V36, nil
				expectKeys(t, s.Start(), want.Keys)
			}
		})
	}
}
