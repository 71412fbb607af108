package recover_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// inOwnMounts reports whether this process has a mount namespace of its own. If
// not, it runs the test again in one that has, so no mount outlives the test.
func inOwnMounts(t *testing.T) bool {
	const variable = "RECOVER_TEST_MOUNTS"
	if os.Getenv(variable) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env, child.SysProcAttr = append(os.Environ(), variable+"=1"), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	output, err := child.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("mounting takes root")
	}
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func mount(t *testing.T, dir string, megabytes int) string {
	t.Helper()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", megabytes)))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// fill takes all the free space of a file system, and returns the file that has it.
func fill(t *testing.T, dir string) string {
	t.Helper()
	var stat unix.Statfs_t
	check(t, unix.Statfs(dir, &stat))
	file, err := os.Create(filepath.Join(dir, "filler"))
	check(t, err)
	check(t, errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, int64(stat.Bavail)*stat.Bsize), file.Close()))
	return file.Name()
}

func TestOnFileSystemsOfTheirOwn(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	a, want := crashed(t, cluster.V36)
	t.Run("the output may be a mount point", func(t *testing.T) {
		record, err := plan(t, options{}, a.Dir).Apply(t.Context(), mount(t, t.TempDir(), 140))
		check(t, err)
		serve(t, a, record).Expect(want)
	})
	t.Run("too little space is refused before any work", func(t *testing.T) {
		c, reached := atStep(1, diskFull)
		p, err := collect(t, c, a.Dir).Plan(t.Context(), options{})
		check(t, err)
		_, err = p.Apply(t.Context(), filepath.Join(mount(t, t.TempDir(), 8), "out"))
		if expectError(t, err, etcdrecover.ErrOutput, "free"); *reached {
			t.Error("it began to write")
		}
	})
	t.Run("the data dir and the WAL dir may be mount points", func(t *testing.T) {
		n := newNode(t, a, true)
		for _, dir := range []string{n.dir, n.walDir} {
			content := fixtures.Copy(t, dir)
			fixtures.CopyTo(t, content, mount(t, dir, 140))
		}
		n.job("reset").must(t)
		n.expectReset(want.Revision)
		n.job("undo").must(t)
		n.expectUndone()
	})
	t.Run("a member folder that is a mount point is refused", func(t *testing.T) {
		n := newNode(t, a, false)
		content := fixtures.Copy(t, n.path("member"))
		fixtures.CopyTo(t, content, mount(t, n.path("member"), 140))
		_, err := plan(t, options{}, n.dir).DataDir()
		expectError(t, err, etcdrecover.ErrOutput, "mount point", "Plan.Apply")
	})
	t.Run("a disk that fills up at any step", func(t *testing.T) {
		n := newNode(t, a, false)
		content := fixtures.Copy(t, n.dir)
		mount(t, n.dir, 132)
		for step, failures := 1, 0; ; step++ {
			fixtures.CopyTo(t, content, n.dir)
			var filler string
			c, reached := atStep(step, func(string) error { filler = fill(t, n.dir); return nil })
			_, err := n.job("reset").run(t.Context(), c)
			if !*reached {
				if check(t, err); failures < 5 {
					t.Errorf("the full disk stopped only %d runs", failures)
				}
				return
			}
			if check(t, os.Remove(filler)); err != nil {
				failures++
				expectError(t, err, syscall.ENOSPC)
				n.expectRerunFinishes(n.job("reset"), want.Revision)
			}
			n.expectReset(want.Revision)
			for _, name := range []string{"member", "member.before-1", firstRecord} {
				check(t, os.RemoveAll(n.path(name)))
			}
		}
	})
	t.Run("full scratch space is an error and no panic", func(t *testing.T) {
		scratch := mount(t, t.TempDir(), 1)
		fill(t, scratch)
		_, err := job{Verb: "out", Dir: a.Dir, Out: t.TempDir()}.run(t.Context(), config{TmpDir: scratch})
		expectError(t, err, syscall.ENOSPC, "scratch data")
		expectNames(t, scratch, "filler")
	})
}

func bind(t *testing.T, from, to string) string {
	t.Helper()
	check(t, unix.Mount(from, to, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(t, unix.Unmount(to, unix.MNT_DETACH)) })
	return to
}

func TestBindMountsFromTheSameFileSystemAreSeen(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	t.Run("as a way into the source", func(t *testing.T) {
		dir := forged(t)
		check(t, os.Mkdir(filepath.Join(dir, "spare"), 0o700))
		for _, part := range []string{"..", ".", "member/snap", "spare"} {
			out := filepath.Join(bind(t, filepath.Join(dir, part), t.TempDir()), "new")
			if part == ".." {
				check(t, etcdrecover.CheckOutput(out, []string{dir}))
				out = filepath.Join(filepath.Dir(out), filepath.Base(dir), "new")
			}
			expectError(t, etcdrecover.CheckOutput(out, []string{dir}), etcdrecover.ErrOutput, "inside the source")
			_, err := collect(t, config{}, dir).Export(t.Context(), out, options{})
			expectError(t, err, etcdrecover.ErrOutput, "inside the source")
		}
	})
	t.Run("on the wal folder", func(t *testing.T) {
		dir := forged(t)
		walDir := filepath.Join(dir, "member", "wal")
		bind(t, fixtures.Copy(t, walDir), walDir)
		_, err := plan(t, options{}, dir).DataDir()
		expectError(t, err, etcdrecover.ErrOutput, "wal is a mount point")
	})
}
