package carve

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A page has no checksum, so a page that fits its address can still be stale. An
// extent, though, is of one file at one moment. If it has several of the pages that
// the tree names, and no other page under a number that the tree uses, then it is
// of this commit. An older copy of the db fails that test: it has other pages
// under the numbers that have been used again since.

// tally is how well an extent agrees with a tree.
type tally struct {
	matches, contradictions int
	// isContested means that the tree of another history fits it as well.
	isContested bool
	// isShared means that such a tree has a good part of its pages, whether it fits or not.
	isShared bool
}

func (n *tally) fit() int { return n.matches - n.contradictions }

// meet notes the extents that fit the trees of another history at least as well.
func (t *tree) meet(others []*tree) {
	t.neighbours = append(t.neighbours, others...)
	for _, other := range others {
		for e, ours := range t.tallies {
			if theirs := other.tallies[e]; theirs != nil {
				ours.isContested = ours.isContested || theirs.fit() >= ours.fit() || t.disputed[e] && other.owned[e]
				ours.isShared = ours.isShared || 2*theirs.matches >= ours.matches
			}
		}
		t.noteLookalike(other)
	}
}

func (t *tree) noteLookalike(other *tree) {
	theirs := maps.Clone(other.owned)
	maps.DeleteFunc(theirs, func(e extentID, _ bool) bool { return t.owned[e] })
	for e := range theirs {
		if t.tallies[e] != nil {
			maps.Copy(t.lookalikes, theirs)
			return
		}
	}
}

// enoughMatches is more than a commit writes in a row by chance: a leaf, its parent and the top.
const enoughMatches = 4

func (t *tree) trusts(e extentID) bool {
	n := t.tallies[e]
	if n == nil || n.contradictions > 0 {
		return false
	}
	return e == t.root.extent || n.matches >= enoughMatches && !n.isContested
}

// isPlausible reports whether a page may be taken from an extent without the log's word.
func (t *tree) isPlausible(e extentID, parent place) bool {
	n := t.tallies[e]
	if n == nil || e == parent.extent || e == t.root.extent {
		return true
	}
	// With copy-on-write, an extent is one commit's pages, and later commits replace some.
	return !n.isContested && (n.matches > n.contradictions || t.isCopyOnWrite())
}

// addresses calls visit for each page that the tree names.
func (t *tree) addresses(visit func(address)) {
	for _, p := range t.small {
		visit(p.address)
	}
	for _, n := range t.branches {
		visit(n.address)
	}
	for s := range t.leaves() {
		visit(s.address)
	}
}

func (t *tree) countMatches() {
	t.addresses(func(a address) {
		for p := range t.placesBetween(a, a, leafPage|branchPage) {
			if t.tallies[p.extent] == nil {
				t.tallies[p.extent] = &tally{}
			}
			t.tallies[p.extent].matches++
		}
	})
}

func (t *tree) countContradictions() {
	t.addresses(func(a address) {
		for p := range t.numbered(a.id(), a.id()) {
			if n := t.tallies[p.extent]; n != nil && p.address != a {
				n.contradictions++
			}
		}
	})
}

// findOwned counts the leaves, and notes the extents that are this file's and no backup's.
func (t *tree) findOwned() {
	own := func(e extentID) {
		if n := t.tallies[e]; n != nil && n.contradictions == 0 {
			t.owned[e] = true
		}
	}
	t.owned[t.root.extent] = true
	for _, n := range t.branches {
		own(n.extent)
	}
	for s := range t.leaves() {
		places := t.nearest(t.placesOf(s.address, leafPage), s.near)
		if len(places) == 0 {
			t.lose(s)
			continue
		}
		t.leafCount++
		own(slices.MinFunc(places, func(a, b place) int {
			return cmp.Or(
				prefer(a.extent == t.root.extent, b.extent == t.root.extent),
				cmp.Compare(t.tallies[a.extent].contradictions, t.tallies[b.extent].contradictions),
				cmp.Compare(t.tallies[b.extent].matches, t.tallies[a.extent].matches))
		}).extent)
	}
}

// provesPlace reports whether a page's place shows that it is the one that its parent meant.
func (t *tree) provesPlace(v versions, parent place) bool {
	ours := append([]extentID{v.extent}, v.twins...)
	isWithParent := slices.ContainsFunc(ours, func(e extentID) bool {
		return (e == parent.extent || e == t.root.extent) && t.tallies[e] != nil && t.tallies[e].contradictions == 0
	})
	return isWithParent || slices.ContainsFunc(ours, t.trusts) && !slices.ContainsFunc(v.rivals, t.trusts) || t.isOnlyOne(v)
}

// isOnlyOne proves a page in a short extent. The file system writes in place, no
// page of the tree is missing, nothing else fits here, and no other file lacks this page.
func (t *tree) isOnlyOne(v versions) bool {
	n := t.tallies[v.extent]
	if n == nil || n.contradictions > 0 || n.isContested || len(v.rivals) > 0 {
		return false
	}
	isMissed := slices.ContainsFunc(t.neighbours, func(other *tree) bool { return other.lost[v.address] })
	return t.wasComplete && !t.isCopyOnWrite() && !isMissed
}

func (t *tree) provesTop() bool {
	return t.top != nil && t.topIsProved && t.provesPlace(t.top.versions, t.root.place)
}

// provedBranches says of each branch whether it and all above it are proved.
func (t *tree) provedBranches() []bool {
	proved := make([]bool, len(t.branches))
	for i, n := range t.branches {
		if n.parent < 0 {
			proved[i] = t.provesTop()
		} else {
			proved[i] = proved[n.parent] && t.provesPlace(n.versions, t.branches[n.parent].place)
		}
	}
	return proved
}

// provesContent reports whether a leaf is right wherever it lay. Above the last
// compaction, revisions have no gaps, so a leaf that fills its range is the only
// one that this history can have. The log shows that it is this history.
func (t *tree) provesContent(leaf *page, s slot) bool {
	compacted := t.root.compacted
	if s.first.Main <= compacted {
		return false
	}
	for i := range leaf.last() {
		if !leaf.revision(i+1).Follows(leaf.revision(i), compacted) {
			return false
		}
	}
	if s.high != (db.Revision{}) && !s.high.Follows(leaf.revision(leaf.last()), compacted) {
		return false
	}
	w := witness{log: t.log, puts: t.puts, upTo: t.log.last.index}
	leaf.eachRecord(w.see)
	return w.seen == 0 || w.agrees()
}

// provesSmall reports whether a page outside the bucket "key" is that of this commit.
func (t *tree) provesSmall(p *page) bool {
	if slices.Max(p.blocks) >= silent {
		return false
	}
	if p.place == t.root.place {
		return !t.isUnwitnessed || !t.lacksTop()
	}
	isPlaced := t.trusts(p.place.extent) || t.isOnlyOne(versions{place: p.place})
	return t.isNamed && isPlaced
}
