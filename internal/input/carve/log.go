package carve

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/wal"
)

// memberLog is the pieces of one member's WAL, in order. The zero value is an empty log.
type memberLog struct {
	pieces []*piece
	holds  map[pieceID]bool
	// metadata is zero if every segment has lost its head.
	metadata     wal.Metadata
	last         position
	vote         cluster.ID
	lastRequests map[proposer]uint64
	olderEnds    int
}

func (l *memberLog) append(pieces ...*piece) {
	if l.holds == nil {
		l.holds, l.lastRequests = map[pieceID]bool{}, map[proposer]uint64{}
	}
	for _, p := range pieces {
		l.pieces = append(l.pieces, p)
		l.holds[p.id] = true
		l.last = position{max(l.last.index, p.last.index), max(l.last.term, p.last.term)}
		l.vote = cmp.Or(p.vote, l.vote)
		l.olderEnds += p.olderEnds
		maps.Copy(l.lastRequests, p.lastRequests)
		if p.head != nil {
			l.metadata = p.head.Metadata
		}
	}
}

func (l *memberLog) isEmpty() bool { return len(l.pieces) == 0 }

func (l *memberLog) isFromBirth() bool { return !l.isEmpty() && l.pieces[0].isBirth() }

// joinPieces sorts pieces into logs, the furthest first. One piece follows
// another if the CRC chain runs on, or else if one etcd process wrote both.
func joinPieces(pieces []*piece) (logs []*memberLog) {
	for _, chain := range chainSegments(dropRepeats(pieces)) {
		var best *memberLog
		for _, l := range logs {
			if l.mayPrecede(chain) && l.sharesProcess(chain) && (best == nil || l.last.index > best.last.index) {
				best = l
			}
		}
		if best == nil {
			logs = append(logs, chain)
		} else {
			best.append(chain.pieces...)
		}
	}
	slices.SortStableFunc(logs, func(a, b *memberLog) int { return cmp.Compare(b.last.index, a.last.index) })
	return logs
}

// dropRepeats keeps the longest of the pieces that end in the same record.
func dropRepeats(pieces []*piece) []*piece {
	longest := map[uint64]*piece{}
	for _, p := range pieces {
		if other := longest[p.lastRecord]; other == nil || p.records > other.records {
			longest[p.lastRecord] = p
		}
	}
	return slices.DeleteFunc(pieces, func(p *piece) bool { return longest[p.lastRecord] != p })
}

// chainSegments joins each segment to the piece whose last CRC it opens with.
// The chains come in order of their first entries.
func chainSegments(pieces []*piece) (chains []*memberLog) {
	slices.SortStableFunc(pieces, func(a, b *piece) int {
		return cmp.Or(cmp.Compare(a.start(), b.start()), cmp.Compare(b.records, a.records))
	})
	successors := map[uint32]*piece{}
	for _, p := range slices.Backward(pieces) {
		if p.head != nil && !p.isBirth() {
			successors[p.head.seed] = p
		}
	}
	taken := map[*piece]bool{}
	for _, p := range pieces {
		chain := &memberLog{}
		for ; p != nil && !taken[p] && chain.admits(p.head); p = successors[p.finalCRC] {
			chain.append(p)
			taken[p] = true
		}
		if !chain.isEmpty() {
			chains = append(chains, chain)
		}
	}
	return chains
}

func (l *memberLog) admits(h *head) bool {
	return h == nil || l.metadata == wal.Metadata{} || l.metadata == h.Metadata
}

// mayPrecede reports whether nothing speaks against l being an earlier part of later.
func (l *memberLog) mayPrecede(later *memberLog) bool {
	if l.isEmpty() || later.isEmpty() || later.isFromBirth() {
		return false
	}
	if later.metadata != (wal.Metadata{}) && !l.admits(&head{Metadata: later.metadata}) {
		return false
	}
	first := later.pieces[0]
	termsFit := first.first.term == 0 || l.last.term <= first.first.term
	return l.last.index < first.start() && termsFit && !l.wasWrittenAfter(later)
}

// mostIDsUpTo is how far one process can count in the hole between two parts of a log.
func (l *memberLog) mostIDsUpTo(later *memberLog) uint64 {
	// Reads take IDs too, and are not logged.
	const idsPerEntry, slack = 32, 4096
	return slack + idsPerEntry*(later.pieces[0].start()-l.last.index)
}

// wasWrittenAfter goes by the time in the request IDs. A member that starts again on an
// empty dir has the lower indexes but the later time, even if it gets the very same puts.
func (l *memberLog) wasWrittenAfter(other *memberLog) bool {
	for by, id := range other.pieces[0].firstRequests {
		if l.lastRequests[by] > id+l.mostIDsUpTo(other) {
			return true
		}
	}
	return false
}

// beganAfter reports whether all of a log's requests are later than all of another's.
func (l *memberLog) beganAfter(other *memberLog) bool {
	const timeAndCounter = 1<<48 - 1
	firsts := l.pieces[0].firstRequests
	for _, first := range firsts {
		for _, last := range other.lastRequests {
			if first&timeAndCounter <= last&timeAndCounter {
				return false
			}
		}
	}
	return len(firsts) > 0 && len(other.lastRequests) > 0
}

// sharesProcess reports whether one etcd process proposed entries on both sides of a hole.
//
// A request ID is the proposer, the millisecond at which its process started, and a
// counter of 8 bits that carries into the time. So one process counts up in small
// steps, and a process that starts one second later begins 256,000 higher.
func (l *memberLog) sharesProcess(later *memberLog) bool {
	most := l.mostIDsUpTo(later)
	for by, id := range later.pieces[0].firstRequests {
		before, proposed := l.lastRequests[by]
		if proposed && max(id, before)-min(id, before) <= most {
			return true
		}
	}
	return false
}

// covers reports whether the log has the entry at an index, or starts right after it.
func (l *memberLog) covers(index uint64) bool {
	return slices.ContainsFunc(l.pieces, func(p *piece) bool { return p.start() <= index+1 && index <= p.last.index })
}

// runsFrom reports whether the log has every entry after an index, up to its end.
func (l *memberLog) runsFrom(index uint64) bool {
	for _, p := range l.pieces {
		if p.start() <= index+1 && p.lastLost <= index {
			index = max(index, p.last.index)
		}
	}
	return index >= l.last.index
}

func (l *memberLog) hasPutUpTo(index uint64) bool {
	return slices.ContainsFunc(l.pieces, func(p *piece) bool { return p.firstPut != 0 && p.firstPut <= index })
}

func (l *memberLog) putsBetween(after, upTo uint64, most int) (count int) {
	for _, p := range l.pieces {
		count += p.putsBetween(after, upTo, most-count)
	}
	return count
}

// mayBeOf reports whether the log's member, or else the one that it voted for, is in a roster.
func (l *memberLog) mayBeOf(ids roster) bool { return ids.admits(cmp.Or(l.metadata.MemberID, l.vote)) }

// isCopyOnWrite reports whether older versions of the log's blocks lie on the disk.
// One or two may be from copies of the dir. More mean that the file system writes
// each change to a new place.
func (l *memberLog) isCopyOnWrite() bool {
	const fromCopies = 2
	return l.olderEnds > fromCopies
}

// segmentSize returns about how long the last segment is. It is not known if the
// segment's head is lost, or if the pieces after a hole lie elsewhere on the disk.
func (l *memberLog) segmentSize() (size int64, known bool) {
	for i, p := range slices.Backward(l.pieces) {
		size += p.size
		if p.head != nil {
			return size, true
		}
		if i == 0 || p.firstAt < l.pieces[i-1].endAt-sectorSize {
			break
		}
		size += p.firstAt - l.pieces[i-1].endAt
	}
	return size, false
}

// isWholeLife reports whether the log runs from a member's birth into unused space.
// Then no db of its history is known to be ahead of it.
func (l *memberLog) isWholeLife() bool {
	size, _ := l.segmentSize()
	return l.isFromBirth() && l.pieces[len(l.pieces)-1].endsInZeros && size < wal.SegmentSize
}

// openEnd says why the log may once have gone on, or returns "".
func (l *memberLog) openEnd() string {
	if l.isEmpty() {
		return "its WAL was not found on the disk"
	}
	size, sizeIsKnown := l.segmentSize()
	switch {
	case !l.pieces[len(l.pieces)-1].endsInZeros:
		return "its WAL runs into a block that is overwritten, or that was not found"
	case !sizeIsKnown || size >= wal.SegmentSize:
		return "its last WAL segment may have been full, and a later one overwritten"
	case l.isCopyOnWrite():
		return "the file system keeps older versions of the WAL's last block, and the newest may be overwritten"
	}
	return ""
}

// indexOf returns the first entry from an index on that has a put with some hash.
func (l *memberLog) indexOf(puts *table, hash, from uint64) (index uint64, found bool) {
	if l.isEmpty() {
		return 0, false
	}
	for put := range puts.find(hash) {
		if l.holds[pieceID(put.tag)] && uint64(put.at) >= from {
			return uint64(put.at), true
		}
	}
	return 0, false
}
