package image

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
)

// medium names a block device as "major:minor", or an image file by its inode.
type medium string

func deviceMedium(number uint64) medium {
	return medium(fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number)))
}

//nolint:unconvert // the fields' types differ by platform
func mediumOf(info fs.FileInfo) medium {
	stat, ok := info.Sys().(*syscall.Stat_t)
	switch {
	case !ok:
		return ""
	case isBlockDevice(info):
		return deviceMedium(uint64(stat.Rdev))
	}
	return medium(fmt.Sprintf("inode %d on %s", stat.Ino, deviceMedium(uint64(stat.Dev))))
}

// storage is how a machine's file systems are stacked on its disks. Without
// Linux's /sys, only a file system that lies directly on the image is seen.
type storage struct {
	sys    string
	mounts []*mountinfo.Info
}

func thisMachine() storage {
	mounts, _ := mountinfo.GetMounts(nil) // without a table, a path's own device is still known
	return storage{sys: "/sys", mounts: mounts}
}

// Stores reports whether a write to path, which need not exist, would change the
// image. That is so on the device itself, on its partitions, and on any LVM, RAID,
// encrypted or loop device above it. A folder beside an image file is safe.
func (m *Image) Stores(path string) bool {
	return m.info != nil && slices.Contains(thisMachine().belowPath(path, nil), mediumOf(m.info))
}

// WritableMounts returns the places where the image, or a part of it, is mounted for writing.
func (m *Image) WritableMounts() []string {
	if m.info == nil {
		return nil
	}
	return thisMachine().writableMounts(mediumOf(m.info))
}

func (s storage) writableMounts(target medium) (points []string) {
	for _, mount := range s.mounts {
		// A read-only bind mount does not stop the file system below it from writing.
		options := strings.Split(mount.VFSOptions, ",")
		if !slices.Contains(options, "ro") && slices.Contains(s.belowMount(mount, nil), target) {
			points = append(points, mount.Mountpoint)
		}
	}
	return points
}

// belowPath adds to seen every medium that a write to path changes.
//
//nolint:unconvert // the field's type differs by platform
func (s storage) belowPath(path string, seen []medium) []medium {
	path, err := disk.Resolve(path)
	if err != nil {
		return seen
	}
	path = disk.NearestExisting(path)
	var stat unix.Stat_t
	if unix.Stat(path, &stat) == nil {
		seen = s.belowDevice(deviceMedium(uint64(stat.Dev)), seen)
	}
	var innermost *mountinfo.Info
	for _, mount := range s.mounts {
		if disk.Within(mount.Mountpoint, path) && (innermost == nil || len(mount.Mountpoint) >= len(innermost.Mountpoint)) {
			innermost = mount
		}
	}
	if innermost == nil {
		return seen
	}
	return s.belowMount(innermost, seen)
}

// belowMount looks beyond the mount's device number, which btrfs and overlayfs make up.
func (s storage) belowMount(mount *mountinfo.Info, seen []medium) []medium {
	self := medium(fmt.Sprintf("mount %d", mount.ID))
	if slices.Contains(seen, self) {
		return seen
	}
	seen = s.belowDevice(medium(fmt.Sprintf("%d:%d", mount.Major, mount.Minor)), append(seen, self))
	if info, err := os.Stat(mount.Source); err == nil && isBlockDevice(info) {
		seen = s.belowDevice(mediumOf(info), seen)
		if mount.FSType == "btrfs" {
			seen = s.belowBtrfs(mediumOf(info), seen)
		}
	}
	for option := range strings.SplitSeq(mount.VFSOptions, ",") {
		if upper, isOverlay := strings.CutPrefix(option, "upperdir="); isOverlay && disk.Exists(upper) {
			seen = s.belowPath(upper, seen)
		}
	}
	return seen
}

// belowBtrfs adds the other devices of a btrfs file system. A mount names only one.
func (s storage) belowBtrfs(device medium, seen []medium) []medium {
	systems, _ := filepath.Glob(filepath.Join(s.sys, "fs/btrfs/*")) // the pattern is valid
	for _, system := range systems {
		devices := devicesIn(filepath.Join(system, "devices"))
		if !slices.Contains(devices, device) {
			continue
		}
		for _, other := range devices {
			seen = s.belowDevice(other, seen)
		}
	}
	return seen
}

func (s storage) belowDevice(device medium, seen []medium) []medium {
	if slices.Contains(seen, device) {
		return seen
	}
	seen = append(seen, device)
	folder, err := filepath.EvalSymlinks(filepath.Join(s.sys, "dev/block", string(device)))
	if err != nil {
		return seen
	}
	if disk.Exists(filepath.Join(folder, "partition")) {
		seen = s.belowDevice(medium(readLine(filepath.Join(filepath.Dir(folder), "dev"))), seen)
	}
	for _, lower := range devicesIn(filepath.Join(folder, "slaves")) {
		seen = s.belowDevice(lower, seen)
	}
	backing := readLine(filepath.Join(folder, "loop/backing_file"))
	if info, err := os.Stat(backing); err == nil && isBlockDevice(info) {
		seen = s.belowDevice(mediumOf(info), seen)
	} else if err == nil {
		seen = s.belowPath(backing, append(seen, mediumOf(info)))
	}
	return seen
}

// devicesIn reads a folder of links to devices, as /sys has them.
func devicesIn(folder string) (devices []medium) {
	entries, _ := os.ReadDir(folder) // most devices have no such folder
	for _, e := range entries {
		devices = append(devices, medium(readLine(filepath.Join(folder, e.Name(), "dev"))))
	}
	return devices
}

func readLine(path string) string {
	content, _ := os.ReadFile(path) // an absent file says nothing
	return strings.TrimSuffix(string(content), "\n")
}
