package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// LockFolder keeps a second etcdrescue out of a folder, until [Unlock].
func LockFolder(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if !TryLock(file) {
		return nil, errors.Join(Refuse(dir, "is being written by another etcdrescue"), file.Close())
	}
	return file, nil
}

// TryLock takes an exclusive flock, and reports false if someone else holds one. A
// file system that has no locks does not count as that.
func TryLock(file *os.File) bool {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return !errors.Is(err, unix.EWOULDBLOCK)
}

// Unlock closes a locked file, which may be nil. The lock ends at once, even if a
// child that the host is forking shares the descriptor.
func Unlock(file *os.File) {
	if file != nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // closing releases it in any case
		_ = file.Close()
	}
}
