package backup

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
)

// place is where in the repository a member's backup goes on.
type place struct {
	repo.Owner
	log memberLog
	// next is the first entry to store, which had not come at the time since.
	next  uint64
	since repo.Time
	// mark is that of the entry before it, or zero if that is not stored.
	mark repo.Mark
	// note is the last idle note, or zero.
	note  repo.Chunk
	chain *chain
	// known is the last entry that is known to be of this history.
	known uint64
	// mayCatchUp means that a newer history may be the member's, once it has reached what that holds.
	mayCatchUp bool
}

// findPlace gives a member that is behind its cluster some time to catch up. Until then it looks
// like one that was restored.
func findPlace(ctx context.Context, o Options, left uint64) (place, error) {
	const patience = 15 * time.Second
	for start := time.Now(); ; {
		p, err := placeNow(ctx, o, left)
		if err != nil || !p.mayCatchUp || time.Since(start) > patience || !sleep(ctx, 2*pollInterval) {
			return p, cmp.Or(err, ctx.Err())
		}
	}
}

// placeNow joins the newest history that the member's log belongs to, or begins the next. It
// passes over those up to the number left. Members that begin one at the same time choose the same number.
func placeNow(ctx context.Context, o Options, left uint64) (place, error) {
	histories, err := repository.List(o.Destination)
	if err != nil {
		return place{}, err
	}
	log, err := readMemberLog(ctx, o.Member)
	if err != nil {
		return place{}, err
	}
	p := place{Owner: log.owner, log: log, next: firstToStore(log.Applied), known: log.Committed, chain: &chain{}}
	if p.Number = 1; len(histories) > 0 {
		p.Number = histories[len(histories)-1].Number + 1
	}
	isNewest := true
	for _, h := range slices.Backward(histories) {
		if h.Cluster != p.Cluster || h.Number <= left {
			continue
		}
		fit, err := log.compare(ctx, h)
		if err != nil {
			return p, err
		}
		switch {
		case fit.Agreement == repo.Differs:
		case fit.isBehind:
			p.mayCatchUp = p.mayCatchUp || !log.IsAlone
		case fit.Agreement == repo.Agrees:
			// A member that is new to it goes on where the others have stopped, so that there is no gap.
			p.History, p.known, p.next = h.History, fit.upTo, min(p.next, fit.upTo+1)
			return p, p.resume(ctx, h.Member(p.Member))
		case isNewest: // after a long pause, etcd has purged the entries that could be compared
			p.History, p.known = h.History, 0
			return p, p.resume(ctx, h.Member(p.Member))
		}
		isNewest = false
	}
	return p, nil
}

// firstToStore includes the entry that a db has applied last, so that there is a mark to compare.
// But a restored cluster's log also starts at entry 1, and a reader would take that for its whole life.
func firstToStore(applied uint64) uint64 {
	if applied <= 1 {
		return applied + 1
	}
	return applied
}

// resume goes on from the end of what the member has stored. m may be nil.
func (p *place) resume(ctx context.Context, m *repository.Member) error {
	if m == nil {
		return nil
	}
	end, err := m.End()
	if err != nil {
		return err
	}
	from := end.Index
	if n := len(m.Bases) - 1; n >= 0 {
		p.chain.base, from = m.Bases[n], min(from, m.Bases[n].Index)
		p.next = firstToStore(m.Bases[n].Index)
	}
	if end.Index > 0 {
		p.next, p.since = end.Index+1, end.Since
	}
	chunks, err := m.Chunks(ctx, from, math.MaxUint64)
	reached := p.chain.base.Index
	for _, c := range chunks {
		if c.First > reached+1 { // also if someone has removed a chunk
			p.chain.unbrokenFrom = c.First
		}
		reached, p.mark, p.note = max(reached, c.Last), c.Mark, repo.Chunk{}
		if c.Kind == repo.Idle {
			p.note = c.Chunk
		} else {
			p.chain.addChunk(c.Last, c.Size())
		}
	}
	return err
}
