package salvage

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Compaction removes a deletion together with the puts before it. If the leaf of the put
// is from before the compaction and that of the deletion is from after it, the key looks
// live. So an old put is vouched for only on one of these grounds:
//
//   - A later record or the log needs it.
//   - It lies in a leaf that was still in the tree when the compaction had passed it.
//   - No deletion after it can have vanished, since the pages or the log show all those
//     revisions. Before the compaction has begun, a hole among them is a loss of its own.

// vouch marks the records that are known to have outlived the compaction.
func (s *sifted) vouch(old int, needed []bool) {
	s.eachSweptLeaf(func(l *leaf) {
		for i := l.from; i < l.to; i++ {
			s.fates[s.recordOf[i]] |= isSwept | isVouched
		}
	})
	vanished := s.lastVanished(old)
	for i := range old {
		if needed[i] || s.showsDeletion(i, vanished) {
			s.fates[i] |= isVouched
		}
	}
}

// showsDeletion reports whether a record's deletion would still be seen, if all revisions
// after a given one are.
func (s *sifted) showsDeletion(record int, seenAfter int64) bool {
	outlivedEarlier := s.dateOf(record) >= s.earlierFinishedBy
	return s.copyOf(record).main > seenAfter || seenAfter <= s.earlierMark && outlivedEarlier
}

// addUndeleted takes as needed the records whose deletion the pages would show, and do not.
// That outweighs a branch.
func (s *sifted) addUndeleted(old int, needed []bool) {
	next := db.Revision{Main: s.mark + 1}
	for i := old - 1; i >= 0 && next.Follows(s.copyOf(i).revision(), 0) && !s.copyOf(i).is(isUnreadable); i-- {
		next = s.copyOf(i).revision()
	}
	if next.Main > s.earlierMark+1 { // the compaction has removed some
		return
	}
	for i := range old {
		c := s.copyOf(i)
		if s.fates[i]&isGone == 0 && !c.is(isUnreadable|isDeletion) && s.showsDeletion(i, s.earlierMark) {
			needed[i] = true
		}
	}
}

// lastVanished returns the last revision that compaction has removed records of, if neither
// a page nor the log still shows them.
func (s *sifted) lastVanished(old int) int64 {
	hasBegun := slices.ContainsFunc(s.commits(), func(c *commit) bool { return c.State.Compacted >= s.mark })
	next := db.Revision{Main: s.mark + 1}
	for i := old - 1; i >= 0; i-- {
		c := s.copyOf(i)
		revision := c.revision()
		isNeighbour := next.Follows(revision, 0) && !c.is(isUnreadable)
		mayBeCompacted := hasBegun || s.fates[i]&isJoined != 0
		if !isNeighbour && mayBeCompacted && c.main < s.loggedFrom {
			return min(next.Main, s.loggedFrom, s.mark)
		}
		next = revision
	}
	return 0
}

// eachSweptLeaf visits the leaves that the compaction has passed.
func (s *sifted) eachSweptLeaf(visit func(*leaf)) {
	isSound := func(l *leaf) bool { return l.file != remadeFile && !s.isOutdated[s.copies[l.from].leaf] }
	for i := range s.leaves {
		l := &s.leaves[i]
		if isSound(l) && (l.date > s.finishedBy || l.isReachable && l.date >= s.compactedBy) {
			visit(l)
		}
	}
	for _, f := range s.files {
		if len(f.commits) > 0 && f.commits[0].State.Compacted < s.mark { // a backup, or a member that lags
			continue
		}
		for _, b := range f.branches {
			for _, l := range s.currentLeaves(f, b) {
				visit(l)
			}
		}
		for _, c := range f.commits {
			if l := s.leafAt(f, c.keyRoot); l != nil && c.State.Compacted == s.mark && l.date >= s.mark && isSound(l) {
				visit(l)
			}
		}
	}
}

// currentLeaves returns a branch's leaves, unless one of them has been replaced since.
func (s *sifted) currentLeaves(f *file, b *branch) (leaves []*leaf) {
	for i, c := range b.children {
		n, ok := s.childOf(f, b, i)
		switch {
		case ok && n.leaf != nil && !s.isOutdated[s.copies[n.leaf.from].leaf]:
			leaves = append(leaves, n.leaf)
		case ok, s.nodeAt(f, c.page) != node{}:
			return nil
		}
	}
	return leaves
}
