package store

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum is the checksum by which records and values are compared.
func Sum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Ref says where a record lies, outside any tree.
type Ref struct {
	db.Revision
	File    *db.File
	Offset  int64
	Size    int32
	Sum     uint32
	Deleted bool
}

// RefTo refers to a record that was read from file.
func RefTo(r *db.Record, file *db.File) Ref {
	return Ref{r.Revision, file, r.Stored.Offset + int64(len(r.Stored.Key)), int32(len(r.Stored.Value)), Sum(r.Stored.Value), r.Deleted}
}

// FindRef returns the ref of a revision among refs, which are in order.
func FindRef(refs []Ref, revision db.Revision) (Ref, bool) {
	if i, found := slices.BinarySearchFunc(refs, revision, func(r Ref, want db.Revision) int { return r.Compare(want) }); found {
		return refs[i], true
	}
	return Ref{}, false
}

// RefReader reads records into a buffer that it reuses.
type RefReader struct {
	key, value []byte
	record     db.Record
}

// Read returns the record, which is valid until the next call.
func (r *RefReader) Read(ref Ref) (*db.Record, error) {
	if r.key = ref.Append(r.key[:0]); ref.Deleted {
		r.key = append(r.key, 't')
	}
	r.value = slices.Grow(r.value[:0], int(ref.Size))[:ref.Size]
	if ref.Size > 0 {
		n, err := readat.Read(ref.File.Data, r.value, ref.Offset)
		if err != nil {
			return nil, err
		}
		r.value = r.value[:n]
	}
	if Sum(r.value) != ref.Sum || !r.record.Decode(db.Element{Key: r.key, Value: r.value, Offset: -1}) {
		return nil, fmt.Errorf("%w: revision %d", ErrChanged, ref.Main)
	}
	return &r.record, nil
}

// Marker is a record with no key, as etcdutl writes for a revision bump. It
// holds a revision's place.
func Marker(revision db.Revision) Ref { return Ref{Revision: revision} }
