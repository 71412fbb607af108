package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/wal"
)

func diagnose(t *testing.T, sources ...string) doctor.Diagnosis {
	t.Helper()
	o := execute(t, append([]string{"doctor", "-w", "json"}, sources...)...)
	d := decodeJSON[doctor.Diagnosis](o)
	o.exits(min(d.Count(doctor.Error), 1) * exitFound)
	for _, f := range d.Findings {
		if f.File == "" || filepath.IsAbs(f.File) || f.Message == "" || f.Impact == "" || f.Next == "" {
			t.Errorf("a finding lacks a part: %+v", f)
		}
	}
	return d
}

func findingOf(t *testing.T, d doctor.Diagnosis, code doctor.Code) doctor.Finding {
	t.Helper()
	i := slices.IndexFunc(d.Findings, func(f doctor.Finding) bool { return f.Code == code })
	if i < 0 {
		t.Fatalf("no finding %s among %+v", code, d.Findings)
	}
	return d.Findings[i]
}

func expectEtcdSaid(t *testing.T, f doctor.Finding, log string) {
	t.Helper()
	if !slices.ContainsFunc(f.EtcdSays, func(message string) bool { return strings.Contains(log, message) }) {
		t.Errorf("%s: etcd printed none of %q:\n%s", f.Code, f.EtcdSays, log[max(0, len(log)-2500):])
	}
}

// patient is a stopped member with several segments and snapshots.
type patient struct {
	dir, earlyDB, otherDB, otherEarlyDB string
	truth                               fixtures.Truth
}

func stagePatient(t *testing.T, v cluster.Version) patient {
	s := fixtures.NewServer(t, v, "a", "--snapshot-count=25")
	s.SegmentSize = 32 << 10
	s.Start()
	write := func(from, to int) {
		for i := from; i < to; i++ {
			s.Put(fmt.Sprintf("key-%02d", i), fmt.Sprintf("value-%02d-%s", i, strings.Repeat("x", 1200)))
		}
	}
	write(0, 5)
	s.Truth()
	p := patient{dir: s.Dir, earlyDB: fixtures.Copy(t, fixtures.DB(s.Dir))}
	write(5, 85)
	p.truth = s.Truth()
	s.Stop()
	other := fixtures.Start(t, v)
	other.Put("other", "early")
	other.Stop()
	p.otherEarlyDB = fixtures.Copy(t, fixtures.DB(other.Dir))
	other.Start()
	for i := range 90 {
		other.Put("other", fmt.Sprint(i))
	}
	other.Stop()
	p.otherDB = fixtures.DB(other.Dir)
	return p
}

type ailment struct {
	name   string
	code   doctor.Code
	starts doctor.Outcome
	// cause returns the damaged place, if the finding must name it.
	cause func(t *testing.T, dir string, p patient) fixtures.Place
}

func inEntry(text string, harm func(fixtures.Place, *testing.T)) func(*testing.T, string, patient) fixtures.Place {
	return func(t *testing.T, dir string, _ patient) fixtures.Place {
		entry := fixtures.EntryWith(t, dir, text).Place
		harm(entry, t)
		return entry
	}
}

func inDB(harm func(*testing.T, *fixtures.Layout) fixtures.Place) func(*testing.T, string, patient) fixtures.Place {
	return func(t *testing.T, dir string, _ patient) fixtures.Place {
		return harm(t, fixtures.LayoutOf(t, fixtures.DB(dir)))
	}
}

func inFiles(harm func(t *testing.T, dir string, p patient)) func(*testing.T, string, patient) fixtures.Place {
	return func(t *testing.T, dir string, p patient) fixtures.Place {
		harm(t, dir, p)
		return fixtures.Place{}
	}
}

var walAilments = []ailment{
	{"a flipped bit", doctor.WALCRCMismatch, doctor.No, inEntry("value-10", func(p fixtures.Place, t *testing.T) { p.Middle(1).Flip(t) })},
	{"changed bytes in the last segment", doctor.WALCRCMismatch, doctor.No, inEntry("value-83", func(p fixtures.Place, t *testing.T) { p.Middle(9).Garble(t) })},
	{"a garbage length", doctor.WALBadFrame, doctor.No, inEntry("value-10", func(p fixtures.Place, t *testing.T) { p.Part(0, 24).Garble(t) })},
	{"zeros in an early segment", doctor.WALZeroed, doctor.No, inEntry("value-10", func(p fixtures.Place, t *testing.T) { p.Zero(t) })},
	{"zeros in the last segment", doctor.WALZeroed, doctor.Lossy, inEntry("value-83", func(p fixtures.Place, t *testing.T) { p.Zero(t) })},
	{"an early segment cut", doctor.WALCut, doctor.No, inEntry("value-10", func(p fixtures.Place, t *testing.T) { p.Cut(t) })},
	{"the end cut inside a record", doctor.WALCut, doctor.Lossy, inEntry("value-83", func(p fixtures.Place, t *testing.T) { p.Middle(1).Cut(t) })},
	{"the end cut between records", doctor.DBAheadOfWAL, doctor.Lossy, inFiles(func(t *testing.T, dir string, _ patient) { fixtures.EntryWith(t, dir, "value-83").Cut(t) })},
	{"a segment missing", doctor.WALSegmentMissing, doctor.No, inFiles(func(t *testing.T, dir string, _ patient) { fixtures.Remove(t, fixtures.Segments(dir)[1]) })},
	{"no WAL", doctor.WALMissing, doctor.Lossy, inFiles(func(t *testing.T, dir string, _ patient) { fixtures.Remove(t, filepath.Join(dir, "member", "wal")) })},
	{"a torn tail", doctor.WALTornTail, doctor.Yes, inFiles(func(t *testing.T, dir string, _ patient) {
		last := fixtures.LastRecord(t, dir, func(fixtures.LogRecord) bool { return true })
		fixtures.Patch(t, last.Path, last.Offset+last.Size, fixtures.EntryWith(t, dir, "value-84").Part(0, 100).Bytes(t))
	})},
	{"a garbled snapshot", doctor.SnapDamaged, doctor.Yes, func(t *testing.T, dir string, _ patient) fixtures.Place {
		newest := fixtures.Whole(t, slices.Max(fixtures.Snaps(dir)))
		newest.Middle(8).Garble(t)
		return newest
	}},
}

var dbAilments = []ailment{
	{"no db", doctor.DBMissing, doctor.No, inFiles(func(t *testing.T, dir string, _ patient) { fixtures.Remove(t, fixtures.DB(dir)) })},
	{"an empty db", doctor.DBEmpty, doctor.No, inFiles(func(t *testing.T, dir string, _ patient) { fixtures.Whole(t, fixtures.DB(dir)).Cut(t) })},
	{"an old db", doctor.DBBehindSnapshot, doctor.No, inFiles(func(t *testing.T, dir string, p patient) { fixtures.CopyTo(t, p.earlyDB, fixtures.DB(dir)) })},
	{"a db never moved into place", doctor.SnapDBPending, doctor.Yes, inFiles(func(t *testing.T, dir string, p patient) {
		index := fixtures.LastRecord(t, dir, func(r fixtures.LogRecord) bool { return r.Type == wal.SnapshotRecord }).Index
		fixtures.Check(t, os.Rename(fixtures.DB(dir), filepath.Join(dir, "member", "snap", fmt.Sprintf("%016x.snap.db", index))))
		fixtures.CopyTo(t, p.earlyDB, fixtures.DB(dir))
	})},
	{"another cluster's db", doctor.DBForeign, doctor.Lossy, inFiles(func(t *testing.T, dir string, p patient) { fixtures.CopyTo(t, p.otherDB, fixtures.DB(dir)) })},
	{"another cluster's old db", doctor.DBForeign, doctor.No, inFiles(func(t *testing.T, dir string, p patient) { fixtures.CopyTo(t, p.otherEarlyDB, fixtures.DB(dir)) })},
	{"a cut db", doctor.DBTruncated, doctor.No, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		l.Used.Part(4*l.PageSize, 1).Cut(t)
		return fixtures.Place{}
	})},
	{"both meta pages zeroed", doctor.DBMetaInvalid, doctor.No, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		l.Used.Part(0, 2*l.PageSize).Zero(t)
		return l.Used
	})},
	{"leaves zeroed", doctor.DBPageDamaged, doctor.No, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		l.Record(t, "key-50").Leaf.Zero(t)
		l.Record(t, "key-20").Leaf.Zero(t)
		return l.Record(t, "key-20").Leaf
	})},
	{"a rotted value", doctor.DBDiffersFromWAL, doctor.Lossy, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		l.Record(t, "key-20").Middle(1).Flip(t)
		return fixtures.Place{}
	})},
	{"an undecodable record", doctor.DBRecordDamaged, doctor.Maybe, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		l.Record(t, "key-20").Part(0, 4).Garble(t)
		return fixtures.Place{}
	})},
	{"a record gone", doctor.DBRevisionsMissing, doctor.Lossy, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		fixtures.EditDB(t, l.Used.Path, func(tx *bolt.Tx) error { return tx.Bucket([]byte("key")).Delete(l.Record(t, "key-20").Append(nil)) })
		return fixtures.Place{}
	})},
	{"an index ahead of the records", doctor.DBIndexWrong, doctor.Lossy, inDB(func(t *testing.T, l *fixtures.Layout) fixtures.Place {
		fixtures.EditDB(t, l.Used.Path, func(tx *bolt.Tx) error {
			if err := tx.Bucket([]byte("meta")).Put([]byte("consistent_index"), binary.BigEndian.AppendUint64(nil, l.Index)); err != nil {
				return err
			}
			return tx.Bucket([]byte("key")).Delete(l.Record(t, "key-84").Append(nil))
		})
		return fixtures.Place{}
	})},
}

// Each cause gives one finding, and real etcd does what the verdict says.
func TestDoctorForeseesWhatEtcdDoes(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		p := stagePatient(t, v)
		if d := diagnose(t, p.dir); len(d.Findings) > 0 || d.Verdicts[0].Starts.Outcome != doctor.Yes || d.Recover.Outcome != doctor.Yes {
			t.Fatalf("on the sound dir: %+v", d)
		}
		for _, a := range slices.Concat(walAilments, dbAilments) {
			t.Run(a.name, func(t *testing.T) {
				s := fixtures.NewServer(t, v, "a")
				fixtures.CopyTo(t, p.dir, s.Dir)
				place := a.cause(t, s.Dir, p)
				d := diagnose(t, s.Dir)
				f := findingOf(t, d, a.code)
				if got := d.Verdicts[0].Starts; got.Outcome != a.starts || len(d.Findings) != 1 || (f.Severity == doctor.Error) == (a.starts == doctor.Yes) {
					t.Fatalf("starts: %+v, want %s, with the findings %+v", got, a.starts, d.Findings)
				}
				expectRecoverAgrees(t, d, s.Dir)
				if place.Path != "" && (filepath.Join(s.Dir, f.File) != place.Path || f.Offset != place.Offset) {
					t.Errorf("it names %s at %d, want %+v", f.File, f.Offset, place)
				}
				switch {
				case a.starts == doctor.No, a.code == doctor.DBRecordDamaged:
					s.Launch()
					expectEtcdSaid(t, f, s.WaitExit())
				case a.starts == doctor.Yes:
					s.Start().Expect(p.truth)
				case a.code == doctor.DBDiffersFromWAL && p.truth.Difference(s.Start().Truth()) == "":
					t.Error("etcd serves the truth")
				}
			})
		}
	})
}
