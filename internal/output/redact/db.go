package redact

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash/fnv"
	"io"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// bbolt's layout.
const (
	pageHeader   = 16 // id (8), flags (2), count (2), overflow (4)
	slotSize     = 16
	bucketHeader = 16 // root (8), sequence (8)
	metaSize     = 64

	branchFlag, leafFlag, metaFlag, freelistFlag = 0x01, 0x02, 0x04, 0x10

	// maxPageID is far above any real one, and far below eight bytes of text or noise.
	maxPageID = 1 << 32
)

var le = binary.LittleEndian

func idOf(page []byte) uint64    { return le.Uint64(page) }
func flagsOf(page []byte) uint16 { return le.Uint16(page[8:]) }
func countOf(page []byte) int    { return int(le.Uint16(page[10:])) }
func spanOf(page []byte) int64   { return int64(le.Uint32(page[12:])) + 1 }

func hasKnownFlags(page []byte) bool {
	return slices.Contains([]uint16{branchFlag, leafFlag, metaFlag, freelistFlag}, flagsOf(page))
}

// dbCopier rebuilds a bbolt file page by page, on zeros and in file order. It
// follows no tree, so a page that is freed, misplaced or cut off from its parent
// is treated like any other, and stays where it was.
type dbCopier struct {
	*masker
	file     *db.File
	pageSize int64
	// accountNames tells the branches over users and roles from the others.
	accountNames map[string]bool

	start int64
	held  []byte
}

func (m *masker) copyDB(ctx context.Context, file *db.File, out io.Writer) error {
	const usualPageSize = 4096
	c := &dbCopier{masker: m, file: file, pageSize: file.PageSize, accountNames: map[string]bool{}}
	if c.pageSize == 0 {
		c.pageSize = usualPageSize
	}
	for _, commit := range file.Commits {
		state := file.Tree(commit).State
		for _, name := range slices.Concat(state.Users, state.Roles) {
			c.accountNames[name] = true
		}
	}
	if !file.HasHash || m.collecting {
		return c.copyPages(ctx, out)
	}
	matched, err := file.HashMatches(ctx)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := c.copyPages(ctx, io.MultiWriter(out, sum)); err != nil {
		return err
	}
	trailer := sum.Sum(nil)
	if !matched {
		m.unknown(trailer)
	}
	_, err = out.Write(trailer)
	return err
}

func (c *dbCopier) copyPages(ctx context.Context, out io.Writer) error {
	var page []byte
	for offset := int64(0); offset < c.file.Size; offset += int64(len(page)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		size := min(c.extent(offset), c.file.Size-offset)
		original := c.bytesAt(offset, readThrough(c.bytesAt(offset, size), c.pageSize))
		page = append(page[:0], make([]byte, len(original))...)
		c.copyPage(page, original, offset)
		page = page[:size]
		if _, err := out.Write(page); err != nil {
			return err
		}
	}
	return nil
}

// readThrough returns how many bytes are needed to copy a page.
//
// After a lost write, a leaf's overflow can hold another page. etcd still reads the
// record that runs into it, and serves a value that is partly that other page. So
// the record is hidden as a whole, and the part that lies in its own leaf is kept.
func readThrough(page []byte, pageSize int64) int64 {
	size := int64(len(page))
	if size < pageHeader || flagsOf(page) != leafFlag {
		return size
	}
	claimed := min(spanOf(page)*pageSize, db.MaxPageSpan)
	tableEnd := min(pageHeader+int64(countOf(page))*slotSize, size)
	for at := int64(pageHeader); claimed > size && at+slotSize <= tableEnd; at += slotSize {
		s, wellFormed := slotAt(page, at)
		if wellFormed && s.split <= size && size < s.end && s.end <= claimed {
			return s.end
		}
	}
	return size
}

// bytesAt returns n bytes, or fewer at the file's end, until the next call.
func (c *dbCopier) bytesAt(offset, n int64) []byte {
	const readAhead = 256 << 10
	n = min(n, c.file.Size-offset)
	if offset < c.start || offset+n > c.start+int64(len(c.held)) {
		size := int(min(n+readAhead, c.file.Size-offset))
		c.start, c.held = offset, slices.Grow(c.held[:0], size)[:size]
		c.readInto(c.held, c.file.Data, offset)
	}
	return c.held[offset-c.start:][:n]
}

// extent returns the size of the page at offset with its overflow. That of a
// freed page ends where another has since been written.
func (c *dbCopier) extent(offset int64) int64 {
	head := c.bytesAt(offset, pageHeader)
	if len(head) < pageHeader || idOf(head) >= maxPageID || !hasKnownFlags(head) {
		return c.pageSize
	}
	size, claimed := c.pageSize, min(spanOf(head)*c.pageSize, db.MaxPageSpan)
	for ; size < claimed && offset+size+pageHeader <= c.file.Size; size += c.pageSize {
		if next := c.bytesAt(offset+size, pageHeader); idOf(next) == uint64((offset+size)/c.pageSize) && hasKnownFlags(next) {
			break
		}
	}
	return size
}

// copyPage fills to, which is zeros, with what is understood of from.
func (c *dbCopier) copyPage(to, from []byte, offset int64) {
	id := uint64(offset / c.pageSize)
	head := from[:min(len(from), pageHeader)]
	if isZero(head) && id > 1 {
		return
	}
	isPage := len(head) == pageHeader && (idOf(head) == id && id > 1 || idOf(head) < maxPageID && hasKnownFlags(head))
	if isPage {
		if copy(to, head); !hasKnownFlags(head) {
			c.damaged(to[8:pageHeader])
		} else if spanOf(head)*c.pageSize > db.MaxPageSpan {
			c.damaged(to[10:pageHeader])
		}
	} else if !isZero(head) { // garbage, or the overflow of a page that is gone
		fill(to[:len(head)], filler)
	}
	switch {
	case len(head) < pageHeader:
	case id < 2 || isPage && flagsOf(head) == metaFlag:
		c.copyMeta(to[pageHeader:], from[pageHeader:])
	case !isPage:
	case flagsOf(head) == freelistFlag:
		copyFreelist(to, from)
	case flagsOf(head) == branchFlag:
		c.copyBranch(to, from)
	case flagsOf(head) == leafFlag:
		c.copyLeaf(to, from, spanOf(head)*c.pageSize, "")
	}
}

// copyMeta keeps a valid meta page. Its checksum covers no content.
func (c *dbCopier) copyMeta(to, from []byte) {
	const magicAndVersion = "\xed\xda\x0c\xed\x02\x00\x00\x00"
	meta := to[:copy(to, from[:min(len(from), metaSize)])]
	if len(meta) == metaSize {
		sum := fnv.New64a()
		if sum.Write(meta[:metaSize-8]); sum.Sum64() == le.Uint64(meta[metaSize-8:]) {
			return
		}
	}
	c.damaged(bytes.TrimPrefix(meta, []byte(magicAndVersion)))
}

func copyFreelist(to, from []byte) {
	const countIsFirstEntry = 0xffff
	count := uint64(countOf(from))
	if count == countIsFirstEntry && len(from) >= pageHeader+8 {
		count = min(le.Uint64(from[pageHeader:]), maxPageID) + 1
	}
	for at := pageHeader; count > 0 && at+8 <= len(from); at, count = at+8, count-1 {
		if le.Uint64(from[at:]) >= maxPageID {
			fill(to[at:at+8], filler)
			return
		}
		copy(to[at:at+8], from[at:])
	}
}

// slot says where an element lies in its page.
type slot struct {
	start, split, end int64
	isBucket          bool
}

// slotAt reads an entry of a page's table. A leaf's holds flags, position, key size
// and value size. A branch's holds position, key size and a page ID.
func slotAt(page []byte, at int64) (s slot, wellFormed bool) {
	word := func(i int64) int64 { return int64(le.Uint32(page[at+4*i:])) }
	if flagsOf(page) == branchFlag {
		s.start = at + word(0)
		s.split = s.start + word(1)
		s.end, wellFormed = s.split, word(3) == 0
	} else {
		s.start = at + word(1)
		s.split = s.start + word(2)
		s.end, s.isBucket, wellFormed = s.split+word(3), word(0) == 1, word(0) <= 1
	}
	return s, wellFormed && s.start >= at+slotSize && s.start != s.split
}

// copyTable keeps the slots that point within the page's room, and returns those
// whose elements are there to be read.
func (c *dbCopier) copyTable(to, from []byte, room int64) (slots []slot) {
	count, tableEnd := countOf(from), int64(len(from))
	if count == 0 && !isZero(from[pageHeader:min(len(from), pageHeader+slotSize)]) {
		count = 1 // the count is lost, which shows only by a slot being there
	}
	for at := int64(pageHeader); count > 0 && at+slotSize <= tableEnd; at, count = at+slotSize, count-1 {
		s, wellFormed := slotAt(from, at)
		copy(to[at:], from[at:at+slotSize])
		if !wellFormed || s.end > room {
			c.damaged(to[at : at+slotSize])
			continue
		}
		if at == pageHeader { // a count that has grown must not make slots of the elements
			tableEnd = min(tableEnd, s.start)
		}
		if s.end <= int64(len(from)) {
			slots = append(slots, s)
		}
	}
	return slots
}
