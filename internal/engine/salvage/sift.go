package salvage

import (
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The bucket "key" only grows at its end, and loses records only to compaction. So if
// two records were ever neighbours, whatever lies between them is gone for good. That
// is the evidence on which each record is sorted:
//
//   - Above the compaction mark nothing is gone, and revisions have no gaps.
//   - At or below it, a record is gone if one leaf spans it and lacks it, or if its key
//     has a later record at or below the mark. These two are proof, unless the key's
//     first record above the mark needs it.
//   - It is also gone if a branch joins the leaves on either side of it. That is weaker,
//     since a leaf keeps its first key through appends, splits and merges. It yields to
//     a later page that holds the record, and to a later record that needs it.
//
// The same evidence shows that nothing is missing. Where there is none between two
// records, there is a gap.

// firstRevision is that of a cluster's first write.
const firstRevision = 2

// fate is what the evidence says of one record.
type fate uint8

const (
	// isGone is proved by a leaf, a later record or the log.
	isGone fate = 1 << iota
	// isUnlinked is gone by a branch's word alone.
	isUnlinked
	// isSpanned is the part of isGone that a leaf proves.
	isSpanned
	// isJoined means that nothing is missing between it and the next record.
	isJoined
	// isVouched means that it is known to have outlived the compaction.
	isVouched
	// isSwept is the part of isVouched that a leaf from after the compaction proves.
	isSwept
	// isContested marks an unlinked record that a leaf holds beside its live neighbour.
	isContested
)

// sifted is a history with each record's fate. It is not changed once made.
type sifted struct {
	*history
	bounds
	fates []fate
	// startIsWhole means that nothing is missing before the first record that is kept.
	startIsWhole bool
	// isOutdated marks the leaves that hold a record that is gone.
	isOutdated []bool
	// straddlers are the unlinked copies, by the record before them in their leaf.
	straddlers map[int32][]int32
}

// bounds is what the log and the commits add to the pages.
type bounds struct {
	// mark is that of the last compaction, and earlierMark that of one before it, or zero.
	mark, earlierMark int64
	// The compaction had been asked for by the revision compactedBy, and was over by
	// finishedBy. Either is forever if nothing shows that.
	compactedBy, finishedBy int64
	// earlierFinishedBy is the same for the compaction before it.
	earlierFinishedBy int64
	// loggedFrom is the revision from which the log leads to the mark, or forever.
	loggedFrom int64
	// uncompacted are gaps of a tree that lie below the mark, but that compaction had not reached.
	uncompacted []db.Gap
	// ended records are gone, and needed ones are not, whatever a branch says.
	ended, needed map[db.Revision]bool
}

func (s *sifted) isKept(record int) bool {
	return s.fates[record]&(isGone|isUnlinked) == 0 && !s.copyOf(record).is(isUnreadable)
}

func (h *history) sift(b bounds) *sifted {
	s := &sifted{history: h, bounds: b, fates: make([]fate, len(h.records))}
	old := h.after(b.mark)
	s.applyLeaves(old)
	needed := s.applyKeys(old)
	s.isOutdated = make([]bool, len(h.leaves))
	for i := range h.copies {
		if s.fates[h.recordOf[i]]&isGone != 0 {
			s.isOutdated[h.copies[i].leaf] = true
		}
	}
	s.addUndeleted(old, needed)
	s.applyLinks(old, needed)
	s.applySeams(old)
	s.applyTops(old, needed)
	s.vouch(old, needed)
	return s
}

// applyLeaves uses each pair of neighbours in a leaf. It counts the pairs that are open
// at each record, so a wide pair costs no more than a narrow one.
func (s *sifted) applyLeaves(old int) {
	opens := make([]int32, len(s.records)+1)
	passes := make([]int32, len(s.records)+1)
	for i := range s.copies {
		if !s.copies[i].is(followsPrevious) {
			continue
		}
		left, right := s.recordOf[i-1], s.recordOf[i]
		opens[left]++
		opens[right]--
		// The revision of a record that cannot be read may have changed too.
		if !s.copies[i].is(isUnreadable) && !s.copies[i-1].is(isUnreadable) {
			passes[left+1]++
			passes[right]--
		}
	}
	var open, passing int32
	for i := range s.records {
		open += opens[i]
		passing += passes[i]
		if open > 0 {
			s.fates[i] |= isJoined
		}
		if passing > 0 && i < old {
			s.fates[i] |= isGone | isSpanned
		}
	}
}

// applyKeys follows each key backwards. It returns the records that must be live at the
// mark: the log needs them, or their key's next record is a later version or a deletion.
func (s *sifted) applyKeys(old int) (needed []bool) {
	// next is what a key's first record after the current one shows.
	type next uint8
	const (
		replaces next = iota + 1
		continues
	)
	nextOf := map[uint64]next{}
	for i := s.unbrokenFrom(old) - 1; i >= old && old > 0; i-- {
		c := s.copyOf(i)
		nextOf[c.key] = replaces
		if c.is(needsPrevious) {
			nextOf[c.key] = continues
		}
	}
	needed = make([]bool, old)
	for i := old - 1; i >= 0; i-- {
		c := s.copyOf(i)
		if c.is(isUnreadable) || c.isMarker() {
			continue
		}
		// Newer releases keep the deletions of the compacted revision itself, for watchers.
		isOldDeletion := c.is(isDeletion) && c.main < s.mark
		isReplaced := nextOf[c.key] == replaces && (!c.is(isDeletion) || c.main < s.mark)
		switch {
		case isOldDeletion || isReplaced || s.ended[c.revision()]:
			s.fates[i] |= isGone
		case nextOf[c.key] == continues && !c.is(isDeletion):
			// A leaf that lacks it is from after a later compaction, or its successor is lost.
			s.fates[i] &^= isGone | isSpanned
			needed[i] = true
		case s.fates[i]&isGone == 0 && s.needed[c.revision()]:
			needed[i] = true
		}
		nextOf[c.key] = replaces
	}
	return needed
}

// unbrokenFrom returns the end of the records that follow the mark with no revision missing.
func (s *sifted) unbrokenFrom(old int) int {
	previous := db.Revision{Main: s.mark}
	for i := old; i < len(s.records); i++ {
		c := s.copyOf(i)
		if c.is(isUnreadable) || !c.revision().Follows(previous, s.mark) {
			return i
		}
		// The rest of a transaction may be lost after it, which leaves no gap in the revisions.
		if !s.leaves[c.leaf].isWhole && s.fates[i]&isJoined == 0 {
			return i + 1
		}
		previous = c.revision()
	}
	return len(s.records)
}

// applyLinks uses the branches.
func (s *sifted) applyLinks(old int, needed []bool) {
	type claim struct{ left, right int }
	claims := map[claim]int{} // of the links that pass over a record
	s.eachLink(func(l link) {
		left := int(s.recordOf[l.left.to-1])
		right := s.findFrom(left, l.before)
		// A branch from after the compaction cannot have meant a leaf from before it.
		// One from during the compaction can, but is believed only if nothing in it is amiss.
		isDuring := l.date <= s.finishedBy && l.isInSoundBranch
		isMismatched := l.date > s.compactedBy && !isDuring && s.isOutdated[s.copies[l.left.from].leaf]
		if isMismatched || s.isContradicted(left+1, min(right, old), l.date, needed) {
			return
		}
		for i := left; i < right; i++ {
			s.fates[i] |= isJoined
		}
		if s.unlink(left+1, min(right, old)) > 0 {
			claims[claim{left, right}]++
		}
	})
	// One branch may have met a later version of its child. Two that agree have not.
	for c, count := range claims {
		if count == 1 {
			s.markContested(c.left, min(c.right, old))
		}
	}
}

// applySeams joins two branches whose parent is lost, if above the mark one ends with a
// revision and the other starts with the next. Only a third branch could lie between them,
// lost with all its leaves, and holding just the rest of one transaction.
func (s *sifted) applySeams(old int) {
	starts := map[db.Revision]bool{}
	var ends []int
	for _, f := range s.files {
		for _, b := range f.branches {
			starts[b.children[0].first] = true
			if last := s.lastLeaf(f, node{branch: b}); last != nil && last.isWhole {
				ends = append(ends, int(s.recordOf[last.to-1]))
			}
		}
	}
	for _, end := range ends {
		next := db.Revision{Main: s.copyOf(end).main + 1}
		if end >= old && starts[next] && !s.goesOn(end) {
			s.fates[end] |= isJoined
		}
	}
}

// findFrom is find for a revision that is usually the next.
func (s *sifted) findFrom(record int, revision db.Revision) int {
	if record+1 < len(s.records) && s.copyOf(record+1).revision() == revision {
		return record + 1
	}
	return s.find(revision)
}

// isContradicted reports whether one of the records outlived a date.
func (s *sifted) isContradicted(from, to int, date int64, needed []bool) bool {
	for i := from; i < to; i++ {
		if s.fates[i]&isGone == 0 && (needed[i] || s.dateOf(i) > date) {
			return true
		}
	}
	return false
}

// unlink returns how many of the records were not already proved gone.
func (s *sifted) unlink(from, to int) (count int) {
	for i := from; i < to; i++ {
		if s.fates[i]&isGone == 0 {
			s.fates[i] |= isUnlinked
			count++
		}
	}
	return count
}

// markContested looks for a leaf that goes on where the link's left leaf ends, and
// that nothing shows to be the older of the two.
func (s *sifted) markContested(left, right int) {
	for _, i := range s.copiesAfter(left) {
		if s.isOutdated[s.copies[i].leaf] {
			continue
		}
		for ; i < s.leaves[s.copies[i-1].leaf].to && int(s.recordOf[i]) < right; i++ {
			s.fates[s.recordOf[i]] |= isContested
		}
	}
}

// copiesAfter returns the copies that follow one of a record in their leaf.
func (s *sifted) copiesAfter(record int) []int32 {
	if s.straddlers == nil {
		s.straddlers = map[int32][]int32{}
		for i := range s.copies {
			if s.copies[i].is(followsPrevious) && s.fates[s.recordOf[i]]&isUnlinked != 0 {
				s.straddlers[s.recordOf[i-1]] = append(s.straddlers[s.recordOf[i-1]], int32(i))
			}
		}
	}
	return s.straddlers[int32(record)]
}

// applyTops decides where the bucket starts.
//
// Nothing lies before the first key of the top page. But a lost write often leaves a
// lower page in its place, which would condemn all that lies before it. So a top is
// believed only if it dates from after the mark and condemns little.
func (s *sifted) applyTops(old int, needed []bool) {
	const mostCondemned = 4 // one record in so many
	s.startIsWhole = len(s.records) > 0 && s.copyOf(0).revision() == db.Revision{Main: firstRevision}
	live := s.countLive(0, old)
	best := -1
	for _, t := range s.tops() {
		first := s.find(t.first)
		if first <= best || first > old || t.date < s.mark || s.isContradicted(0, first, t.date, needed) {
			continue
		}
		if s.countLive(0, first)*mostCondemned <= live {
			best = first
		}
	}
	if best < 0 {
		return
	}
	s.startIsWhole = true
	s.unlink(0, best)
	for i := range best {
		s.fates[i] |= isJoined
	}
}

func (s *sifted) countLive(from, to int) (count int) {
	for i := from; i < to; i++ {
		if s.isKept(i) {
			count++
		}
	}
	return count
}
