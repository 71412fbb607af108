package recover_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

var seeds = flag.Uint64("seeds", 2, "how many random workloads to run on each version")

func eachSeed(t *testing.T, test func(t *testing.T, v cluster.Version, seed uint64)) {
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		for i := range *seeds {
			seed := uint64(v)*1000 + i
			side(t, fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, v, seed) })
		}
	})
}

func TestOfflineReplayEqualsRealEtcd(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(t *testing.T, v cluster.Version, seed uint64) {
		a, w := startSmall(t, v), fixtures.NewWorkload(seed)
		w.Auth, w.Alarms = seed%2 == 0, true
		w.Run(a, 60)
		var want fixtures.Truth
		a.Lag(func() {
			w.Run(a, 240)
			want = a.Truth()
		})
		s, p := exportAndRestore(t, a, options{}, a.Dir)
		if s.Expect(want); p.Revision != want.Revision || p.Base.Kind != "db" || p.Base.Revision >= want.Revision || len(p.Warnings) > 0 {
			t.Errorf("etcd reached revision %d, and the plan is %+v", want.Revision, p)
		}
		if w.Auth {
			expectLogin(t, s, "limited")
		}
		check(t, os.Remove(fixtures.DB(a.Dir)))
		s, p = exportAndRestore(t, a, options{}, a.Dir)
		if s.Expect(want); p.Base.Kind != "whole-log" {
			t.Errorf("without a db, the base is %+v", p.Base)
		}
	})
}

// 3.4.13 lets a transaction use a lease that holds a key which the user may not
// write. The applier of 3.7 does not, and would drop an acknowledged write.
func TestAWriteThatOnlyOldEtcdPermitsIsKept(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a, w := startSmall(t, v), fixtures.NewWorkload(1)
		w.Auth = true
		w.Run(a, 0)
		lease := a.Grant()
		a.Put("/c/private", "root's", clientv3.WithLease(lease))
		var want fixtures.Truth
		a.Lag(func() {
			c, err := a.Dial("limited", "limited")
			check(t, err)
			defer func() { _ = c.Close() }()
			_, err = c.Txn(a.Context()).Then(clientv3.OpPut("/a/shared", "x", clientv3.WithLease(lease))).Commit()
			if accepted := err == nil; accepted != (v == cluster.V34) {
				t.Fatalf("etcd %s answers %v", v, err)
			}
			want = a.Truth()
		})
		s, p := exportAndRestore(t, a, options{}, a.Dir)
		s.Expect(want)
		if warned := strings.Contains(strings.Join(p.Warnings, ""), "etcd releases differ"); warned != (v < cluster.V37) {
			t.Errorf("the warnings are %q", p.Warnings)
		}
		serve(t, a, recovered(t, options{}, a.Dir)).Expect(want)
	})
}

// Each of these moves the auth revision, against which later writes are checked.
func TestWritesAfterAuthIsSwitchedOffAndOnAreKept(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		var want fixtures.Truth
		a.Lag(func() {
			a.EnableAuth("secret")
			a.Put("on", "1")
			_, err := a.Client().AuthDisable(a.Context())
			check(t, err)
			a.RootPassword = ""
			a.Put("off", "2")
			c, ctx := a.Client(), a.Context()
			_, againErr := c.AuthDisable(ctx)
			_, addErr := c.UserAddWithOptions(ctx, "by-certificate", "", &clientv3.UserAddOptions{NoPassword: true})
			_, changeErr := c.UserChangePassword(ctx, "root", "changed")
			_, enableErr := c.AuthEnable(ctx)
			check(t, errors.Join(againErr, addErr, changeErr, enableErr))
			a.RootPassword = "changed"
			a.Put("on again", "3")
			want = a.Truth()
		})
		s, p := exportAndRestore(t, a, options{}, a.Dir)
		if s.Expect(want); !p.AuthEnabled || p.Users != 2 || p.Roles != 1 {
			t.Errorf("the plan is %+v", p)
		}
		if v == cluster.V34 && !bytes.Contains(fixtures.Read(t, fixtures.DB(s.Dir)), []byte("$2a$10$")) {
			t.Error("the logged password is not hashed at etcd's default cost")
		}
	})
}

func TestAnExportHasNoAlarmAndNoWriteThatOneRefused(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V35)
	var want fixtures.Truth
	a.Lag(func() {
		a.Put("key", "value")
		a.SetAlarm(pb.AlarmType_NOSPACE, true)
		_, err := a.Client().Put(a.Context(), "refused", "value")
		expectError(t, err, rpctypes.ErrNoSpace)
		want = a.Truth()
	})
	s, p := exportAndRestore(t, a, options{}, a.Dir)
	if s.Expect(want); len(p.ClearedAlarms) != 1 {
		t.Errorf("the plan clears %v", p.ClearedAlarms)
	}
	s.Put("key", "again")
}

// 3.4 stores a lease without moving its consistent index, so a put that was
// refused for want of that lease succeeds if it is applied again.
func TestAPutRefusedBeforeItsLeaseWasGrantedStaysRefused(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V34)
	a.Put("key", "value")
	_, err := a.Client().Put(a.Context(), "refused", "value", clientv3.WithLease(5))
	expectError(t, err, rpctypes.ErrLeaseNotFound)
	_, err = pb.NewLeaseClient(a.Client().ActiveConnection()).LeaseGrant(a.Context(), &pb.LeaseGrantRequest{ID: 5, TTL: 3000})
	check(t, err)
	want := a.Truth()
	a.Stop()
	serve(t, a, recovered(t, options{}, a.Dir)).Expect(want)
}

func TestAnEntryTooLargeToReadBackIsAppliedOffline(t *testing.T) {
	t.Parallel()
	a := startSmall(t, cluster.V34, "--max-request-bytes=12000000")
	var want fixtures.Truth
	a.Lag(func() {
		a.Put("large", strings.Repeat("x", 10<<20))
		want = a.Truth()
	})
	record := recovered(t, options{}, a.Dir)
	expectSaid(t, []string{record.Plan.Tail.AppliedOffline}, "too large")
	serve(t, a, record).Expect(want)
}

func TestOtherRequestsThatReleasesDecideDifferently(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		var want fixtures.Truth
		a.Lag(func() {
			a.SetAlarm(pb.AlarmType_NOSPACE, true)
			_, err := a.Client().Txn(a.Context()).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("nested", "x")}, nil)).Commit()
			if accepted := err == nil; accepted != (v == cluster.V34) {
				t.Errorf("a nested put under NOSPACE gives %v", err)
			}
			a.SetAlarm(pb.AlarmType_NOSPACE, false)
			_, err = a.Client().Txn(a.Context()).Then(clientv3.OpPut("refused", "x"), clientv3.OpGet("key", clientv3.WithRev(100))).Commit()
			expectError(t, err, rpctypes.ErrFutureRev)
			want = a.Truth()
		})
		s, p := exportAndRestore(t, a, options{}, a.Dir)
		if s.Expect(want); (len(p.Warnings) > 0) != (v < cluster.V37) {
			t.Errorf("the warnings are %q", p.Warnings)
		}
		// At boot, older etcd skips the read and applies the write that it had refused.
		carried := serverOn(t, a, recovered(t, options{}, a.Dir).Output).Start()
		if applied := carried.Do(clientv3.OpGet("refused")).Get().Count == 1; applied != (v < cluster.V37) {
			t.Errorf("applied at boot: %v", applied)
		}
	})
}
