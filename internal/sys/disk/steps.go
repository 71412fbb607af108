package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// TempPrefix begins the name of all that is ours and unfinished. A later run removes it.
const TempPrefix = ".etcdrescue-tmp-"

// Steps is a sequence of changes to files. After a step fails, the later ones do
// nothing, and Err says why. The zero value is ready to use.
type Steps struct {
	// Owner gets what is written, if the process is root's.
	Owner Owner
	// Before, if set, runs before each step. Tests fail or stop the steps with it.
	Before func(name string) error
	Err    error
}

// Do runs one step, which is named in its error.
func (s *Steps) Do(name string, step func() error) {
	if s.Err == nil && s.Before != nil {
		s.Err = s.Before(name)
	}
	if s.Err != nil {
		return
	}
	if err := step(); err != nil {
		s.Err = fmt.Errorf("%s: %w", name, err)
	}
}

// Mkdir makes a private folder.
func (s *Steps) Mkdir(path string) {
	s.Do("making a folder", func() error { return os.Mkdir(path, 0o700) })
}

// Rename renames a file or folder.
func (s *Steps) Rename(from, to string) {
	s.Do("renaming", func() error { return os.Rename(from, to) })
}

// Remove removes a file or a tree, if it is there.
func (s *Steps) Remove(path string) {
	s.Do("removing", func() error { return os.RemoveAll(path) })
}

// RemoveLeftovers clears what a killed run left in a folder that is now locked.
func (s *Steps) RemoveLeftovers(dir string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed fails the next step
	for _, e := range entries {
		if isTemporary(e) {
			s.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// Sync makes a file or a folder's names durable.
func (s *Steps) Sync(path string) { s.Do("syncing", func() error { return Sync(path) }) }

// Seal makes a file or a whole tree private to the owner, and durable.
func (s *Steps) Seal(root string) {
	s.Do("setting modes", func() error { return walk(root, s.Owner.makePrivate) })
	s.Do("syncing", func() error {
		return walk(root, func(path string, _ bool) error { return Sync(path) })
	})
}

func walk(root string, visit func(path string, isDir bool) error) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return visit(path, entry.IsDir())
	})
}

// Sync makes a file or a folder's names durable.
func Sync(path string) error { return SyncOpened(os.Open(path)) }

// SyncOpened is Sync for the results of an open. It closes the file.
func SyncOpened(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
