package disk

import (
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
)

// Inside reports whether writing to path would write in dir, under any of its
// names. Both must be resolved, and path need not exist.
func Inside(dir, path string) bool {
	if Within(dir, path) {
		return true
	}
	path = NearestExisting(path)
	mounts, _ := mountinfo.GetMounts(nil) // without a table, only a second name of dir itself is seen
	for above := path; ; above = filepath.Dir(above) {
		if isSameFile(dir, above) || isBoundFrom(dir, above, mounts) {
			return true
		}
		if above == filepath.Dir(above) {
			return false
		}
	}
}

// isBoundFrom reports whether a folder below dir is bind-mounted at point.
func isBoundFrom(dir, point string, mounts []*mountinfo.Info) bool {
	for _, bound := range mounts {
		if bound.Mountpoint != point {
			continue
		}
		// Each other mount of that file system may show the same folder. The table only
		// suggests where, since later mounts can hide it. The inode is the proof.
		for _, other := range mounts {
			rel, err := filepath.Rel(other.Root, bound.Root)
			alias := filepath.Join(other.Mountpoint, rel)
			if err == nil && Within(dir, alias) && isSameFile(alias, point) {
				return true
			}
		}
	}
	return false
}

// IsMountPoint reports whether something is mounted at path, also by a bind mount
// from the same file system. A link is no mount point, wherever it leads.
func IsMountPoint(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() == os.ModeSymlink {
		return false
	}
	mounted, err := mountinfo.Mounted(path)
	return err == nil && mounted
}
