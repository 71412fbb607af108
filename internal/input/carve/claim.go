package carve

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// A branch names a child only by its number and its first revision. An etcd that starts
// again on an empty dir counts both from the start, so its pages often fit the places
// that the deleted db has lost to it. Taken as the old db's, they would mix the two
// histories, and then seem to prove that the two are one.
//
// The new db is small and whole, though. So the small, whole files are found first,
// and each keeps its pages from every other tree.

// fileHead is the pair of meta pages that a db file begins with.
type fileHead struct {
	stretch uint32
	newer   meta
}

// pairLoneMetas adds the heads that the file system has split. Their commits follow each other.
func (c *catalog) pairLoneMetas() {
	if c.writesMetasApart() {
		return
	}
	for _, head := range c.loneMetas {
		isTwin := func(other fileHead) bool { return other.newer.txID+1 == head.newer.txID }
		if slices.ContainsFunc(c.loneMetas, isTwin) {
			c.fileHeads = append(c.fileHeads, head)
		}
	}
}

// holds reports whether an extent begins with the head, or continues it within the file.
func (c *catalog) holds(h fileHead, e extentID) bool {
	return e.stretch == h.stretch && e.part <= c.extentOf(h.stretch, h.newer.pages-1).part
}

// wholeFile is a db whose newest commit has all its pages.
type wholeFile struct {
	head fileHead
	tree *tree
	// needs has the extents with a page that the file can have nowhere else.
	needs map[extentID]bool
}

// findWholeFiles looks at the smallest files, which are cheap to walk.
func (s *sorter) findWholeFiles(ctx context.Context) {
	if s.writesMetasApart() {
		return // with copy-on-write, no file can claim a page
	}
	// A new Kubernetes cluster has a few megabytes.
	const mostFiles, largest = 64, 128 << 20
	slices.SortStableFunc(s.fileHeads, func(a, b fileHead) int { return cmp.Compare(a.newer.pages, b.newer.pages) })
	for _, head := range s.fileHeads[:min(len(s.fileHeads), mostFiles)] {
		if ctx.Err() != nil || int64(head.newer.pages)*head.newer.pageSize > largest {
			return
		}
		if t := s.wholeTreeOf(head); t != nil {
			s.wholeFiles = append(s.wholeFiles, wholeFile{head, t, t.indispensableExtents()})
		}
	}
}

// wholeTreeOf returns nil if the commit that a head names has lost a page.
func (s *sorter) wholeTreeOf(head fileHead) *tree {
	var near, far []root
	for _, r := range s.roots {
		switch {
		case !s.names(head.newer, r):
		case s.holds(head, r.extent):
			near = append(near, r)
		default:
			far = append(far, r)
		}
	}
	if len(near) == 0 {
		near = far[:min(len(far), mostCopies)]
	}
	for _, r := range near {
		t := s.plant(r, &memberLog{}, s.isForeignTo(r.ids))
		if t == nil {
			continue
		}
		t.grow()
		if t.isComplete() {
			return t
		}
	}
	return nil
}

func (t *tree) indispensableExtents() map[extentID]bool {
	extents := map[extentID]bool{}
	t.addresses(func(a address) {
		places := slices.DeleteFunc(t.placesOf(a, leafPage|branchPage), func(p place) bool {
			n := t.tallies[p.extent]
			return n == nil || n.contradictions > 0
		})
		if len(places) == 1 {
			extents[places[0].extent] = true
		}
	})
	return extents
}

// names reports whether a meta page has the number of a root, or of the branch above it.
func (c *catalog) names(m meta, r root) bool {
	isNamed := func(note place) bool { return c.branchAt(note).address.id() == m.root }
	return r.address.id() == m.root || slices.ContainsFunc(c.placesOf(r.address, parentPage), isNamed)
}

func (s *sorter) isWholeFile(r root) bool {
	return slices.ContainsFunc(s.wholeFiles, func(f wholeFile) bool { return f.tree.root.place == r.place })
}

// growApart grows a planted tree without the extents of other files. It returns
// a new tree if there are any, or nil if nothing is left then.
func (s *sorter) growApart(t *tree) *tree {
	t.grow()
	theirs, disputed := s.claimsOn(t)
	wasExcluded := t.isExcluded
	t.isExcluded = func(e extentID) bool { return theirs[e] || wasExcluded(e) }
	isUsed := func(e extentID) bool { return t.tallies[e] != nil }
	if slices.ContainsFunc(slices.Collect(maps.Keys(theirs)), isUsed) {
		t = s.plant(t.root, t.log, t.isExcluded)
		if t == nil {
			return nil
		}
		t.grow()
	}
	t.disputed = disputed
	s.tellSuccessors(t)
	return t
}

// claimsOn returns the extents with pages that fit a tree, but that are another
// file's, and those that may be.
func (s *sorter) claimsOn(t *tree) (theirs, disputed map[extentID]bool) {
	if t.isCopyOnWrite() {
		return nil, nil // each past commit of the tree's own file looks like a whole file
	}
	theirs, disputed = map[extentID]bool{}, map[extentID]bool{}
	for _, f := range s.wholeFiles {
		if s.isCommitOf(t, f) {
			continue
		}
		for e := range s.extentsOf(f) {
			ours := cmp.Or(t.tallies[e], &tally{})
			if e == t.root.extent {
				continue
			}
			isMisfit := ours.matches == 0 || ours.contradictions > 0
			isNeeded := f.needs[e] && !t.wasComplete && f.tree.tallies[e].fit() >= ours.fit()
			if s.holds(f.head, e) || isMisfit || isNeeded {
				theirs[e] = true
			} else {
				disputed[e] = f.needs[e] || disputed[e]
			}
		}
	}
	return theirs, disputed
}

func (c *catalog) isContradictedIn(t *tree, head fileHead) bool {
	for e, n := range t.tallies {
		if c.holds(head, e) && n.contradictions > 0 {
			return true
		}
	}
	return false
}

// extentsOf includes the extent of the head, which may hold no page of the tree.
func (c *catalog) extentsOf(f wholeFile) map[extentID]bool {
	extents := maps.Clone(f.tree.owned)
	for e := (extentID{stretch: f.head.stretch}); c.holds(f.head, e); e.part++ {
		extents[e] = true
	}
	return extents
}

// isCommitOf reports whether a tree is the file's newest commit, or one next to it.
// After a crash, a commit may have all its pages but no meta page.
func (s *sorter) isCommitOf(t *tree, f wholeFile) bool {
	if t.root.place == f.tree.root.place || s.holds(f.head, t.root.extent) {
		return true
	}
	// A meta page gives only the root's number, so a root that lies elsewhere is a guess.
	if !s.holds(f.head, f.tree.root.extent) && s.names(f.head.newer, t.root) && !s.isContradictedIn(t, f.head) {
		return true
	}
	shared := 0
	for e, ours := range t.tallies {
		if !f.tree.owned[e] && !s.holds(f.head, e) {
			continue
		}
		if ours.contradictions > 0 {
			return false
		}
		shared += ours.matches
	}
	// One commit writes few of a file's pages.
	return 4*shared >= 3*(t.leafCount+t.lostCount)
}
