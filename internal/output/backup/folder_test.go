package backup

import (
	"errors"
	"io"
	"math"
	"os"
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
