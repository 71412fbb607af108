package salvage

import (
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The branches say what no leaf can: which leaf came after which, and when.
//
// bbolt keeps each key of a branch equal to its child's first key. A child that starts
// otherwise is another page that took its number, or an older one whose place the child
// never took.

const (
	// maxDepth is far above any real tree, and ends a cycle.
	maxDepth = 32
	// childrenPerLost says how many children of a true branch may be lost writes: one in so many.
	childrenPerLost = 8
	// forever is a date after all others.
	forever = math.MaxInt64
)

// link says that nothing lay between two records at some date.
type link struct {
	after, before db.Revision
	date          int64
	// left is the leaf that ends with after.
	left *leaf
	// isFirm means that its branch is a part of the tree.
	isFirm bool
}

// node is a page of the bucket "key". At most one of its fields is set.
type node struct {
	leaf   *leaf
	branch *branch
}

func (p *pool) nodeAt(f *file, page uint64) node {
	if b := f.branches[page]; b != nil {
		return node{branch: b}
	}
	return node{leaf: p.leafAt(f, page)}
}

func (p *pool) firstOf(n node) db.Revision {
	switch {
	case n.branch != nil:
		return n.branch.children[0].first
	case n.leaf != nil:
		return p.copies[n.leaf.from].revision()
	}
	return db.Revision{}
}

// childOf returns a branch's child if that is still the page that it pointed to.
func (p *pool) childOf(f *file, b *branch, i int) (node, bool) {
	n := p.nodeAt(f, b.children[i].page)
	if n.branch == b || p.firstOf(n) != b.children[i].first {
		return node{}, false
	}
	if i+1 == len(b.children) {
		return n, true
	}
	var last db.Revision
	if n.leaf != nil {
		last = p.copies[n.leaf.to-1].revision()
	} else {
		last = n.branch.children[len(n.branch.children)-1].first
	}
	return n, last.Compare(b.children[i+1].first) < 0
}

// lastLeaf follows a node's right edge, and returns nil if that is broken.
func (p *pool) lastLeaf(f *file, n node) *leaf {
	for depth := 0; n.branch != nil; depth++ {
		next, ok := p.childOf(f, n.branch, len(n.branch.children)-1)
		if !ok || depth == maxDepth {
			return nil
		}
		n = next
	}
	return n.leaf
}

// datePages gives each page the lineage of the branches that lead to it.
func (p *pool) datePages(f *file) {
	var last int64
	for _, l := range p.leaves[f.firstLeaf:f.endLeaf] {
		last = max(last, l.date)
	}
	for _, b := range f.branches {
		p.descend(f, node{branch: b}, lineage{date: p.ownDate(f, b)}, 0)
	}
	for page, b := range f.branches {
		// Compaction writes no later revision. So the tree of an older commit counts only if it is all there.
		isOlder := slices.ContainsFunc(f.commits, func(c *commit) bool { return c.keyRoot == page && c.State.Index < f.commits[0].State.Index })
		p.descend(f, node{branch: b}, lineage{isNewest: !b.hasParent && b.date == last && (!isOlder || p.isIntact(f, b, 0))}, 0)
	}
	for i, c := range f.commits {
		top := f.branches[c.keyRoot]
		isNewest := i == 0 && (c.revision >= last || c.revision == 0 && c.isCurrent && (top == nil || len(top.children) < childrenPerLost || !p.seemsOld(f, top)))
		p.descend(f, p.nodeAt(f, c.keyRoot), lineage{isReachable: c.isCurrent, isNewest: isNewest}, 0)
	}
}

// isIntact reports whether every page under a branch is the one that it was written with.
func (p *pool) isIntact(f *file, b *branch, depth int) bool {
	for i := range b.children {
		n, ok := p.childOf(f, b, i)
		if !ok || n.branch != nil && (depth == maxDepth || !p.isIntact(f, n.branch, depth+1)) {
			return false
		}
	}
	return true
}

// ownDate is the last revision under a branch. Its last leaf may be a later version of
// the one that it was written with, but by no more than one leaf's records.
func (p *pool) ownDate(f *file, b *branch) int64 {
	if last := p.lastLeaf(f, node{branch: b}); last != nil {
		return p.copies[last.to-1].main
	}
	return b.children[len(b.children)-1].first.Main
}

func (p *pool) descend(f *file, n node, above lineage, depth int) {
	if n.leaf != nil {
		n.leaf.lineage = n.leaf.with(above)
	}
	b := n.branch
	if b == nil || depth > maxDepth || b.with(above) == b.lineage {
		return
	}
	b.lineage = b.with(above)
	for i := range b.children {
		if next, ok := p.childOf(f, b, i); ok {
			p.descend(f, next, b.with(lineage{hasParent: true}), depth+1)
		}
	}
}

// eachLink visits the places where a branch joins one leaf to the next.
func (p *pool) eachLink(visit func(link)) {
	for _, f := range p.files {
		for _, b := range f.branches {
			isFirm := p.isInTree(f, b)
			for i := range len(b.children) - 1 {
				n, ok := p.childOf(f, b, i)
				if !ok {
					continue
				}
				left := p.lastLeaf(f, n)
				if left == nil || !left.isWhole {
					continue
				}
				l := link{p.copies[left.to-1].revision(), b.children[i+1].first, b.date, left, isFirm}
				if l.after.Compare(l.before) < 0 {
					visit(l)
				}
			}
		}
	}
}

// isInTree reports whether a branch is reached, and is no older page in the place of the true one.
func (p *pool) isInTree(f *file, b *branch) bool {
	return (b.isReachable || b.isNewest) && !p.seemsOld(f, b)
}

// seemsOld reports whether many children of a branch have been written over.
func (p *pool) seemsOld(f *file, b *branch) bool {
	replaced := 0
	for i, c := range b.children {
		if _, ok := p.childOf(f, b, i); !ok && p.nodeAt(f, c.page) != (node{}) {
			replaced++
		}
	}
	return replaced*childrenPerLost > len(b.children)
}

// addLostChildren notes the first record of each child that is gone: it did exist.
// It returns the pages at which those children were expected.
func (p *pool) addLostChildren(f *file, fileNumber int) (expected map[uint64]int64) {
	expected = map[uint64]int64{}
	for _, b := range f.branches {
		for i, c := range b.children {
			if _, ok := p.childOf(f, b, i); ok {
				continue
			}
			expected[c.page] = max(expected[c.page], b.date)
			from := int32(len(p.copies))
			p.copies = append(p.copies, copyOf{main: c.first.Main, sub: uint32(c.first.Sub), leaf: int32(len(p.leaves)), flags: isUnreadable})
			p.leaves = append(p.leaves, leaf{lineage: lineage{date: b.date}, from: from, to: from + 1, file: int16(fileNumber)})
		}
	}
	return expected
}

// top is a page that may have been the top of the tree.
type top struct {
	first db.Revision
	date  int64
}

// tops returns the pages that a commit names as its top, and the branches that no
// other branch points to.
func (p *pool) tops() (tops []top) {
	for _, f := range p.files {
		for _, b := range f.branches {
			if !b.hasParent {
				tops = append(tops, top{b.children[0].first, b.date})
			}
		}
		for _, c := range f.commits {
			if l := p.leafAt(f, c.keyRoot); l != nil && l.isWhole && !l.hasParent {
				tops = append(tops, top{p.copies[l.from].revision(), l.date})
			}
		}
	}
	return tops
}

// hasLowerTop reports whether a commit's top page is a leaf that some branch has as its child.
// That is an older page, whose place the true top never took.
func (p *pool) hasLowerTop(c *commit) bool {
	l := p.nodeAt(c.file, c.keyRoot).leaf
	return l != nil && l.hasParent
}

// endsWhole reports whether a commit's keys surely end with a whole revision. A top page
// that is a leaf may instead be an old one, which a transaction has run over.
func (p *pool) endsWhole(c *commit) bool {
	top := p.nodeAt(c.file, c.keyRoot)
	last := p.endOf(c)
	return last != nil && (!last.hasParent || top.branch != nil && !top.branch.hasParent)
}

// endOf returns a commit's last leaf if that still has its last record, or else nil. The
// records before that may be lost with an overflow page.
func (p *pool) endOf(c *commit) *leaf {
	n := p.nodeAt(c.file, c.keyRoot)
	for depth := 0; n.branch != nil && depth <= maxDepth; depth++ {
		last := len(n.branch.children) - 1
		next, ok := p.childOf(c.file, n.branch, last)
		named := n.branch.children[last]
		if l := p.leafAt(c.file, named.page); l != nil && l.namedAs != nil && *l.namedAs == named.first {
			return l
		}
		if !ok {
			return nil
		}
		n = next
	}
	if n.leaf == nil || !n.leaf.isWhole {
		return nil
	}
	return n.leaf
}

// forgetBranches frees what the result does not need to read its records.
func (p *pool) forgetBranches() {
	for _, f := range p.files {
		f.branches, f.lists, f.commits = nil, nil, nil
	}
}
