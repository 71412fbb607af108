package sweep

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

func setting(t *testing.T, name string, fallback int) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	fixtures.Check(t, err)
	return value
}

// TestSweep damages one file at a random place, and has one rule: the outcome is
// the whole truth, or a refusal, or with consent exactly the loss that it reports.
func TestSweep(t *testing.T) {
	t.Parallel()
	trials, seed := setting(t, "SWEEP_TRIALS", 400), uint64(setting(t, "SWEEP_SEED", 1))
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		seed := seed*4 + uint64(v-cluster.V34)
		boards := stageBoards(t, v, seed)
		for i := range trials / len(fixtures.Versions) {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				boards[i%len(boards)].trial(t, rand.New(rand.NewPCG(seed, uint64(i))), i)
			})
		}
		for i := range trials / len(fixtures.Versions) / 10 {
			b, random := boards[i%len(boards)], rand.New(rand.NewPCG(seed, uint64(i)))
			t.Run("hole and rot "+strconv.Itoa(i), func(t *testing.T) { b.holeAndRot(t, random) })
			t.Run("both cut "+strconv.Itoa(i), func(t *testing.T) { b.bothCut(t, random) })
		}
	})
}

// board is a scene with a map of its files.
type board struct {
	*scene
	name    string
	isYoung bool
	records []fixtures.LogRecord
	layout  *fixtures.Layout
	last    uint64
	index   fixtures.Place // the consistent index in the db
	// uncovered are the parts of the db of which the log has no second copy.
	uncovered []fixtures.Place
}

// workloadOf gives each version each kind of workload within four values of SWEEP_SEED.
func workloadOf(seed uint64) *fixtures.Workload {
	w := fixtures.NewWorkload(seed)
	kind := seed + seed/4 + 3
	w.ValueSize, w.Auth, w.Alarms, w.NoCompaction = 600, kind%2 == 1, kind%2 == 1, kind%4 >= 2
	return w
}

func stageBoards(t *testing.T, v cluster.Version, seed uint64) []*board {
	w := workloadOf(seed)
	sc := stage(t, v, func(s *fixtures.Server) { w.Run(s, 200) }, func(s *fixtures.Server) { w.Run(s, 25) })
	sc.checkOracle(t)
	purged := len(fixtures.Segments(sc.dir)) / 2
	return []*board{
		newBoard(t, "young", sc.clone(t)), newBoard(t, "young, caught up", sc.clone(t).catchUp(t)),
		newBoard(t, "old", sc.clone(t).age(t, purged)), newBoard(t, "old, caught up", sc.clone(t).age(t, purged).catchUp(t)),
	}
}

func newBoard(t *testing.T, name string, sc *scene) *board {
	b := &board{scene: sc, name: name, records: fixtures.LogRecords(t, sc.dir), layout: fixtures.LayoutOf(t, sc.db()), last: sc.lastIndex(t)}
	b.index = valueOf(t, b.layout, db.MetaBucket, db.IndexKey)
	first := b.records[slices.IndexFunc(b.records, func(r fixtures.LogRecord) bool { return r.Type == wal.EntryRecord })].Index
	if b.isYoung = first == 1; b.isYoung {
		return b
	}
	buckets := weigh(t, session.Shallow, sc.dir).Base.Store.Buckets
	b.mapRecords(t, buckets.State().Compacted)
	// It may differ from the finished one in a sound db too.
	if mark := buckets[db.MetaBucket][db.ScheduledKey]; mark != nil && sc.stateAt(t, first-1).compacted == buckets.State().Compacted {
		b.uncovered = append(b.uncovered, b.layout.Buckets[db.MetaBucket].Find(t, db.ScheduledKey+string(mark)))
	}
	for _, name := range []string{db.LeaseBucket, db.UsersBucket, db.RolesBucket} {
		for key, value := range buckets[name] {
			b.uncovered = append(b.uncovered, b.layout.Buckets[name].Find(t, key+string(value)))
		}
	}
	return b
}

// mapRecords finds the records of an old db that the log does not cover. It
// covers none until enough plain puts have shown where the two meet, and of a
// record whose predecessor is compacted, only the key and value.
func (b *board) mapRecords(t *testing.T, compacted int64) {
	const revisionKey, telling = 18, 8
	needed, counted := 2, map[int]bool{}
	if b.password != "" { // any put may have been refused
		needed = 8
	}
	for _, r := range b.layout.Records {
		whole := fixtures.Place{Path: r.Path, Offset: r.Offset - revisionKey, Size: r.Size + revisionKey}
		logged := slices.IndexFunc(b.records, func(e fixtures.LogRecord) bool {
			return len(r.Value) >= telling && bytes.Contains(e.Data, []byte(r.Value))
		})
		switch {
		case needed > 0 || r.Main <= compacted && logged < 0:
			b.uncovered = append(b.uncovered, whole)
		case r.Main <= compacted:
			key, value := r.Find(t, r.Key).End(), r.Find(t, r.Value)
			b.uncovered = append(b.uncovered, key.Part(0, value.Offset-key.Offset), value.End().Part(0, r.End().Offset-value.End().Offset))
		}
		if logged >= 0 && b.records[logged].Kind == wal.Put && !counted[logged] { // not again for a put that keeps the value
			needed, counted[logged] = needed-1, true
		}
	}
}

// blow is one piece of damage. Its place is in the board's dir.
type blow struct {
	fixtures.Place
	kind string
	mask byte
}

// aim picks a file, and a place in the part of it that is in use.
func (b *board) aim(t *testing.T, random *rand.Rand) blow {
	pick := func(places ...fixtures.Place) fixtures.Place { return places[random.IntN(len(places))] }
	var target fixtures.Place
	switch n, l := random.IntN(20), b.layout; {
	case n < 1:
		snaps := fixtures.Snaps(b.dir)
		target = fixtures.Whole(t, snaps[random.IntN(len(snaps))])
	case n < 4: // the tail has no second copy
		target = b.records[len(b.records)-1-random.IntN(60)].Place
	case n < 8:
		target = b.records[random.IntN(len(b.records))].Place
	case n < 9:
		segments := fixtures.Segments(b.dir)
		target = fixtures.Whole(t, segments[random.IntN(len(segments))]).Part(0, 100)
	case n < 12:
		target = l.Used
	case n < 15:
		r := l.Records[random.IntN(len(l.Records))]
		target = pick(r.Place, r.Part(0, min(r.Size, 20)), r.Leaf.Part(0, 200))
	default:
		target = pick(l.Metas[0].Part(0, 80), l.Root.Part(0, 1200), l.Buckets[db.KeyBucket].Part(0, 200), l.Buckets[db.MetaBucket], l.Buckets[db.AuthBucket], l.Buckets[db.LeaseBucket])
	}
	hit := blow{Place: target.Part(random.Int64N(target.Size), 1), kind: "flip", mask: 1 << random.IntN(8)}
	switch n := random.IntN(20); {
	case n < 7:
	case n < 10:
		hit.kind, hit.mask = "change", byte(1+random.IntN(255))
	case n < 13:
		hit.kind, hit.Size = "zero", 1+random.Int64N(600)
	case n < 16:
		hit.kind, hit.Size = "zero", []int64{512, 4096, 4096, 16384}[random.IntN(4)]
		hit.Offset -= hit.Offset % hit.Size
	case n < 19:
		hit.kind, hit.Size = "cut", 1<<40
	default:
		hit.kind, hit.Offset, hit.Size = "delete", 0, 1<<40
	}
	hit.Size = min(hit.Size, fixtures.Whole(t, hit.Path).Size-hit.Offset)
	return hit
}

func (b *board) strike(t *testing.T, hit blow) (dir string) {
	dir = b.clone(t).dir
	at := fixtures.Place{Path: dir + strings.TrimPrefix(hit.Path, b.dir), Offset: hit.Offset, Size: hit.Size}
	switch hit.kind {
	case "zero":
		at.Zero(t)
	case "cut":
		at.Cut(t)
	case "delete":
		fixtures.Remove(t, at.Path)
	default:
		at.Write(t, []byte{at.Bytes(t)[0] ^ hit.mask})
	}
	return dir
}

// isUncovered is the first exemption: changed bytes of which there is no second copy.
func (b *board) isUncovered(t *testing.T, hit blow) bool {
	if hit.kind == "zero" {
		hit.Size = int64(len(bytes.TrimRight(hit.Bytes(t), "\x00")))
	}
	return hit.kind != "cut" && slices.ContainsFunc(b.uncovered, func(p fixtures.Place) bool {
		return p.Path == hit.Path && p.Offset <= hit.Offset && hit.Offset+hit.Size <= p.Offset+p.Size
	})
}

// mayEndAt is the second exemption: the log's last entries vanish whole before
// the db has applied them. It returns the last entry that the blow leaves.
func (b *board) mayEndAt(hit blow) uint64 {
	end := b.records[len(b.records)-1]
	if hit.kind == "flip" || hit.Path != end.Path || hit.Offset+hit.Size < end.Offset+end.Size-7 {
		return b.last
	}
	left := uint64(0)
	for _, r := range b.records {
		if r.Type == wal.EntryRecord && (r.Path != hit.Path || r.Offset+r.Size <= hit.Offset) {
			left = r.Index
		}
	}
	if left < b.layout.Index {
		return b.last
	}
	return left
}

// isHarmless reports whether another copy, or a CRC, surely covers the blow.
func (b *board) isHarmless(hit blow) bool {
	switch filepath.Ext(hit.Path) {
	case ".snap":
		return true
	case ".wal":
		return hit.kind == "flip" || !slices.ContainsFunc(b.records, func(r fixtures.LogRecord) bool {
			return r.Overlaps(hit.Place) && (r.Index >= b.layout.Index-1 || r.Path == b.records[len(b.records)-1].Path && hit.kind != "change")
		})
	}
	// An index past the log's end looks the same as a log that has lost its end.
	return b.isYoung && (hit.Size > 1 || !hit.Overlaps(b.index))
}

func (b *board) trial(t *testing.T, random *rand.Rand, number int) {
	hit := b.aim(t, random)
	story := fmt.Sprintf("%s: %s %d bytes at %d of %s (mask %#x)", b.name, hit.kind, hit.Size, hit.Offset, filepath.Base(hit.Path), hit.mask)
	dir := b.strike(t, hit)
	defer func() {
		if t.Failed() {
			keep(t, dir)
		}
	}()
	line := weighWith(t, session.Options{PairedBytes: asLong * random.Int64N(2)}, dir)
	if line.Base == nil {
		t.Logf("%s: hopeless", story)
		if len(line.Losses) == 0 || b.isHarmless(hit) || hit.Path != b.db() {
			t.Errorf("no base, with the losses %v", line.Losses)
		}
		return
	}
	o := outcomeOf(t, line, b.version)
	t.Logf("%s\n%s", story, o)
	if b.isUncovered(t, hit) {
		t.Log("exempt: no second copy")
		return
	}
	if difference := b.unreported(t, o, b.last, b.mayEndAt(hit)); difference != "" {
		t.Fatalf("not reported: %s", difference)
	}
	if len(o.Losses) > 0 && b.isHarmless(hit) {
		t.Fatal("a loss, though everything is still on disk")
	}
	const bootEvery, buildEvery = 33, 3
	isMended := o.Base.Tree == nil && o.Base.File != nil
	if number%bootEvery == 0 || isMended && number%buildEvery == 0 {
		s, _ := b.rebuild(t, len(o.Losses) > 0, dir)
		if s == nil {
			t.Fatal("recover refuses what the timeline allows")
		}
		if number%bootEvery == 0 {
			b.expectServed(t, s, o)
		}
	}
}
