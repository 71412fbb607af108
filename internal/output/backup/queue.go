package backup

import (
	"slices"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
)

const (
	// mostQueued bounds the memory. It bridges a short outage with exact times.
	mostQueued  = 24 << 20
	mostInChunk = 4 << 20
	// entryCost is about what an entry takes beside its data.
	entryCost = 80
)

// queue holds the committed entries until they are stored.
type queue struct {
	owner repo.Owner
	// intake is held while one poll's entries come in, so that they leave in one chunk.
	intake sync.Mutex

	mu      sync.Mutex
	entries []repo.Entry
	bytes   int
	// next is the entry that the reader expects, and mark that of the one before, or zero.
	next uint64
	mark repo.Mark
	// stored is the last entry that has left, or zero if the next chunk opens a run.
	stored uint64
	// endSeenAt is when the last poll began that reached the end of the WAL.
	endSeenAt, currentAt time.Time
	// farewells are idle notes that stay. Each says until when the last entry before a gap
	// was the cluster's state.
	farewells []repo.Chunk
	isClosed  bool
}

func newQueue(p place) *queue {
	q := &queue{owner: p.Owner, next: p.next, mark: p.mark}
	if p.mark != (repo.Mark{}) {
		q.stored = p.next - 1
	}
	return q
}

func (q *queue) nextIndex() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.next
}

func (q *queue) hasRoom() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes < mostQueued
}

func (q *queue) add(e repo.Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries, q.bytes = append(q.entries, e), q.bytes+len(e.Data)+entryCost
	q.next, q.mark = e.Index+1, live.MarkOf(live.AsWAL(&e))
}

func (q *queue) jumpTo(index uint64, trustedUntil repo.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.mark != (repo.Mark{}) && trustedUntil != 0 {
		q.farewells = append(q.farewells, q.note(trustedUntil))
	}
	q.next, q.mark = index, repo.Mark{}
}

func (q *queue) note(at repo.Time) repo.Chunk {
	return repo.Chunk{Owner: q.owner, Kind: repo.Idle, First: q.next, Last: q.next - 1, Mark: q.mark, After: at}
}

func (q *queue) reachEnd(at, currentAt time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.endSeenAt, q.currentAt = at, currentAt
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isClosed = true
}

// hasSeenEndSince reports whether the reader has found the same member's WAL after a time,
// and has read all of it.
func (q *queue) hasSeenEndSince(t time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.endSeenAt.After(t)
}

// isStoredUpTo reports whether no entry up to an index is still waiting.
func (q *queue) isStoredUpTo(index uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries) == 0 || q.entries[0].Index > index
}

// shipment is the next object to store: some entries, or else an idle note.
type shipment struct {
	repo.Chunk
	entries []repo.Entry
	// hasMore means that other entries are waiting, and isLast that no more will come.
	hasMore, isLast bool
	// currentAt is the time up to which the repository is complete, once this is stored.
	currentAt  time.Time
	isFarewell bool
}

// peek leaves the entries in the queue until they are stored.
func (q *queue) peek() shipment {
	q.intake.Lock()
	defer q.intake.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.farewells) > 0 && (len(q.entries) == 0 || q.entries[0].Index > q.farewells[0].Last) {
		return shipment{Chunk: q.farewells[0], hasMore: true, isFarewell: true}
	}
	s := shipment{isLast: q.isClosed, currentAt: q.currentAt}
	if len(q.entries) == 0 {
		s.Chunk = q.note(repo.TimeOf(q.currentAt))
		return s
	}
	first, count, size := q.entries[0].Index, 0, 0
	for ; count < len(q.entries) && size < mostInChunk; count++ {
		e := &q.entries[count]
		if e.Index != first+uint64(count) || repo.FolderOf(e.Index) != repo.FolderOf(first) {
			break
		}
		size += len(e.Data) + entryCost
	}
	last := &q.entries[count-1]
	s.entries, s.hasMore = slices.Clone(q.entries[:count]), count < len(q.entries)
	s.Chunk = repo.Chunk{Owner: q.owner, Kind: repo.Continues, First: first, Last: last.Index, Mark: live.MarkOf(live.AsWAL(last)), After: last.After, By: last.By}
	if q.stored == 0 || q.stored+1 != first {
		s.Kind = repo.Opens
	}
	if s.hasMore {
		s.currentAt = last.After.Time()
	}
	return s
}

func (q *queue) drop(stored shipment) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if stored.isFarewell {
		q.farewells = q.farewells[1:]
	}
	for _, e := range stored.entries {
		q.bytes, q.stored = q.bytes-len(e.Data)-entryCost, e.Index
	}
	q.entries = slices.Delete(q.entries, 0, len(stored.entries))
}
