package carve

import (
	"bytes"
	"context"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// An extent that holds only overflow has no header, so the scan does not note it. If
// a leaf breaks off at the end of an extent, and its rest is not nearby, the disk is
// read a second time for blocks that have that leaf's keys or end in the right places.

// mostStrays bounds the leaves that one such search is for.
const mostStrays = 256

// wanted is a block of a leaf that has a sign to know it by.
type wanted struct {
	leaf  *page
	slot  slot
	block int
	// If it has a key, the separator of that revision is at offset. Otherwise the
	// page's data ends there.
	offset int
	hasKey bool
}

func (r *pageReader) wantedOf(leaf *page, s slot) (all []wanted) {
	const separatorAt = 8
	size := int(r.blockSize)
	dataEnd := leaf.elements[leaf.last()].end
	listed := map[int]bool{}
	add := func(at int, hasKey bool) {
		if block := at / size; block < len(leaf.blocks) && leaf.blocks[block] == contradicted && !listed[block] {
			listed[block] = true
			all = append(all, wanted{leaf: leaf, slot: s, block: block, offset: at % size, hasKey: hasKey})
		}
	}
	for _, e := range leaf.elements {
		add(e.start+separatorAt, true)
	}
	if dataEnd%size >= 2 {
		add(dataEnd, false)
	}
	return all
}

// mayBe is a quick test that rules out nearly all blocks.
func (w wanted) mayBe(block []byte) bool {
	if w.hasKey {
		return block[w.offset] == '_'
	}
	return block[w.offset] == 0 && block[len(block)-1] == 0 && block[w.offset-1]|block[w.offset-2] != 0
}

// findStrays notes in r.strays where the wanted blocks are. They are all of one
// file system, and so lie a whole number of blocks apart.
func (r *pageReader) findStrays(ctx context.Context, all []wanted) {
	const mostHits = 32
	stage := progress.Start(ctx, "searching for parts of large values", r.image.Size)
	defer stage.End()
	r.strays = map[int64][]shift{}
	phase := all[0].leaf.place.at % r.blockSize
	for stretch := r.image.NextData(0); stretch.Length > 0; stretch = r.image.NextData(stretch.End()) {
		first := stretch.Offset - (stretch.Offset-phase+r.blockSize)%r.blockSize
		for at := first; at < stretch.End() && ctx.Err() == nil; at += r.blockSize {
			block := r.window.at(at, r.blockSize)
			stage.Add(r.blockSize)
			for _, w := range all {
				if !w.mayBe(block) || len(r.strays[w.leaf.place.at]) >= mostHits {
					continue
				}
				origin := at - int64(w.block)*r.blockSize
				if r.judge(w.leaf, w.block, origin, block, w.slot.high) < silent && !r.isOfOtherPage(w.leaf, origin, w.block) {
					r.strays[w.leaf.place.at] = append(r.strays[w.leaf.place.at], shift(origin))
				}
			}
		}
	}
}

// isOfOtherPage reports whether another page starts at origin, and has a sure sign of its own in block i.
// Leaves with values of one size end alike, and one must not be given the end of another.
func (r *pageReader) isOfOtherPage(p *page, origin int64, i int) bool {
	w := window{image: r.image}
	h, isPage := parsePageHeader(w.at(origin, sectorSize))
	if !isPage {
		return false
	}
	for at := range r.numbered(h.id, h.id) {
		if at.at != origin || h.id == p.id && !r.lookalikes[at.extent] {
			continue
		}
		elements, ok := h.elements(w.at(origin, int64(h.tableEnd())))
		from := int64(i) * r.blockSize
		if !ok || int64(elements[h.count-1].end) <= from {
			return false
		}
		other := &page{pageHeader: h, place: at, elements: elements, data: bytes.Clone(w.at(origin, int64(elements[0].keyEnd)))}
		return r.judge(other, i, origin, w.at(origin+from, r.blockSize), db.Revision{}) < silent
	}
	return false
}
