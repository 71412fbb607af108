package live

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/format/walframe"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ErrReplaced means that the files that were being followed are no longer the member's.
var ErrReplaced = errors.New("the member's files were purged, removed or replaced")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// cursor reads the records of a WAL as etcd appends them. It has at most one segment open, and
// can go on after it has closed that.
//
// A record that fails its check is taken to be half written, and is tried again. The CRC
// runs on from segment to segment, which proves that nothing was missed between two.
type cursor struct {
	dir  string
	name string
	// file is nil while it is closed.
	file *os.File
	// The last record that was read lies from previous to offset, and has this CRC.
	previous, offset int64
	crc              uint32
	// held are the file's bytes from the offset on, as far as they were last read.
	held, space []byte
}

func segmentsIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if _, _, err := wal.ParseName(entry.Name()); err == nil {
			names = append(names, entry.Name())
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s holds no WAL segment: %w", dir, fs.ErrNotExist)
	}
	return names, err
}

// openCursor starts at the last segment that was begun before an entry, as etcd does, or
// else at the oldest.
func openCursor(dir string, index uint64) (*cursor, error) {
	names, err := segmentsIn(dir)
	if err != nil {
		return nil, err
	}
	first := names[0]
	for _, name := range names {
		if _, begunAt, _ := wal.ParseName(name); begunAt <= index { // only such names are listed
			first = name
		}
	}
	c := &cursor{dir: dir}
	return c, c.enter(first)
}

// enter moves to the start of a segment, and takes its seed for the CRC.
func (c *cursor) enter(name string) (err error) {
	c.close()
	c.name, c.previous, c.offset = name, 0, walframe.SeedSize
	c.crc, err = c.open() // after a damaged seed no record verifies, and skipDamage goes on
	return err
}

// open returns the CRC of the record at previous.
func (c *cursor) open() (crc uint32, err error) {
	c.file, _, err = readat.Open(filepath.Join(c.dir, c.name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, ErrReplaced
	} else if err != nil {
		return 0, err
	}
	head := make([]byte, walframe.PeekSize)
	if _, err := readat.Read(c.file, head, c.previous); err != nil {
		c.close()
		return 0, err
	}
	header, _ := walframe.Parse(head)
	return header.CRC, nil
}

// reopen makes sure that the segment is still the same. A record's CRC is also that of all before it.
func (c *cursor) reopen() error {
	if c.file != nil {
		return nil
	}
	crc, err := c.open()
	if err == nil && crc != c.crc {
		c.close()
		return ErrReplaced
	}
	return err
}

func (c *cursor) close() {
	if c.file != nil {
		_ = c.file.Close() // it was only read
	}
	c.file, c.held = nil, nil
}

// next returns the next record of the segment, or a type of zero if there is none yet. The
// payload is valid until the next call.
func (c *cursor) next(payload *walframe.Payload) (wal.RecordType, error) {
	if kind := c.take(payload); kind != 0 {
		return kind, nil
	}
	// An idle member is asked ten times a second, so the first read is a small one.
	const readAhead = 64 << 10
	if err := c.fill(walframe.PeekSize); err != nil {
		return 0, err
	}
	header, isFrame := walframe.Parse(c.held)
	if !isFrame {
		return 0, nil
	}
	if err := c.fill(max(header.FrameSize(), readAhead)); err != nil {
		return 0, err
	}
	return c.take(payload), nil
}

func (c *cursor) fill(size int64) error {
	c.space = slices.Grow(c.space[:0], int(size))[:size]
	n, err := readat.Read(c.file, c.space, c.offset)
	c.held = c.space[:n]
	return err
}

// take moves past the first record that is held, if it is whole and sound.
func (c *cursor) take(payload *walframe.Payload) wal.RecordType {
	header, isFrame := walframe.Parse(c.held)
	if !isFrame || header.DataSize == 0 || header.FrameSize() > int64(len(c.held)) {
		return 0
	}
	data := c.held[header.DataStart():header.DataEnd()]
	if header.Type == 0 || crc32.Update(c.crc, castagnoli, data) != header.CRC || !payload.Parse(data) {
		return 0
	}
	c.previous, c.offset = c.offset, c.offset+header.FrameSize()
	c.crc, c.held = header.CRC, c.held[header.FrameSize():]
	return wal.RecordType(header.Type)
}

// successor returns the name of the next segment, or "". etcd finishes a segment before it
// names the next.
func (c *cursor) successor() (string, error) {
	names, err := segmentsIn(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", ErrReplaced
	}
	held, statErr := c.file.Stat()
	if err := errors.Join(err, statErr); err != nil {
		return "", err
	}
	sequence, _, _ := wal.ParseName(c.name) // only such names are listed
	next := slices.IndexFunc(names, func(name string) bool {
		other, _, _ := wal.ParseName(name)
		return other == sequence+1
	})
	if named, err := os.Stat(filepath.Join(c.dir, c.name)); err != nil || !os.SameFile(held, named) {
		return "", ErrReplaced
	}
	if next < 0 {
		return "", nil
	}
	return names[next], nil
}

// skipDamage moves past the first record after the offset that verifies, and reports
// whether there is one.
func (c *cursor) skipDamage(ctx context.Context) (bool, error) {
	info, err := c.file.Stat()
	if err != nil {
		return false, err
	}
	found := errors.New("found")
	segment := wal.Segment{Name: c.name, Data: c.file, Size: info.Size()}
	hasSkipped := false
	err = segment.Scan(ctx, func(r *wal.Record) error {
		if r.Trust != wal.Verified || r.Offset < c.offset {
			return nil
		}
		// A record at the offset itself has been finished meanwhile.
		if hasSkipped = r.Offset > c.offset; hasSkipped {
			c.previous, c.offset, c.crc, c.held = r.Offset, r.Offset+r.Size, r.CRC, nil
		}
		return found
	}, func(wal.Damage) error { return nil })
	if errors.Is(err, found) {
		return hasSkipped, nil
	}
	return false, err
}

// isUnlocked asks whether etcd has let go of the segment. It takes no lock. A file system
// that cannot tell counts as locked.
func (c *cursor) isUnlocked() bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(c.file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type == unix.F_UNLCK
}
