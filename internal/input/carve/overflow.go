package carve

import (
	"bytes"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// verdict says what a disk block's content shows about its place in a page. Only
// a page's first block has a number. The others must be told by what they hold.
type verdict uint8

const (
	// anchored blocks have a revision exactly where the page's table puts one.
	anchored verdict = iota
	// endsRight blocks turn to zeros exactly where the page's data ends.
	endsRight
	// silent blocks lie wholly within a value, and could be anything.
	silent
	contradicted
)

// worstOf returns the worst verdict on the blocks that an element touches.
func (p *page) worstOf(i int) verdict {
	size := len(p.data) / len(p.blocks)
	return slices.Max(p.blocks[p.elements[i].start/size : (p.elements[i].end-1)/size+1])
}

func (p *page) isBroken() bool { return slices.Contains(p.blocks, contradicted) }

// canConfirm reports whether it means anything that another copy has the same bytes.
// Two copies can be gathered from the same wrong block, or both be discarded.
func (p *page) canConfirm() bool {
	size := len(p.data) / len(p.blocks)
	for i, v := range p.blocks {
		if v == silent && (p.isGathered || isZero(p.data[i*size:][:size])) {
			return false
		}
	}
	return true
}

// pageReader reads the pages of one db.
type pageReader struct {
	*catalog
	window   window
	pageSize int64
	// lookalikes has the extents of the dbs of other histories that have some of this one's addresses.
	lookalikes map[extentID]bool
	// strays has more origins for the page at an offset.
	strays map[int64][]shift
}

// load reads a page whose revisions, if it has any, must be below high. A zero
// high sets no limit. Overflow blocks that are lost do not make it fail.
func (r *pageReader) load(at place, high db.Revision) (*page, bool) {
	h, ok := parsePageHeader(r.window.at(at.at, sectorSize))
	if !ok {
		return nil, false
	}
	elements, ok := h.elements(r.window.at(at.at, int64(h.tableEnd())))
	size := h.span * r.pageSize
	if !ok || int64(elements[h.count-1].end) > size || int64(elements[h.count-1].end) < size-r.pageSize {
		return nil, false
	}
	p := &page{pageHeader: h, place: at, elements: elements, data: bytes.Clone(r.window.at(at.at, size))}
	p.blocks = make([]verdict, size/r.blockSize)
	for i := range p.blocks {
		p.blocks[i] = r.judge(p, i, at.at, r.blockOf(p.data, i), high)
	}
	if p.blocks[0] == contradicted {
		return nil, false
	}
	if at.kind.has(endsExtent) && slices.Max(p.blocks) != anchored {
		r.gatherOverflow(p, high)
	}
	return p, true
}

func (r *pageReader) blockOf(data []byte, i int) []byte {
	return data[int64(i)*r.blockSize:][:r.blockSize]
}

// judge looks at block i of a page that would start at origin in the image.
func (r *pageReader) judge(p *page, i int, origin int64, block []byte, high db.Revision) verdict {
	from, dataEnd := i*len(block), p.elements[p.last()].end
	if from >= dataEnd {
		return anchored // it holds nothing
	}
	if !r.image.Holds(origin+int64(from), r.blockSize) {
		return contradicted
	}
	used := min(dataEnd-from, len(block))
	if !isZero(block[used:]) {
		return contradicted
	}
	revisions, fit := p.revisionsIn(block, from, high)
	// Fewer zeros than this, after a last byte in the right place, could be chance.
	const telling, lastBytes = 16, 2
	switch {
	case !fit:
		return contradicted
	case r.mayBeCutByZeros(block[:used], origin+int64(from+len(block))):
		return silent
	case revisions > 0 || from < p.tableEnd():
		return anchored
	case len(block)-used >= telling && !isZero(block[max(used-lastBytes, 0):used]):
		return endsRight
	}
	return silent
}

// mayBeCutByZeros reports whether a block's data runs into zeros that go on past the block.
// If a volume is formatted again at another offset, its blocks straddle the old ones, and
// a zeroed one can take the end of a page and leave its header.
func (r *pageReader) mayBeCutByZeros(data []byte, nextBlockAt int64) bool {
	const telling = 4 // a Kubernetes object ends with one zero
	lastSector := data[(len(data)-1)/sectorSize*sectorSize:]
	if len(lastSector) < telling || !isZero(lastSector) {
		return false
	}
	next := make([]byte, sectorSize)
	r.image.Read(next, nextBlockAt)
	return isZero(next)
}

// revisionsIn counts the keys that lie in a block, and checks their order.
func (p *page) revisionsIn(block []byte, from int, high db.Revision) (count int, fit bool) {
	if !p.place.kind.has(holdsRevisions) {
		return 0, true
	}
	previous := db.Revision{}
	if from > 0 {
		previous = p.revision(0)
	}
	for _, e := range p.elements {
		if e.start < from || e.keyEnd > from+len(block) {
			continue
		}
		revision, ok := parseRevision(block[e.start-from : e.keyEnd-from])
		isFirst := e.start == p.tableEnd()
		if !ok || !isFirst && revision.Compare(previous) <= 0 || !isBelow(revision, high) {
			return count, false
		}
		count, previous = count+1, revision
	}
	return count, true
}

func isBelow(revision, high db.Revision) bool {
	return high == db.Revision{} || revision.Compare(high) < 0
}

// origin is a place in the image from which a page's overflow may come.
type origin struct {
	at     int64 // where the page would start
	change int   // the cost of going on from here
	blocks []verdict
	costs  []int
}

// The costs by which gatherOverflow chooses. Any sure sign outweighs a likeness.
const (
	costOfTwin        = 10
	costOfNamedExtent = 20
	costOfNearbyBlock = 90
	costOfSilence     = 100 // and up to as much again for being unlike the page's start
	costOfZeros       = 500
	costOfLoss        = 1000
)

// gatherOverflow finds the rest of the last page of an extent, which may lie in
// the file's next extents. It takes each block from the origin that keeps the sum
// of the costs lowest. That is a guess for silent blocks, and they stay silent.
func (r *pageReader) gatherOverflow(p *page, high db.Revision) {
	origins := r.originsOf(p, high)
	totals := make([]int, len(origins)) // of the best way to the current block that ends in each origin
	cameFrom := make([][]int, len(p.blocks))
	for i := 1; i < len(origins); i++ {
		totals[i] = costOfLoss * len(p.blocks) // the first block is given
	}
	for block := 1; block < len(p.blocks); block++ {
		least := slices.Min(totals)
		best := slices.Index(totals, least)
		cameFrom[block] = make([]int, len(origins))
		for i, o := range origins {
			cameFrom[block][i] = i
			if least+o.change < totals[i] {
				cameFrom[block][i], totals[i] = best, least+o.change
			}
			totals[i] += o.costs[block]
		}
	}
	chosen := slices.Index(totals, slices.Min(totals))
	for block := len(p.blocks) - 1; block > 0; block-- {
		o := origins[chosen]
		r.image.Read(r.blockOf(p.data, block), o.at+int64(block)*r.blockSize)
		p.blocks[block] = o.blocks[block]
		p.isGathered = p.isGathered || chosen != 0
		if o.blocks[block] == endsRight && (o.change == costOfNearbyBlock || r.hasRivalEnd(p, block, origins)) {
			p.blocks[block] = silent // values of one size all end alike
		}
		if o.blocks[block] == anchored && o.change == costOfNearbyBlock && len(r.lookalikes) > 0 {
			p.blocks[block] = silent // the other db may have the same revisions in the same places
		}
		chosen = cameFrom[block][chosen]
	}
}

func (r *pageReader) hasRivalEnd(p *page, block int, origins []origin) bool {
	return slices.ContainsFunc(origins, func(o origin) bool {
		return o.blocks[block] == endsRight && !bytes.Equal(r.window.at(o.at+int64(block)*r.blockSize, r.blockSize), r.blockOf(p.data, block))
	})
}

// twinsOf returns the places that begin with the same block as a page, and whose extent goes on after it.
func (r *pageReader) twinsOf(p *page) (twins []int64) {
	const mostTried = 8
	places := r.placesOf(p.place.address, leafPage|branchPage)
	for _, other := range places[:min(len(places), mostTried)] {
		isEnclosed := !other.kind.has(endsExtent) && !r.lookalikes[other.extent]
		if isEnclosed && bytes.Equal(r.window.at(other.at, r.blockSize), r.blockOf(p.data, 0)) {
			twins = append(twins, other.at)
		}
	}
	return twins
}

// originsOf lists the page's own place first, then its twins, then the extents that begin
// with one of the next page numbers, and then other blocks that have a sure sign.
func (r *pageReader) originsOf(p *page, high db.Revision) []origin {
	// An extent may begin with free pages that have no header.
	const mostNamed, numbersAhead = 16, 16
	origins := []origin{r.originAt(p, p.place.at, costOfNamedExtent, high)}
	for _, at := range r.twinsOf(p) {
		origins = append(origins, r.originAt(p, at, costOfTwin, high))
	}
	next := p.id + pageID(p.span)
	var foreign []shift
	for later := range r.numbered(next, next+numbersAhead) {
		at := later.at - int64(later.address.id()-p.id)*r.pageSize
		switch {
		case !later.kind.has(startsExtent) || at == p.place.at:
		case r.lookalikes[later.extent]:
			foreign = append(foreign, shift(at))
		default:
			origins = append(origins, r.originAt(p, at, costOfNamedExtent+int(later.address.id()-next), high))
		}
		if len(origins) > mostNamed {
			break
		}
	}
	guesses := r.strays[p.place.at]
	if p.isBroken() && len(p.data) <= 4*maxGuessedSize {
		guesses = distinct(r.nearby(shift(p.place.at)), guesses)
	}
	lastUsed := (p.elements[p.last()].end - 1) / int(r.blockSize)
	for _, at := range guesses {
		if slices.Contains(foreign, at) || slices.ContainsFunc(origins, func(o origin) bool { return o.at == int64(at) }) {
			continue
		}
		o := r.originAt(p, int64(at), costOfNearbyBlock, high)
		sign := 1 + slices.IndexFunc(o.blocks[1:lastUsed+1], func(v verdict) bool { return v < silent })
		if sign > 0 && !r.isOfOtherPage(p, o.at, sign) {
			origins = append(origins, o)
		}
	}
	return origins
}

func (r *pageReader) originAt(p *page, at int64, change int, high db.Revision) origin {
	o := origin{at: at, change: change, blocks: make([]verdict, len(p.blocks)), costs: make([]int, len(p.blocks))}
	sample := r.blockOf(p.data, 0)[r.blockSize/2:]
	for i := 1; i < len(p.blocks); i++ {
		block := r.window.at(at+int64(i)*r.blockSize, r.blockSize)
		o.blocks[i] = r.judge(p, i, at, block, high)
		if _, isPage := parsePageHeader(block); isPage && o.blocks[i] != anchored {
			o.blocks[i] = contradicted
		}
		switch {
		case o.blocks[i] == contradicted:
			o.costs[i] = costOfLoss
		case o.blocks[i] == silent && isZero(block):
			o.costs[i] = costOfZeros
		case o.blocks[i] == silent:
			o.costs[i] = costOfSilence + unlikeness(sample, block)
		}
	}
	return o
}

// unlikeness compares how often two stretches use each range of byte values, from
// 0 for the same to 100. It tells text from compressed or encrypted data.
func unlikeness(a, b []byte) int {
	const samples = 200
	var balance [16]int
	for i := range samples {
		balance[a[i*len(a)/samples]>>4]++
		balance[b[i*len(b)/samples]>>4]--
	}
	excess := 0
	for _, n := range balance {
		excess += max(n, 0)
	}
	return 100 * excess / samples
}

// records calls visit for each record of a leaf that is in no lost block.
func (p *page) records(visit func(i int, r *db.Record)) {
	var record db.Record
	for i := range p.elements {
		if p.worstOf(i) != contradicted && record.Decode(p.dbElement(i)) {
			visit(i, &record)
		}
	}
}

func (p *page) eachRecord(visit func(*db.Record)) {
	p.records(func(_ int, r *db.Record) { visit(r) })
}

// lastRevision returns the highest key that is in no lost block.
func (p *page) lastRevision() db.Revision {
	for i := p.last(); i > 0; i-- {
		if p.worstOf(i) != contradicted {
			return p.revision(i)
		}
	}
	return p.revision(0)
}

// blankLost zeroes the lost blocks, and every value that reaches into one. A value
// with zeros in its middle would decode, and one of only zeros does not.
func (p *page) blankLost() {
	size := len(p.data) / len(p.blocks)
	for i, v := range p.blocks {
		if v == contradicted {
			clear(p.data[i*size:][:size])
		}
	}
	for i := range p.elements {
		if p.worstOf(i) == contradicted {
			clear(p.value(i))
		}
	}
	clear(p.data[p.elements[p.last()].end:])
}
