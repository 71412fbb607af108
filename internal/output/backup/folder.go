package backup

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// nodeReserve is left free on etcd's disk, since etcd exits if it cannot start a segment. So it
// is on the root disk, where a folder lands if its own disk is not mounted.
const nodeReserve = 8 * wal.SegmentSize

// errOtherFolder means that the place that was found in the repository no longer holds.
var errOtherFolder = errors.New("the repository's folder is now another, as after a mount")

// Folder is a destination on a file system.
type Folder struct {
	fs.FS
	root string
	// IsOnEtcdsDisk means that it would be lost together with the member.
	IsOnEtcdsDisk bool
	// attached is the folder that had the name at first. No other is written to.
	attached fs.FileInfo
	// reserve is how much of its disk must stay free.
	reserve int64
	// naming keeps a folder from being removed between its making and its first file.
	naming sync.Mutex
}

// OpenFolder makes the folder if it is new, and removes what a killed backup has left in it.
func OpenFolder(path string, member source.Source) (*Folder, error) {
	root, err := disk.Resolve(path)
	if err != nil {
		return nil, err
	}
	if member.Contains(root) {
		return nil, disk.Refuse(root, "lies in the data dir, which is never written")
	}
	f := &Folder{FS: os.DirFS(root), root: root}
	if err := cmp.Or(os.MkdirAll(root, 0o700), f.attach(member)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(root)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), disk.TempPrefix) {
			removeIfAbandoned(filepath.Join(root, entry.Name()))
		}
	}
	return f, err
}

// attach takes the folder that now has the name. Nothing may be being written.
func (f *Folder) attach(member source.Source) (err error) {
	f.IsOnEtcdsDisk, f.reserve = isSameDisk(f.root, member.WALDir) || isSameDisk(f.root, member.SnapDir), 0
	if f.IsOnEtcdsDisk || isSameDisk(f.root, "/") {
		f.reserve = nodeReserve
	}
	f.attached, err = os.Stat(f.root)
	return err
}

func isSameDisk(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}

// removeIfAbandoned leaves a file that another member's backup is writing.
func removeIfAbandoned(path string) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil && disk.TryLock(file) {
		_ = os.Remove(path) // the next start tries again
	}
	disk.Unlock(file)
}

// Put writes under a temporary name, syncs, and renames. All of that happens in one folder,
// even if that is moved or unmounted meanwhile.
func (f *Folder) Put(_ context.Context, path string, write func(io.Writer) error) (err error) {
	root, err := os.OpenRoot(f.root)
	if err != nil {
		return err
	}
	defer io.Closer(root).Close()
	if now, err := root.Stat("."); err != nil || !os.SameFile(now, f.attached) {
		return cmp.Or(err, errOtherFolder)
	}
	temporary := disk.TempPrefix + rand.Text()
	file, err := root.OpenFile(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			_ = root.Remove(temporary) // it may have its real name by now
		}
	}()
	disk.TryLock(file)
	buffered := bufio.NewWriterSize(guarded{f, file}, 64<<10)
	if err := write(buffered); err != nil {
		return err
	}
	if err := errors.Join(buffered.Flush(), file.Sync()); err != nil {
		return err
	}
	return f.name(root, temporary, path)
}

func (f *Folder) name(root *os.Root, temporary, path string) error {
	f.naming.Lock()
	defer f.naming.Unlock()
	dir := filepath.Dir(path)
	_, missing := root.Stat(dir)
	if err := root.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := root.Rename(temporary, path); err != nil {
		return err
	}
	for ; missing != nil && dir != "."; dir = filepath.Dir(dir) {
		if err := disk.SyncOpened(root.Open(dir)); err != nil {
			return err
		}
	}
	return disk.SyncOpened(root.Open(dir))
}

// guarded fails before it would eat into the reserve.
type guarded struct {
	folder *Folder
	file   *os.File
}

func (g guarded) Write(p []byte) (int, error) {
	if reserve := g.folder.reserve; reserve > 0 && disk.CheckRoom(g.folder.root, reserve+int64(len(p))) != nil {
		return 0, fmt.Errorf("%w: the last %s of this disk are left to the node", syscall.ENOSPC, text.Size(reserve))
	}
	return g.file.Write(p)
}

// Remove also removes the folders that it leaves empty.
func (f *Folder) Remove(ctx context.Context, path string) error {
	if err := os.Remove(filepath.Join(f.root, path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.naming.Lock()
	defer f.naming.Unlock()
	for dir := filepath.Dir(path); dir != "." && syscall.Rmdir(filepath.Join(f.root, dir)) == nil; {
		dir = filepath.Dir(dir)
	}
	return ctx.Err()
}
