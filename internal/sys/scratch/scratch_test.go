package scratch_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

func TestCloseTakesEverythingBack(t *testing.T) {
	space := &scratch.Space{Parent: t.TempDir()}
	fixtures.Guard(t, space.Parent)
	_, err := space.File()
	fixtures.Check(t, err)
	if entries, _ := os.ReadDir(space.Parent); len(entries) > 0 {
		t.Errorf("a kill would leave %v", entries)
	}
	dir, err := space.Dir()
	fixtures.Check(t, err)
	fixtures.Check(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	fixtures.Check(t, space.Close())
	fixtures.Check(t, space.Close())
}

func TestAMissingParentNamesTheOption(t *testing.T) {
	space := &scratch.Space{Parent: filepath.Join(t.TempDir(), "missing")}
	if _, err := space.Dir(); err == nil || !strings.Contains(err.Error(), "Config.TmpDir") {
		t.Errorf("got %v", err)
	}
}

func TestSparseWriterKeepsEveryByte(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	fixtures.Check(t, err)
	defer file.Close()
	w := &scratch.SparseWriter{File: file}
	pieces := [][]byte{make([]byte, 9000), []byte("\x00data"), make([]byte, 9000)}
	for _, piece := range pieces {
		_, err := w.Write(piece)
		fixtures.Check(t, err)
	}
	w.Extend(1)
	fixtures.Check(t, w.Finish())
	if !bytes.Equal(fixtures.Read(t, file.Name()), slices.Concat(pieces...)) {
		t.Error("the content differs")
	}
}

func TestReleaseClosesOneFile(t *testing.T) {
	space := &scratch.Space{Parent: t.TempDir()}
	released, err := space.File()
	fixtures.Check(t, err)
	kept, err := space.File()
	fixtures.Check(t, err)
	fixtures.Check(t, space.Release(released))
	fixtures.Check(t, space.Release(released))
	if _, err := released.WriteString("x"); err == nil {
		t.Error("the released file is still open")
	}
	_, err = kept.WriteString("x")
	fixtures.Check(t, err)
	fixtures.Check(t, space.Close())
}
