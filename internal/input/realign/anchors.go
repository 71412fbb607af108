package realign

import (
	"bytes"
	"context"
	"crypto/sha256"
	"math/bits"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/sys/sorted"
)

// anchor is the start of a page, found at some offset of the file.
type anchor struct{ offset, id, span int64 }

// peekSize is enough to recognise any page.
const peekSize = boltpage.MetaEnd

// layout is where a file's pages were found.
type layout struct {
	file
	pageSize int64
	// meta is the newest commit, or zero if both meta pages are lost.
	meta boltpage.Meta
	// anchors ascend in both offset and ID. The last is no page: it marks the end.
	anchors []anchor
	// end is where the pages ended before the transfer. hash is nil if none seems to follow them.
	end  int64
	hash []byte
}

// shift is how far a page lies after its place.
func (l *layout) shift(a anchor) int64 { return a.offset - a.id*l.pageSize }

// isPage reports whether a page starts here: a meta page by its checksum, and another by its first slot.
func isPage(p boltpage.Page) bool {
	const mostPages = 1 << 32
	switch id := p.ID(); {
	case p.Kind() == boltpage.MetaKind:
		_, isValid := p.Meta()
		return isValid && id < boltpage.MetaPages
	case !p.IsBranchOrLeaf(), id < boltpage.MetaPages, id >= mostPages, p.Count() == 0:
		return false
	}
	first := p.Slot(0)
	return first.Start == p.TableEnd() && first.IsWellFormed()
}

func startsPage(p boltpage.Page, id int64) bool {
	return p.ID() == uint64(id) && (p.IsBranchOrLeaf() || p.Kind() == boltpage.FreelistKind)
}

// anchorsIn returns the pages that start in the first size bytes of a block. It needs peekSize more.
func anchorsIn(block []byte, offset int64, size int) (found []anchor) {
	for i := range size {
		if kind := boltpage.Kind(block[i+boltpage.KindAt]); kind == 0 || kind > boltpage.MetaKind {
			continue
		}
		if p := boltpage.Page(block[i:]); isPage(p) {
			found = append(found, anchor{offset + int64(i), int64(p.ID()), p.Span()})
		}
	}
	return found
}

func findLayout(ctx context.Context, f file) (*layout, error) {
	const blockSize = 1 << 20
	var found []anchor
	for at := int64(0); at < f.size; at += blockSize {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		size := min(blockSize, f.size-at)
		found = append(found, anchorsIn(f.at(at, size+peekSize), at, int(size))...)
	}
	l := &layout{file: f}
	for _, a := range found {
		meta, isMeta := boltpage.Page(f.at(a.offset, peekSize)).Meta()
		if !isMeta { // a later one lies in a value
			break
		}
		if meta.TxID >= l.meta.TxID {
			l.meta = meta
		}
	}
	if l.pageSize = l.meta.PageSize; !isPageSize(l.pageSize) {
		l.meta, l.pageSize = boltpage.Meta{}, usualDistance(found)
	}
	// A page that far out is a stray, and would make a small file read as a huge one.
	const mostDropped = 16 << 30
	found = slices.DeleteFunc(found, func(a anchor) bool { return l.pageSize == 0 || l.shift(a) < -mostDropped })
	l.anchors = longestAscent(l.withoutStrays(found))
	return l, nil
}

func isPageSize(size int64) bool {
	const smallest = 512
	return smallest <= size && size <= boltpage.MaxPageSize && bits.OnesCount64(uint64(size)) == 1
}

// usualDistance returns the page size that most neighbours show, or zero.
func usualDistance(found []anchor) (usual int64) {
	votes := map[int64]int{}
	for i := 1; i < len(found); i++ {
		distance, pages := found[i].offset-found[i-1].offset, found[i].id-found[i-1].id
		if pages <= 0 || distance%pages != 0 || !isPageSize(distance/pages) {
			continue
		}
		votes[distance/pages]++
		if votes[distance/pages] > votes[usual] {
			usual = distance / pages
		}
	}
	return usual
}

// withoutStrays leaves out the pages that interrupt a run with one shift, if they have another
// cause: they lie in a value, or the disk wrote them to the wrong place.
func (l *layout) withoutStrays(found []anchor) (kept []anchor) {
	lastWith := map[int64]int{}
	for i, a := range found {
		lastWith[l.shift(a)] = i
	}
	var previous anchor
	for i, a := range found {
		step := l.shift(a) - l.shift(previous)
		last, recurs := lastWith[l.shift(previous)]
		isInValue := a.offset < previous.offset+previous.span*l.pageSize
		if step != 0 && recurs && last > i && (isInValue && a.id <= previous.id || step%l.pageSize == 0) {
			continue
		}
		kept, previous = append(kept, a), a
	}
	return kept
}

// longestAscent returns the most anchors whose IDs ascend. Of a stretch that was sent twice it
// takes the second copy, since the first broke off.
func longestAscent(found []anchor) []anchor {
	return sorted.LongestChain(found, func(earlier, later anchor) bool { return earlier.id < later.id })
}

// findEnd adds the anchor that marks the end. A break after the last page's start shows only
// in where a backup's hash lies. A file with no hash in sight is taken as it ends.
func (l *layout) findEnd() {
	last := l.anchors[len(l.anchors)-1]
	shift := l.shift(last)
	size := l.size - shift
	const largest = 1 << 40
	stated := int64(min(l.meta.Pages, largest)) * l.pageSize
	hashAt := l.size - sha256.Size
	tail := l.at(hashAt, sha256.Size)
	l.end = size
	switch {
	case size%l.pageSize == sha256.Size && size > stated:
		l.end, l.hash = size-sha256.Size, tail
	case size%l.pageSize == 0 && size >= stated, stated <= last.id*l.pageSize, stated > size+l.size:
	case looksLikeHash(tail) && isZero(l.at(hashAt-8, 8)), size > stated && looksLikeHash(l.at(stated+shift, sha256.Size)):
		l.end, l.hash, shift = stated, tail, hashAt-stated
	}
	pages := (l.end + l.pageSize - 1) / l.pageSize
	l.anchors = append(l.anchors, anchor{offset: pages*l.pageSize + shift, id: pages})
}

// afterPages returns what lies in the place of the hash, if there is no break after the last page's start.
func (l *layout) afterPages() []byte {
	at := l.end + l.shift(l.anchors[len(l.anchors)-2])
	return l.at(at, min(max(l.size-at, 0), sha256.Size))
}

// looksLikeHash tells random bytes from the zeros that end a page, and from a page's header.
func looksLikeHash(b []byte) bool {
	const mostZeros = 4
	return bytes.Count(b, []byte{0}) <= mostZeros
}

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

func (l *layout) breaks() (breaks []Break) {
	var previous anchor
	for _, a := range l.anchors {
		if step := l.shift(a) - l.shift(previous); step != 0 {
			breaks = append(breaks, Break{previous.offset, step})
		}
		previous = a
	}
	return breaks
}
