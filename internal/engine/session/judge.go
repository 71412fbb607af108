package session

import (
	"fmt"
	"slices"
)

// judge reads the pairing. It must never call a sound db damaged, so it speaks
// only of records that were surely made by the entries at hand.
func (a *Report) judge(al *alignment, b *Base, upTo uint64, fromBirth bool) {
	compacted := b.Tree.State.Compacted
	firstCertain := len(al.all)
	for i := range al.all {
		if al.certain(i) && al.all[i].index <= upTo {
			firstCertain = i
			break
		}
	}
	// Records past the log's end cannot be paired, and may pair wrongly.
	logIsShort := b.Index > upTo
	anchorsNeeded := 2
	if al.guarded {
		anchorsNeeded = 8
	}
	var anchors, floor, recent int
	var top *stamp
	if fromBirth {
		a.inLogFrom = 1
	}
	for i := range al.stamps {
		s := &al.stamps[i]
		if top = s; s.Main > compacted {
			recent++
		}
		if s.put >= 0 {
			a.Paired, floor = a.Paired+1, int(s.put)+1
			if al.anchors(int(s.put)) {
				anchors++
			}
			if anchors == anchorsNeeded && a.inLogFrom == 0 {
				a.inLogFrom = s.Main
			}
			continue
		}
		inLog := fromBirth || anchors >= anchorsNeeded
		// A certain put below the next record's made a revision, so the one before that is in the log.
		beforePaired := i+1 < len(al.stamps) && al.stamps[i+1].put >= 0 && s.Main > compacted && firstCertain < int(s.limit)
		if logIsShort || !inLog && !beforePaired {
			continue
		}
		rot := Rot{Revision: s.Revision, Offset: s.offset}
		const farthest = 1 << 12
		from := max(floor, int(s.limit)-farthest)
		// It differs only from the value or lease that it was to keep, which may be the rotted one.
		if s.difference != (difference{}) && inLog && slices.ContainsFunc(al.all[from:max(from, int(s.limit))], func(p put) bool {
			return (p.keepsValue || p.keepsLease) && p.makes(s.content)
		}) {
			a.unkept = append(a.unkept, rot)
			continue
		}
		for j := from; j < int(s.limit); j++ {
			if al.all[j].resembles(s.content) && (inLog || al.certain(j)) {
				rot.entries, al.all[j].paired = append(rot.entries, al.all[j].index), true
			}
		}
		if len(rot.entries) > 0 {
			a.Rotted = append(a.Rotted, rot)
		} else if inLog {
			a.Unexplained = append(a.Unexplained, s.Main)
		}
	}
	if len(a.Check.Gaps) > 0 {
		return
	}
	// A record from past the log's end can take the place of a put, or pair too early
	// and leave the later puts over.
	if logIsShort && !al.endsInLog(b.Store.Revision) {
		return
	}
	a.findSkipped(al, compacted, upTo)
	switch {
	case a.Paired == 0 && recent >= 2 && (fromBirth || firstCertain < len(al.all)) && !logIsShort:
		a.Foreign = fmt.Sprintf("none of its last %d records was written by the log up to its index %d", recent, b.Index)
		a.Rotted, a.Skipped, a.Unexplained = nil, nil, nil
	case top != nil && top.put < 0 && (fromBirth || anchors >= anchorsNeeded) && al.madeAfter(top, upTo):
		a.WrongIndex, a.Rotted, a.Unexplained = true, nil, nil
	case len(a.Skipped) > 0 && top != nil && top.put >= 0 && a.Skipped[0] > al.all[top.put].index:
		a.WrongIndex, a.Skipped = true, nil // etcd 3.5.0 to 3.5.2 could store the index before the write
	}
}

// endsInLog reports whether the last puts of a store with this revision are in the log.
func (al *alignment) endsInLog(revision int64) bool {
	const enough = 4
	for i := max(len(al.stamps)-enough, 0); i < len(al.stamps); i++ {
		if al.stamps[i].put < 0 {
			return false
		}
	}
	_, found := al.lastAnchor(revision)
	return found
}

func (al *alignment) madeAfter(s *stamp, index uint64) bool {
	return slices.ContainsFunc(al.all, func(p put) bool { return p.index > index && !p.keepsValue && p.makes(s.content) })
}

// findSkipped looks for certain puts that compaction cannot have removed.
func (a *Report) findSkipped(al *alignment, compacted int64, upTo uint64) {
	from := 0
	if compacted > 0 {
		// Duplicates can pair too late but never too early, so this errs on the safe side.
		first := slices.IndexFunc(al.stamps, func(s stamp) bool { return s.Main >= compacted && s.put >= 0 && al.anchors(int(s.put)) })
		if first < 0 {
			return
		}
		from = int(al.stamps[first].put)
	}
	var held map[content]bool
	for i := from; i < len(al.all) && al.all[i].index <= upTo; i++ {
		if al.all[i].paired || !al.certain(i) {
			continue
		}
		if held == nil {
			held = map[content]bool{}
			for _, s := range al.stamps {
				held[s.content] = true
			}
		}
		if !held[al.all[i].content] {
			a.Skipped = append(a.Skipped, al.all[i].index)
		}
	}
}
