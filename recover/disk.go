package recover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// disk is the one seam through which files are changed. After a step fails,
// the later ones do nothing, and err says why.
type disk struct {
	config Config
	owner  fs.FileInfo // of the source, or nil
	err    error
}

func (d *disk) do(name string, step func() error) {
	if d.err == nil && d.config.beforeStep != nil {
		d.err = d.config.beforeStep(name)
	}
	if d.err == nil {
		if err := step(); err != nil {
			d.err = fmt.Errorf("%s: %w", name, err)
		}
	}
}

func (d *disk) mkdir(path string) {
	d.do("making a folder", func() error { return os.Mkdir(path, 0o700) })
}

func (d *disk) rename(from, to string) {
	d.do("renaming", func() error { return os.Rename(from, to) })
}

func (d *disk) remove(path string) {
	d.do("removing", func() error { return os.RemoveAll(path) })
}

func (d *disk) sync(path string) { d.do("syncing", func() error { return syncPath(path) }) }

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// write puts a small file in place whole or not at all.
func (d *disk) write(path string, content []byte) {
	temporary := filepath.Join(filepath.Dir(path), tempPrefix+filepath.Base(path))
	d.do("writing "+filepath.Base(path), func() error { return os.WriteFile(temporary, content, 0o600) })
	d.adopt(temporary)
	d.sync(temporary)
	d.rename(temporary, path)
	if d.err != nil {
		_ = os.Remove(temporary) // the failure that matters is in d.err
	}
}

func (d *disk) writeRecord(r *Record) {
	content, err := json.MarshalIndent(r, "", "  ")
	d.err = errors.Join(d.err, err)
	d.write(r.File, append(content, '\n'))
}

// adopt makes a tree private. As root it also gives it to the source's owner,
// since etcd seldom runs as root.
func (d *disk) adopt(root string) {
	d.do("setting modes", func() error {
		return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return d.adoptOne(path, entry.IsDir())
		})
	})
}

func (d *disk) adoptOne(path string, isDir bool) error {
	mode := fs.FileMode(0o600)
	if isDir {
		mode = 0o700
	}
	if d.owner != nil && os.Geteuid() == 0 {
		if stat, ok := d.owner.Sys().(*syscall.Stat_t); ok {
			if err := os.Lchown(path, int(stat.Uid), int(stat.Gid)); err != nil {
				return err
			}
		}
	}
	return os.Chmod(path, mode)
}

const (
	// tempPrefix marks what is ours and unfinished. A later run removes it.
	tempPrefix   = ".etcdrescue-tmp-"
	buildingName = tempPrefix + "member"
	// buildingWALName does not end in "wal": etcd would stop purging segments at it.
	buildingWALName = tempPrefix + "log"
)

func wrongOutput(path, format string, args ...any) error {
	return fmt.Errorf("%w: %s %s", ErrOutput, text.Escape(path), fmt.Sprintf(format, args...))
}

// nearestExisting returns path or the closest folder above it that exists.
func nearestExisting(path string) string {
	for !exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func checkRoom(path string, needed int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(nearestExisting(path), &stat); err != nil {
		return err
	}
	//nolint:unconvert // the fields' types differ by platform
	if free := int64(stat.Bavail) * int64(stat.Bsize); free < needed {
		return wrongOutput(path, "has %s free, and about %s is needed", text.Size(free), text.Size(needed))
	}
	return nil
}

// lockDir keeps a second etcdrescue out of a folder until the result is closed.
func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return nil, errors.Join(wrongOutput(dir, "is being written by another etcdrescue"), file.Close())
	}
	return file, nil
}

// awaitUnlocked waits for the locks that etcd's WAL writer took to go. It only
// closes its files, and a child that the host is forking shares them until it execs.
func awaitUnlocked(dir string) error {
	entries, err := os.ReadDir(dir)
	for i := 0; err == nil && i < len(entries); i++ {
		var file *os.File
		if file, err = os.Open(filepath.Join(dir, entries[i].Name())); err == nil {
			_ = unix.FcntlFlock(file.Fd(), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK}) // no child inherits this kind
			err = file.Close()
		}
	}
	return err
}

// unlock releases a lock at once, even if a child being forked shares it.
func unlock(file *os.File) {
	if file != nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // closing releases it in any case
		_ = file.Close()
	}
}
