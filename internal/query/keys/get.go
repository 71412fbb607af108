package keys

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The refusals of a revision, in etcd's words.
var (
	ErrCompacted = errors.New("required revision has been compacted")
	ErrFuture    = errors.New("required revision is a future revision")
)

// All asks a Range for every key.
const All = -1

// spare keys are kept beyond those wanted, since later records may delete some.
const spare = 1 << 15

// Range is a session.Observer that finds the keys of a span at a revision.
type Range struct {
	shelf
	span          request.Span
	revision      int64
	wanted, spare int

	// first are the keys up to bound, if there is one. The rest are only counted.
	first    map[string]store.Ref
	bound    string
	hasBound bool
	rest     map[uint64]struct{}
	seed     maphash.Seed
}

// NewRange looks at a revision, or at the newest if that is zero. It counts all
// keys, and can list the first wanted of them.
func NewRange(span request.Span, revision int64, wanted int) *Range {
	g := &Range{span: span, revision: revision, wanted: wanted, spare: spare, seed: maphash.MakeSeed()}
	g.Start(0)
	return g
}

// Start forgets all records so far.
func (g *Range) Start(int64) {
	g.first, g.rest, g.bound, g.hasBound = map[string]store.Ref{}, map[uint64]struct{}{}, "", g.wanted == 0
}

func (g *Range) isCountedOnly(key []byte) bool { return g.hasBound && string(key) > g.bound }

// Visit takes the next record.
func (g *Range) Visit(r *db.Record) {
	if len(r.Key) == 0 || g.revision > 0 && r.Main > g.revision || !g.span.Holds(r.Key) {
		return
	}
	switch countedOnly := g.isCountedOnly(r.Key); {
	case countedOnly && r.Deleted:
		delete(g.rest, maphash.Bytes(g.seed, r.Key))
	case countedOnly:
		g.rest[maphash.Bytes(g.seed, r.Key)] = struct{}{}
	case r.Deleted:
		delete(g.first, string(r.Key))
	default:
		g.first[string(r.Key)] = g.keep(r)
		if g.wanted != All && len(g.first)/2-g.spare > g.wanted {
			g.lowerBound()
		}
	}
}

func (g *Range) lowerBound() {
	names, room := slices.Sorted(maps.Keys(g.first)), g.wanted+g.spare
	g.bound, g.hasBound = names[room-1], true
	for _, name := range names[room:] {
		delete(g.first, name)
		g.rest[maphash.String(g.seed, name)] = struct{}{}
	}
}

// Finish applies the tail, and returns the state after it. The range must be
// t's Observer.
func (g *Range) Finish(ctx context.Context, t *session.View) (*replay.Result, error) {
	state, err := t.State(ctx)
	switch {
	case err != nil:
		return nil, err
	case g.revision > state.Revision:
		return nil, fmt.Errorf("%w: the newest is %d", ErrFuture, state.Revision)
	case g.revision > 0 && g.revision < state.Compacted:
		return nil, fmt.Errorf("%w: the oldest is %d", ErrCompacted, state.Compacted)
	}
	g.timeline = t
	if err := t.Observe(ctx, state); err != nil {
		return nil, err
	}
	if len(g.first) < g.wanted && len(g.rest) > 0 { // deletions have used up the spare keys
		g.spare = math.MaxInt32
		if err := t.Observe(ctx, state); err != nil {
			return nil, err
		}
	}
	return state, g.seal()
}

// Count returns the number of keys.
func (g *Range) Count() int { return len(g.first) + len(g.rest) }

// Has reports whether a key is among them.
func (g *Range) Has(key []byte) bool {
	if g.isCountedOnly(key) {
		_, found := g.rest[maphash.Bytes(g.seed, key)]
		return found
	}
	_, found := g.first[string(key)]
	return found
}

// Keys returns the wanted keys in order.
func (g *Range) Keys() []string {
	names := slices.Sorted(maps.Keys(g.first))
	if g.wanted == All {
		return names
	}
	return names[:min(len(names), g.wanted)]
}

// Read returns the record of one of Keys, which is valid until the next call.
func (g *Range) Read(key string) (*db.Record, error) { return g.record(g.first[key]) }
