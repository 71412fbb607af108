package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestEtcdVersionTakesAReleaseAsItIsPrinted(t *testing.T) {
	t.Parallel()
	dir := unpacked(t)
	for _, name := range []string{"3.5", "3.5.9", "v3.5.9", "V3.5.21-k3s1"} {
		execute(t, "recover", dir, "--dry-run", "--etcd-version", name).exits(exitDone).says("etcd 3.5")
	}
	for name, says := range map[string]string{"3": "such as 3.5", "1.34": "such as 3.5", "latest": "such as 3.5", "3.9": "not supported"} {
		execute(t, "doctor", dir, "--etcd-version", name).exits(exitFailed).says(says)
	}
}

func TestAFolderOfBackups(t *testing.T) {
	t.Parallel()
	s, folder := fixtures.NewServer(t, cluster.V35, "a"), t.TempDir()
	save := func(name string) { fixtures.CopyTo(t, s.Backup(), filepath.Join(folder, name)) }
	// Another cluster, with the same flags and so the same IDs, gets further than ours.
	s.Start()
	save("empty.db")
	for i := range 30 {
		s.Put("/theirs", strconv.Itoa(i))
	}
	save("theirs.db")
	s.Kill()
	fixtures.Check(t, os.RemoveAll(s.Dir))

	s.Start()
	var revision int64
	for _, name := range []string{"monday.db", "tuesday.db", "wednesday.db"} {
		s.Put("/"+name, "kept")
		s.Compact(s.Put("/day", "morning of "+name))
		revision = s.Put("/day", "evening of "+name)
		save(name)
	}
	fixtures.Check(t, exec.CommandContext(t.Context(), "gzip", filepath.Join(folder, "wednesday.db")).Run())
	s.Put("/day", "thursday")
	save("thursday.db")
	fixtures.LayoutOf(t, filepath.Join(folder, "thursday.db")).Record(t, "/day").Find(t, "thursday").Flip(t)
	s.Put("/day", "only in the WAL")
	want := s.Truth()
	s.Kill()
	fixtures.Check(t, os.WriteFile(filepath.Join(folder, "cron.log"), []byte("text"), 0o600))
	fixtures.Guard(t, folder)

	t.Run("the newest good one", func(t *testing.T) {
		picked := fmt.Sprintf("wednesday.db.gz (revision %d) is used, as the newest good backup", revision)
		execute(t, "get", folder, "/day").exits(exitDone).says("evening of wednesday", picked, "thursday.db (its content does not match its hash)", "another cluster")
		execute(t, "recover", folder, "--name", "a", "--dry-run").exits(exitDone).says(picked)
		execute(t, "export", folder, "--out", filepath.Join(t.TempDir(), "out")).exits(exitDone).says(picked)
	})
	t.Run("a point in time", func(t *testing.T) {
		morning := strconv.FormatInt(revision-4, 10)
		execute(t, "get", folder, "/day", "--rev", morning).exits(exitDone).says("morning of tuesday")
		out := filepath.Join(t.TempDir(), "out")
		execute(t, "export", folder, "--to-revision", morning, "--out", out).exits(exitDone).says("tuesday.db")
		execute(t, "get", out, "/day").exits(exitDone).says("morning of tuesday")
	})
	t.Run("none is good", func(t *testing.T) {
		bad := t.TempDir()
		fixtures.CopyTo(t, filepath.Join(folder, "empty.db"), filepath.Join(bad, "empty.db"))
		for _, args := range commandsOn(bad, filepath.Join(t.TempDir(), "out"))[1:] { // doctor lists them
			execute(t, args...).exits(exitFailed).says("no backup in", "holds no keys")
		}
	})

	// With its db gone, the member's IDs are all that is known, and the other cluster's fit.
	fixtures.Remove(t, fixtures.DB(s.Dir))
	damaged := s.Dir
	s.Dir = filepath.Join(t.TempDir(), "new")
	execute(t, "recover", folder, damaged, "--out", s.Dir).exits(exitDone).says("wednesday.db.gz")
	s.Start().Expect(want)
}
