package carve_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/internal/input/carve"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// largeValues is a packed scene with values that fill whole blocks.
const largeValues = 0

func padded(files ...[]byte) (disk []byte) {
	for _, file := range files {
		disk = append(disk, file...)
		disk = append(disk, make([]byte, -len(disk)&(blockSize-1))...)
	}
	return disk
}

func inOrder(files map[string][]byte) (all [][]byte) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		all = append(all, files[name])
	}
	return all
}

func lastDir(t *testing.T, seed uint64, segments int) (*scene.Scene, *scene.Dir) {
	s := scene.Load(t, seed)
	return s, s.DirAt(s.Members[0], len(s.Moments)-1, segments)
}

// expectSameTree compares the pages of a commit with those of the first carved db.
func expectSameTree(t *testing.T, folder string, found carve.Dir, want []byte) {
	t.Helper()
	got := fixtures.Read(t, fixtures.DB(filepath.Join(folder, found.Name)))
	tree := scene.ReadTree(want)
	for _, n := range slices.Concat(tree.Metadata, tree.Branches, tree.Leaves) {
		from, to := n*scene.BlockSize, (n+1)*scene.BlockSize
		if to > len(got) || !bytes.Equal(got[from:to], want[from:to]) {
			t.Fatalf("page %d differs; %s", n, summary(found.Record))
		}
	}
}

func carvedLog(t *testing.T, folder string, found carve.Dir) (segments [][]byte) {
	for _, path := range fixtures.Segments(filepath.Join(folder, found.Name)) {
		segments = append(segments, fixtures.Read(t, path))
	}
	return segments
}

func expectSameLog(t *testing.T, got [][]byte, want []scene.Segment) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a []byte, b scene.Segment) bool { return bytes.Equal(a, b.Data) }) {
		t.Errorf("got %d segments, want %d with the same bytes", len(got), len(want))
	}
}

func doubtfulKeys(r carve.Record) (keys []string) {
	for _, doubt := range r.DBs[0].Doubts {
		keys = append(keys, doubt.Keys...)
	}
	return keys
}

func TestPurgedSegmentsAndBackupsAreKept(t *testing.T) {
	t.Parallel()
	s, dir := lastDir(t, largeValues, scene.AllSegments)
	backup := dir.Member.BackupAt(s.Aged)
	folder, result, err := carveBytes(t, padded(slices.Concat([][]byte{backup}, inOrder(dir.WAL), [][]byte{dir.DB}, inOrder(dir.Snaps))...))
	fixtures.Check(t, err)
	found := result.Dirs[0]
	if len(result.Dirs) != 1 || len(found.Record.DBs) != 2 || len(found.Record.DBs[0].Doubts) > 0 {
		t.Fatalf("got %d dirs, the first with %s", len(result.Dirs), summary(found.Record))
	}
	expectSameTree(t, folder, found, dir.DB)
	expectSameLog(t, carvedLog(t, folder, found), dir.Log)
	if kept := found.Record.DBs[1]; kept.Index != scene.ReadTree(backup).Index || kept.LostPages > 0 {
		t.Errorf("the backup is kept as %+v", kept)
	}
	if snaps := fixtures.Snaps(filepath.Join(folder, found.Name)); len(snaps) != min(len(dir.Snaps), 5) {
		t.Errorf("got %d of %d .snap files", len(snaps), len(dir.Snaps))
	}
}

func TestOverwrittenMiddleOfAValueIsInDoubt(t *testing.T) {
	t.Parallel()
	_, dir := lastDir(t, largeValues, 1)
	for _, e := range scene.ReadTree(dir.DB).Buckets["key"] {
		block := (e.Offset + len(e.Key) + 200 + blockSize) / blockSize * blockSize
		if block+blockSize+8 > e.Offset+len(e.Key)+len(e.Value) {
			continue
		}
		change, _ := e.Change()
		copy(dir.DB[block:], bytes.Repeat([]byte("text"), blockSize/4))
		_, result, err := carveBytes(t, padded(append(inOrder(dir.WAL), dir.DB)...))
		fixtures.Check(t, err)
		if !slices.Contains(doubtfulKeys(result.Dirs[0].Record), change.Key) {
			t.Errorf("%s is not named: %s", change.Key, summary(result.Dirs[0].Record))
		}
		return
	}
	t.Fatal("the scene has no value that fills a block")
}

// A new file system at another offset zeroes a block that straddles two pages.
func TestZeroedEndOfAPageIsInDoubt(t *testing.T) {
	t.Parallel()
	const sectorSize = 512
	c := forge.New(t, cluster.V36, 1)
	c.Put("/large", strings.Repeat("x", 3000))
	dbFile, _ := writtenBlocks(t, c.Dir(forge.Files{}))
	cut := bytes.LastIndex(dbFile, []byte("xxxx")) / sectorSize * sectorSize
	nextPage := cut/blockSize*blockSize + blockSize
	clear(dbFile[cut:nextPage])
	// The page ends an extent, so the rest of the zeros hit nothing that the tree would miss.
	_, result, err := carveBytes(t, slices.Concat(dbFile[:nextPage], make([]byte, blockSize), dbFile[nextPage:]))
	fixtures.Check(t, err)
	if record := result.Dirs[0].Record; !slices.Contains(keysInDoubt(record.DBs[0], []carve.DoubtKind{carve.UncheckedValues}), "/large") {
		t.Errorf("the value is not named: %s", summary(record))
	}
}

func TestKeysWithNoRootAndNoLogAreKept(t *testing.T) {
	t.Parallel()
	c := forge.New(t, cluster.V36, 1)
	c.PutMany("/key/", 100)
	dbFile, _ := writtenBlocks(t, c.Dir(forge.Files{}))
	root := scene.ReadTree(dbFile).Metadata[0]
	clear(dbFile[root*blockSize:][:blockSize])
	clear(dbFile[:2*blockSize])
	folder, result, err := carveBytes(t, dbFile)
	fixtures.Check(t, err)
	got := fixtures.Read(t, fixtures.DB(filepath.Join(folder, result.Dirs[0].Name)))
	if count := bytes.Count(got, []byte("value of /key/")); count != 100 || result.Dirs[0].Record.OpenEnd == "" {
		t.Errorf("got %d of 100 values: %s", count, summary(result.Dirs[0].Record))
	}
}

// Only an older commit in the same file ties the db to the log.
func TestDBThatIsAheadOfEveryLoggedPutIsKept(t *testing.T) {
	t.Parallel()
	c := forge.New(t, cluster.V36, 1)
	logged := c.Index()
	c.Put("/large", strings.Repeat("x", 3*blockSize))
	dbFile, log := writtenBlocks(t, c.Dir(forge.Files{CommitEvery: logged}))
	_, result, err := carveBytes(t, padded(log[:blockSize], []byte("another file"), dbFile))
	fixtures.Check(t, err)
	if record := result.Dirs[0].Record; len(result.Dirs) != 1 || record.DBs[0].Index != c.Index() || record.OpenEnd == "" {
		t.Errorf("got %d dirs, the first with %s", len(result.Dirs), summary(record))
	}
}

func TestEndOfTheLogIsProvedOnlyByUnusedSpace(t *testing.T) {
	t.Parallel()
	_, dir := lastDir(t, largeValues, 4)
	segments := inOrder(dir.WAL)
	last := dir.Log[len(dir.Log)-1].Data
	lastBlock := (len(last) - 1) / blockSize * blockSize
	for name, c := range map[string]struct {
		last   []byte
		isOpen bool
	}{
		"whole":       {last, len(last)%blockSize == 0},
		"discarded":   {append(slices.Clone(last[:lastBlock]), make([]byte, blockSize)...), true},
		"overwritten": {append(slices.Clone(last[:lastBlock]), bytes.Repeat([]byte("x"), blockSize)...), true},
	} {
		segments[len(segments)-1] = c.last
		_, result, err := carveBytes(t, padded(append(segments, dir.DB)...))
		fixtures.Check(t, err)
		if record := result.Dirs[0].Record; (record.OpenEnd != "") != c.isOpen {
			t.Errorf("%s: %s", name, summary(record))
		}
	}
}

// A copy-on-write file system puts each write in a new place, and keeps the old ones.
func TestCopyOnWriteGivesTheNewestOfEachBlock(t *testing.T) {
	t.Parallel()
	s, dir := lastDir(t, largeValues, 2)
	var disk []byte
	for moment := range s.Moments {
		for _, writes := range dir.Member.Blocks {
			if i, found := slices.BinarySearchFunc(writes, moment, func(w scene.Write, m int) int { return cmp.Compare(w.Moment, m) }); found {
				disk = append(disk, writes[i].Data...)
			}
		}
	}
	for _, segment := range dir.Log {
		for _, f := range segment.Frames[1:] {
			disk = append(disk, padded(segment.Data[f.Start/blockSize*blockSize:f.End])...)
		}
	}
	folder, result, err := carveBytes(t, disk)
	fixtures.Check(t, err)
	found := result.Dirs[0]
	expectSameLog(t, carvedLog(t, folder, found), dir.Log)
	expectSameTree(t, folder, found, dir.DB)
	if found.Record.OpenEnd == "" {
		t.Error("the end counts as proved, though a newer last block may be overwritten")
	}
}

// restartedDisk has a new dir with the same IDs, whose files begin in the very blocks of the old ones.
func restartedDisk(t *testing.T) []byte {
	server := fixtures.NewServer(t, cluster.V36, "a")
	live := func(value string, puts int) (db, log []byte) {
		server.Start()
		for i := range puts {
			server.Put("/key/"+strings.Repeat("k", i%7), strings.Repeat(value, 300+i))
		}
		server.Stop()
		defer fixtures.Remove(t, server.Dir)
		trimmed := func(path string) []byte { return padded(bytes.TrimRight(fixtures.Read(t, path), "\x00")) }
		return trimmed(fixtures.DB(server.Dir)), trimmed(fixtures.Segments(server.Dir)[0])
	}
	oldDB, oldLog := live("old", 150)
	newDB, newLog := live("new", 12)
	copy(oldDB, newDB)
	copy(oldLog, newLog)
	return padded(oldLog, oldDB)
}

// The sample is one from restartedDisk in which a page of the new db fits the old tree.
func TestRestartedMemberIsKeptApart(t *testing.T) {
	t.Parallel()
	unpacker, err := gzip.NewReader(bytes.NewReader(fixtures.Read(t, "testdata/restarted.img.gz")))
	fixtures.Check(t, err)
	disk, err := io.ReadAll(unpacker)
	fixtures.Check(t, err)
	expectRestartKeptApart(t, disk)
}

func TestSweepOfRealRestarts(t *testing.T) {
	t.Parallel()
	const trialsPerStaging = 8 // one takes seconds
	for number := range trials(0) / trialsPerStaging {
		t.Run(strconv.Itoa(number), func(t *testing.T) { expectRestartKeptApart(t, restartedDisk(t)) })
	}
}

func expectRestartKeptApart(t *testing.T, disk []byte) {
	folder, result, err := carveBytes(t, disk)
	fixtures.Check(t, err)
	if len(result.Dirs) != 2 || result.Dirs[0].ClusterID != result.Dirs[1].ClusterID || !result.Dirs[0].IDsInferred {
		t.Fatalf("got %+v", result.Dirs)
	}
	for i, values := range [][2]string{{"oldold", "newnew"}, {"newnew", "oldold"}} {
		found := result.Dirs[i]
		for _, file := range append(carvedLog(t, folder, found), fixtures.Read(t, fixtures.DB(filepath.Join(folder, found.Name)))) {
			if !bytes.Contains(file, []byte(values[0])) || bytes.Contains(file, []byte(values[1])) {
				t.Errorf("a file of dir %d lacks %q or has %q: %s", i, values[0], values[1], summary(found.Record))
			}
		}
	}
}

func TestOtherPageSize(t *testing.T) {
	t.Parallel()
	_, dir := lastDir(t, largeValues, 4)
	path := filepath.Join(t.TempDir(), "dir")
	fixtures.Check(t, dir.Save(path))
	fixtures.Repage(t, fixtures.DB(path), 16<<10)
	folder, result, err := carveBytes(t, padded(append(inOrder(dir.WAL), fixtures.Read(t, fixtures.DB(path)))...))
	fixtures.Check(t, err)
	got, want := fixtures.LayoutOf(t, fixtures.DB(filepath.Join(folder, result.Dirs[0].Name))), fixtures.LayoutOf(t, fixtures.DB(path))
	if !slices.EqualFunc(got.Records, want.Records, func(a, b fixtures.DBRecord) bool { return a.Revision == b.Revision && a.Value == b.Value }) {
		t.Errorf("got %d records, want %d", len(got.Records), len(want.Records))
	}
}

func TestUnreadableSectorCostsOnlyItsPage(t *testing.T) {
	t.Parallel()
	_, dir := lastDir(t, largeValues, 4)
	disk := padded(append([][]byte{dir.DB}, inOrder(dir.WAL)...)...)
	bad := int64(scene.ReadTree(dir.DB).Leaves[0] * scene.BlockSize)
	m := image.New("disk", fixtures.BadSector{ReaderAt: bytes.NewReader(disk), Offset: bad}, int64(len(disk)))
	folder := t.TempDir()
	result, err := carve.Write(t.Context(), m, folder, &scratch.Space{})
	fixtures.Check(t, err)
	if want := []image.Range{{Offset: bad, Length: blockSize}}; !slices.Equal(result.Unreadable, want) || result.Dirs[0].Record.DBs[0].LostPages != 1 {
		t.Errorf("unreadable are %v; %s", result.Unreadable, summary(result.Dirs[0].Record))
	}
	expectSameLog(t, carvedLog(t, folder, result.Dirs[0]), dir.Log)
}

func TestNothingFoundSaysWhy(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for want, disk := range map[string][]byte{
		"only zeros":                       make([]byte, 1<<20),
		"50% of it is zeros":               padded(noise, make([]byte, len(noise))),
		"probably encrypted":               noise,
		"volume (LUKS) at offset 4096. Op": padded([]byte{1}, []byte("LUKS\xba\xbe\x00\x02"), noise),
	} {
		if _, _, err := carveBytes(t, disk); !errors.Is(err, carve.ErrNothingFound) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestInterruptedScanStops(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := carve.Write(ctx, image.New("disk", bytes.NewReader(nil), 1<<50), t.TempDir(), &scratch.Space{})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
