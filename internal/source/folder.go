package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/text"
)

// MaxFiles is the most names that are looked at in one folder tree or archive.
const MaxFiles = 200_000

// InterruptedError means that a file stands in for the member folder, which is
// how an in-place swap keeps etcd out until it is finished.
type InterruptedError struct{ Dir string }

func (e *InterruptedError) Error() string {
	return "an in-place recovery or undo was interrupted in " + text.Escape(e.Dir) +
		", and etcd will not start until it is finished. Nothing is lost: run that command again"
}

// BarricadeMark is how such a file begins.
const BarricadeMark = `{"etcdrescue_swap":`

// IsBarricade reports whether path is such a file.
func IsBarricade(path string) bool {
	const largest = 1 << 30
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, len(BarricadeMark))
	n, _ := file.Read(head)
	return string(head[:n]) == BarricadeMark
}

// holds reports whether dir has a file whose name matches.
func holds(dir string, matches func(name string) bool) bool {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed is reported by the search
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() && matches(e.Name()) })
}

func isMember(dir string) bool {
	return holds(filepath.Join(dir, "wal"), isSegmentName) || holds(filepath.Join(dir, "snap"), isSnapDirName)
}

func memberAt(dir, member string) Source {
	if resolved, err := Resolve(member); err == nil {
		member = resolved
	}
	return Source{Kind: DataDir, Dir: dir, Member: member, WALDir: filepath.Join(member, "wal"), SnapDir: filepath.Join(member, "snap")}
}

// recognise returns the source that dir is, or is a part of.
func recognise(dir string) (Source, bool) {
	parent, name := filepath.Dir(dir), filepath.Base(dir)
	switch {
	case isMember(filepath.Join(dir, "member")):
		return memberAt(dir, filepath.Join(dir, "member")), true
	case isMember(dir) && name == "member":
		return memberAt(parent, dir), true
	case isMember(dir):
		return memberAt("", dir), true
	case (name == "wal" || name == "snap") && isMember(parent):
		if filepath.Base(parent) == "member" {
			return memberAt(filepath.Dir(parent), parent), true
		}
		return memberAt("", parent), true
	case holds(dir, isSegmentName): // a separate WAL folder, or files copied side by side
		return Source{Kind: DataDir, WALDir: dir, SnapDir: dir}, true
	}
	return Source{}, false
}

// contents is what a search of a folder tree found.
type contents struct {
	members []Source
	files   []string
	sqlite  bool
	denied  error
}

func search(ctx context.Context, root string) (*contents, error) {
	var found contents
	count := 0
	// The slash makes the walk enter a root that is a link.
	err := filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		path = filepath.Clean(path)
		if count++; count > MaxFiles {
			return fmt.Errorf("it holds more than %d files; name the data dir itself", MaxFiles)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			found.denied = err
		case entry.Name() == "__MACOSX":
			return fs.SkipDir
		case entry.IsDir() || entry.Type() == fs.ModeSymlink:
			if IsBarricade(filepath.Join(path, "member")) {
				return &InterruptedError{path}
			}
			s, ok := recognise(path)
			if ok && !slices.ContainsFunc(found.members, func(o Source) bool { return o.WALDir == s.WALDir }) {
				found.members = append(found.members, s)
			}
			if ok && entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Name() == "state.db":
			found.sqlite = true
		case !strings.HasPrefix(entry.Name(), "._"):
			found.files = append(found.files, path)
		}
		return nil
	})
	for i := range found.members {
		s := &found.members[i]
		if s.Root = root; s.Dir == root && !Within(root, s.Member) { // member is a link
			s.Root = filepath.Dir(s.Member)
		}
	}
	return &found, err
}

func findInFolder(ctx context.Context, root string) ([]Source, error) {
	found, err := search(ctx, root)
	switch {
	case err != nil:
		return nil, err
	case len(found.members) == 1:
		return found.members, nil
	case len(found.members) > 1:
		var names []string
		for _, s := range found.members {
			names = append(names, text.Escape(s.Rel(s.folder())))
		}
		return nil, fmt.Errorf("it holds %d data dirs (%s); name the ones that you mean", len(names), text.List(names, 6))
	case found.denied != nil:
		return nil, fmt.Errorf("%w; etcd's files are private to their owner, so try sudo", found.denied)
	case found.sqlite:
		return nil, ErrSQLite
	}
	if i := slices.IndexFunc(found.files, func(path string) bool { return isSnapDirName(filepath.Base(path)) || strings.HasSuffix(path, ".db") }); i >= 0 {
		return nil, fmt.Errorf("no data dir here; to read a lone file such as %s, name the file", text.Escape(found.files[i]))
	}
	return nil, errors.New("no etcd data here; " + expected)
}

func (s Source) folder() string {
	for _, dir := range []string{s.Dir, s.Member, s.WALDir} {
		if dir != "" {
			return dir
		}
	}
	return s.File
}
