package sweep

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

func expectLosses(t *testing.T, want string, sources ...string) *session.View {
	t.Helper()
	line := weigh(t, session.Chosen, sources...)
	if got := codesOf(line.Losses); got != want {
		t.Fatalf("the losses %q, want %q:\n%s", got, want, describe(line.Losses))
	}
	return line
}

func expectTruth(t *testing.T, v cluster.Version, truth fixtures.Truth, sources ...string) {
	t.Helper()
	expectLosses(t, "", sources...)
	s, _ := (&staged{version: v}).rebuild(t, false, sources...)
	s.Start().Expect(truth)
}

// The log of a restored cluster starts at index 1, but does not hold its data.
func TestALogFromARestoreIsNotTakenForTheWholeLife(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		first, s := fixtures.Start(t, v), fixtures.NewServer(t, v, "a")
		s.SegmentSize = segmentSize
		putMany(first, "/old/", 20)
		s.Restore(first.Backup())
		first.Kill()
		putMany(s.Start(), "/new/", 20)
		truth := s.Truth()
		s.Kill()
		expectTruth(t, v, truth, s.Dir)
		fixtures.Whole(t, fixtures.DB(s.Dir)).Cut(t)
		expectLosses(t, hopeless, s.Dir)
		fixtures.Remove(t, append(fixtures.Snaps(s.Dir), fixtures.DB(s.Dir))...)
		expectLosses(t, hopeless, s.Dir)
		for _, r := range fixtures.LogRecords(t, s.Dir) {
			if r.Type == wal.SnapshotRecord {
				r.Zero(t)
			}
		}
		expectLosses(t, hopeless, s.Dir)
	})
}

func TestADBOfAnotherClusterIsLeftOut(t *testing.T) {
	t.Parallel()
	const v = cluster.V35
	sound, other := stagePlain(t, v), fixtures.Start(t, v)
	putMany(other, "/other/", 150)
	other.Stop()
	young, old := sound.clone(t), sound.clone(t).old(t)
	fixtures.CopyTo(t, fixtures.DB(other.Dir), young.db())
	fixtures.CopyTo(t, fixtures.DB(other.Dir), old.db())
	expectTruth(t, v, sound.truth, young.dir)
	if line := expectLosses(t, "", young.dir); !strings.Contains(strings.Join(line.Why(), ""), "another cluster") {
		t.Errorf("the plan says only %q", line.Why())
	}
	expectLosses(t, hopeless, old.dir)
}

func TestAnEntryTooLargeForTheTargetIsAppliedAndNotCarried(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V34, "--max-request-bytes=20000000")
	var truth fixtures.Truth
	s.Lag(func() {
		s.Put("large", strings.Repeat("x", 10<<20))
		s.Put("after", "it")
		truth = s.Truth()
	})
	out, plan := (&staged{version: s.Version}).rebuild(t, false, s.Dir)
	if !strings.Contains(plan.Tail.AppliedOffline, "too large") {
		t.Errorf("the tail is %+v", plan.Tail)
	}
	out.Start().Expect(truth)
}

func TestABackupThatFailsItsHashNeedsConsent(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V36)
	putMany(s, "/key/", 30)
	truth, backup := s.Truth(), s.Backup()
	s.Kill()
	expectTruth(t, s.Version, truth, backup)
	fixtures.LayoutOf(t, backup).Record(t, "/key/010").Middle(1).Flip(t)
	expectLosses(t, "backup-hash-mismatch", backup)
}

func TestACorruptAlarmNeedsConsentOnEveryRoute(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V35)
	s.Put("key", "value")
	s.SetAlarm(pb.AlarmType_CORRUPT, true)
	s.Stop()
	expectLosses(t, "corrupt-alarm", s.Dir)
	fixtures.Remove(t, fixtures.DB(s.Dir))
	expectLosses(t, "corrupt-alarm", s.Dir)
}

// A revocation in the log does not say whether its lease was there.
func TestARefillTellsALiveLeaseFromOneThatNeverWas(t *testing.T) {
	t.Parallel()
	const never = 77
	sc := stage(t, cluster.V36, func(s *fixtures.Server) {
		live := s.Grant()
		putMany(s, "/old/", 40)
		putMany(s, "/new/", 80)
		s.Put("/leased", "only here", clientv3.WithLease(live))
		_, revokeErr := s.Client().Revoke(s.Context(), live)
		fixtures.Check(t, revokeErr)
		putMany(s, "/between/", 3)
		_, putErr := s.Client().Put(s.Context(), "/refused", "x", clientv3.WithLease(never))
		if _, revokeErr = s.Client().Revoke(s.Context(), never); putErr == nil || revokeErr == nil {
			t.Fatal("a missing lease was found")
		}
		s.Put("/end", "of the db")
	}, func(s *fixtures.Server) { s.Put("/tail", "x") })
	for _, key := range []string{"/between/001", "/leased"} {
		fault{base: salvaged, damage: inOldDB(func(t *testing.T, l *fixtures.Layout) {
			l.Records[slices.IndexFunc(l.Records, func(r fixtures.DBRecord) bool { return r.Key == key })].Part(0, 4).Garble(t)
		})}.run(t, sc.clone(t))
	}
}

func TestAReadErrorInTheDBIsDamage(t *testing.T) {
	t.Parallel()
	sc := stagePlain(t, cluster.V37)
	sc = sc.clone(t).old(t)
	r, err := session.Open(t.Context(), []string{sc.dir}, session.Config{})
	fixtures.Check(t, err)
	defer func() { fixtures.Check(t, r.Close()) }()
	file := r.Sources[0].DB
	file.Data = fixtures.BadSector{ReaderAt: bytes.NewReader(fixtures.Read(t, sc.db())), Offset: sc.layout(t).Record(t, "/new/060").Offset}
	line, err := r.View(t.Context(), session.Options{})
	fixtures.Check(t, err)
	o := outcomeOf(t, line, sc.version)
	if verdict := sc.judge(t, o); verdict.Grade != oracle.Exact || line.Bases[0].Report.Check.Damage[0].Kind != db.Unreadable {
		t.Errorf("%v\n%v", verdict, o)
	}
}
