package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// ErrOutput means that the output cannot go where it was asked to.
var ErrOutput = errors.New("cannot write there")

// Refuse returns an [ErrOutput] whose sentence begins with the path.
func Refuse(path, format string, args ...any) error {
	return fmt.Errorf("%w: %s %s", ErrOutput, text.Escape(path), fmt.Sprintf(format, args...))
}

// CheckNewFile resolves the name of a file to be written. It must not exist, its
// folder must, and it must lie in none of the sources. Those are files or folders,
// and empty names among them are skipped.
func CheckNewFile(name string, sources []string) (string, error) {
	path, err := resolveOutside(name, sources)
	switch {
	case err != nil:
		return "", err
	case Exists(path):
		return "", Refuse(name, "exists, and nothing is ever overwritten")
	case !Exists(filepath.Dir(path)):
		return "", Refuse(name, "is in a folder that does not exist")
	}
	return path, nil
}

// CheckNewFolder resolves the name of a folder to be filled. It must be absent or
// empty, and lie in none of the sources.
//
// What a killed [WriteFolder] has left does not count. That is its temporary
// folder, and beside it any of sideFiles: the plain files that the caller writes.
func CheckNewFolder(name string, sources []string, sideFiles ...string) (string, error) {
	path, err := resolveOutside(name, sources)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", Refuse(name, "must be an empty folder, or absent: %v", err)
	}
	wasKilled := slices.ContainsFunc(entries, isTemporary)
	for _, e := range entries {
		isLeftover := isTemporary(e) || wasKilled && slices.Contains(sideFiles, e.Name())
		if !isLeftover && e.Name() != "lost+found" {
			return "", Refuse(name, "is not empty (it holds %s), and nothing is ever overwritten", text.Escape(e.Name()))
		}
	}
	return path, nil
}

func isTemporary(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), TempPrefix) }

func resolveOutside(name string, sources []string) (string, error) {
	if name == "" {
		return "", Refuse(`""`, "is not a path")
	}
	path, err := Resolve(name)
	if err != nil {
		return "", Refuse(name, "cannot be reached: %v", err)
	}
	for _, source := range sources {
		root, err := Resolve(source)
		if source != "" && err == nil && Inside(root, path) {
			return "", Refuse(name, "is inside the source %s, which is never written", text.Escape(source))
		}
	}
	return path, nil
}

// CheckRoom fails if the file system that path is or will be on has too little space.
func CheckRoom(path string, needed int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(NearestExisting(path), &stat); err != nil {
		return err
	}
	free := int64(stat.Bavail) * int64(stat.Bsize) //nolint:unconvert // the fields' types differ by platform
	if free < needed {
		return Refuse(path, "has %s free, and about %s is needed", text.Size(free), text.Size(needed))
	}
	return nil
}
