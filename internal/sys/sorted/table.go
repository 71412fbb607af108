// Package sorted is an external sort: a table of rows that may be larger than memory.
//
// Rows are gathered in a batch. A full batch is sorted and packed into a run, and a
// cursor merges the runs as it reads:
//
//	Add ──▶ batch ──sort──▶ run, run, run ──merge──▶ Cursor
//
// The first runs stay in memory, and the others go to a scratch file. So a small table
// needs no disk, and still takes the same path as a large one.
package sorted

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// defaultMemory is the size of a batch. A table holds up to twice as much again in runs.
const defaultMemory = 4 << 20

// Table is rows in order of key. Rows with the same key stay in the order in which they
// were added. One goroutine fills and seals it. After that, many may read it.
type Table struct {
	space             *scratch.Space
	memory, blockSize int

	// batch has the keys and values of the rows that are in no run yet.
	batch []byte
	rows  []row

	runs []run
	// lastKey ends the last run. A batch that starts there or later goes on with that run.
	lastKey []byte
	// held counts the bytes of the runs in memory, and written those in file.
	held, written int64
	file          *os.File
	packed        []byte
}

// row is the place of a key and its value in the batch.
type row struct{ start, split, end uint32 }

// New returns an empty table.
func New(space *scratch.Space) *Table {
	const blocksPerBatch, smallestBlock = 512, 256
	memory := cmp.Or(space.SortMemory, defaultMemory)
	return &Table{space: space, memory: memory, blockSize: max(memory/blocksPerBatch, smallestBlock)}
}

// NewForLookups is New for a table that will get many look-ups. Each reads less, and the
// table keeps more keys in memory.
func NewForLookups(space *scratch.Space) *Table {
	const blockSize = 1 << 10
	t := New(space)
	t.blockSize = min(t.blockSize, blockSize)
	return t
}

// Add copies a row into the table.
func (t *Table) Add(key, value []byte) {
	const rowSize = 12
	start := len(t.batch)
	t.batch = append(t.batch, key...)
	t.batch = append(t.batch, value...)
	t.rows = append(t.rows, row{uint32(start), uint32(start + len(key)), uint32(len(t.batch))})
	if len(t.batch)+rowSize*len(t.rows) >= t.memory {
		t.flush()
	}
}

// Seal ends the filling. It can go on later, while no cursor is in use.
func (t *Table) Seal() {
	if len(t.rows) > 0 {
		t.flush()
	}
	t.batch, t.rows, t.packed = nil, nil, nil
}

// Close frees the table's scratch file before its space is closed.
func (t *Table) Close() {
	if t.file != nil {
		_ = t.space.Release(t.file) // nothing needs its content
	}
}

func (t *Table) flush() {
	slices.SortFunc(t.rows, func(a, b row) int {
		if order := bytes.Compare(t.batch[a.start:a.split], t.batch[b.start:b.split]); order != 0 {
			return order
		}
		return cmp.Compare(a.start, b.start)
	})
	first, last := t.rows[0], t.rows[len(t.rows)-1]
	goesOn := len(t.runs) > 0 && bytes.Compare(t.batch[first.start:first.split], t.lastKey) >= 0
	if !goesOn {
		t.runs = append(t.runs, nil)
	}
	t.runs[len(t.runs)-1] = append(t.runs[len(t.runs)-1], t.store(t.pack())...)
	t.lastKey = bytes.Clone(t.batch[last.start:last.split])
	t.batch, t.rows = t.batch[:0], t.rows[:0]
}

// store gives the blocks that lie in packed their lasting place.
func (t *Table) store(blocks run) run {
	size := int64(len(t.packed))
	var data io.ReaderAt
	// A disk that is full or read-only is a usual part of a disaster. It costs memory, and
	// never the answer.
	if t.held+size > 2*int64(t.memory) && t.write(t.packed) {
		data = io.NewSectionReader(t.file, t.written, size)
		t.written += size
	} else {
		data = bytes.NewReader(bytes.Clone(t.packed))
		t.held += size
	}
	for i := range blocks {
		blocks[i].data = data
	}
	return blocks
}

// write reports whether the data now lies at the end of the scratch file.
func (t *Table) write(data []byte) bool {
	if t.file == nil {
		file, err := t.space.File()
		if err != nil {
			return false
		}
		t.file = file
	}
	_, err := t.file.WriteAt(data, t.written)
	return err == nil
}

// pack writes the sorted batch to packed, in the form that [run] describes.
func (t *Table) pack() (r run) {
	out := t.packed[:0]
	var previous []byte
	blockStart := 0
	for i, at := range t.rows {
		key := t.batch[at.start:at.split]
		if i == 0 || len(out)-blockStart >= t.blockSize {
			blockStart, previous = len(out), nil
			r = append(r, block{firstKey: bytes.Clone(key), start: len(out)})
		}
		shared := sharedPrefix(previous, key)
		out = binary.AppendUvarint(out, uint64(shared))
		out = binary.AppendUvarint(out, uint64(len(key)-shared))
		out = binary.AppendUvarint(out, uint64(at.end-at.split))
		out = append(out, t.batch[int(at.start)+shared:at.end]...)
		r[len(r)-1].end = len(out)
		previous = key
	}
	t.packed = out
	return r
}

func sharedPrefix(a, b []byte) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
