// Package loose reads the pages of a db without following its tree. That takes in freed pages,
// which hold old revisions and old commits, and pages that were written to the wrong place.
package loose

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

const (
	readAhead = 128 << 10
	// maxBrokenSpan bounds how much of a malformed page is searched for records.
	maxBrokenSpan = 16 << 20
	// maxPageID is above that of any page of a real file.
	maxPageID = 1 << 40
)

// Page is a branch or a leaf with its overflow pages. It is valid during the call that receives it.
type Page struct {
	Offset, Size int64
	IsBranch     bool
	// IsWhole is false for a leaf that is malformed or partly written over. It has the elements that are left.
	IsWhole  bool
	Elements []db.Element
	// FirstKey is how a branch names it, even if that element is written over. It is nil for a malformed leaf.
	FirstKey []byte
}

// Pages visits all that reads as a branch or a leaf, in file order. It passes over the
// offsets for which skip, which may be nil, reports true.
func Pages(ctx context.Context, file *db.File, skip func(offset int64) bool, visit func(*Page) error) error {
	if skip == nil {
		skip = func(int64) bool { return false }
	}
	r := reader{file: file, ahead: readAhead}
	var page Page
	for offset := int64(0); file.PageSize != 0 && offset < file.Size && r.err == nil; offset += file.PageSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		if skip(offset) || !r.load(&page, offset, skip) {
			continue
		}
		if err := visit(&page); err != nil {
			return err
		}
	}
	return r.err
}

// reader reads through a buffer that it reuses.
type reader struct {
	file *db.File
	// ahead is the least that one read asks for.
	ahead int64
	start int64
	held  []byte
	err   error
}

// bytesAt returns nil for what lies past the end, or in a bad sector.
func (r *reader) bytesAt(offset, size int64) boltpage.Page {
	if offset+size > r.file.Size {
		return nil
	}
	isHeld := func() bool { return offset >= r.start && offset+size <= r.start+int64(len(r.held)) }
	// A bad sector may lie in what is only read ahead.
	for _, want := range []int64{min(max(size, r.ahead), r.file.Size-offset), size} {
		if !isHeld() && r.err == nil {
			var n int
			r.held = slices.Grow(r.held[:0], int(want))[:want]
			n, r.err = readat.Read(r.file.Data, r.held, offset)
			r.start, r.held = offset, r.held[:n]
		}
	}
	if !isHeld() {
		return nil
	}
	return r.held[offset-r.start:][:size]
}

// load reports whether the page at an offset is a branch or a leaf with elements.
func (r *reader) load(p *Page, offset int64, isInUse func(offset int64) bool) bool {
	head := r.bytesAt(offset, boltpage.HeaderSize)
	if head == nil || !head.IsBranchOrLeaf() || head.ID() > maxPageID || head.Count() == 0 {
		return false
	}
	room, isOwnLeaf := head.Span()*r.file.PageSize, head.IsLeaf() && head.ID() == uint64(offset/r.file.PageSize)
	var data boltpage.Page
	if table := r.bytesAt(offset, min(head.TableEnd(), room)); table != nil && table.TableEnd() <= room {
		if end, addsUp := table.Measure(); addsUp && room-r.file.PageSize <= end && end <= min(room, db.MaxPageSpan) {
			data = r.bytesAt(offset, end)
		}
	}
	switch {
	case data != nil:
		p.fill(data, offset)
		p.FirstKey = p.Elements[0].Key
	case isOwnLeaf:
		data = r.bytesAt(offset, min(room, maxBrokenSpan, r.file.Size-offset))
		p.fillBroken(data, offset)
	default:
		return false
	}
	hadElements := len(p.Elements) > 0
	p.dropOverwritten(data, r.file.PageSize, isInUse)
	return hadElements
}

// fill reads the elements of measured data.
func (p *Page) fill(data boltpage.Page, offset int64) {
	*p = Page{Offset: offset, Size: int64(len(data)), IsBranch: data.IsBranch(), IsWhole: true, Elements: p.Elements[:0]}
	for i := range data.Count() {
		e := elementAt(data, data.Slot(i), offset)
		if p.IsBranch {
			e.Child = data.Child(i)
		}
		p.Elements = append(p.Elements, e)
	}
}

// fillBroken keeps the elements of a malformed leaf that still decode as records.
func (p *Page) fillBroken(data boltpage.Page, offset int64) {
	*p = Page{Offset: offset, Size: int64(len(data)), Elements: p.Elements[:0]}
	var record db.Record
	var end int64
	for i := 0; i < boltpage.SlotsWithin(len(data)) && i < data.Count(); i++ {
		s := data.LeafSlot(i)
		if s.Start < end || s.End > p.Size || s.End == s.KeyEnd {
			continue
		}
		if e := elementAt(data, s, offset); record.Decode(e) {
			p.Elements, end = append(p.Elements, e), s.End
		}
	}
}

func elementAt(data boltpage.Page, s boltpage.Slot, offset int64) db.Element {
	return db.Element{Key: data[s.Start:s.KeyEnd:s.KeyEnd], Value: data[s.KeyEnd:s.End:s.End], IsBucket: s.IsBucket(), Offset: offset + s.Start}
}

// dropOverwritten removes the elements that reach into an overflow page that has since been given to another page.
func (p *Page) dropOverwritten(data boltpage.Page, pageSize int64, isInUse func(offset int64) bool) {
	for at := pageSize; at < p.Size; at += pageSize {
		offset := p.Offset + at
		if isInUse(offset) || at+boltpage.IDSize <= p.Size && data[at:].ID() == uint64(offset/pageSize) {
			p.IsWhole = false
			p.Elements = slices.DeleteFunc(p.Elements, func(e db.Element) bool {
				return e.Offset < offset+pageSize && e.Offset+int64(len(e.Key)+len(e.Value)) > offset
			})
		}
	}
}

// Records visits the elements of a file's page that are records of a key.
func (p *Page) Records(file *db.File, visit func(*db.Record) error) error {
	r := db.Record{File: file}
	for _, e := range p.Elements {
		var err error
		// The records of a very small db lie inside the page that lists the buckets.
		if inline, isInline := Inline(e); isInline && string(e.Key) == db.KeyBucket {
			err = inline.Records(file, visit)
		} else if !p.IsBranch && r.Decode(e) && len(r.Key) > 0 {
			err = visit(&r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
