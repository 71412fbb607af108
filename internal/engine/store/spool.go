package store

import (
	"fmt"
	"io"
	"os"
	"runtime"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// spoolMemory is how much a spool holds before it needs a scratch file. The usual
// tail makes less, and so costs no file and no descriptor.
const spoolMemory = 1 << 20

// Spool keeps new records, so that there may be more of them than fit in memory.
type Spool struct {
	Refs []Ref
	data *spooled
	file *db.File
}

// spooled is the bytes of a spool: the first in a scratch file, and the rest in memory.
type spooled struct {
	space   *scratch.Space
	file    *os.File // nil until it is needed
	written int64
	pending []byte
	err     error
}

// NewSpool starts an empty spool.
func NewSpool(space *scratch.Space) *Spool {
	data := &spooled{space: space}
	return &Spool{data: data, file: &db.File{Data: data}}
}

// Add appends a record. A failure to write shows in Err.
func (s *Spool) Add(revision db.Revision, deleted bool, kv *mvccpb.KeyValue) {
	d := s.data
	start := len(d.pending)
	d.pending, _ = proto.MarshalOptions{}.MarshalAppend(d.pending, kv) // only bytes and numbers
	record := d.pending[start:]
	s.Refs = append(s.Refs, Ref{revision, s.file, d.written + int64(start), int32(len(record)), Sum(record), deleted})
	if len(d.pending) > spoolMemory {
		d.spill()
	}
}

// Err returns the error of any record that could not be kept.
func (s *Spool) Err() error { return s.data.err }

func (d *spooled) spill() {
	if d.file == nil && d.err == nil {
		d.open()
	}
	if d.err == nil {
		if _, err := d.file.Write(d.pending); err != nil {
			d.err = fmt.Errorf("writing scratch data (choose a place with Config.TmpDir): %w", err)
		}
	}
	d.written += int64(len(d.pending))
	d.pending = d.pending[:0]
	if cap(d.pending) > 2*spoolMemory { // one large value must not hold its memory for good
		d.pending = nil
	}
}

// open makes the scratch file, which is closed when no Ref points into it any more.
func (d *spooled) open() {
	space := d.space
	d.file, d.err = space.File()
	if d.err == nil {
		runtime.AddCleanup(d, func(file *os.File) { _ = space.Release(file) }, d.file) // nothing needs its content
	}
}

// ReadAt reads one record, which lies either in the file or in memory.
func (d *spooled) ReadAt(p []byte, offset int64) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	defer runtime.KeepAlive(d)
	if offset < d.written {
		return d.file.ReadAt(p, offset)
	}
	n := copy(p, d.pending[min(offset-d.written, int64(len(d.pending))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
