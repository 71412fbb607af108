package sweep

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func expectMixed(t *testing.T, evidence string, sources ...string) {
	t.Helper()
	r, err := session.Open(t.Context(), sources, session.Config{})
	fixtures.Check(t, err)
	defer func() { fixtures.Check(t, r.Close()) }()
	if _, err := r.View(t.Context(), session.Options{}); !errors.Is(err, raftlog.ErrMixed) || !strings.Contains(err.Error(), evidence) {
		t.Errorf("got %v, want a refusal that says %q", err, evidence)
	}
}

func TestADBWithoutAnIndexIsSearchedForNewerWrites(t *testing.T) {
	t.Parallel()
	sound := stagePlain(t, cluster.V36)
	stale := sound.clone(t)
	stale.endLogAt(t, stale.entry(t, "/tail/000").Part(0, 0))
	expectLosses(t, "", stale.dir)

	headless := fixtures.Copy(t, sound.lastDB)
	fixtures.Whole(t, headless).Part(0, 8192).Zero(t)
	if o := outcomeOf(t, weigh(t, session.Chosen, stale.dir, headless), sound.version); o.Revision != sound.truth.Revision {
		t.Errorf("revision %d, want %d:\n%s", o.Revision, sound.truth.Revision, o)
	}
	expectLosses(t, "", sound.dir, headless)

	fixtures.Repage(t, stale.catchUp(t).db(), 4096) // leaves no previous commit
	stale.layout(t).Root.Zero(t)
	// The records lead on from the log, but nothing shows that the last revision is complete.
	newer := lossOf(t, expectLosses(t, "db-newer index-unknown leases-lost", stale.dir).Losses, "db-newer")
	if newer.FirstRevision != sound.truth.Revision || newer.LastRevision != sound.truth.Revision || !slices.Equal(newer.Keys, []string{"/tail/last"}) {
		t.Errorf("%+v, but only revision %d is left out", newer, sound.truth.Revision)
	}
}

func TestRotIsFoundBeforeAHoleInTheLog(t *testing.T) {
	t.Parallel()
	sound := stagePlain(t, cluster.V35)
	for _, key := range []string{"/old/000", "/new/020", "/new/048", "/new/049", "/new/052"} {
		t.Run(key[1:], func(t *testing.T) {
			fault{base: salvaged, damage: func(t *testing.T, sc *staged) {
				sc.entry(t, "/new/050").Middle(9).Garble(t)
				sc.layout(t).Record(t, key).Middle(30).Garble(t)
			}}.run(t, sound.clone(t))
		})
	}
}

func TestADBThatEndsBeforeAHoleInTheLogGetsTheWritesUpToIt(t *testing.T) {
	t.Parallel()
	fault{base: salvaged, losses: "entries-lost", damage: func(t *testing.T, sc *staged) {
		shiftIndex(4)(t, sc)
		sc.entry(t, "/tail/003").Middle(9).Garble(t)
	}, check: func(t *testing.T, sc *staged, o *oracle.Outcome) {
		if want := sc.revisionOf("/tail/002"); o.Revision != want {
			t.Errorf("revision %d, want %d", o.Revision, want)
		}
	}}.run(t, stagePlain(t, cluster.V36).clone(t))
}

func TestThePreviousCommitIsNotTakenOnTrustBesideAHoleInTheLog(t *testing.T) {
	t.Parallel()
	fault{base: salvaged, damage: func(t *testing.T, sc *staged) {
		tearLastCommit(t, sc)
		sc.entry(t, "/new/070").Middle(9).Garble(t)
	}}.run(t, stagePlain(t, cluster.V35).clone(t))
}

func TestALostCommitAfterTheEndOfATornLogNeedsConsent(t *testing.T) {
	t.Parallel()
	sc := stagePlain(t, cluster.V35).clone(t).catchUp(t)
	tearLastCommit(t, sc)
	expectLosses(t, "", sc.dir)

	sc.tear(t).Part(0, 4096).Zero(t)
	expectLosses(t, "end-unknown", sc.dir)
}

// A replay of the whole log does not give the auth revision that 3.4 stores.
func TestAnAuthRevisionThatGrewIsFoundInAYoungCluster(t *testing.T) {
	t.Parallel()
	fault{damage: func(t *testing.T, sc *staged) {
		l := sc.layout(t)
		l.Metas[1].Zero(t)
		valueOf(t, l, db.AuthBucket, db.AuthRevisionKey).Flip(t)
	}}.run(t, stageGuarded(t, cluster.V34).clone(t))
}

func TestAPeerExcusesADamagedEndOnlyIfItCoversIt(t *testing.T) {
	t.Parallel()
	servers := fixtures.StartCluster(t, cluster.V36, 3)
	a, b, c := servers[0], servers[1], servers[2]
	putMany(a, "/early/", 5)
	c.WaitForRevision(a.Put("/shared", "x"))
	c.Stop()
	a.WaitReady()
	putMany(a, "/late/", 10)
	b.WaitForRevision(a.Put("/last", "x"))
	a.Backup() // commits
	a.Kill()
	b.Kill()
	// The copy of a is garbled from the first write that c lacks, up to another.
	garbled := func(upTo string) string {
		sc := (&staged{dir: a.Dir}).clone(t)
		fixtures.CopyTo(t, fixtures.DB(c.Dir), sc.db())
		first, last := fixtures.EntryWith(t, sc.dir, "/late/000"), fixtures.EntryWith(t, sc.dir, upTo)
		last.End().Part(0, 8192).Zero(t)
		first.Part(0, last.End().Offset-first.Offset).Garble(t)
		return sc.dir
	}
	expectLosses(t, "end-unknown", garbled("/last"), c.Dir)
	expectLosses(t, "", garbled("/last"), b.Dir, c.Dir)
	expectLosses(t, "", garbled("/late/005"), b.Dir)
	hadMore := garbled("/late/005")
	fixtures.CopyTo(t, fixtures.DB(a.Dir), fixtures.DB(hadMore))
	expectLosses(t, "end-unknown", hadMore, b.Dir)
	cut, at := garbled("/late/005"), fixtures.EntryWith(t, a.Dir, "/late/003").Place
	at.Path = fixtures.Segments(cut)[0]
	at.Cut(t)
	expectLosses(t, "end-unknown", cut, b.Dir)
	noLog := garbled("/last")
	fixtures.Remove(t, filepath.Join(noLog, "member", "wal"))
	expectLosses(t, "end-unknown", noLog, c.Dir)
	expectLosses(t, "", noLog, b.Dir, c.Dir)
}

func TestAShortWALOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	sc, other := stagePlain(t, cluster.V35).clone(t), fixtures.Start(t, cluster.V35)
	putMany(other, "/other/", 10)
	other.Stop()
	segments := filepath.Join("member", "wal")
	fixtures.Remove(t, filepath.Join(sc.dir, segments))
	fixtures.CopyTo(t, filepath.Join(other.Dir, segments), filepath.Join(sc.dir, segments))
	expectMixed(t, "the WAL is of another cluster", sc.dir)
}

func TestARestoredClusterIsRebuiltFromItsBackupAndLog(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		first, s := fixtures.Start(t, v), fixtures.NewServer(t, v, "a")
		s.SegmentSize = segmentSize
		putMany(first, "/old/", 20)
		backup := first.Backup()
		first.Kill()
		s.Restore(backup)
		putMany(s.Start(), "/new/", 10+15*int(v%2)) // the log ends before or after the backup's index
		later := s.Backup()
		s.Delete("/old/003")
		truth := s.Truth()
		s.Stop()
		expectMixed(t, "", s.Dir, backup)
		fixtures.Remove(t, fixtures.DB(s.Dir))
		expectLosses(t, "", s.Dir, later)
		expectLosses(t, "belonging-unproven", s.Dir, backup)
		out, _ := (&staged{version: v}).rebuild(t, true, s.Dir, backup)
		if out.Start().Expect(truth); len(out.Members()) != 1 {
			t.Errorf("the members are %v", out.Members())
		}
	})
}
