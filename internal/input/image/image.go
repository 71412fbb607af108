// Package image reads a block device or a raw disk image, and never writes to it.
// It also tells whether a folder lies on that device.
package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// SectorSize is the unit in which partitions and files are placed.
const SectorSize = 512

// failUnit is how much one bad sector costs: the kernel reads whole memory pages.
const failUnit = 4096

// Range is a stretch of the image.
type Range struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// End is the offset just past the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// Image is an opened disk. It is safe for concurrent use.
type Image struct {
	Name string
	Size int64

	data    io.ReaderAt
	file    *os.File // nil if the data is in no file
	info    fs.FileInfo
	failure readat.Failure

	mu  sync.RWMutex
	bad []Range // in order
}

// New returns an image of any data.
func New(name string, data io.ReaderAt, size int64) *Image {
	return &Image{Name: name, Size: size, data: data}
}

// Open opens a device or an image file for reading. It refuses one that is
// compressed or in a virtual machine's format.
func Open(name string) (*Image, error) {
	m, err := open(name)
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; only root may read a disk, so try sudo", fs.ErrPermission)
	}
	if pathErr, isPathErr := errors.AsType[*fs.PathError](err); isPathErr {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Escape(name), err)
	}
	return m, nil
}

func open(name string) (*Image, error) {
	const expected = "expected a block device such as /dev/sdb1, or a raw image of one"
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("this is a folder; %s. To see its device, run: %s", expected, text.Command("findmnt", "--target", name))
	case !info.Mode().IsRegular() && !isBlockDevice(info):
		return nil, errors.New("not a file or a disk (save a pipe's content to a file first); " + expected)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	m := &Image{Name: name, data: file, file: file, info: info}
	m.Size, err = sizeOf(file, info)
	if err == nil && m.Size == 0 {
		err = errors.New("it is empty; " + expected)
	}
	if err == nil {
		err = m.checkRaw()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return m, nil
}

func isBlockDevice(info fs.FileInfo) bool { return info.Mode().Type() == fs.ModeDevice }

// IsDevice reports whether the image is a block device, and no file.
func (m *Image) IsDevice() bool { return m.info != nil && isBlockDevice(m.info) }

// Close closes the image. It was only read, so no error matters.
func (m *Image) Close() {
	if m.file != nil {
		_ = m.file.Close()
	}
}

// Read fills p from offset. What is unreadable or outside the image becomes
// zeros. A bad sector is tried only once, since each try wears a failing disk.
func (m *Image) Read(p []byte, offset int64) {
	for len(p) > 0 {
		n := m.readSome(p, offset)
		p, offset = p[n:], offset+n
	}
}

func (m *Image) readSome(p []byte, offset int64) int64 {
	blank := func(length int64) int64 {
		length = min(length, int64(len(p)))
		clear(p[:length])
		return length
	}
	if offset < 0 {
		return blank(-offset)
	}
	if offset >= m.Size || m.Err() != nil {
		return blank(int64(len(p)))
	}
	end := min(offset+int64(len(p)), m.Size)
	if bad, found := m.badAfter(offset); found && bad.Offset <= offset {
		return blank(bad.End() - offset)
	} else if found {
		end = min(end, bad.Offset)
	}
	n, err := m.data.ReadAt(p[:end-offset], offset)
	if n > 0 {
		return int64(n)
	}
	unitEnd := min((offset/failUnit+1)*failUnit, m.Size)
	if end > unitEnd && readat.IsDamage(err) { // some drivers fail a whole request for one sector
		n, err = m.data.ReadAt(p[:unitEnd-offset], offset)
	}
	if n > 0 {
		return int64(n)
	}
	m.failure.Note(err)
	m.markBad(Range{Offset: offset, Length: unitEnd - offset})
	return blank(unitEnd - offset)
}

// badAfter returns the first unreadable range that ends after offset.
func (m *Image) badAfter(offset int64) (Range, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	i := m.searchBad(offset)
	if i == len(m.bad) {
		return Range{}, false
	}
	return m.bad[i], true
}

func (m *Image) searchBad(offset int64) int {
	i, _ := slices.BinarySearchFunc(m.bad, offset+1, func(r Range, end int64) int { return cmp.Compare(r.End(), end) })
	return i
}

func (m *Image) markBad(r Range) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.searchBad(r.Offset - 1)
	j := i
	for ; j < len(m.bad) && m.bad[j].Offset <= r.End(); j++ {
		start := min(r.Offset, m.bad[j].Offset)
		r = Range{Offset: start, Length: max(r.End(), m.bad[j].End()) - start}
	}
	m.bad = slices.Replace(m.bad, i, j, r)
}

// Holds reports whether a stretch lies within the image, and no read of it has failed.
func (m *Image) Holds(offset, length int64) bool {
	bad, found := m.badAfter(offset)
	isInside := offset >= 0 && offset+length <= m.Size
	return isInside && (!found || bad.Offset >= offset+length)
}

// Unreadable returns the stretches that the disk would not return.
func (m *Image) Unreadable() []Range {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Clone(m.bad)
}

// Err returns the first failure that was no bad sector, such as a disk that was unplugged.
func (m *Image) Err() error {
	if err := m.failure.Err(); err != nil {
		return fmt.Errorf("reading %s: %w", text.Escape(m.Name), err)
	}
	return nil
}

// NextData returns the first stretch at or after offset that is no hole of a
// sparse file. Its length is zero if there is none.
func (m *Image) NextData(offset int64) Range {
	rest := Range{Offset: offset, Length: max(m.Size-offset, 0)}
	if m.file == nil || isBlockDevice(m.info) || rest.Length == 0 {
		return rest
	}
	start, err := m.file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return Range{Offset: m.Size}
	}
	if err != nil { // this file system does not tell
		return rest
	}
	end, err := m.file.Seek(start, unix.SEEK_HOLE)
	if err != nil {
		return rest
	}
	start = max(offset, start&^(SectorSize-1))
	end = min(m.Size, (end+SectorSize-1)&^(SectorSize-1))
	return Range{Offset: start, Length: max(end-start, 0)}
}
