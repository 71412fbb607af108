package carve_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/internal/input/carve"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// trial is one deleted dir among decoys. The scene and a number decide all of it.
type trial struct {
	scene  *scene.Scene
	member *scene.Member
	// dir has zeros for the blocks that are overwritten, and sound has none.
	dir, sound    *scene.Dir
	image, backup []byte
	overwritten   int
	// hasGuessedWrong means that a value which is named as doubtful is indeed wrong.
	hasGuessedWrong bool
	story           string
}

func newTrial(s, other *scene.Scene, number int) *trial {
	random := rand.New(rand.NewPCG(s.Seed, uint64(number)))
	tr := &trial{scene: s, member: s.Members[0]}
	moment := s.Aged + random.IntN(len(s.Moments)-s.Aged)
	tr.dir, tr.sound = s.DirAt(tr.member, moment, 4), s.DirAt(tr.member, moment, 4)
	d := &testDisk{random: random, longest: []int{4, 16, 64, 1024}[number%4]}
	d.addDir(tr.dir, true)
	tr.story = fmt.Sprintf("moment %d, extents of up to %d blocks", moment, d.longest)
	if random.IntN(2) == 0 {
		past := s.Aged + random.IntN(moment-s.Aged+1)
		tr.backup = tr.member.BackupAt(past)
		d.add(tr.backup, false)
		tr.story += fmt.Sprintf(", a backup of moment %d", past)
	}
	if random.IntN(2) == 0 {
		d.addDir(other.DirAt(other.Members[0], len(other.Moments)-1, 4), false)
		tr.story += ", another cluster"
	}
	tr.image = d.image()
	tr.overwritten = d.overwrite(tr.image, []float64{0, 0.02, 0.003, 0.1}[number/4%4])
	tr.story += fmt.Sprintf(", %d blocks overwritten", tr.overwritten)
	return tr
}

func carveBytes(t *testing.T, content []byte) (folder string, result *carve.Result, err error) {
	t.Helper()
	folder = t.TempDir()
	space := &scratch.Space{Parent: t.TempDir()}
	defer func() { fixtures.Check(t, space.Close()) }()
	result, err = carve.Write(t.Context(), image.New("disk", bytes.NewReader(content), int64(len(content))), folder, space)
	return folder, result, err
}

func metadataOf(t *testing.T, dir *scene.Dir) wal.Metadata {
	t.Helper()
	first := dir.Log[0]
	log, err := wal.Read(t.Context(), []wal.Segment{{Name: first.Name, Data: bytes.NewReader(first.Data), Size: int64(len(first.Data))}})
	fixtures.Check(t, err)
	return log.Metadata
}

// trials returns the usual number of trials, unless CARVE_TRIALS gives another.
func trials(usual int) int {
	if count, err := strconv.Atoi(os.Getenv("CARVE_TRIALS")); err == nil {
		return count
	}
	return usual
}

// TestSweepOfScatteredDirs lays old dirs into images among decoys, and overwrites a share.
// With CARVE_TRIALS, it also takes scenes that are staged on this machine.
func TestSweepOfScatteredDirs(t *testing.T) {
	t.Parallel()
	seeds := []uint64{0, 1, 2, 3}
	if trials(0) > 0 {
		seeds = append(seeds, 16, 17, 18, 19)
	}
	for i, seed := range seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			s, other := scene.Load(t, seed), scene.Load(t, seeds[(i+1)%len(seeds)])
			judge := oracle.New(s)
			for number := range trials(8) {
				t.Run(strconv.Itoa(number), func(t *testing.T) {
					skipKnownFailure(t, fmt.Sprintf("%d/%d", seed, number))
					newTrial(s, other, number).run(t, judge)
				})
			}
		})
	}
}

// TestHardTrials runs those that a default sweep does not reach. Each needs a rule of its own.
func TestHardTrials(t *testing.T) {
	t.Parallel()
	for _, hard := range []struct {
		rule        string
		seed, other uint64
		numbers     []int
	}{
		{"a backup with a root of the same number", 1, 2, []int{121}},
		{"several commits at one index", 2, 3, []int{83, 96, 121, 122}},
		{"pages of two files that line up at a larger page size", 3, 16, []int{24}},
		{"a newer commit whose root lies later on the disk", 3, 16, []int{101}},
		{"a hole in the log just before the commit", 17, 18, []int{75}},
		{"a value's end where another page would have its own", 17, 18, []int{88, 113}},
		{"a value's end that only a twin of its leaf tells from another", 19, 0, []int{120}},
		{"a tail that needs a lease which only keys name", 19, 0, []int{61}},
	} {
		t.Run(hard.rule, func(t *testing.T) {
			s, other := scene.Load(t, hard.seed), scene.Load(t, hard.other)
			for _, number := range hard.numbers {
				newTrial(s, other, number).run(t, oracle.New(s))
			}
		})
	}
}

func (tr *trial) run(t *testing.T, judge *oracle.Oracle) {
	t.Log(tr.story)
	folder, result, err := carveBytes(t, tr.image)
	fixtures.Check(t, err)
	ids := metadataOf(t, tr.sound)
	i := slices.IndexFunc(result.Dirs, func(d carve.Dir) bool { return d.ClusterID == ids.ClusterID })
	if i < 0 {
		t.Fatalf("the cluster is not among %+v", result.Dirs)
	}
	path := filepath.Join(folder, result.Dirs[i].Name)
	t.Logf("%+v", summary(result.Dirs[i].Record))
	tr.expectOnlyOurRecords(t, path, result.Dirs[i].Record)
	tr.expectIntactLeaves(t, path, result.Dirs[i].Record)
	verdict := tr.recover(t, path, judge)
	// The oracle knows which blocks are a value's middle. On the disk nothing shows that, once
	// they lie apart from the rest. Such a value must be named as doubtful, which is checked above.
	if verdict.Grade == oracle.Inexact && tr.hasGuessedWrong {
		t.Log("verdict: a doubtful value is wrong")
		return
	}
	t.Logf("verdict: %v", verdict)
	if verdict.Failed() || tr.overwritten == 0 && verdict.Grade > oracle.ExactWithConsent {
		t.Error(verdict)
		plain := filepath.Join(t.TempDir(), "plain")
		fixtures.Check(t, tr.dir.Save(plain))
		t.Log("the same damage in a dir that was not carved gives:", tr.recover(t, plain, judge))
	}
}

func summary(r carve.Record) string {
	line := fmt.Sprintf("open end %q, index %d", r.OpenEnd, r.LastIndex)
	for _, file := range r.DBs {
		line += fmt.Sprintf("; %s at %d has %d pages and lacks %d", file.Name, file.Index, file.Pages, file.LostPages)
		for _, doubt := range file.Doubts {
			line += fmt.Sprintf(", %d %s", doubt.Count, doubt.Kind)
		}
	}
	return line
}

// expectOnlyOurRecords reads every leaf that was written, reachable or not. Each
// record must be one that the cluster made, unless a doubt names its key.
func (tr *trial) expectOnlyOurRecords(t *testing.T, path string, record carve.Record) {
	for _, carved := range record.DBs {
		content := fixtures.Read(t, filepath.Join(path, "member", "snap", carved.Name))
		doubtful := map[string]bool{}
		for _, doubt := range carved.Doubts {
			for _, key := range doubt.Keys {
				doubtful[key] = doubtful[key] || doubt.Kind == carve.UncheckedValues
			}
		}
		file := db.Open(bytes.NewReader(content), int64(len(content)))
		err := loose.Pages(t.Context(), file, nil, func(p *loose.Page) error {
			var r db.Record
			for _, e := range p.Elements {
				if !r.Decode(e) || p.IsBranch {
					continue
				}
				at, found := tr.scene.Find(r.Main, r.Sub)
				if !found || tr.scene.History[at].Key != string(r.Key) {
					return fmt.Errorf("%s has revision %d of another history at offset %d", carved.Name, r.Main, p.Offset)
				}
				// A free page's overflow may have been used again before the dir was deleted.
				wasSo := bytes.Contains(tr.sound.DB, e.Value) || bytes.Contains(tr.backup, e.Value)
				if tr.scene.History[at].Value == string(r.Value) || wasSo {
					continue
				}
				tr.hasGuessedWrong = true
				if !doubtful[string(r.Key)] {
					return fmt.Errorf("%s has a wrong value at revision %d, offset %d, and no doubt names it", carved.Name, r.Main, p.Offset)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
}

// expectIntactLeaves demands the very same pages if none of the tree's was overwritten.
// Only a value that a doubt names may differ.
func (tr *trial) expectIntactLeaves(t *testing.T, path string, record carve.Record) {
	commit := tr.member.CommitAt(tr.sound.Moment)
	blocks := slices.Concat(commit.Metadata, commit.Branches, commit.Leaves)
	differing := func(file []byte) []int {
		return slices.DeleteFunc(slices.Clone(blocks), func(n int) bool {
			from, to := n*scene.BlockSize, (n+1)*scene.BlockSize
			return to <= len(file) && bytes.Equal(file[from:to], tr.sound.DB[from:to])
		})
	}
	if len(differing(tr.dir.DB)) > 0 {
		return
	}
	main := record.DBs[0]
	isGuessed := slices.ContainsFunc(main.Doubts, func(d carve.Doubt) bool { return d.Kind == carve.UncheckedValues })
	wrong := differing(fixtures.Read(t, filepath.Join(path, "member", "snap", main.Name)))
	if main.LostPages > 0 || len(wrong) > 0 && !isGuessed {
		t.Errorf("the tree is intact on the disk, but %d pages count as lost, and these blocks differ: %v", main.LostPages, wrong)
	}
}

func (tr *trial) recover(t *testing.T, path string, judge *oracle.Oracle) oracle.Verdict {
	holdings := judge.Holdings(oracle.Disaster{IsScattered: true, Dirs: []*scene.Dir{tr.dir}})
	opened, err := session.Open(t.Context(), []string{path}, session.Config{})
	fixtures.Check(t, err)
	defer func() { fixtures.Check(t, opened.Close()) }()
	view, err := opened.View(t.Context(), session.Options{})
	fixtures.Check(t, err)
	if view.Base == nil {
		return holdings.JudgeRefusal("no base")
	}
	got, err := oracle.Observe(t.Context(), view, tr.scene.Version)
	fixtures.Check(t, err)
	t.Log(got.Base, got.Codes())
	return holdings.Judge(got)
}
