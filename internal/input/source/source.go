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
	Summary  Kind = "inspect-output"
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
	// Folder is set for a backup that was found in a folder of backups, and names that.
	Folder string
	// Live means that etcd is running on the files, and that a capture of them was read.
	Live bool
	// Deleted are the files that a running etcd holds open, and that no longer
	// have a name. They are gone for good when it stops.
	Deleted []string
}

// Rel returns a file's name as findings give it.
func (s Source) Rel(path string) string {
	if rel, err := filepath.Rel(s.Root, path); err == nil && (!s.SeparateWAL || !Within(s.WALDir, path)) {
		return rel
	}
	return path
}

// Within reports whether path is dir or lies below it. Both must be resolved.
func Within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return dir != "" && err == nil && filepath.IsLocal(rel)
}

// Resolve makes a path absolute and follows its links, as far as it exists.
func Resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + string(filepath.Separator) + path // Join would fold "link/.." wrongly
	}
	resolved, err := filepath.EvalSymlinks(path)
	if parent, name := filepath.Split(strings.TrimRight(path, "/")); errors.Is(err, fs.ErrNotExist) && name != "" {
		if _, linkErr := os.Lstat(path); linkErr == nil {
			return "", fmt.Errorf("%s is a link to something that does not exist", path)
		}
		parent, err = Resolve(parent)
		return filepath.Join(parent, name), err
	}
	return resolved, err
}

const expected = "expected an etcd data dir (it holds member/wal and member/snap), a backup, a .wal or .snap file, or an archive of one"

// Find locates the sources that args name. Archives are unpacked into space.
// A separate WAL folder belongs to the first data dir.
func Find(ctx context.Context, args []string, walDir string, space *scratch.Space) ([]Source, error) {
	var all []Source
	for _, arg := range args {
		found, err := find(ctx, arg, walDir, space)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text.Escape(arg), err)
		}
		for _, s := range found {
			if s.Arg = arg; s.Label == "" {
				s.Label = text.Escape(filepath.Clean(arg))
			}
			if !slices.ContainsFunc(all, func(o Source) bool { return o.File == s.File && o.SnapDir == s.SnapDir && o.WALDir == s.WALDir }) {
				all = append(all, s)
			}
		}
	}
	if walDir == "" {
		return all, nil
	}
	first := slices.IndexFunc(all, func(s Source) bool { return s.Kind == DataDir })
	resolved, err := Resolve(walDir)
	switch {
	case unreadable(walDir) != nil:
		return nil, fmt.Errorf("--wal-dir %s: %w", text.Escape(walDir), unreadable(walDir))
	case err != nil || !holds(resolved, isLogSegment):
		return nil, fmt.Errorf("--wal-dir %s: expected a folder of .wal files", text.Escape(walDir))
	case first < 0:
		return append(all, Source{Kind: DataDir, Arg: walDir, Label: text.Escape(walDir), Root: resolved, WALDir: resolved}), nil
	}
	usual, _ := Resolve(all[first].WALDir)
	if resolved != usual {
		all[first].WALDir, all[first].SeparateWAL = resolved, true
	}
	return all, nil
}

func find(ctx context.Context, arg, walDir string, space *scratch.Space) ([]Source, error) {
	if arg == "" {
		return nil, errors.New("the path is empty; " + expected)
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
	case isSummary(head):
		return Summary, nil
	case name == "db" || strings.HasSuffix(name, ".db") || hasPages(path):
		return Backup, nil
	case n == 0:
		return "", errors.New("the file is empty; " + expected)
	}
	return "", errors.New("not a file of etcd's; " + expected)
}

func isSQLite(head []byte) bool { return bytes.HasPrefix(head, []byte("SQLite format 3")) }

// hasBoltMagic looks at both meta pages, at the usual page size.
func hasBoltMagic(head []byte) bool {
	return slices.ContainsFunc([]int{16, 4096 + 16}, func(at int) bool {
		return bytes.HasPrefix(head[min(at, len(head)):], []byte("\xed\xda\x0c\xed"))
	})
}

// isSummary allows for the byte order marks and UTF-16 that a shell on Windows
// gives redirected output.
func isSummary(head []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(head, " \t\r\n\xef\xbb\xbf\xff\xfe"), []byte("{"))
}

// isSegmentName leaves out the resource forks that macOS adds to copies.
func isSegmentName(name string) bool {
	return strings.HasSuffix(name, ".wal") && !strings.HasPrefix(name, "._")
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
	if s.File != "" {
		return path == s.File
	}
	return slices.ContainsFunc([]string{s.Dir, s.Member, s.WALDir, s.SnapDir}, func(dir string) bool {
		resolved, err := Resolve(dir)
		return dir != "" && err == nil && Within(resolved, path)
	})
}
