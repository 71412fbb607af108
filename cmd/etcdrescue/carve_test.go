package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

// imageOf lays a data dir's files into an image, from an odd sector on.
func imageOf(t *testing.T, dir string) string {
	const blockSize = 4096
	content := make([]byte, 63*512)
	for _, path := range append(append(fixtures.Segments(dir), fixtures.Snaps(dir)...), fixtures.DB(dir)) {
		file := bytes.TrimRight(fixtures.Read(t, path), "\x00")
		content = append(content, file...)
		content = append(content, make([]byte, blockSize+-len(file)&(blockSize-1))...)
	}
	path := filepath.Join(t.TempDir(), "disk image.img")
	fixtures.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

type carvedDirs struct {
	Dirs []struct {
		Path, Completeness string
		Revision           int64
		Keys               int
	}
}

// stageForCarving returns a killed server, and what it held.
func stageForCarving(t *testing.T, server *fixtures.Server) fixtures.Truth {
	server.Start()
	workload := fixtures.NewWorkload(7)
	workload.ValueSize = 6000
	workload.Run(server, 120)
	truth := server.Truth()
	server.Kill()
	return truth
}

func TestCarveLeadsToACommandThatBringsTheClusterBack(t *testing.T) {
	t.Parallel()
	server := fixtures.NewServer(t, cluster.V36, "a")
	truth := stageForCarving(t, server)
	disk := imageOf(t, server.Dir)
	before := fixtures.Fingerprint(t, disk)
	out := filepath.Join(filepath.Dir(disk), "found here") + "/"

	shown := execute(t, "carve", disk, "--out", out).exits(exitDone).says("Found 1 data dir", "CLUSTER")
	lines := strings.Split(strings.TrimSpace(shown.stdout), "\n")
	next, err := shellquote.Split(lines[len(lines)-1])
	fixtures.Check(t, err)
	// One WAL in 512 ends exactly with a block, and then its end is not proved.
	execute(t, append(next[1:], "--accept-loss=end-unknown")...).exits(exitDone)
	server.Dir = next[len(next)-1]
	server.Start().Expect(truth)

	found := decodeJSON[carvedDirs](execute(t, "carve", disk, "--out", t.TempDir(), "-w", "json").exits(exitDone)).Dirs[0]
	if found.Revision != truth.Revision || found.Keys != len(truth.Keys) {
		t.Errorf("got %+v, want revision %d and %d keys", found, truth.Revision, len(truth.Keys))
	}
	execute(t, "carve", disk, "--out", out).exits(exitFailed).says("is not empty")
	if fixtures.Fingerprint(t, disk) != before {
		t.Error("the image has changed")
	}
}

func TestDoubtsOfACarvedDirNeedConsentAlsoInAnArchive(t *testing.T) {
	t.Parallel()
	server := fixtures.Start(t, cluster.V36)
	// If the value repeated itself, a block of the db could stand in for the WAL's, and pass its CRC.
	var value strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&value, "%05d,", i)
	}
	server.Put("/large", value.String())
	server.Stop()
	// Without the WAL's block, nothing confirms the middle of the value.
	fixtures.EntryWith(t, server.Dir, "/large").Middle(8192).Garble(t)
	found := decodeJSON[carvedDirs](execute(t, "carve", imageOf(t, server.Dir), "--out", t.TempDir(), "-w", "json").exits(exitDone)).Dirs[0]
	if found.Completeness == "whole" {
		t.Errorf("got %+v", found)
	}
	archive := filepath.Join(t.TempDir(), "carved.tar.gz")
	fixtures.Check(t, exec.CommandContext(t.Context(), "tar", "-czf", archive, "-C", found.Path, ".").Run())
	for _, source := range []string{found.Path, archive} {
		execute(t, "recover", source, "--out", filepath.Join(t.TempDir(), "new"), "-w", "json").exits(exitLoss).says("db-carved", "/large")
	}
}

func TestCarveThatFindsNothingLeavesNothing(t *testing.T) {
	t.Parallel()
	disk, parent := filepath.Join(t.TempDir(), "disk.img"), t.TempDir()
	fixtures.Check(t, os.WriteFile(disk, make([]byte, 1<<16), 0o600))
	execute(t, "carve", disk, "--out", filepath.Join(parent, "found")).exits(exitFailed).says("only zeros", "fstrim")
	execute(t, "carve", packedDir(), "--out", filepath.Join(parent, "found")).exits(exitFailed).says("compressed")
	execute(t, "carve", disk).exits(exitFailed).says("give --out")
	expectEmpty(t, parent)
}
