package live

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

// heldFiles keeps a member's files open, so that they outlive a purge.
type heldFiles struct {
	at     source.Source
	byPath map[string]*os.File
	// dbPath is empty if there is no db. dbNamed is the file that had that name
	// when the db was opened: another one, or none, if the db was deleted.
	dbPath  string
	dbNamed fs.FileInfo
}

func hold(at source.Source) (*heldFiles, error) {
	h := &heldFiles{at: at, byPath: map[string]*os.File{}}
	for _, path := range at.Deleted {
		file, err := at.OpenDeleted(path)
		if errors.Is(err, fs.ErrNotExist) { // etcd no longer needs it
			continue
		}
		if err != nil {
			return h, err
		}
		h.add(path, file)
		if path == h.dbPath {
			h.dbNamed, _ = os.Stat(path) // usually there is none
		}
	}
	return h, h.refresh()
}

func (h *heldFiles) isDB(path string) bool {
	return h.at.Kind == source.Backup || filepath.Base(path) == "db"
}

func (h *heldFiles) add(path string, file *os.File) {
	h.byPath[path] = file
	if h.isDB(path) {
		h.dbPath = path
	}
}

// refresh opens the files that have appeared. It goes from the newest segment to
// the oldest, against a purge, so that what it holds has no hole.
func (h *heldFiles) refresh() error {
	paths, err := h.at.Files()
	if err != nil {
		return err
	}
	for _, path := range slices.Backward(paths) {
		if h.byPath[path] != nil {
			continue
		}
		file, info, err := readat.Open(path)
		if errors.Is(err, fs.ErrNotExist) { // purged just now
			continue
		}
		if err != nil {
			return err
		}
		h.add(path, file)
		if path == h.dbPath {
			h.dbNamed = info
		}
	}
	return nil
}

// catchUp is refresh after a long time. Segments may have come and gone unseen, so
// it lets go of the purged ones from before them, which would leave a hole.
func (h *heldFiles) catchUp() error {
	if err := h.refresh(); err != nil {
		return err
	}
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(h.byPath))) {
		isNeeded := path == h.dbPath || slices.Contains(h.at.Deleted, path)
		if !isNeeded && !disk.Exists(path) {
			h.release(path)
		}
	}
	return nil
}

func (h *heldFiles) release(path string) {
	_ = h.byPath[path].Close() // it was only read
	delete(h.byPath, path)
}

// errReplaced means that a defragmentation, or a snapshot from the leader, has put
// a new file in the db's place.
var errReplaced = errors.New("etcd replaces its db too often for a copy to finish")

// checkSameDB fails with errReplaced if there is a new db, and then holds that one.
func (h *heldFiles) checkSameDB() error {
	named, err := os.Stat(h.dbPath)
	if err != nil || os.SameFile(named, h.dbNamed) {
		return nil //nolint:nilerr // if the name is gone, the file that is held is all there is
	}
	h.release(h.dbPath)
	h.dbPath = ""
	if err := h.refresh(); err != nil {
		return err
	}
	return errReplaced
}

// withSuffix returns some of the files as they are now, in order of name.
func (h *heldFiles) withSuffix(suffix string) (files []File, err error) {
	for _, path := range slices.Sorted(maps.Keys(h.byPath)) {
		if h.isDB(path) || !strings.HasSuffix(path, suffix) {
			continue
		}
		info, err := h.byPath[path].Stat()
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: path, Data: h.byPath[path], Size: info.Size(), modified: info.ModTime()})
	}
	return files, nil
}

// Close closes the files. They were only read, so no error matters.
func (h *heldFiles) Close() {
	for _, file := range h.byPath {
		_ = file.Close()
	}
}
