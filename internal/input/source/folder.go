package source

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// The most names, and the most data dirs, in one folder tree or archive.
const (
	MaxFiles   = 200_000
	MaxMembers = 100
)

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
	return holds(filepath.Join(dir, "wal"), isLogSegment) || holds(filepath.Join(dir, "snap"), isSnapDirName)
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
	case holds(dir, isLogSegment): // a separate WAL folder, or files copied side by side
		return Source{Kind: DataDir, WALDir: dir, SnapDir: dir}, true
	}
	return Source{}, false
}

// contents is what a search of a folder tree found.
type contents struct {
	members, repositories []Source
	files                 []string
	links                 []string // that lead to no data dir
	sqlite                bool
	denied                error
}

// add counts a WAL folder once, however many links lead to it, and as its member's.
func (c *contents) add(s Source) {
	switch i := slices.IndexFunc(c.members, func(o Source) bool { return o.WALDir == s.WALDir || isSame(o.WALDir, s.WALDir) }); {
	case i < 0:
		c.members = append(c.members, s)
	case c.members[i].Member == "":
		c.members[i] = s
	}
}

func isSame(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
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
		// Every ext4 disk has a lost+found, which only root can list.
		if err != nil && filepath.Base(path) != "lost+found" {
			found.denied = err
		}
		isListed := err == nil
		switch {
		case len(found.members) > MaxMembers:
			return fmt.Errorf("it holds more than %d data dirs", MaxMembers)
		case ctx.Err() != nil:
			return ctx.Err()
		case !isListed:
		case entry.Name() == "__MACOSX":
			return fs.SkipDir
		case entry.IsDir() && found.addIfHistory(root, path):
			return fs.SkipDir
		case entry.Type() == fs.ModeSymlink && found.addIfHistory(root, path):
		case entry.IsDir() || entry.Type() == fs.ModeSymlink:
			if IsBarricade(filepath.Join(path, "member")) {
				return &InterruptedError{path}
			}
			s, ok := recognise(path)
			if ok {
				found.add(s)
			}
			if ok && entry.IsDir() {
				return fs.SkipDir
			}
			if !ok && !entry.IsDir() {
				found.links = append(found.links, path)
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

var loneFileName = regexp.MustCompile(`\.(snap|wal|zip|tgz|tar(\.\w+)?)$`)

func findInFolder(ctx context.Context, root, walDir string) ([]Source, error) {
	found, err := search(ctx, root)
	if len(found.members) > 1 {
		found.members = slices.DeleteFunc(found.members, func(s Source) bool { return s.Member == "" && isSame(s.WALDir, walDir) })
	}
	switch {
	case err != nil:
		return nil, err
	case len(found.members) > 0:
		return onlyMember(found.members)
	case len(found.repositories) > 1:
		return nil, fmt.Errorf("it holds %d repositories, such as %s; name the one that you mean", len(found.repositories), text.Escape(found.repositories[0].Location))
	case len(found.repositories) == 1:
		return found.repositories, nil
	case found.denied != nil:
		return nil, denied(found.denied)
	}
	if backups := backupsAmong(ctx, root, found.files, found.links); len(backups) > 0 {
		return backups, ctx.Err()
	}
	if found.sqlite {
		return nil, ErrSQLite
	}
	if i := slices.IndexFunc(found.files, func(path string) bool { return loneFileName.MatchString(filepath.Base(path)) }); i >= 0 {
		return nil, fmt.Errorf("%w; to read a lone file such as %s, name the file", ErrNoData, text.Escape(found.files[i]))
	}
	return nil, fmt.Errorf("%w; %s", ErrNoData, expected)
}

func onlyMember(members []Source) ([]Source, error) {
	if len(members) == 1 {
		return members, nil
	}
	var names []string
	for _, s := range members {
		names = append(names, text.Escape(s.Rel(s.folder())))
	}
	return nil, fmt.Errorf("it holds %d data dirs (%s); name the ones that you mean", len(names), text.List(names, 6))
}

func (s Source) folder() string {
	for _, dir := range []string{s.Dir, s.Member, s.WALDir, s.Location} {
		if dir != "" {
			return dir
		}
	}
	return s.File
}
