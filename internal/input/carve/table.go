package carve

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"
	"os"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

var le = binary.LittleEndian

// row is a note on one thing that was found. Each table says what the fields mean.
type row struct {
	key  uint64
	at   int64
	tag  uint32
	kind uint32
}

const (
	rowSize = 24
	// rowsInMemory keeps a table at 12 MiB, whatever the disk holds.
	rowsInMemory = 1 << 19
	// rowsPerBlock are read for one look-up in a table that is on disk.
	rowsPerBlock = 64
)

func compareRows(a, b row) int {
	if a.key != b.key {
		return cmp.Compare(a.key, b.key)
	}
	return cmp.Compare(a.at, b.at)
}

func (r row) append(b []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint64(le.AppendUint64(b, r.key), uint64(r.at)), r.tag), r.kind)
}

func parseRow(b []byte) row {
	return row{le.Uint64(b), int64(le.Uint64(b[8:])), le.Uint32(b[16:]), le.Uint32(b[20:])}
}

// table is a sorted list of rows. It is filled, sealed, and then only read. A
// large one is sorted in batches, which seal merges into one scratch file.
type table struct {
	space *scratch.Space
	limit int
	rows  []row
	err   error // the first failure of the scratch files

	batches []*os.File
	file    *os.File
	fences  []uint64 // the first key of each block of the file
	cached  int      // the block that rows holds, once the table is in the file
}

func newTable(space *scratch.Space) *table { return &table{space: space, limit: rowsInMemory} }

func (t *table) add(r row) {
	t.rows = append(t.rows, r)
	if len(t.rows) >= t.limit {
		t.spill()
	}
}

func (t *table) spill() {
	slices.SortFunc(t.rows, compareRows)
	if file := t.write(slices.Values(t.rows)); file != nil {
		t.batches = append(t.batches, file)
	}
	t.rows = t.rows[:0]
}

func (t *table) write(rows iter.Seq[row]) *os.File {
	file, err := t.space.File()
	if err != nil {
		t.err = cmp.Or(t.err, err)
		return nil
	}
	w := bufio.NewWriterSize(file, 1<<16)
	for r := range rows {
		_, _ = w.Write(r.append(w.AvailableBuffer())) // Flush reports it
	}
	t.err = cmp.Or(t.err, w.Flush())
	return file
}

func (t *table) seal() {
	if len(t.batches) == 0 {
		slices.SortFunc(t.rows, compareRows)
		return
	}
	t.spill()
	t.rows, t.cached = nil, -1
	t.file = t.write(t.merge)
	for _, batch := range t.batches {
		t.err = cmp.Or(t.err, t.space.Release(batch))
	}
}

// merge yields the rows of all batches in order, and notes the fences.
func (t *table) merge(yield func(row) bool) {
	type cursor struct {
		head row
		rest *bufio.Reader
	}
	var cursors []cursor // the least head comes last
	buffer := make([]byte, rowSize)
	advance := func(rest *bufio.Reader) {
		_, err := io.ReadFull(rest, buffer)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			t.err = cmp.Or(t.err, err)
			return
		}
		head := parseRow(buffer)
		i := sort.Search(len(cursors), func(i int) bool { return compareRows(cursors[i].head, head) < 0 })
		cursors = slices.Insert(cursors, i, cursor{head, rest})
	}
	for _, batch := range t.batches {
		advance(bufio.NewReaderSize(io.NewSectionReader(batch, 0, math.MaxInt64), 1<<15))
	}
	for count := 0; len(cursors) > 0; count++ {
		least := cursors[len(cursors)-1]
		cursors = cursors[:len(cursors)-1]
		if count%rowsPerBlock == 0 {
			t.fences = append(t.fences, least.head.key)
		}
		if !yield(least.head) {
			return
		}
		advance(least.rest)
	}
}

// block returns a part of the file. The result stays valid after further look-ups.
func (t *table) block(n int) []row {
	if n == t.cached {
		return t.rows
	}
	var buffer [rowsPerBlock * rowSize]byte
	size, err := t.file.ReadAt(buffer[:], int64(n)*int64(len(buffer)))
	if !errors.Is(err, io.EOF) {
		t.err = cmp.Or(t.err, err)
	}
	t.rows, t.cached = make([]row, size/rowSize), n
	for i := range t.rows {
		t.rows[i] = parseRow(buffer[i*rowSize:])
	}
	return t.rows
}

// between yields the rows whose keys lie from low to high, in order.
func (t *table) between(low, high uint64) iter.Seq[row] {
	return func(yield func(row) bool) {
		yieldFrom := func(rows []row) (more bool) {
			first := sort.Search(len(rows), func(i int) bool { return rows[i].key >= low })
			for _, r := range rows[first:] {
				if r.key > high || !yield(r) {
					return false
				}
			}
			return true
		}
		if t.file == nil {
			yieldFrom(t.rows)
			return
		}
		n, _ := slices.BinarySearch(t.fences, low)
		for n = max(n-1, 0); n < len(t.fences); n++ {
			if !yieldFrom(t.block(n)) {
				return
			}
		}
	}
}

func (t *table) find(key uint64) iter.Seq[row] { return t.between(key, key) }

func (t *table) all() iter.Seq[row] { return t.between(0, math.MaxUint64) }
