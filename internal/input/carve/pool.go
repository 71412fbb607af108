package carve

import (
	"context"
	"math"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// looseExtents finds the extents of a db whose tree is broken, so that salvage
// gets the leaves that no branch leads to. An extent is of this history if the log
// made the records of one of its leaves, or if a branch in such an extent names
// several of its pages.
func (t *tree) looseExtents(ctx context.Context) map[extentID]bool {
	found := map[extentID]bool{}
	isOpen := func(e extentID) bool { return !found[e] && !t.owned[e] && !t.isExcluded(e) }
	for p := range t.numbered(0, math.MaxUint32) {
		if ctx.Err() != nil || t.log.isEmpty() {
			break
		}
		if isOpen(p.extent) && p.kind.has(leafPage|holdsRevisions) && t.isLogged(p) {
			found[p.extent] = true
		}
	}
	named := map[extentID]map[address]bool{}
	walked := map[extentID]bool{}
	for grew := true; grew && ctx.Err() == nil; {
		round := map[extentID]bool{}
		grew = false
		for p := range t.numbered(0, math.MaxUint32) {
			isOurs := found[p.extent] || t.owned[p.extent]
			if !isOurs || walked[p.extent] || !p.kind.has(branchPage|holdsRevisions) {
				continue
			}
			round[p.extent] = true
			t.noteChildren(p, named, isOpen)
		}
		for e := range round {
			walked[e] = true
		}
		for e, children := range named {
			if len(children) >= enoughMatches {
				found[e], grew = true, true
				delete(named, e)
			}
		}
	}
	return found
}

// isLogged asks for two records, since one value can be the same in two histories.
func (t *tree) isLogged(at place) bool {
	leaf, ok := t.load(at, db.Revision{})
	if !ok {
		return false
	}
	w := witness{log: t.log, puts: t.puts, upTo: t.log.last.index}
	leaf.eachRecord(w.see)
	return w.longest >= 2 && w.agrees()
}

// noteChildren counts only the children that occur once on the disk. With two, one
// is in another file.
func (t *tree) noteChildren(at place, named map[extentID]map[address]bool, isOpen func(extentID) bool) {
	branch, ok := t.load(at, db.Revision{})
	if !ok || branch.isBroken() {
		return
	}
	for i := range branch.elements {
		places := t.nearest(t.placesOf(branch.childAddress(i), leafPage|branchPage), at)
		if len(places) != 1 || !isOpen(places[0].extent) {
			continue
		}
		child := places[0]
		if named[child.extent] == nil {
			named[child.extent] = map[address]bool{}
		}
		if len(named[child.extent]) < enoughMatches {
			named[child.extent][child.address] = true
		}
	}
}
