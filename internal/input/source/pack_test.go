package source

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

const (
	segmentName = "0000000000000000-0000000000000000.wal"
	snapName    = "0000000000000002-0000000000000005.snap"
)

// entry is a file, or a link if it has a kind.
type entry struct {
	name, content string
	kind          byte
}

func file(name, content string) entry   { return entry{name, content, 0} }
func symlink(name, target string) entry { return entry{name, target, tar.TypeSymlink} }

func dbContent(t *testing.T) string {
	return string(fixtures.Read(t, "../../../snap/db/testdata/one-key.db"))
}

// member lists a data dir's files. Nothing here reads past their first bytes.
func member(t *testing.T, dir string, more ...entry) []entry {
	return append([]entry{
		file(dir+"member/wal/"+segmentName, "segment"), file(dir+"member/snap/"+snapName, "snap"), file(dir+"member/snap/db", dbContent(t)),
	}, more...)
}

func onDisk(t *testing.T, entries ...entry) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	fixtures.Check(t, err)
	for _, e := range entries {
		path := filepath.Join(root, e.name)
		fixtures.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if e.kind == tar.TypeSymlink {
			fixtures.Check(t, os.Symlink(e.content, path))
		} else {
			fixtures.Check(t, os.WriteFile(path, []byte(e.content), 0o600))
		}
	}
	return root
}

func tarOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, e := range entries {
		if e.kind != 0 {
			fixtures.Check(t, w.WriteHeader(&tar.Header{Name: e.name, Typeflag: e.kind, Linkname: e.content}))
			continue
		}
		fixtures.Check(t, w.WriteHeader(&tar.Header{Name: e.name, Size: int64(len(e.content))}))
		_, err := io.WriteString(w, e.content)
		fixtures.Check(t, err)
	}
	fixtures.Check(t, w.Close())
	return packed.String()
}

// headerOf is a tar entry that claims a size, without its content.
func headerOf(t *testing.T, name string, size int64) string {
	var packed bytes.Buffer
	fixtures.Check(t, tar.NewWriter(&packed).WriteHeader(&tar.Header{Name: name, Size: size}))
	return packed.String() + strings.Repeat("\x00", 2*headSize)
}

// sparseEntry is what "tar --sparse" writes for content followed by a hole. Go
// writes no such entry, so its records are spelt here.
func sparseEntry(t *testing.T, name, content string, size int64) string {
	var records strings.Builder
	for _, record := range []string{"major=1", "minor=0", "name=" + name, fmt.Sprint("realsize=", size)} {
		fmt.Fprintf(&records, "%d GNU.sparse.%s\n", len(record)+len("00 GNU.sparse.\n"), record)
	}
	extents := fmt.Sprintf("1\n0\n%d\n", len(content))
	packed := []byte(tarOf(t, file("records", records.String()), file("stored", extents+strings.Repeat("\x00", 512-len(extents))+content)))
	const kindAt, sumAt, trailer = 156, 148, 1024
	packed[kindAt] = tar.TypeXHeader
	sum := 0
	copy(packed[sumAt:], "        ")
	for _, c := range packed[:512] {
		sum += int(c)
	}
	copy(packed[sumAt:], fmt.Sprintf("%06o\x00", sum))
	return string(packed[:len(packed)-trailer])
}

func zipOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.name, Method: zip.Deflate}
		if e.kind == tar.TypeSymlink {
			header.SetMode(os.ModeSymlink | 0o777)
		}
		content, err := w.CreateHeader(header)
		fixtures.Check(t, err)
		_, err = io.WriteString(content, e.content)
		fixtures.Check(t, err)
	}
	fixtures.Check(t, w.Close())
	return packed.String()
}

func compress(t *testing.T, format archives.Compressor, content string) string {
	t.Helper()
	var packed bytes.Buffer
	w, err := format.OpenWriter(&packed)
	fixtures.Check(t, err)
	_, err = io.WriteString(w, content)
	fixtures.Check(t, err)
	fixtures.Check(t, w.Close())
	return packed.String()
}

func gz(t *testing.T, content string) string { return compress(t, archives.Gz{}, content) }

// look finds sources, and checks at the test's end that nothing was left
// behind or written outside the scratch folder.
func look(t *testing.T, walDir string, args ...string) ([]Source, error) {
	t.Helper()
	outer := t.TempDir()
	space := &scratch.Space{Parent: filepath.Join(outer, "tmp")}
	fixtures.Check(t, os.Mkdir(space.Parent, 0o700))
	fixtures.Guard(t, outer)
	t.Cleanup(func() { fixtures.Check(t, space.Close()) })
	return Find(t.Context(), args, walDir, space)
}

func lookInto(t *testing.T, archive string) ([]Source, error) {
	t.Helper()
	return look(t, "", filepath.Join(onDisk(t, file("bug report", archive)), "bug report"))
}

func only(t *testing.T, found []Source, err error) Source {
	t.Helper()
	if err != nil || len(found) != 1 {
		t.Fatalf("found %+v, %v; want one source", found, err)
	}
	return found[0]
}

func expectMember(t *testing.T, s Source) {
	t.Helper()
	for path, want := range map[string]string{
		filepath.Join(s.WALDir, segmentName): "segment", filepath.Join(s.SnapDir, snapName): "snap", filepath.Join(s.SnapDir, "db"): dbContent(t),
	} {
		if s.Kind != DataDir || string(fixtures.Read(t, path)) != want {
			t.Errorf("%s of %+v has other content", path, s)
		}
	}
}

func expectError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error that says %q", err, phrase)
	}
}
