package carve

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// A db that has lost every list of buckets, and its log too, has nothing that leads to
// its keys. They may still be all that is left of a cluster, so they get a dir of their own.

// keyStretch is a run of pages of the bucket "key" that lie as they did in one file.
type keyStretch struct {
	id uint32
	extentSummary
}

// noteKeyStretch keeps the few longest, since a disk can have millions.
func (c *catalog) noteKeyStretch(next keyStretch) {
	const kept = 16
	if next.newestRevision == 0 || next.pages < 2 {
		return
	}
	at, _ := slices.BinarySearchFunc(c.keyStretches, next, func(a, b keyStretch) int { return cmp.Compare(b.pages, a.pages) })
	c.keyStretches = slices.Insert(c.keyStretches, at, next)
	c.keyStretches = c.keyStretches[:min(len(c.keyStretches), kept)]
}

// addOrphan makes a member of the longest stretch that is newer than every db, and that
// no log explains. One that is not newer is most likely left from a defragmentation.
func (s *sorter) addOrphan(ctx context.Context) {
	reach := int64(0)
	for _, m := range s.members {
		if m.db != nil {
			reach = max(reach, m.db.reach)
		}
	}
	for _, stretch := range s.keyStretches {
		if stretch.newestRevision <= reach || ctx.Err() != nil {
			continue
		}
		if extents := s.unexplainedIn(stretch); len(extents) > 0 {
			s.members = append(s.members, &member{log: &memberLog{}, orphans: extents})
			return
		}
	}
}

// unexplainedIn returns the extents of a stretch that no db has, or nil if a log made their records.
func (s *sorter) unexplainedIn(stretch keyStretch) map[extentID]bool {
	allLogs := &memberLog{}
	for _, log := range s.logs {
		allLogs.append(log.pieces...)
	}
	reader := s.newTree(int64(stretch.pageSize), allLogs, func(extentID) bool { return false })
	extents := map[extentID]bool{}
	for p := range s.numbered(0, math.MaxUint32) {
		if p.extent.stretch != stretch.id || s.owners[p.extent] != nil || !p.kind.has(leafPage|holdsRevisions) {
			continue
		}
		if reader.isLogged(p) {
			return nil
		}
		extents[p.extent] = true
	}
	return extents
}
