package live

import (
	"os"

	"golang.org/x/sys/unix"
)

// clone makes one file share the blocks of another, which takes no space. It
// reports false unless both are on one file system that can, such as XFS or Btrfs.
func clone(to, from *os.File) bool {
	return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil
}
