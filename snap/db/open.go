package db

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

// ErrNoCommit means that neither of a file's meta pages is valid.
var ErrNoCommit = errors.New("the file is not a bbolt db, or both of its meta pages are damaged")

// DB is a db file that is open for reading, at its newest commit.
type DB struct {
	*Tree
	file *os.File
}

// OpenFile opens member/snap/db, a .snap.db file or a backup. The etcd that writes
// to it must be stopped. The caller closes the result.
//
// It fails with ErrNoCommit if there is no tree to read; [Open] takes such a file
// too. All other damage is in the result and in what [Tree.Scan] returns.
func OpenFile(path string) (*DB, error) {
	file, info, err := readat.Open(path)
	if err != nil {
		return nil, err
	}
	tree, err := Open(file, info.Size()).newestTree()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%q: %w", path, err), file.Close())
	}
	return &DB{Tree: tree, file: file}, nil
}

func (f *File) newestTree() (*Tree, error) {
	if len(f.Commits) == 0 {
		return nil, cmp.Or(f.Err(), ErrNoCommit)
	}
	tree := f.Tree(f.Commits[0])
	return tree, f.Err()
}

// Close closes the file. Records cannot be read after it.
func (d *DB) Close() error { return d.file.Close() }
