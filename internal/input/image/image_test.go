package image

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestOpenNamesWhatIsNoRawImage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := func(name, start string) string {
		path := filepath.Join(dir, name)
		fixtures.Check(t, os.WriteFile(path, []byte(start), 0o600))
		return path
	}
	pipe := filepath.Join(dir, "pipe")
	fixtures.Check(t, syscall.Mkfifo(pipe, 0o600))
	for path, want := range map[string]string{
		dir:                              "this is a folder",
		pipe:                             "not a file or a disk",
		filepath.Join(dir, "absent"):     "no such file",
		file("empty", ""):                "it is empty",
		file("a", "\x1f\x8b\x08\x00"):    "compressed (gz)",
		file("b", "\x28\xb5\x2f\xfd"):    "compressed (zst)",
		file("c", "\xfd7zXZ\x00"):        "compressed (xz)",
		file("d", "QFI\xfb\x00\x00\x00"): "qemu-img convert -O raw",
	} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestHolesAreSkipped(t *testing.T) {
	t.Parallel()
	const size, dataAt = 1 << 36, 1 << 35
	path := filepath.Join(t.TempDir(), "sparse")
	fixtures.Check(t, os.WriteFile(path, nil, 0o600))
	fixtures.Check(t, os.Truncate(path, size))
	fixtures.Patch(t, path, dataAt, []byte("data"))
	m, err := Open(path)
	fixtures.Check(t, err)
	defer m.Close()
	data := m.NextData(0)
	if data.Length == size {
		t.Skip("this file system does not tell where its holes are")
	}
	if data.Offset > dataAt || data.End() <= dataAt || data.Length > 4<<20 || m.NextData(data.End()).Length != 0 {
		t.Errorf("the data is at %+v", data)
	}
}

// failing fails every read that touches its range, as some drivers do, and counts those.
type failing struct {
	io.ReaderAt
	bad      Range
	err      error
	failures int
}

func (f *failing) ReadAt(p []byte, offset int64) (int, error) {
	if offset < f.bad.End() && offset+int64(len(p)) > f.bad.Offset {
		f.failures++
		return 0, f.err
	}
	return f.ReaderAt.ReadAt(p, offset)
}

func TestBadSectorsAreZerosAndAreNotTriedAgain(t *testing.T) {
	t.Parallel()
	content := bytes.Repeat([]byte{1}, 8*failUnit)
	disk := &failing{ReaderAt: bytes.NewReader(content), bad: Range{2 * failUnit, 2 * failUnit}, err: syscall.EIO}
	m := New("disk", disk, int64(len(content)))
	got := make([]byte, len(content))
	m.Read(got, 0)
	failures := disk.failures
	m.Read(got, 0)
	want := slices.Clone(content)
	clear(want[disk.bad.Offset:disk.bad.End()])
	if !bytes.Equal(got, want) || !slices.Equal(m.Unreadable(), []Range{disk.bad}) || disk.failures != failures || m.Err() != nil {
		t.Errorf("unreadable are %v after %d and %d failures: %v", m.Unreadable(), failures, disk.failures, m.Err())
	}
	if m.Holds(failUnit, failUnit+1) || !m.Holds(4*failUnit, failUnit) {
		t.Error("Holds does not agree with Unreadable")
	}
}

func TestUnpluggedDiskIsAnErrorAndNoDamage(t *testing.T) {
	t.Parallel()
	m := New("disk", &failing{bad: Range{0, failUnit}, err: syscall.ENODEV}, failUnit)
	m.Read(make([]byte, failUnit), 0)
	if !errors.Is(m.Err(), syscall.ENODEV) {
		t.Errorf("got %v", m.Err())
	}
}

// The machine has a disk with two partitions. The second is below a logical volume.
func TestMountsAreTracedDownToTheDisk(t *testing.T) {
	t.Parallel()
	const whole, first, second, volume = "900:0", "900:1", "900:2", "901:0"
	sys := t.TempDir()
	link := func(target, name string) {
		fixtures.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(sys, name)), 0o700))
		fixtures.Check(t, os.Symlink(filepath.Join(sys, target), filepath.Join(sys, name)))
	}
	for folder, number := range map[string]string{"sdx": whole, "sdx/sdx1": first, "sdx/sdx2": second, "dm-0": volume} {
		fixtures.Check(t, os.MkdirAll(filepath.Join(sys, folder), 0o700))
		fixtures.Check(t, os.WriteFile(filepath.Join(sys, folder, "dev"), []byte(number+"\n"), 0o600))
		if strings.Contains(folder, "/") {
			fixtures.Check(t, os.WriteFile(filepath.Join(sys, folder, "partition"), nil, 0o600))
		}
		link(folder, "dev/block/"+number)
	}
	link("sdx/sdx2", "dm-0/slaves/sdx2")
	s := storage{sys: sys, mounts: []*mountinfo.Info{
		{ID: 1, Major: 900, Minor: 1, Mountpoint: "/test-boot", VFSOptions: "ro"},
		{ID: 2, Major: 901, Minor: 0, Mountpoint: "/test-var", VFSOptions: "rw,discard"},
	}}
	for target, want := range map[medium][]string{whole: {"/test-var"}, first: nil, second: {"/test-var"}, volume: {"/test-var"}} {
		if got := s.writableMounts(target); !slices.Equal(got, want) {
			t.Errorf("%s is mounted for writing at %v, want %v", target, got, want)
		}
	}
}
