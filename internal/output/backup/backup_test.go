package backup_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/output/backup"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/wal"
)

var check = fixtures.Check

// A pass mostly waits for its next poll, so more tests run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

// everyPass makes any chunk call for a base.
const everyPass = 1

func optionsFor(t *testing.T, dir, folder string) backup.Options {
	member, err := backup.FindMember(t.Context(), dir, "", "")
	check(t, err)
	destination, err := backup.OpenFolder(folder, member)
	check(t, err)
	return backup.Options{Member: member, Destination: destination, Interval: time.Second, Log: slog.New(slog.DiscardHandler), Status: &backup.Status{}}
}

// pass backs up a dir once. change may be nil.
func pass(t *testing.T, dir, folder string, change func(*backup.Options)) {
	t.Helper()
	o := optionsFor(t, dir, folder)
	if change != nil {
		change(&o)
	}
	check(t, backup.Run(t.Context(), o))
}

func withBase(o *backup.Options) { o.MostLog = everyPass }

func expiresAll(o *backup.Options) { o.MostLog, o.Retain = everyPass, time.Nanosecond }

func plan(t *testing.T, config etcdrecover.Config, sources ...string) (*etcdrecover.Plan, error) {
	e, err := etcdrecover.Collect(t.Context(), sources, config)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { check(t, e.Close()) })
	p, err := e.Plan(t.Context(), config.Options)
	if err != nil {
		return nil, err
	}
	return p, p.Refusal()
}

func expectRevision(t *testing.T, want int64, options etcdrecover.Options, sources ...string) {
	t.Helper()
	if p, err := plan(t, etcdrecover.Config{Options: options}, sources...); err != nil || p.Revision != want {
		t.Fatalf("got %+v (%v), want revision %d", p, err, want)
	}
}

func basesIn(t *testing.T, folder string) (revisions []int64) {
	histories, err := repository.List(os.DirFS(folder))
	check(t, err)
	for _, h := range histories {
		for _, b := range h.Bases() {
			revisions = append(revisions, b.Revision)
		}
	}
	return revisions
}

func files(t *testing.T, folder, pattern string) []string {
	found, err := filepath.Glob(filepath.Join(folder, pattern))
	check(t, err)
	return found
}

// dying is a destination whose writer is killed after so many changes.
type dying struct {
	backup.Destination
	left atomic.Int64
}

var errKilled = errors.New("killed")

func (d *dying) Put(ctx context.Context, path string, write func(io.Writer) error) error {
	if d.left.Add(-1) < 0 {
		return errKilled
	}
	return d.Destination.Put(ctx, path, write)
}

func (d *dying) Remove(ctx context.Context, path string) error {
	if d.left.Add(-1) < 0 {
		return errKilled
	}
	return d.Destination.Remove(ctx, path)
}

func TestAKillAtEveryStepLosesNothing(t *testing.T) {
	t.Parallel()
	c, before := forge.New(t, cluster.V36, 1), t.TempDir()
	var dir string
	for _, change := range []func(*backup.Options){nil, withBase, nil} {
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{}), before, change)
	}
	c.PutMany("/keys/", 10)
	dir = c.Dir(forge.Files{})
	for steps := int64(0); ; steps++ {
		folder := fixtures.Copy(t, before)
		o := optionsFor(t, dir, folder)
		destination := &dying{Destination: o.Destination}
		destination.left.Store(steps)
		o.Destination = destination
		expiresAll(&o)
		err := backup.Run(t.Context(), o)
		if err != nil && !errors.Is(err, errKilled) {
			t.Fatal(err)
		}
		expectRevision(t, 31+10*min(steps, 1), etcdrecover.Options{}, folder)
		for _, revision := range basesIn(t, folder) { // each base that is left has its log
			if revision < 31 {
				expectRevision(t, revision+1, etcdrecover.Options{ToRevision: revision + 1}, folder)
			}
		}
		pass(t, dir, folder, expiresAll)
		expectRevision(t, 41, etcdrecover.Options{}, folder)
		if got := basesIn(t, folder); !slices.Equal(got, []int64{41}) {
			t.Fatalf("after %d steps and another pass, the bases are at %v", steps, got)
		}
		if err == nil {
			if steps < 6 {
				t.Fatalf("a whole pass takes only %d steps", steps)
			}
			return
		}
	}
}

func TestRetentionKeepsWhatTheCutoffNeeds(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 3), t.TempDir()
	other := forge.New(t, cluster.V36, 1)
	other.ID++
	other.PutMany("/other/", 98)
	pass(t, other.Dir(forge.Files{}), folder, nil)
	c.PutMany("/keys/", 5)
	pass(t, c.Dir(forge.Files{Member: 1}), folder, nil) // a member that has since been replaced
	var cutoff time.Time
	for n := range 4 {
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{}), folder, withBase)
		if n == 1 {
			cutoff = time.Now()
			time.Sleep(3 * time.Second) // the next pass may take a while to begin
		}
	}
	dir := c.Dir(forge.Files{})
	pass(t, dir, folder, func(o *backup.Options) { o.Retain = time.Since(cutoff) })
	if got, want := basesIn(t, folder), []int64{99, 26, 36, 46}; !slices.Equal(got, want) {
		t.Errorf("the bases are at %v, want %v", got, want)
	}
	if members := files(t, folder, "history-0002-*/*"); len(members) != 1 {
		t.Errorf("the members' folders are %q", members)
	}
	expectRevision(t, 27, etcdrecover.Options{ToRevision: 27}, folder)
}

func TestOnlyTheDBShowsTheLastEntryCommitted(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V35, 3), t.TempDir()
	first := c.Put("/a", "1")
	pass(t, c.Dir(forge.Files{}), folder, nil)
	last := c.Put("/b", "2")
	for i, applied := range []uint64{first, last} {
		dir := c.Dir(forge.Files{Applied: applied})
		fixtures.LastRecord(t, dir, func(r fixtures.LogRecord) bool { return r.Type == wal.StateRecord }).Zero(t)
		fixtures.Guard(t, dir)
		pass(t, dir, folder, nil)
		expectRevision(t, int64(2+i), etcdrecover.Options{}, folder)
	}
}

func TestADamagedDBIsNotStoredAndItsLogIs(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	c.PutMany("/keys/", 50)
	pass(t, c.Dir(forge.Files{}), folder, nil)
	c.PutMany("/more/", 50)
	dir := c.Dir(forge.Files{})
	fixtures.LayoutOf(t, fixtures.DB(dir)).Record(t, "/keys/020").Leaf.Zero(t)
	o := optionsFor(t, dir, folder)
	withBase(&o)
	if err := backup.Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), "the db is damaged") {
		t.Errorf("the pass gives %v", err)
	}
	expectRevision(t, 101, etcdrecover.Options{}, folder)
	expectRevision(t, 101, etcdrecover.Options{}, dir, folder)
}

// onLine is a log that calls a function for each line.
type onLine func(line string)

func (f onLine) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

// etcdutl's restore lowers the db's index after it has written the WAL.
func TestADBThatGoesBackAtTheStartLeavesNoGap(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	early := c.Put("/a", "1")
	c.PutMany("/later/", 10)
	dir, lowered := c.Dir(forge.Files{}), fixtures.DB(c.Dir(forge.Files{Applied: early}))
	lower := sync.OnceFunc(func() { check(t, os.Rename(lowered, fixtures.DB(dir))) })
	pass(t, dir, folder, func(o *backup.Options) {
		o.Log = slog.New(slog.NewTextHandler(onLine(func(line string) {
			if strings.Contains(line, "following") {
				lower()
			}
		}), nil))
	})
	expectRevision(t, 12, etcdrecover.Options{}, folder)
}

func TestDamageInTheWALBecomesAGap(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	c.PutMany("/keys/", 10)
	pass(t, c.Dir(forge.Files{}), folder, nil)
	c.PutMany("/more/", 10)
	dir := c.Dir(forge.Files{})
	fixtures.EntryWith(t, dir, "/more/004").Middle(16).Garble(t)
	pass(t, dir, folder, nil)
	expectRevision(t, 21, etcdrecover.Options{}, folder)
	if histories := files(t, folder, "history-*"); len(histories) != 1 {
		t.Errorf("the histories are %q", histories)
	}
}

func TestMembersFillEachOthersHoles(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 3), t.TempDir()
	for range 4 {
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{Member: 0}), folder, nil)
		c.Put("/between", "")
		pass(t, c.Dir(forge.Files{Member: 1}), folder, nil)
	}
	chunksOf := func(n int) []string {
		return files(t, folder, fmt.Sprintf("*/%016x/*/*.log", uint64(forge.MemberID(n))))
	}
	fixtures.Whole(t, chunksOf(1)[0]).Middle(1).Flip(t)
	fixtures.Remove(t, chunksOf(0)[2])
	expectRevision(t, 45, etcdrecover.Options{}, folder)
	for name, want := range map[string]cluster.ID{"": forge.MemberID(1), "c": forge.MemberID(2)} {
		if p, err := plan(t, etcdrecover.Config{Options: etcdrecover.Options{Name: name}}, folder); err != nil || p.Member.ID != want {
			t.Errorf("with the name %q, got %+v (%v)", name, p, err)
		}
	}
	fixtures.Remove(t, chunksOf(0)[0])
	var refusal *etcdrecover.LossError
	if _, err := plan(t, etcdrecover.Config{}, folder); !errors.As(err, &refusal) || refusal.Losses[0].Code != etcdrecover.LossEntriesLost {
		t.Errorf("a hole in both gives %v", err)
	}
}

// spied calls a function before each object is fetched.
type spied struct {
	fs.ReadDirFS
	mu     sync.Mutex
	onOpen func(name string)
}

func spy(folder string, onOpen func(name string)) func(context.Context, string) (fs.FS, error) {
	store := &spied{ReadDirFS: os.DirFS(folder).(fs.ReadDirFS), onOpen: onOpen}
	return func(context.Context, string) (fs.FS, error) { return store, nil }
}

func (s *spied) Open(name string) (fs.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onOpen(name)
	return s.ReadDirFS.Open(name)
}

// badDisk cannot read the files with some suffixes.
type badDisk struct {
	fs.ReadDirFS
	suffixes []string
}

type badFile struct{ fs.File }

func (badFile) Read([]byte) (int, error) { return 0, syscall.EIO }

func (d badDisk) Open(name string) (fs.File, error) {
	file, err := d.ReadDirFS.Open(name)
	if slices.ContainsFunc(d.suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
		return badFile{file}, err
	}
	return file, err
}

func TestAnObjectThatCannotBeReadIsPassedOver(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 3), t.TempDir()
	for range 2 {
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{Member: 0}), folder, nil)
		pass(t, c.Dir(forge.Files{Member: 1}), folder, nil)
	}
	disk := badDisk{ReadDirFS: os.DirFS(folder).(fs.ReadDirFS)}
	for _, path := range []string{files(t, folder, "*/*/*.base")[1], files(t, folder, "*/*/*/*.log")[0]} {
		disk.suffixes = append(disk.suffixes, strings.TrimPrefix(path, folder+"/"))
	}
	config := etcdrecover.Config{OpenURL: func(context.Context, string) (fs.FS, error) { return disk, nil }}
	if p, err := plan(t, config, "test://repository"); err != nil || p.Revision != 21 || !strings.Contains(p.Warnings[0], ".log") {
		t.Errorf("got %+v (%v)", p, err)
	}
}

// At each fetch in turn, a pass stores a new base and removes all that was there.
func TestAReaderOutlivesRetention(t *testing.T) {
	t.Parallel()
	c, before := forge.New(t, cluster.V36, 1), t.TempDir()
	for range 2 {
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{}), before, nil)
	}
	c.PutMany("/keys/", 10)
	after := fixtures.Copy(t, before)
	pass(t, c.Dir(forge.Files{}), after, expiresAll)
	expiringAt := func(fetch int) func(context.Context, string) (fs.FS, error) {
		folder := fixtures.Copy(t, before)
		return spy(folder, func(string) {
			if fetch--; fetch == 0 {
				fixtures.Remove(t, folder)
				fixtures.CopyTo(t, after, folder)
			}
		})
	}
	for fetch := 1; fetch <= 2; fetch++ {
		if p, err := plan(t, etcdrecover.Config{OpenURL: expiringAt(fetch)}, "test://repository"); err != nil || p.Revision != 31 {
			t.Errorf("with retention at fetch %d, got %+v (%v)", fetch, p, err)
		}
		at := source.Source{Kind: source.Repository, Location: "test://repository"}
		r, err := repository.Open(t.Context(), at, repository.Access{OpenURL: expiringAt(fetch)}, &scratch.Space{})
		check(t, err)
		if audit, err := r.Audit(t.Context()); err != nil || len(audit.Damaged)+len(audit.Missing) > 0 {
			t.Errorf("with retention at fetch %d, the audit gives %+v (%v)", fetch, audit, err)
		}
	}
}

// store adds a chunk with a dir's entries after an index, as if it had been seen at a time.
func store(t *testing.T, folder, dir string, after uint64, seen repo.Time) {
	o := optionsFor(t, dir, folder)
	histories, err := repository.List(o.Destination)
	check(t, err)
	follower, err := live.Follow(o.Member, 0, time.Time{})
	check(t, err)
	defer follower.Close()
	news, err := follower.Poll(t.Context())
	check(t, err)
	entries := slices.DeleteFunc(news.Entries, func(e repo.Entry) bool { return e.Index <= after })
	for i := range entries {
		entries[i].After, entries[i].By = seen-100, seen
	}
	last := live.AsWAL(&entries[len(entries)-1])
	chunk := repo.Chunk{Owner: histories[0].Members[0].Owner, Kind: repo.Continues, First: after + 1, Last: last.Index, Mark: live.MarkOf(last), After: seen - 100, By: seen}
	check(t, o.Destination.Put(t.Context(), chunk.Path(), func(to io.Writer) error {
		return new(repo.Writer).Write(to, chunk.Path(), func(content io.Writer) error { return repo.WriteEntries(content, entries) })
	}))
}

func TestATimeThatTheClockShowedTwiceNeedsConsent(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	c.Put("/a", "")
	pass(t, c.Dir(forge.Files{}), folder, nil)
	start := time.Now()
	at := func(minutes int) time.Time { return start.Add(time.Duration(minutes) * time.Minute) }
	for _, minutes := range []int{10, 30, 50, 20, 40, 60, 70} { // revisions 3 to 9
		index := c.Put("/a", "")
		store(t, folder, c.Dir(forge.Files{}), index-1, repo.TimeOf(at(minutes)))
	}
	expectRevision(t, 3, etcdrecover.Options{ToTime: at(15)}, folder)
	expectRevision(t, 8, etcdrecover.Options{ToTime: at(65)}, folder)
	twice := etcdrecover.Options{ToTime: at(35)}
	if _, err := plan(t, etcdrecover.Config{Options: twice}, folder); !errors.As(err, new(*etcdrecover.LossError)) {
		t.Errorf("got %v", err)
	}
	twice.AcceptLosses = []string{etcdrecover.LossTimeUnwatched}
	expectRevision(t, 4, twice, folder)
}

func TestALostChunkOfTheLastSecondNeedsConsent(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	c.Put("/a", "")
	pass(t, c.Dir(forge.Files{}), folder, nil)
	start := repo.TimeOf(time.Now())
	for _, seen := range []repo.Time{start + 1000, start + 1200, start + 5000} {
		index := c.Put("/a", "")
		store(t, folder, c.Dir(forge.Files{}), index-1, seen)
	}
	fixtures.Remove(t, files(t, folder, "*/*/*/*.log")[1])
	config := etcdrecover.Config{Options: etcdrecover.Options{ToTime: (start + 1500).Time()}}
	if _, err := plan(t, config, folder); !errors.As(err, new(*etcdrecover.LossError)) {
		t.Errorf("got %v", err)
	}
}

func TestAMemberThatIsNewToItGoesOnWhereAnotherStopped(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 3), t.TempDir()
	for member := range 2 {
		c.PutMany("/keys/", 10)
		c.Compact(c.Revision())
		pass(t, c.Dir(forge.Files{Member: member}), folder, nil)
	}
	expectRevision(t, 15, etcdrecover.Options{ToRevision: 15}, folder)
}

func TestARevisionInAGapComesFromTheNextBase(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	c.PutMany("/keys/", 10)
	pass(t, c.Dir(forge.Files{}), folder, nil)
	purged := c.PutMany("/keys/", 10)
	c.PutMany("/keys/", 10)
	pass(t, c.Dir(forge.Files{Snapshot: purged}), folder, nil)
	expectRevision(t, 15, etcdrecover.Options{ToRevision: 15}, folder)
}

func TestOnlyWhatAQuestionNeedsIsFetched(t *testing.T) {
	t.Parallel()
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	for n := range 9 { // the bases are at revisions 11, 41 and 71
		c.PutMany("/keys/", 10)
		pass(t, c.Dir(forge.Files{}), folder, func(o *backup.Options) {
			if n%3 == 0 {
				withBase(o)
			}
		})
	}
	for revision, want := range map[int64]string{0: ".base.log.log", 45: ".base.log.log.log"} {
		var got string
		config := etcdrecover.Config{OpenURL: spy(folder, func(name string) { got += filepath.Ext(name) })}
		config.Options.ToRevision = revision
		_, err := plan(t, config, "test://repository")
		if err != nil || got != want {
			t.Errorf("for revision %d, it fetches %s (%v), want %s", revision, got, err, want)
		}
	}
}

var makesSample = flag.Bool("make-sample", false, "write the sample of a new format; one that is released is never written again")

// The sample has a plain base and then an encrypted one, each with chunks after it.
func TestTheSampleOfFormat1(t *testing.T) {
	t.Parallel()
	const folder, keyFile = "testdata/format-1", "testdata/format-1-throw-away-key.txt"
	if *makesSample {
		makeSample(t, folder, keyFile)
	}
	identity, err := age.ParseX25519Identity(strings.TrimSpace(string(fixtures.Read(t, keyFile))))
	check(t, err)
	config := etcdrecover.Config{Decrypt: func(sealed io.Reader) (io.Reader, error) { return age.Decrypt(sealed, identity) }}
	histories, err := repository.List(os.DirFS(folder))
	check(t, err)
	for want, options := range map[int64]etcdrecover.Options{
		5: {}, 3: {ToRevision: 3}, 2: {ToTime: histories[0].Bases()[0].Taken.Time()},
	} {
		config.Options = options
		if p, err := plan(t, config, folder); err != nil || p.Revision != want || p.Leases != int(want/4) || p.Member.Name != "a" {
			t.Errorf("got %+v (%v), want revision %d", p, err, want)
		}
	}
}

func makeSample(t *testing.T, folder, keyFile string) {
	identity, err := age.GenerateX25519Identity() //nolint:staticcheck // the other tests have post-quantum keys
	check(t, err)
	check(t, os.MkdirAll(folder, 0o700))
	check(t, os.WriteFile(keyFile, []byte(identity.String()+"\n"), 0o600))
	encrypt := func(to io.Writer) (io.WriteCloser, error) { return age.Encrypt(to, identity.Recipient()) }
	s := fixtures.Start(t, cluster.V36)
	for n := range 4 {
		if n == 2 {
			s.Grant()
		}
		s.Put("/sample", fmt.Sprint(n))
		s.Truth() // it commits the db
		pass(t, s.Dir, folder, func(o *backup.Options) {
			if n >= 2 {
				o.Encrypt = encrypt
			}
			if n == 2 {
				withBase(o)
			}
		})
	}
}
