package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

// mountNewImage makes a file system in an image file, and mounts it through a loop device.
func mountNewImage(t *testing.T, mkfs ...string) (disk, device, point string) {
	if _, err := exec.LookPath(mkfs[0]); err != nil || os.Geteuid() != 0 || testing.Short() {
		t.Skipf("this takes root and %s", mkfs[0])
	}
	disk, point = filepath.Join(t.TempDir(), "disk.img"), t.TempDir()
	fixtures.Check(t, os.WriteFile(disk, nil, 0o600))
	fixtures.Check(t, os.Truncate(disk, 512<<20))
	fixtures.Check(t, exec.CommandContext(t.Context(), mkfs[0], append(mkfs[1:], disk)...).Run())
	if output, err := exec.CommandContext(t.Context(), "mount", "-o", "loop,nodiscard", disk, point).CombinedOutput(); err != nil {
		t.Skipf("this machine cannot mount it: %s", output)
	}
	t.Cleanup(func() { _ = syscall.Unmount(point, syscall.MNT_DETACH) }) // the test may have done it
	source, err := exec.CommandContext(t.Context(), "findmnt", "-n", "-o", "SOURCE", "--mountpoint", point).Output()
	fixtures.Check(t, err)
	return disk, strings.TrimSpace(string(source)), point
}

func TestCarveFromRealFileSystems(t *testing.T) {
	t.Parallel()
	for _, mkfs := range [][]string{{"mkfs.ext4", "-q"}, {"mkfs.xfs", "-q"}, {"mkfs.btrfs", "-q"}} {
		t.Run(mkfs[0], func(t *testing.T) {
			t.Parallel()
			disk, device, point := mountNewImage(t, mkfs...)
			server := fixtures.NewServer(t, cluster.V36, "a")
			server.Dir = filepath.Join(point, "etcd")
			truth := stageForCarving(t, server)
			fixtures.Remove(t, server.Dir)

			for _, name := range []string{disk, device} {
				execute(t, "carve", name, "--out", filepath.Join(point, "found")).exits(exitFailed).says("mounted for writing at "+point, "another disk")
				execute(t, "carve", name, "--out", t.TempDir(), "--tmp-dir", point).exits(exitFailed).says("each write there can overwrite")
			}
			execute(t, "carve", device, "--out", t.TempDir()).exits(exitDone).says("mounted for writing", "Found 1 data dir")
			fixtures.Check(t, syscall.Unmount(point, 0))

			carved := execute(t, "carve", disk, "--out", t.TempDir(), "-w", "json").exits(exitDone).omits("mounted")
			server.Dir = filepath.Join(t.TempDir(), "new")
			execute(t, "recover", decodeJSON[carvedDirs](carved).Dirs[0].Path, "--out", server.Dir, "--accept-loss=end-unknown,db-carved,leases-lost,tail-uncertain").exits(exitDone)
			server.Start().Expect(truth)
		})
	}
}
