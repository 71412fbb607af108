package keys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/replay"
	"github.com/etcdrescue/etcdrescue/internal/request"
	"github.com/etcdrescue/etcdrescue/internal/store"
	"github.com/etcdrescue/etcdrescue/internal/timeline"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The refusals of a revision, in etcd's words.
var (
	ErrCompacted = errors.New("required revision has been compacted")
	ErrFuture    = errors.New("required revision is a future revision")
)

// Range is a timeline.Observer that finds the keys of a span at a revision.
type Range struct {
	shelf
	span     request.Span
	revision int64
	live     map[string]store.Ref
}

// NewRange looks at a revision, or at the newest if that is zero.
func NewRange(span request.Span, revision int64) *Range {
	return &Range{span: span, revision: revision, live: map[string]store.Ref{}}
}

// Start forgets all records so far.
func (g *Range) Start(int64) { clear(g.live) }

// Visit takes the next record.
func (g *Range) Visit(r *db.Record) {
	switch {
	case len(r.Key) == 0 || g.revision > 0 && r.Main > g.revision || !g.span.Holds(r.Key):
	case r.Deleted:
		delete(g.live, string(r.Key))
	default:
		g.live[string(r.Key)] = g.keep(r)
	}
}

// Finish applies the tail, and returns the state after it. The range must be
// t's Observer.
func (g *Range) Finish(ctx context.Context, t *timeline.Timeline) (*replay.Result, error) {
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
	return state, g.seal()
}

// Count returns the number of keys.
func (g *Range) Count() int { return len(g.live) }

// Has reports whether a key is among them.
func (g *Range) Has(key []byte) bool {
	_, found := g.live[string(key)]
	return found
}

// Keys returns the keys in order.
func (g *Range) Keys() []string { return slices.Sorted(maps.Keys(g.live)) }

// Read returns the record of one of Keys, which is valid until the next call.
func (g *Range) Read(key string) (*db.Record, error) { return g.record(g.live[key]) }
