package disk

import (
	"io/fs"
	"os"
	"syscall"
)

// Owner is a file's user and group. The zero value is root.
type Owner struct{ UID, GID int }

// OwnerOf returns the owner of a file, or root if it cannot be found.
func OwnerOf(path string) Owner {
	info, err := os.Stat(path)
	if err != nil {
		return Owner{}
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return Owner{}
	}
	return Owner{int(stat.Uid), int(stat.Gid)}
}

// makePrivate lets only the owner use a file or folder. Only root can give a file
// away, so anyone else keeps it.
func (o Owner) makePrivate(path string, isDir bool) error {
	if os.Geteuid() == 0 && o != (Owner{}) {
		if err := os.Lchown(path, o.UID, o.GID); err != nil {
			return err
		}
	}
	mode := fs.FileMode(0o600)
	if isDir {
		mode = 0o700
	}
	return os.Chmod(path, mode)
}
