// Package source turns what a user names into the files of a member or a
// backup. It reads nothing of their content but the first bytes.
package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/format/gardener"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/option"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Kind says what a source is.
type Kind string

// The kinds of source.
const (
	DataDir  Kind = "data-dir"
	Backup   Kind = "backup" // or any other lone db file
	Segment  Kind = "wal-file"
	Snapshot Kind = "snap-file"
	Delta    Kind = "delta" // of Gardener's backup sidecar
	Summary  Kind = "inspect-output"
	// Repository is what "etcdrescue backup" has stored.
	Repository Kind = "repository"
)

// Source is where one member's files, or one lone file, lie.
type Source struct {
	Kind Kind
	// Arg is what the user named, and Label tells apart several in one archive.
	Arg, Label string
	// Root is what file names in findings are relative to.
	Root string
	// Dir is the data dir, or empty if the files lie in none. Member is the
	// folder that holds wal and snap. All have their links resolved.
	Dir, Member, WALDir, SnapDir string
	// File is set instead for a lone file.
	File        string
	SeparateWAL bool
	Unpacked    bool
	// Location is set instead for a repository. It is a folder or a URL. Flags are what a
	// printed command needs to read it.
	Location string
	Flags    []string
	// Folder is set for a backup that was found in a folder of backups, and names that.
	// Such a backup is Packed if it has yet to be unpacked.
	Folder string
	Packed bool
	// ArchivedOwner is the owner that a tar records for an Unpacked source, or zero.
	ArchivedOwner disk.Owner
	// Live means that etcd is running on the files, and that a capture of them was read.
	Live bool
	// MayBeStopped says why the locks of a Live source do not prove that, or is empty.
	MayBeStopped string
	// Deleted are the files that a running etcd holds open, and that no longer
	// have a name. They are gone for good when it stops.
	Deleted []string
	// PID is that etcd's process. It is only set with Deleted.
	PID int

	descriptors map[string]descriptor // of the Deleted files
}

// Rel returns a file's name as findings give it.
func (s Source) Rel(path string) string {
	if rel, err := filepath.Rel(s.Root, path); err == nil && (!s.SeparateWAL || !Within(s.WALDir, path)) {
		return rel
	}
	return path
}

// Within is [disk.Within].
func Within(dir, path string) bool { return disk.Within(dir, path) }

// Resolve is [disk.Resolve].
func Resolve(path string) (string, error) { return disk.Resolve(path) }

var (
	// ErrNoData means that a folder exists, and holds nothing of etcd's.
	ErrNoData = errors.New("no etcd data here")
	// ErrNoUsualPlace means that no source was named, and none could be found.
	ErrNoUsualPlace = errors.New("no SOURCE was named, and none of the usual places has a data dir")
)

const expected = "expected an etcd data dir (it holds member/wal and member/snap), a backup or a folder of them, a repository, a .wal or .snap file, or an archive of one"

// Find locates the sources that args name. Archives are unpacked into space.
// A separate WAL folder belongs to the first data dir.
func Find(ctx context.Context, args []string, walDir string, space *scratch.Space) ([]Source, error) {
	var all []Source
	holders, isListed := findHolders(), map[location]bool{}
	for _, arg := range args {
		found, err := find(ctx, arg, walDir, space)
		if mayMissDeleted(found, err) {
			found, err = preferDeleted(arg, holders, found, err)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text.Escape(arg), err)
		}
		for _, s := range found {
			s.Arg = arg
			s.Label = cmp.Or(s.Label, s.defaultLabel())
			if at := (location{s.File + s.Location, s.SnapDir, s.WALDir, s.Folder}); !isListed[at] {
				all, isListed[at] = append(all, s), true
			}
		}
	}
	if walDir != "" {
		var err error
		if all, err = withWALDir(all, walDir, holders); err != nil {
			return nil, option.Errorf("%s %s: %w", option.WALDir, text.Escape(walDir), err)
		}
	}
	for i := range all {
		all[i].noteDeleted(holders)
	}
	return all, nil
}

func (s Source) defaultLabel() string {
	if IsURL(s.Arg) {
		return text.Escape(s.Arg)
	}
	if s.Folder != "" {
		return text.Escape(filepath.Join(s.Arg, s.Rel(s.File)))
	}
	return text.Escape(filepath.Clean(s.Arg))
}

// location is the same for a source that is named twice.
type location struct{ file, snapDir, walDir, folder string }

// mayMissDeleted reports whether a search found what a deleted data dir can leave:
// nothing, the backups beside it, or an older copy of it.
func mayMissDeleted(found []Source, err error) bool {
	if err == nil {
		return found[0].Folder != "" || found[0].Kind == DataDir && !found[0].Unpacked
	}
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNoData) || errors.Is(err, ErrSQLite)
}

// preferDeleted replaces the outcome of such a search if etcd still runs there.
func preferDeleted(arg string, holders []holder, found []Source, searchErr error) ([]Source, error) {
	path, err := disk.Resolve(arg)
	if err != nil {
		return found, searchErr
	}
	members := findDeleted(path, holders)
	isFound := func(s Source) bool { return len(found) > 0 && s.Member == found[0].Member }
	if len(members) == 0 || slices.ContainsFunc(members, isFound) {
		return found, searchErr
	}
	return onlyMember(members)
}

// withWALDir gives a separate WAL folder to the first data dir, or makes it a source.
func withWALDir(all []Source, walDir string, holders []holder) ([]Source, error) {
	resolved, err := disk.Resolve(walDir)
	if err := unreadable(walDir); err != nil {
		return nil, err
	}
	first := slices.IndexFunc(all, func(s Source) bool { return s.Kind == DataDir })
	mayBeDeleted := first >= 0 && len(findDeleted(all[first].SnapDir, holders)) > 0
	if err != nil || !mayBeDeleted && !holds(resolved, isLogSegment) {
		return nil, errors.New("expected a folder of .wal files")
	}
	if first < 0 {
		return append(all, Source{Kind: DataDir, Arg: walDir, Label: text.Escape(walDir), Root: resolved, WALDir: resolved}), nil
	}
	usual, _ := disk.Resolve(all[first].WALDir) // a broken link is not the same folder
	if resolved != usual {
		all[first].WALDir, all[first].SeparateWAL = resolved, true
	}
	return all, nil
}

func find(ctx context.Context, arg, walDir string, space *scratch.Space) ([]Source, error) {
	if arg == "" {
		return nil, errors.New("the path is empty; " + expected)
	}
	if IsURL(arg) {
		return []Source{{Kind: Repository, Location: strings.TrimRight(arg, "/")}}, nil
	}
	for _, member := range []string{filepath.Clean(arg), filepath.Dir(filepath.Clean(arg))} {
		if IsBarricade(member) {
			dir, err := Resolve(filepath.Dir(member))
			return nil, cmp.Or(err, error(&InterruptedError{dir}))
		}
	}
	if info, err := os.Stat(arg); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return nil, errors.New("not a file or folder (save a pipe's content to a file first); " + expected)
	}
	path, err := Resolve(cmp.Or(strings.TrimRight(arg, "/"), "/"))
	if errors.Is(err, fs.ErrPermission) {
		return nil, denied(err)
	} else if err != nil {
		return nil, err
	}
	if err := refuseObject(path); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; %s", fs.ErrNotExist, expected)
	case err != nil:
		return nil, err
	case info.IsDir():
		// A wal folder that is a link to another disk still belongs to its member.
		if parent, err := Resolve(filepath.Dir(filepath.Clean(arg))); err == nil && filepath.Base(filepath.Clean(arg)) == "wal" {
			path = filepath.Join(parent, "wal")
		}
		return findInFolder(ctx, path, walDir)
	}
	switch kind, err := sniff(path); {
	case errors.Is(err, fs.ErrPermission):
		return nil, denied(err)
	case err != nil:
		return nil, err
	case kind != "":
		return []Source{{Kind: kind, Root: filepath.Dir(path), File: path}}, nil
	}
	return findInArchive(ctx, arg, path, space)
}

func unreadable(dir string) error {
	if _, err := os.ReadDir(dir); errors.Is(err, fs.ErrPermission) {
		return denied(err)
	}
	return nil
}

func denied(err error) error {
	return fmt.Errorf("%w; etcd's files are private to their owner, so try sudo", err)
}

// ErrSQLite is returned for a k3s server that does not use etcd.
var ErrSQLite = errors.New("this k3s server keeps its state in SQLite (state.db), not in etcd; etcdrescue cannot read it, but the sqlite3 tool can")

// sniff tells what a lone file is. It returns "" for an archive.
func sniff(path string) (Kind, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	head := make([]byte, headSize)
	n, err := io.ReadFull(file, head)
	if err != nil && n == 0 && !errors.Is(err, io.EOF) {
		return "", err
	}
	switch name := filepath.Base(path); {
	case gardener.IsDelta(name):
		return Delta, nil
	case isSQLite(head):
		return "", ErrSQLite
	case formatOf(head[:n]) != nil: // first, since a tar may have a db where a meta page would be
		return "", nil
	case hasBoltMagic(head):
		return Backup, nil
	case isSegmentName(name):
		return Segment, nil
	case strings.HasSuffix(name, ".snap"):
		return Snapshot, nil
	case hasPages(path): // a log line in JSON may lie before them
		return Backup, nil
	case isSummary(head):
		return Summary, nil
	case name == "db" || strings.HasSuffix(name, ".db"):
		return Backup, nil
	case n == 0:
		return "", errors.New("the file is empty; " + expected)
	}
	return "", errors.New("not a file of etcd's; " + expected)
}

func isSQLite(head []byte) bool { return bytes.HasPrefix(head, []byte("SQLite format 3")) }

// HasBoltMagic reports whether a file starts as a db does.
func HasBoltMagic(file io.ReaderAt) bool {
	head := make([]byte, headSize)
	n, _ := file.ReadAt(head, 0) // what cannot be read is no db
	return hasBoltMagic(head[:n])
}

// hasBoltMagic looks at both meta pages, at the usual page size.
func hasBoltMagic(head []byte) bool {
	return slices.ContainsFunc([]int{16, 4096 + 16}, func(at int) bool {
		return bytes.HasPrefix(head[min(at, len(head)):], []byte("\xed\xda\x0c\xed"))
	})
}

// hasShiftedMeta is for a db that has lost or gained some bytes at its start.
func hasShiftedMeta(head []byte) bool { return bytes.Contains(head, []byte(boltpage.MetaMark)) }

// isSummary allows for the byte order marks and UTF-16 that a shell on Windows
// gives redirected output.
func isSummary(head []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(head, " \t\r\n\xef\xbb\xbf\xff\xfe"), []byte("{"))
}

// isSegmentName leaves out the resource forks that macOS adds to copies.
func isSegmentName(name string) bool {
	return strings.HasSuffix(name, ".wal") && !strings.HasPrefix(name, "._")
}

// SegmentIn returns the name of a WAL segment with which a name starts, as that of a renamed or packed copy does.
func SegmentIn(name string) (segment string, found bool) {
	stem, _, found := strings.Cut(name, ".wal")
	return stem + ".wal", found && isLogSegment(stem+".wal")
}

// isLogSegment is stricter: other programs have .wal files too.
func isLogSegment(name string) bool {
	_, _, err := wal.ParseName(name)
	return err == nil
}

func isSnapDirName(name string) bool {
	return (name == "db" || strings.HasSuffix(name, ".snap") || strings.HasSuffix(name, ".snap.db")) && !strings.HasPrefix(name, "._")
}

// Contains reports whether a resolved path is a part of the source.
func (s Source) Contains(path string) bool {
	return slices.ContainsFunc(s.Paths(), func(part string) bool {
		resolved, err := disk.Resolve(part)
		return part != "" && err == nil && disk.Inside(resolved, path)
	})
}
