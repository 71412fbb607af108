package backup

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
)

func TestAFolderLeavesItsReserveAndNoFile(t *testing.T) {
	root := t.TempDir()
	folder, err := OpenFolder(root, source.Source{})
	if err != nil {
		t.Fatal(err)
	}
	folder.reserve = math.MaxInt64 / 2
	err = folder.Put(t.Context(), "history/object", func(to io.Writer) error {
		_, err := io.WriteString(to, "content")
		return err
	})
	if left, _ := os.ReadDir(root); !errors.Is(err, syscall.ENOSPC) || len(left) > 0 {
		t.Errorf("got %v, and it leaves %v", err, left)
	}
}

// A new folder in its place would look like an empty repository, on the wrong disk.
func TestAFolderThatGoesDuringAWriteIsNotMadeAnew(t *testing.T) {
	root := filepath.Join(t.TempDir(), "repo")
	folder, err := OpenFolder(root, source.Source{})
	if err != nil {
		t.Fatal(err)
	}
	err = folder.Put(t.Context(), "history/member/object", func(io.Writer) error { return os.Rename(root, root+".away") })
	if _, statErr := os.Stat(root + ".away/history/member/object"); err != nil || statErr != nil {
		t.Errorf("the object is not in the folder that it was begun in: %v, %v", err, statErr)
	}
	if _, err := os.Stat(root); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the folder was made anew: %v", err)
	}
}
