package evidence

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

var (
	// ErrRunning means that etcd, or something like it, holds the source.
	ErrRunning = errors.New("etcd is running on it")
	// ErrChanged means that the source is no longer as it was read.
	ErrChanged = wal.ErrChanged
)

// CheckStopped looks for both of etcd's locks, which do not see each other: a
// flock on the db, and record locks on the WAL. The db is replaced during a
// defragmentation, so either may be the only one.
func CheckStopped(paths []string) error {
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		record := unix.Flock_t{Type: unix.F_WRLCK}
		// F_GETLK also reports the open-file-description locks that etcd takes.
		held := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &record) == nil && record.Type != unix.F_UNLCK ||
			errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // a child being forked shares the lock
		if err := file.Close(); err != nil {
			return err
		}
		if held {
			return fmt.Errorf("%w (%s is locked); stop etcd first, and keep it from restarting", ErrRunning, text.Escape(path))
		}
	}
	return nil
}

// CheckUnchanged fails if a file has come, gone or been written since Open, or if
// a read of it has failed.
func (s *Source) CheckUnchanged() error {
	if err := s.Err(); err != nil {
		return err
	}
	if s.onDisk == nil {
		return nil
	}
	paths, err := Files(s.Source)
	if err != nil {
		return err
	}
	same := len(paths) == len(s.onDisk)
	for i := 0; same && i < len(paths); i++ {
		now, err := os.Stat(paths[i])
		then := s.onDisk[i]
		same = err == nil && os.SameFile(now, then) && now.Size() == then.Size() && now.ModTime().Equal(then.ModTime())
	}
	if !same {
		return fmt.Errorf("%s: %w; make sure that etcd is stopped, and run the command again", s.Label, ErrChanged)
	}
	return nil
}
