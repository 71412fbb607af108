package session

import (
	"context"
	"hash/maphash"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A db does not say which entry made a revision, and a log does not say which
// entries succeeded. But the db's puts are a subsequence of the log's, so
// walking both backwards from the consistent index pairs them up, without
// decoding or applying anything.

var keySeed = maphash.MakeSeed()

// content identifies a put.
type content struct {
	key         uint64
	lease       int64
	value, size uint32
}

func contentOf(key, value []byte, lease int64) content {
	return content{maphash.Bytes(keySeed, key), lease, store.Sum(value), uint32(len(value))}
}

// put is one put in the log, which may or may not have taken effect.
type put struct {
	content
	index                  uint64
	previous               int32 // the put before it with the same key, or -1
	guard                  request.Guard
	keepsValue, keepsLease bool
	paired                 bool
}

func (p *put) makes(c content) bool {
	return p.key == c.key && (p.keepsLease || p.lease == c.lease) && (p.keepsValue || p.value == c.value && p.size == c.size)
}

// made also asks the record before the stamp for what the put leaves as it is.
func (p *put) made(s *stamp) bool {
	return p.makes(s.content) && (!p.keepsValue || !s.newValue) && (!p.keepsLease || !s.newLease)
}

// resembles reports whether c could be this put after rot in one of its parts.
func (p *put) resembles(c content) bool {
	sameValue := p.value == c.value && p.size == c.size
	return !p.keepsValue && p.size == c.size && (p.key == c.key && (sameValue || p.keepsLease || p.lease == c.lease) || sameValue && c.size >= 4 && p.lease == c.lease)
}

// puts is the puts of a stretch of log.
type puts struct {
	all    []put
	latest map[uint64]int32
	// guarded means that auth or an alarm may have refused any of them.
	guarded bool
}

func putOf(op *request.Op, index uint64, inTxn bool) put {
	p := put{contentOf(op.Key, op.Value, op.Lease), index, -1, op.Guard, op.KeepsValue, op.KeepsLease, false}
	if inTxn { // any other part of it can fail it
		p.guard = max(p.guard, request.IfUnchanged)
	}
	return p
}

// readPuts reads the entries in (after, upTo].
func (t *View) readPuts(ctx context.Context, after, upTo uint64, state db.State, rough *sketch) (*puts, error) {
	p := &puts{latest: map[uint64]int32{}, guarded: state.AuthEnabled || len(state.Alarms) > 0}
	var index uint64
	var isTxn bool
	add := func(op *request.Op) {
		if op.Verb != request.Put {
			return
		}
		next := putOf(op, index, isTxn)
		if rough != nil && index <= rough.upTo {
			if rough.puts = append(rough.puts, next.mark()); index <= rough.pairedAfter {
				return
			}
		}
		if previous, seen := p.latest[next.key]; seen {
			next.previous = previous
		}
		p.latest[next.key] = int32(len(p.all))
		p.all = append(p.all, next)
	}
	visit := func(e *wal.Entry) error {
		index = e.Index
		switch kind := e.Kind(); kind {
		case wal.Alarm:
			_, _, changes := request.AlarmChange(e)
			p.guarded = p.guarded || changes
		case wal.Auth:
			p.guarded = true
		default:
			isTxn = kind == wal.Txn
			request.Ops(e, add)
		}
		return nil
	}
	noted, guards := after, wal.Kinds(wal.Alarm, wal.Auth)
	if rough != nil {
		noted = rough.takeNoted(t.Log, after)
	}
	if err := t.Log.Between(after, noted)(ctx, guards, visit); err != nil {
		return nil, err
	}
	return p, t.Log.Between(noted, upTo)(ctx, guards|wal.Kinds(wal.Put, wal.Txn), visit)
}

// certain reports whether nothing could have refused the put.
func (p *puts) certain(i int) bool { return !p.guarded && p.all[i].isPlain() }

func (p *put) isPlain() bool {
	return p.guard == request.Always && p.lease == 0 && !p.keepsValue && !p.keepsLease
}

// anchors reports whether pairing with this put is good evidence. A put that
// creates a key if it is absent is not: programs repeat those at every start.
func (p *puts) anchors(i int) bool { return p.all[i].guard != request.IfOther && !p.all[i].keepsValue }

// unique reports whether no other put could have made the same record.
func (p *puts) unique(i int) bool {
	for j := p.latest[p.all[i].key]; j >= 0; j = p.all[j].previous {
		if int(j) != i && p.all[j].makes(p.all[i].content) {
			return false
		}
	}
	return true
}

// stamp is one put record of a db.
type stamp struct {
	content
	db.Revision
	difference
	offset int64
	// put is the one that it is paired with, or -1. Without one, it must have
	// been made by a put before limit.
	put, limit int32
}

// stamper collects the records above a revision.
type stamper struct {
	above  int64
	stamps []stamp
}

func (s *stamper) visit(r *db.Record) error {
	if r.Main > s.above {
		s.add(r, contentOf(r.Key, r.Value, r.Lease), difference{})
	}
	return nil
}

func (s *stamper) add(r *db.Record, c content, d difference) {
	if r.Main > s.above && !r.Deleted && len(r.Key) > 0 {
		s.stamps = append(s.stamps, stamp{c, r.Revision, d, r.Stored.Offset, -1, 0})
	}
}

// align pairs each stamp with the latest put up to index that can have made it.
// Taking the latest never uses up a put that an earlier record needs.
func (p *puts) align(stamps []stamp, index uint64) {
	const patience = 1 << 12 // puts of one key that are tried
	limit := int32(len(p.all))
	for limit > 0 && p.all[limit-1].index > index {
		limit--
	}
	for i := range p.all {
		p.all[i].paired = false
	}
	heads := map[uint64]int32{}
	var main int64       // of the last paired stamp
	var entryStart int32 // the first put of its entry
	for i := len(stamps) - 1; i >= 0; i-- {
		s := &stamps[i]
		floor := int32(0)
		if s.Main == main {
			floor = entryStart // one revision is one entry
		} else if main != 0 {
			limit = min(limit, entryStart)
		}
		s.put, s.limit = -1, limit
		j := limit - 1
		if j < 0 || !p.all[j].makes(s.content) {
			j = p.lastBefore(s.key, limit, heads)
		}
		for tries := 0; j >= floor && tries < patience; j, tries = p.all[j].previous, tries+1 {
			if p.all[j].made(s) {
				s.put, p.all[j].paired, limit, main = j, true, j, s.Main
				for entryStart = j; entryStart > 0 && p.all[entryStart-1].index == p.all[j].index; {
					entryStart--
				}
				break
			}
		}
	}
}

// lastBefore returns the last put of a key below limit, which only goes down.
func (p *puts) lastBefore(key uint64, limit int32, heads map[uint64]int32) int32 {
	j, seen := heads[key]
	if !seen {
		if j, seen = p.latest[key]; !seen {
			return -1
		}
	}
	for j >= limit {
		j = p.all[j].previous
	}
	heads[key] = j
	return j
}

// alignment is a store's records paired with the log.
type alignment struct {
	*puts
	stamps []stamp
}

// alignStore pairs the store's records with the unbroken log that ends at upTo.
func (t *View) alignStore(ctx context.Context, s *store.Store, upTo uint64) (*alignment, error) {
	since := t.Log.Since(upTo)
	p, err := t.readPuts(ctx, since, upTo, s.Buckets.State(), nil)
	if err != nil || since == upTo {
		return &alignment{puts: p}, err
	}
	collected := stamper{above: s.Revision - int64(upTo-since)}
	if err := s.Scan(ctx, collected.visit); err != nil {
		return nil, err
	}
	p.align(collected.stamps, upTo)
	return &alignment{p, collected.stamps}, nil
}

// anchor is a revision and the entry that made it.
type anchor struct {
	revision int64
	index    uint64
}

// anchorAt returns the stamp's anchor if the pairing leaves no doubt.
func (a *alignment) anchorAt(i int) (anchor, bool) {
	s := a.stamps[i]
	if s.put < 0 || !a.anchors(int(s.put)) || !a.unique(int(s.put)) {
		return anchor{}, false
	}
	return anchor{s.Main, a.all[s.put].index}, true
}

// lastAnchor returns the newest anchor at or below a revision.
func (a *alignment) lastAnchor(revision int64) (anchor, bool) {
	for i := len(a.stamps) - 1; i >= 0; i-- {
		if a.stamps[i].Main <= revision {
			if found, ok := a.anchorAt(i); ok {
				return found, true
			}
		}
	}
	return anchor{}, false
}
