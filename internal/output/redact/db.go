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
		original := c.bytesAt(offset, c.extent(offset))
		page = append(page[:0], make([]byte, len(original))...)
		c.copyPage(page, original, offset)
		if _, err := out.Write(page); err != nil {
			return err
		}
	}
	return nil
}

// bytesAt returns n bytes, or fewer at the file's end, until the next call.
func (c *dbCopier) bytesAt(offset, n int64) []byte {
	const readAhead = 256 << 10
	n = min(n, c.file.Size-offset)
	if offset < c.start || offset+n > c.start+int64(len(c.held)) {
		size := int(min(n+readAhead, c.file.Size-offset))
		c.start, c.held = offset, slices.Grow(c.held[:0], size)[:size]
		readInto(c.held, c.file.Data, offset)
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

// copyTable keeps the slots that point within the page's room, and returns those
// whose elements are there to be read.
func (c *dbCopier) copyTable(to, from []byte, room int64) (slots []slot) {
	count, tableEnd := countOf(from), int64(len(from))
	if count == 0 && !isZero(from[pageHeader:min(len(from), pageHeader+slotSize)]) {
		count = 1 // the count is lost, which shows only by a slot being there
	}
	for at := int64(pageHeader); count > 0 && at+slotSize <= tableEnd; at, count = at+slotSize, count-1 {
		raw := from[at : at+slotSize]
		first, second, third, fourth := int64(le.Uint32(raw)), int64(le.Uint32(raw[4:])), int64(le.Uint32(raw[8:])), int64(le.Uint32(raw[12:]))
		s, wellFormed := slot{at + second, at + second + third, at + second + third + fourth, first == 1}, first <= 1
		if flagsOf(from) == branchFlag {
			s, wellFormed = slot{at + first, at + first + second, at + first + second, false}, fourth == 0
		}
		copy(to[at:], raw)
		if !wellFormed || s.start < at+slotSize || s.start == s.split || s.end > room {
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
