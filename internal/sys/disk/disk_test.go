package disk_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// layOut makes empty files, and for names that end in a slash, folders.
func layOut(t *testing.T, names ...string) string {
	t.Helper()
	root, err := disk.Resolve(t.TempDir())
	check(t, err)
	for _, name := range names {
		folder, file := filepath.Split(name)
		check(t, os.MkdirAll(filepath.Join(root, folder), 0o700))
		if file != "" {
			check(t, os.WriteFile(filepath.Join(root, name), nil, 0o600))
		}
	}
	return root
}

func expectTree(t *testing.T, root string, want ...string) {
	t.Helper()
	var got []string
	check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		got = append(got, path)
		return err
	}))
	if !slices.Equal(got[1:], want) {
		t.Fatalf("the tree is %q, want %q", got[1:], want)
	}
}

func TestWhereOutputMayGo(t *testing.T) {
	root := layOut(t, "source/member/", "backup.db", "empty/", "mounted/lost+found/", "full/name", "killed/name", "killed/"+disk.TempPrefix+"x/")
	t.Chdir(root)
	check(t, os.Symlink("source/member", "link"))
	check(t, os.Symlink("nowhere", "broken"))
	sources := []string{"", "source/", "backup.db"}
	for _, c := range []struct{ name, asFile, asFolder string }{
		{"new", "", ""},
		{"source-2", "", ""},
		{"absent/new", "does not exist", ""},
		{"empty/", "exists", ""},
		{"mounted", "exists", ""},
		{"killed", "exists", ""},
		{"full", "exists", "is not empty (it holds name)"},
		{"full/name", "exists", "must be an empty folder"},
		{"", "not a path", "not a path"},
		{"broken", "does not exist", "does not exist"},
		{"backup.db", "inside the source", "inside the source"},
		{"source/a/b", "inside the source", "inside the source"},
		{"link/../new", "inside the source", "inside the source"},
	} {
		_, fileErr := disk.CheckNewFile(c.name, sources)
		_, folderErr := disk.CheckNewFolder(c.name, sources, "name")
		for i, err := range []error{fileErr, folderErr} {
			want := []string{c.asFile, c.asFolder}[i]
			if err == nil && want == "" {
				continue
			}
			if want == "" || !errors.Is(err, disk.ErrOutput) || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: the error is %v, want %q", c.name, err, want)
			}
		}
	}
	if err := disk.CheckRoom("absent/new", 1<<62); !errors.Is(err, disk.ErrOutput) {
		t.Errorf("too little room gives %v", err)
	}
}

func writeText(file *os.File) error {
	_, err := file.WriteString("text")
	return err
}

func fillMember(dir string) error {
	return errors.Join(os.Mkdir(filepath.Join(dir, "member"), 0o777), os.WriteFile(filepath.Join(dir, "name"), nil, 0o666))
}

func TestOutputIsWholeOrAbsentWhicheverStepFails(t *testing.T) {
	for name, c := range map[string]struct {
		write func(s *disk.Steps, root string)
		whole []string
	}{
		"file": {func(s *disk.Steps, root string) { s.WriteFile(filepath.Join(root, "out"), writeText) }, []string{"out"}},
		"folder": {
			func(s *disk.Steps, root string) { s.WriteFolder(filepath.Join(root, "a/out"), fillMember, "name") },
			[]string{"a", "a/out", "a/out/member", "a/out/name"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := layOut(t)
			for failing := 1; ; failing++ {
				step := 0
				s := disk.Steps{Before: func(string) error {
					step++
					if step == failing {
						return syscall.ENOSPC
					}
					return nil
				}}
				c.write(&s, root)
				if step < failing {
					check(t, s.Err)
					expectTree(t, root, c.whole...)
					return
				}
				if !errors.Is(s.Err, syscall.ENOSPC) {
					t.Fatalf("step %d: the error is %v", failing, s.Err)
				}
				expectTree(t, root)
			}
		})
	}
}

func TestARerunClearsWhatAKillHasLeft(t *testing.T) {
	root := layOut(t, disk.TempPrefix+"file", "folder/name", "folder/"+disk.TempPrefix+"output/member/")
	check(t, disk.WriteFile(filepath.Join(root, "file"), writeText))
	check(t, disk.WriteFolder(filepath.Join(root, "folder"), fillMember, "name"))
	expectTree(t, root, "file", "folder", "folder/member", "folder/name")
	info, err := os.Stat(filepath.Join(root, "folder/name"))
	check(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestASecondWriterIsNeverOverwritten(t *testing.T) {
	root := layOut(t)
	file, folder := filepath.Join(root, "file"), filepath.Join(root, "folder")
	err := disk.WriteFile(file, func(*os.File) error { return disk.WriteFile(file, writeText) })
	content, _ := os.ReadFile(file)
	if !errors.Is(err, disk.ErrOutput) || string(content) != "text" {
		t.Errorf("the error is %v, and the file holds %q", err, content)
	}
	err = disk.WriteFolder(folder, func(string) error { return disk.WriteFolder(folder, fillMember) })
	if !errors.Is(err, disk.ErrOutput) {
		t.Errorf("the error is %v", err)
	}
	expectTree(t, root, "file")
}
