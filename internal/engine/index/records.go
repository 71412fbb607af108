package index

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/sorted"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Record is a record without its key and value. A [store.RefReader] reads those.
type Record struct {
	store.Ref
	Content          Content
	Created, Version int64
}

// Follows reports whether etcd can have made the record right after another of its key. That
// is the zero Record if the key had none.
func (r *Record) Follows(previous *Record) bool {
	if r.Deleted {
		return previous.Version != 0
	}
	return r.Version == previous.Version+1 && (previous.Version == 0 || r.Created == previous.Created)
}

// Records is the records of a db, by key and then by revision.
type Records struct {
	table *sorted.Table
	space *scratch.Space
	// A row names its file by its place in files.
	files   []*db.File
	numbers map[*db.File]int64
	row     row
}

// NewRecords returns an empty index, for a caller that scans the records itself.
func NewRecords(space *scratch.Space) *Records {
	return &Records{table: sorted.New(space), space: space, numbers: map[*db.File]int64{}}
}

// ReadRecords indexes a store.
func ReadRecords(ctx context.Context, s *store.Store, space *scratch.Space) (*Records, error) {
	records := NewRecords(space)
	return records, records.AddAll(ctx, s)
}

// AddAll takes a store whose records follow those so far, and seals the index. It may have
// been sealed before, if nobody reads it now.
func (x *Records) AddAll(ctx context.Context, s *store.Store) error {
	defer x.Seal()
	return s.Scan(ctx, func(r *db.Record) error {
		x.Add(r)
		return nil
	})
}

// Add takes the next record in order of revision. It leaves out the marker of a revision bump.
func (x *Records) Add(r *db.Record) {
	if len(r.Key) == 0 {
		return
	}
	x.AddRecord(r.Key, Record{store.RefTo(r), ContentOf(r.Value, r.Lease), r.CreateRevision, r.Version})
}

// AddRecord takes the next record of a key. The keys may come in any order.
func (x *Records) AddRecord(key []byte, r Record) {
	x.row = x.row[:0]
	x.row.putFlags(r.Deleted)
	x.row.put(r.Main, r.Sub, x.numberOf(r.File), r.Offset, int64(r.Size), int64(r.Sum), r.Created, r.Version)
	x.row.putContent(r.Content)
	x.table.Add(key, x.row)
}

func (x *Records) numberOf(file *db.File) int64 {
	number, isKnown := x.numbers[file]
	if !isKnown {
		number = int64(len(x.files))
		x.files, x.numbers[file] = append(x.files, file), number
	}
	return number
}

// Seal ends the adding.
func (x *Records) Seal() { x.table.Seal() }

// Close frees the index's scratch space.
func (x *Records) Close() { x.table.Close() }

func (x *Records) decode(stored row) (r Record) {
	stored.takeFlags(&r.Deleted)
	r.Main = stored.take()
	r.Sub = stored.take()
	r.File = x.files[stored.take()]
	r.Offset = stored.take()
	r.Size = int32(stored.take())
	r.Sum = uint32(stored.take())
	r.Created = stored.take()
	r.Version = stored.take()
	r.Content = stored.takeContent()
	return r
}
