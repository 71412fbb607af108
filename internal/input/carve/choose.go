package carve

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A page's address can occur many times on a disk. A backup has the same page, or
// an earlier state of it. A copy-on-write file system keeps each state. Another
// cluster has its own page with the same number and revision. This file chooses
// among them, and proof.go says when a choice is certain.

// versions is the place of the page that was chosen, and where the others lie.
type versions struct {
	place
	twins  []extentID // have the same bytes
	rivals []extentID // have others
}

// choice is a page with its versions.
type choice struct {
	versions
	page *page
	// isConfirmed means that a twin bears out its silent blocks.
	isConfirmed bool
}

// candidate is a version with what speaks for it.
type candidate struct {
	*page
	// reach is the newest revision in it or below it.
	reach db.Revision
	// isLogged means that the log made its newest records, and isAhead that it made
	// the very newest only after the root's commit.
	isLogged, isAhead bool
	hasPuts           bool
	// endsAtCommit means that its newest record is the last put before the root's commit. That
	// may be all that a log with a hole can show.
	endsAtCommit bool
	// lag counts the puts that the log has between its newest record and the root's commit.
	lag     int
	isChild bool
}

// A few puts make no record, because their transaction fails. With a great lag, a
// page is not the top of this commit or of one near it.
const smallLag, greatLag = 4, 64

// nearest leaves out other files' places, and sorts the rest by their distance
// from a page. What was written together mostly lies together.
func (t *tree) nearest(places []place, near place) []place {
	places = slices.DeleteFunc(places, func(p place) bool { return p.extent != t.root.extent && t.isExcluded(p.extent) })
	slices.SortStableFunc(places, func(a, b place) int {
		return cmp.Or(
			prefer(a.extent == near.extent, b.extent == near.extent),
			prefer(a.extent == t.root.extent, b.extent == t.root.extent),
			cmp.Compare(distance(a.at, near.at), distance(b.at, near.at)))
	})
	return places
}

// mostVersions bounds the reading for one address.
const mostVersions = 1024

func (t *tree) loadAll(places []place, high db.Revision) (all []*candidate) {
	const mostBytes = 64 << 20
	size := 0
	for _, at := range places[:min(len(places), mostVersions)] {
		p, ok := t.load(at, high)
		if !ok || !at.kind.has(holdsRevisions) || p.isBranch && p.isBroken() {
			continue
		}
		all = append(all, &candidate{page: p, reach: p.lastRevision()})
		if size += len(p.data); size > mostBytes {
			break
		}
	}
	return all
}

// askLog holds the newest records below a candidate against the log.
func (t *tree) askLog(c *candidate, high db.Revision, depth int) {
	w := witness{log: t.log, puts: t.puts, upTo: cmp.Or(t.root.index, math.MaxUint64)}
	for _, leaf := range t.lastLeaves(c.page, high, &need{puts: fewPuts}, depth) {
		c.reach = leaf.lastRevision()
		leaf.eachRecord(w.see)
	}
	c.hasPuts, c.isAhead = w.seen > 0, w.isAhead
	c.isLogged = w.agrees() || w.endsConfirmed()
	c.lag = t.log.putsBetween(w.index, t.root.index, greatLag)
	c.endsAtCommit = w.streak > 0 && c.lag == 0
}

// newerFirst orders two states of a page. Records are added only at the end of the
// bucket, and otherwise only removed. So the one with fewer keys in the range that
// both span is newer, and else the one that reaches further.
func newerFirst(a, b *candidate) int {
	common := a.lastRevision()
	if other := b.lastRevision(); other.Compare(common) < 0 {
		common = other
	}
	within := func(c *candidate) (count int) {
		for i := range c.elements {
			if c.revision(i).Compare(common) <= 0 {
				count++
			}
		}
		return count
	}
	return cmp.Or(cmp.Compare(within(a), within(b)), b.reach.Compare(a.reach))
}

func byLog(a, b *candidate) int {
	return cmp.Or(prefer(a.isLogged, b.isLogged), prefer(!a.isAhead, !b.isAhead))
}

// byPlace prefers the extents of the parent and of the root.
func (t *tree) byPlace(a, b *candidate, parent place) int {
	return cmp.Or(
		prefer(a.place.extent == parent.extent, b.place.extent == parent.extent),
		prefer(a.place.extent == t.root.extent, b.place.extent == t.root.extent))
}

// best takes the first of the candidates that come first in an order.
func best(all []*candidate, order func(a, b *candidate) int) *choice {
	if len(all) == 0 {
		return nil
	}
	winner := slices.MinFunc(all, order)
	c := &choice{page: winner.page, versions: versions{place: winner.place}}
	for _, other := range all {
		switch {
		case other == winner:
		case bytes.Equal(other.data, winner.data):
			c.twins = append(c.twins, other.place.extent)
			c.isConfirmed = c.isConfirmed || winner.canConfirm() && other.canConfirm()
		case !other.isBroken():
			c.rivals = append(c.rivals, other.place.extent)
		}
	}
	return c
}

// chooseLeaf returns nil if the leaf is lost.
func (t *tree) chooseLeaf(s slot) *choice {
	if s.parent < 0 && t.top != nil && s.near == t.top.place && !t.top.page.isBranch {
		return t.top
	}
	all := t.withoutStrangers(t.loadAll(t.nearest(t.placesOf(s.address, leafPage), s.near), s.high))
	// If every address of the tree has a page, it is no chance that this one has.
	isPlausible := func(c *candidate) bool { return t.wasComplete || t.isPlausible(c.place.extent, s.near) }
	if len(all) == 1 && isPlausible(all[0]) {
		return best(all, newerFirst)
	}
	for _, c := range all {
		t.askLog(c, s.high, 0)
	}
	all = slices.DeleteFunc(all, func(c *candidate) bool { return !c.isLogged && !isPlausible(c) })
	return best(all, func(a, b *candidate) int {
		return cmp.Or(
			prefer(!a.isBroken(), !b.isBroken()),
			t.byPlace(a, b, s.near),
			prefer(t.trusts(a.place.extent), t.trusts(b.place.extent)),
			byLog(a, b),
			prefer(t.isPlausible(a.place.extent, s.near), t.isPlausible(b.place.extent, s.near)),
			newerFirst(a, b))
	})
}

// chooseBranch returns nil if the branch is lost.
func (t *tree) chooseBranch(s slot, depth int) *choice {
	if c, known := t.chosen[s.address]; known && (c == nil || isBelow(c.page.lastRevision(), s.high)) {
		return c
	}
	all := t.loadAll(t.nearest(t.placesOf(s.address, branchPage), s.near), s.high)
	if len(all) < 2 {
		return best(all, newerFirst)
	}
	t.chosen[s.address] = nil // a version may be its own descendant
	for _, c := range all {
		t.askLog(c, s.high, depth)
	}
	t.chosen[s.address] = best(all, func(a, b *candidate) int {
		return cmp.Or(t.byPlace(a, b, s.near), byLog(a, b), newerFirst(a, b))
	})
	return t.chosen[s.address]
}

// chooseTop finds the first page of the bucket "key", of which the root gives
// only the number. Outside the root's own extent, any db has a page with that number.
func (t *tree) chooseTop(isNamedHere bool) {
	places := t.nearest(slices.Collect(t.numbered(t.topID, t.topID)), t.root.place)
	isHere := len(places) > 0 && places[0].extent == t.root.extent
	if isHere {
		places = places[:1]
	}
	all := t.loadAll(places, db.Revision{})
	for _, c := range all {
		t.askLog(c, db.Revision{}, 0)
		c.isChild = len(t.placesOf(c.place.address, parentPage)) > 0
	}
	logKnows := t.log.covers(t.root.index) && t.log.hasPutUpTo(t.root.index)
	all = slices.DeleteFunc(all, func(c *candidate) bool {
		// An older root may name a page that a later commit has used for something else.
		if !t.isNamed && c.reach.Main < t.root.lies.newestRevision {
			return true
		}
		if isHere || c.endsAtCommit && c.place.extent.stretch == t.root.extent.stretch {
			return false
		}
		if logKnows && c.hasPuts {
			return !c.isLogged || c.lag >= greatLag || !c.isBranch && c.lag > smallLag
		}
		return !c.isLogged && c.reach.Main < t.root.compacted
	})
	t.top = best(all, func(a, b *candidate) int {
		return cmp.Or(prefer(!a.isChild, !b.isChild), byLog(a, b), b.reach.Compare(a.reach), newerFirst(a, b))
	})
	if t.top == nil {
		return
	}
	top := all[slices.IndexFunc(all, func(c *candidate) bool { return c.page == t.top.page })]
	fits := !top.isChild && !top.isAhead && top.reach.Main >= t.root.lies.newestRevision
	t.topIsProved = isNamedHere && isHere || t.isNamed && fits && (isHere || logKnows && top.isLogged && top.lag <= smallLag)
	// Pages that only share its number are no versions of it.
	t.top.rivals = slices.DeleteFunc(t.top.rivals, func(e extentID) bool {
		return !slices.ContainsFunc(all, func(c *candidate) bool { return c.place.extent == e && c.isLogged })
	})
}
