package swap

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// exchange swaps two names at once.
func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}

// isOpenElsewhere reports whether the file is open through any other descriptor.
// A write lease is granted only if it is not, whatever container the other
// process is in. Where leases are not to be had, /proc is searched.
func isOpenElsewhere(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing ends it too
		return false
	}
	var fs unix.Statfs_t
	// NFS also refuses a lease when the server has not delegated the file.
	if errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(file.Fd()), &fs) == nil && fs.Type != unix.NFS_SUPER_MAGIC {
		return true
	}
	info, _ := file.Stat()
	ours := filepath.Join("/proc", strconv.Itoa(os.Getpid()), "fd", strconv.Itoa(int(file.Fd())))
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	return slices.ContainsFunc(descriptors, func(path string) bool {
		other, err := os.Stat(path)
		return err == nil && path != ours && os.SameFile(info, other)
	})
}
