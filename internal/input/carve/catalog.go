package carve

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// extentID names a stretch of pages that lie on the disk as they did in a file:
// their offsets differ as their numbers do, and no other page lies between them.
//
// A new file can start in the very blocks of a deleted one, and then the two look like
// one stretch. So a stretch counts as several extents, cut where any db on the disk ends.
type extentID struct{ stretch, part uint32 }

// runID numbers the runs of WAL records.
type runID uint32

// pageKind is a set of facts about a page.
type pageKind uint32

const (
	leafPage pageKind = 1 << iota
	branchPage
	metaPage
	holdsRevisions // it is of the bucket "key"
	startsExtent
	endsExtent
	// parentPage is no page at this address. It is a branch whose last child has it.
	parentPage
)

func (k pageKind) has(facts pageKind) bool { return k&facts == facts }

// place is where a page was found.
type place struct {
	address address
	at      int64
	extent  extentID
	kind    pageKind
}

// The kinds of row in catalog.records.
const (
	firstOfRun = iota
	lastOfRun
	lastBeforeZeros
)

// catalog is all that the scan found.
type catalog struct {
	image *image.Image
	// blockSize is the unit in which the file system places and overwrites data.
	blockSize int64

	// pages has the places of pages, by address. A meta page is under its root's number.
	pages        *table
	roots        []root
	pageSizes    map[int64]int // how many meta pages state each
	fileHeads    []fileHead
	keyStretches []keyStretch // the longest first
	fileEnds     []pageID     // the sizes of db files in pages, in order
	// txIDs has the newest meta page that names each root's number.
	txIDs map[pageID]uint64
	// loneMetas lie apart from their twin. It stops growing once it shows copy-on-write.
	loneMetas []fileHead

	// runs has the runs by index and place in the sector. records has them by the
	// fingerprints of their first and last records. In both, the tag is the runID.
	runs, records *table
	runCount      runID
	heads         []head
	snaps         []snapHead
	// puts has the raft index of each logged put, by the hash of its key and value.
	// The tag is the pieceID. It is filled while the logs are followed.
	puts *table

	bytes, zeroBytes int64
	keyPages         int64
	encryptedAt      []int64

	extent openExtent
}

// openExtent is the extent that the scan is in.
type openExtent struct {
	extentSummary
	id        uint32
	last      foundPage // not yet in the table
	metas     []meta
	firstRoot int
}

// extentSummary is kept for the extents that hold a root, and for the longest.
type extentSummary struct {
	pages          int32
	pageSize       int32 // zero while there is one page
	newestRevision int64 // the highest that opens a page
}

func newCatalog(m *image.Image, space *scratch.Space) *catalog {
	return &catalog{
		image: m, blockSize: boltpage.UsualPageSize, pageSizes: map[int64]int{}, txIDs: map[pageID]uint64{},
		pages: newTable(space), runs: newTable(space), records: newTable(space), puts: newTable(space),
	}
}

func (c *catalog) err() error {
	return cmp.Or(c.image.Err(), c.pages.err, c.runs.err, c.records.err, c.puts.err)
}

// mostFiles bounds the lists of segments and .snap files. A 100 GB disk holds 1,600 segments.
const mostFiles = 1 << 18

// take adds the finds of the next chunk.
func (c *catalog) take(f *finds) {
	c.bytes += f.bytes
	c.zeroBytes += f.zeroBytes
	c.blockSize = min(c.blockSize, cmp.Or(f.smallBlock, c.blockSize))
	if len(c.encryptedAt) == 0 {
		c.encryptedAt = f.encryptedAt
	}
	if len(c.snaps) < mostFiles {
		c.snaps = append(c.snaps, f.snaps...)
	}
	for i, p := range f.pages {
		c.takePage(p, f.pages[i+1:])
	}
	for _, r := range f.runs {
		c.takeRun(r)
	}
}

func (c *catalog) takeRun(r run) {
	id := c.runCount
	c.runCount++
	lastKind := uint32(lastOfRun)
	if r.isEnd {
		lastKind = lastBeforeZeros
	}
	c.records.add(row{key: r.first, at: r.at, tag: uint32(id), kind: firstOfRun})
	c.records.add(row{key: r.last, at: r.at, tag: uint32(id), kind: lastKind})
	if r.head == nil {
		c.runs.add(row{key: r.index<<placeBits | placeInSector(r.at), at: r.at, tag: uint32(id)})
	} else if len(c.heads) < mostFiles {
		r.head.run = id
		c.heads = append(c.heads, *r.head)
	}
}

func (c *catalog) takePage(p foundPage, later []foundPage) {
	e := &c.extent
	if pageSize := c.pageSizeWith(p, later); pageSize != 0 {
		e.pageSize = int32(pageSize)
		c.addPage(e.last)
	} else {
		c.closeExtent()
		*e = openExtent{id: e.id + 1, firstRoot: len(c.roots)}
		p.kind |= startsExtent
	}
	e.last = p
	e.pages++
	e.newestRevision = max(e.newestRevision, p.revision)
	if p.kind.has(metaPage) {
		e.metas, e.pageSize = append(e.metas, p.meta), int32(p.meta.pageSize)
		c.pageSizes[p.meta.pageSize]++
		if len(c.txIDs) < mostFiles {
			c.txIDs[p.meta.root] = max(c.txIDs[p.meta.root], p.meta.txID)
		}
	}
	if p.kind.has(holdsRevisions) {
		c.keyPages++
	}
	if p.root != nil {
		c.roots = append(c.roots, root{rootSummary: *p.root, place: place{p.address, p.at, extentID{stretch: e.id}, p.kind}})
	}
}

// pageSizeWith returns the page size at which a page continues the open extent, or zero. Two pages
// of different files often line up at some size. So a rare size needs a meta page or a third page.
func (c *catalog) pageSizeWith(p foundPage, later []foundPage) int64 {
	e := &c.extent
	size := pageSizeBetween(e.last, p)
	if e.pages == 0 || e.pageSize != 0 && int64(e.pageSize) != size {
		return 0
	}
	isKnown := e.pageSize != 0 || size == boltpage.UsualPageSize || c.pageSizes[size] > 0
	if !isKnown && len(later) > 0 && pageSizeBetween(p, later[0]) != size {
		return 0
	}
	return size
}

// pageSizeBetween returns the size at which two pages lie as they would in one file, or zero.
func pageSizeBetween(a, b foundPage) int64 {
	bytes, pages := b.at-a.at, int64(b.id)-int64(a.id)
	if pages <= 0 || bytes%pages != 0 || !isPageSize(bytes/pages) {
		return 0
	}
	return bytes / pages
}

func (c *catalog) addPage(p foundPage) {
	c.pages.add(row{key: uint64(p.address), at: p.at, tag: c.extent.id, kind: uint32(p.kind)})
	if p.lastChild != 0 {
		c.pages.add(row{key: uint64(p.lastChild), at: p.at, tag: c.extent.id, kind: uint32(parentPage)})
	}
}

func (c *catalog) closeExtent() {
	e := &c.extent
	if e.pages == 0 {
		return
	}
	e.last.kind |= endsExtent
	c.addPage(e.last)
	for i := e.firstRoot; i < len(c.roots); i++ {
		c.roots[i].lies = e.extentSummary
	}
	c.noteKeyStretch(keyStretch{e.id, e.extentSummary})
	c.noteMetas(e.id, e.metas)
	if len(c.roots) > mostRoots {
		c.roots = pruneRoots(c.roots)
	}
}

func (c *catalog) noteMetas(stretch uint32, metas []meta) {
	if len(metas) == 0 {
		return
	}
	head := fileHead{stretch, slices.MaxFunc(metas, func(a, b meta) int { return cmp.Compare(a.txID, b.txID) })}
	switch {
	case len(metas) == 1 && !c.writesMetasApart():
		c.loneMetas = append(c.loneMetas, head)
	case len(metas) == 2 && len(c.fileHeads) < mostFiles:
		c.fileHeads = append(c.fileHeads, head)
		c.fileEnds = append(c.fileEnds, head.newer.pages)
	}
}

// writesMetasApart is a sign of copy-on-write, which puts each commit's meta page in a new place.
func (c *catalog) writesMetasApart() bool {
	const byChance = 8
	return len(c.loneMetas) > byChance
}

func (c *catalog) seal() {
	c.closeExtent()
	c.pairLoneMetas()
	const mostCuts = 16 // the smallest matter, since a new db is small
	slices.Sort(c.fileEnds)
	c.fileEnds = slices.Compact(c.fileEnds)
	c.fileEnds = c.fileEnds[:min(len(c.fileEnds), mostCuts)]
	c.pages.seal()
	for i, r := range c.roots {
		c.roots[i].extent = c.extentOf(r.extent.stretch, r.address.id())
		if !c.writesMetasApart() { // with copy-on-write, some old meta page has every number
			c.roots[i].txID = c.txIDOf(r)
		}
	}
	c.runs.seal()
	c.records.seal()
}

func (c *catalog) extentOf(stretch uint32, id pageID) extentID {
	part, _ := slices.BinarySearch(c.fileEnds, id+1)
	return extentID{stretch, uint32(part)}
}

func (c *catalog) placesBetween(low, high address, kinds pageKind) iter.Seq[place] {
	return func(yield func(place) bool) {
		for r := range c.pages.between(uint64(low), uint64(high)) {
			p := place{address(r.key), r.at, c.extentOf(r.tag, address(r.key).id()), pageKind(r.kind)}
			if p.kind&kinds != 0 && !yield(p) {
				return
			}
		}
	}
}

// placesOf returns the places of any of some kinds that have an address.
func (c *catalog) placesOf(a address, kinds pageKind) []place {
	return slices.Collect(c.placesBetween(a, a, kinds))
}

// numbered yields the branches and leaves with the numbers from first to last, of any file.
func (c *catalog) numbered(first, last pageID) iter.Seq[place] {
	return c.placesBetween(address(first)<<32, address(last)<<32|math.MaxUint32, leafPage|branchPage)
}
