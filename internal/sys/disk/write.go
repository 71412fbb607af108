package disk

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// WriteFile makes a new file, whole or not at all. Write gets an empty file under a
// temporary name, and may also check it there. Path comes from [CheckNewFile].
func WriteFile(path string, write func(*os.File) error) error {
	var s Steps
	s.WriteFile(path, write)
	return s.Err
}

// WriteFolder fills a folder, whole or not at all. Fill gets an empty temporary
// folder, whose content is then moved to path. Path comes from [CheckNewFolder].
func WriteFolder(path string, fill func(dir string) error, sideFiles ...string) error {
	var s Steps
	s.WriteFolder(path, fill, sideFiles...)
	return s.Err
}

// WriteFile is the function of that name, as steps.
func (s *Steps) WriteFile(path string, write func(*os.File) error) {
	s.writeBeside(path, write, func(temporary string) error { return moveNew(temporary, path) })
	if s.Err != nil {
		return
	}
	s.Sync(filepath.Dir(path))
	if s.Err != nil {
		s.Err = errors.Join(s.Err, os.Remove(path))
	}
}

// Replace gives a small file of ours new content, whole or not at all. The caller
// syncs its folder.
func (s *Steps) Replace(path string, content []byte) {
	write := func(file *os.File) error {
		_, err := file.Write(content)
		return err
	}
	s.writeBeside(path, write, func(temporary string) error { return os.Rename(temporary, path) })
}

// writeBeside writes a file under a temporary name, and has publish give it its own.
func (s *Steps) writeBeside(path string, write func(*os.File) error, publish func(temporary string) error) {
	// The temporary name is the same in each run, so that a rerun removes what a
	// kill has left. It must fit in the usual limit of 255 bytes.
	const longestName = 200
	name := filepath.Base(path)
	temporary := filepath.Join(filepath.Dir(path), TempPrefix+name[:min(len(name), longestName)])
	var file *os.File
	s.Do("creating "+name, func() (err error) {
		_ = os.Remove(temporary) // if it stays, the next line fails
		file, err = os.OpenFile(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if s.Err != nil {
		return
	}
	defer func() {
		if isNameOf(temporary, file) {
			_ = os.Remove(temporary) // the failure that matters is in s.Err
		}
		_ = file.Close() // it was synced, or has failed already
	}()
	s.run(func() error { return write(file) })
	byName := func(name string, step func() error) {
		s.Do(name, func() error {
			if !isNameOf(temporary, file) {
				return Refuse(path, "is being written by another etcdrescue")
			}
			return step()
		})
	}
	byName("setting modes", func() error { return s.Owner.makePrivate(temporary, false) })
	s.Do("syncing", file.Sync)
	byName("renaming", func() error { return publish(temporary) })
}

// run calls the caller's own code, whose error needs no name. It may take steps too.
func (s *Steps) run(f func() error) {
	if s.Err == nil {
		err := f()
		s.Err = cmp.Or(err, s.Err)
	}
}

func isNameOf(path string, file *os.File) bool {
	named, namedErr := os.Lstat(path)
	opened, openedErr := file.Stat()
	return namedErr == nil && openedErr == nil && os.SameFile(named, opened)
}

func moveNew(from, to string) error {
	if Exists(to) {
		return Refuse(to, "has appeared meanwhile, and nothing is ever overwritten")
	}
	return os.Rename(from, to)
}

// WriteFolder is the function of that name, as steps.
//
// It builds inside path and never replaces it, since it may be a mount point or
// someone's working directory. The side files are moved first, so that anything
// else in path means that they are there too.
func (s *Steps) WriteFolder(path string, fill func(dir string) error, sideFiles ...string) {
	existed := NearestExisting(path)
	var lock *os.File
	var made []string
	finished := false
	defer func() { // also after a panic
		if !finished {
			s.takeBack(made, path, existed)
		}
		Unlock(lock)
	}()
	s.Do("making the output folder", func() (err error) {
		lock, err = enterFolder(path, sideFiles)
		return err
	})
	if s.Err != nil {
		return
	}
	for _, name := range sideFiles {
		s.Remove(filepath.Join(path, name))
	}
	s.RemoveLeftovers(path)

	building := filepath.Join(path, TempPrefix+"output")
	made = append(made, building)
	s.Mkdir(building)
	s.run(func() error { return fill(building) })
	s.Seal(building)
	s.Do("setting modes", func() error { return s.Owner.makePrivate(path, true) })

	move := func(from, to string) {
		s.Do("renaming", func() error { return moveNew(from, to) })
		if s.Err == nil {
			made = append(made, to)
		}
	}
	// The last step must leave nothing temporary behind. So the main content first
	// gets out of the building folder, under temporary names.
	side, main := s.listBuilt(building, sideFiles)
	waiting := func(i int) string { return filepath.Join(path, TempPrefix+strconv.Itoa(i)) }
	for i, name := range main {
		move(filepath.Join(building, name), waiting(i))
	}
	for _, name := range side {
		move(filepath.Join(building, name), filepath.Join(path, name))
	}
	s.Remove(building)
	s.Sync(path)
	for i, name := range main {
		move(waiting(i), filepath.Join(path, name))
	}
	s.Sync(path)
	s.Sync(filepath.Dir(path))
	finished = s.Err == nil
}

// enterFolder makes the folder if need be, locks it, and checks it under the lock.
func enterFolder(path string, sideFiles []string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { // the owner must get through
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	lock, err := LockFolder(path)
	if err != nil {
		return nil, err
	}
	_, err = CheckNewFolder(path, nil, sideFiles...)
	return lock, err
}

func (s *Steps) listBuilt(dir string, sideFiles []string) (side, main []string) {
	s.Do("listing the output", func() error {
		entries, err := os.ReadDir(dir)
		for _, e := range entries {
			if slices.Contains(sideFiles, e.Name()) {
				side = append(side, e.Name())
			} else {
				main = append(main, e.Name())
			}
		}
		return err
	})
	return side, main
}

// takeBack removes what was made in path, and then the folders from path up to the
// one that existed before.
func (s *Steps) takeBack(made []string, path, existed string) {
	for _, ours := range slices.Backward(made) {
		s.Err = errors.Join(s.Err, os.RemoveAll(ours))
	}
	for ; path != existed; path = filepath.Dir(path) {
		_ = os.Remove(path) // it is absent, or not ours alone
	}
}
