package salvage

import (
	"math"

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
	// forever is a date after all others.
	forever = math.MaxInt64
)

// link says that nothing lay between two records at some date.
type link struct {
	after, before db.Revision
	date          int64
	// left is the leaf that ends with after.
	left *leaf
	// isInSoundBranch means that a meta page reaches its branch, and that has all its children.
	isInSoundBranch bool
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

// datePages gives each page the newest date of the branches that lead to it, and marks
// those that a meta page reaches.
func (p *pool) datePages(f *file) {
	for _, b := range f.branches {
		p.descend(f, node{branch: b}, p.ownDate(f, b), false, 0)
	}
	for _, c := range f.commits {
		p.descend(f, p.nodeAt(f, c.keyRoot), 0, c.isCurrent, 0)
	}
}

// ownDate is the last revision under a branch. Its last leaf may be a later version of
// the one that it was written with, but by no more than one leaf's records.
func (p *pool) ownDate(f *file, b *branch) int64 {
	if last := p.lastLeaf(f, node{branch: b}); last != nil {
		return p.copies[last.to-1].main
	}
	return b.children[len(b.children)-1].first.Main
}

func (p *pool) descend(f *file, n node, date int64, isReachable bool, depth int) {
	if l := n.leaf; l != nil {
		l.date = max(l.date, date)
		l.isReachable = l.isReachable || isReachable
		l.hasParent = l.hasParent || depth > 0
		return
	}
	b := n.branch
	if b == nil || depth > maxDepth {
		return
	}
	b.hasParent = b.hasParent || depth > 0
	if date <= b.date && (b.isReachable || !isReachable) {
		return
	}
	b.date, b.isReachable = max(b.date, date), b.isReachable || isReachable
	for i := range b.children {
		if next, ok := p.childOf(f, b, i); ok {
			p.descend(f, next, b.date, b.isReachable, depth+1)
		}
	}
}

// eachLink visits the places where a branch joins one leaf to the next.
func (p *pool) eachLink(visit func(link)) {
	for _, f := range p.files {
		for _, b := range f.branches {
			isSound := b.isReachable && p.hasAllChildren(f, b)
			for i := range len(b.children) - 1 {
				n, ok := p.childOf(f, b, i)
				if !ok {
					continue
				}
				left := p.lastLeaf(f, n)
				if left == nil || !left.isWhole {
					continue
				}
				l := link{p.copies[left.to-1].revision(), b.children[i+1].first, b.date, left, isSound}
				if l.after.Compare(l.before) < 0 {
					visit(l)
				}
			}
		}
	}
}

func (p *pool) hasAllChildren(f *file, b *branch) bool {
	for i := range b.children {
		if _, ok := p.childOf(f, b, i); !ok {
			return false
		}
	}
	return true
}

// addLostChildren notes the first record of each child that is gone: it did exist.
// It returns the pages at which those children were expected.
func (p *pool) addLostChildren(f *file, fileNumber int) (expected map[uint64]bool) {
	expected = map[uint64]bool{}
	for _, b := range f.branches {
		for i, c := range b.children {
			if _, ok := p.childOf(f, b, i); ok {
				continue
			}
			expected[c.page] = true
			from := int32(len(p.copies))
			p.copies = append(p.copies, copyOf{main: c.first.Main, sub: uint32(c.first.Sub), leaf: int32(len(p.leaves)), flags: isUnreadable})
			p.leaves = append(p.leaves, leaf{date: b.date, from: from, to: from + 1, file: int16(fileNumber)})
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
	last := p.lastLeaf(c.file, top)
	if last == nil || !last.isWhole {
		return false
	}
	return !last.hasParent || top.branch != nil && !top.branch.hasParent
}

// forgetBranches frees what the result does not need to read its records.
func (p *pool) forgetBranches() {
	for _, f := range p.files {
		f.branches, f.lists, f.commits = nil, nil, nil
	}
}
