package carve

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"hash/fnv"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The layout of a bbolt page. Package db draws the format.
const (
	pageHeaderSize = 16
	elementSize    = 16
	metaSize       = pageHeaderSize + 64

	branchFlag = 0x01
	leafFlag   = 0x02
	metaFlag   = 0x04

	usualPageSize = 4096
	maxPageSize   = 64 << 10
	// maxPageBytes bounds a page with its overflow. A leaf holds up to four large values.
	maxPageBytes = 128 << 20
	maxKeySize   = 32 << 10
	revisionSize = 17
)

// pageID is a page's number in its file. 32 bits reach to 16 TiB.
type pageID uint32

// pageHeader is what a branch or a leaf says of itself in its first bytes.
type pageHeader struct {
	id       pageID
	isBranch bool
	count    int
	span     int64 // in pages, with the overflow
}

func (h pageHeader) tableEnd() int { return pageHeaderSize + h.count*elementSize }

// parsePageHeader also checks the first element, which must point just past the
// table of elements. Together that tells a page from other data.
func parsePageHeader(b []byte) (h pageHeader, ok bool) {
	if len(b) < pageHeaderSize+elementSize {
		return h, false
	}
	id, flags := le.Uint64(b), le.Uint16(b[8:])
	if id < 2 || id >= 1<<31 || flags != branchFlag && flags != leafFlag {
		return h, false
	}
	h = pageHeader{id: pageID(id), isBranch: flags == branchFlag, count: int(le.Uint16(b[10:])), span: int64(le.Uint32(b[12:])) + 1}
	if h.count == 0 || h.span > maxPageBytes/usualPageSize {
		return h, false
	}
	first, ok := h.element(b, 0)
	return h, ok && first.start == h.tableEnd()
}

// element says where a key and its value lie in a page.
type element struct {
	start, keyEnd, end int
	child              pageID
	isBucket           bool
}

func (h pageHeader) element(table []byte, i int) (e element, ok bool) {
	at := pageHeaderSize + i*elementSize
	b := table[at : at+elementSize]
	var flags, position, keySize, valueSize uint32
	if h.isBranch {
		position, keySize = le.Uint32(b), le.Uint32(b[4:])
		child := le.Uint64(b[8:])
		if child < 2 || child >= 1<<31 {
			return e, false
		}
		e.child = pageID(child)
	} else {
		flags, position, keySize, valueSize = le.Uint32(b), le.Uint32(b[4:]), le.Uint32(b[8:]), le.Uint32(b[12:])
	}
	if flags > 1 || keySize == 0 || keySize > maxKeySize || max(position, valueSize) > maxPageBytes {
		return e, false
	}
	e.isBucket, e.start = flags == 1, at+int(position)
	e.keyEnd = e.start + int(keySize)
	e.end = e.keyEnd + int(valueSize)
	return e, true
}

// elements reads the whole table. bbolt leaves no gaps, so a changed entry shows.
func (h pageHeader) elements(table []byte) (all []element, ok bool) {
	if len(table) < h.tableEnd() {
		return nil, false
	}
	all = make([]element, h.count)
	end := h.tableEnd()
	for i := range all {
		all[i], ok = h.element(table, i)
		if !ok || all[i].start != end || all[i].end > maxPageBytes {
			return nil, false
		}
		end = all[i].end
	}
	return all, true
}

// page is a branch or a leaf as it was read from the image.
type page struct {
	pageHeader
	place    place
	data     []byte // with the overflow pages, in full
	elements []element
	// blocks has a verdict for each disk block of data.
	blocks []verdict
	// isGathered means that some blocks are from other extents.
	isGathered bool
}

func (p *page) key(i int) []byte   { return p.data[p.elements[i].start:p.elements[i].keyEnd] }
func (p *page) value(i int) []byte { return p.data[p.elements[i].keyEnd:p.elements[i].end] }
func (p *page) last() int          { return len(p.elements) - 1 }

func (p *page) dbElement(i int) db.Element {
	return db.Element{Key: p.key(i), Value: p.value(i), IsBucket: p.elements[i].isBucket}
}

func (p *page) isSorted() bool {
	for i := range p.last() {
		if bytes.Compare(p.key(i), p.key(i+1)) >= 0 {
			return false
		}
	}
	return true
}

// address is how a branch names a child: by its number and its first key.
type address uint64

func addressOf(id pageID, firstKey []byte) address {
	return address(id)<<32 | address(crc32.Checksum(firstKey, castagnoli))
}

func (a address) id() pageID { return pageID(a >> 32) }

func (p *page) childAddress(i int) address { return addressOf(p.elements[i].child, p.key(i)) }

// parseRevision reads a key of the bucket "key".
func parseRevision(key []byte) (db.Revision, bool) {
	isDeletion := len(key) == revisionSize+1 && key[revisionSize] == 't'
	if len(key) != revisionSize && !isDeletion || key[8] != '_' {
		return db.Revision{}, false
	}
	r := db.Revision{Main: int64(binary.BigEndian.Uint64(key)), Sub: int64(binary.BigEndian.Uint64(key[9:]))}
	return r, r.Main > 0 && r.Sub >= 0 && r.Sub < 1<<32
}

func (p *page) revision(i int) db.Revision {
	r, _ := parseRevision(p.key(i))
	return r
}

// meta is a meta page whose checksum holds.
type meta struct {
	id, root, pages pageID
	pageSize        int64
	txID            uint64
}

func parseMeta(b []byte) (m meta, ok bool) {
	const magic, version = 0xED0CDAED, 2
	if len(b) < metaSize || le.Uint16(b[8:]) != metaFlag || le.Uint64(b) > 1 {
		return m, false
	}
	body := b[pageHeaderSize:metaSize]
	if le.Uint32(body) != magic || le.Uint32(body[4:]) != version {
		return m, false
	}
	sum := fnv.New64a()
	sum.Write(body[:56])
	root, pages := le.Uint64(body[16:]), le.Uint64(body[40:])
	m = meta{id: pageID(b[0]), root: pageID(root), pages: pageID(pages), pageSize: int64(le.Uint32(body[8:])), txID: le.Uint64(body[48:])}
	return m, sum.Sum64() == le.Uint64(body[56:]) && root < pages && pages < 1<<31 && isPageSize(m.pageSize)
}

func isPageSize(size int64) bool {
	return size >= usualPageSize && size <= maxPageSize && size&(size-1) == 0
}
