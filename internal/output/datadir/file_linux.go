package datadir

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// clone shares the blocks of a file, on file systems that can.
func clone(to, from *os.File) bool { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil }

// startWriteBack lets the disk work while writing goes on. It is only a hint.
func startWriteBack(file *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}

// createUnnamed makes a file on dir's file system that vanishes when it is closed.
func createUnnamed(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
}

func giveName(unnamed *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(int(unnamed.Fd())), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}
