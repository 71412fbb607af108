package revert

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// change is a put or a deletion of one key. Numbers are zero where unknown.
type change struct {
	// at orders the changes of all keys.
	at       int64
	revision int64
	index    uint64
	op       keys.Op
	// follows is the revision that the request expected the key to have. It is
	// only read for a key's first change, where it names the value before the log.
	follows    int64
	isCreation bool

	origin    Origin // empty for a put without a value
	certainty Certainty
	lease     keys.Lease
	size      int
	place     keys.Place

	// authorship is set only for a revert.
	authorship
}

func (c change) isDeletion() bool { return c.op != keys.Put }

// beforeHistory is the place of a change that lies between a backup and the
// oldest history. All changes that the sources show come after it.
const beforeHistory = 1

// placeOf returns the place of the ith of a History's changes.
func placeOf(i int) int64 { return beforeHistory + 1 + int64(i) }

// step is the nth of one key's changes.
type step struct {
	name    keys.Name
	changes []change
	nth     int
}

func (s step) change() *change { return &s.changes[s.nth] }

// steps returns the wanted changes of all keys, in order.
func (p *past) steps(isWanted func(keys.Name, change) bool) (steps []step) {
	for name, changes := range p.changes {
		for i, c := range changes {
			if isWanted(name, c) {
				steps = append(steps, step{name, changes, i})
			}
		}
	}
	slices.SortFunc(steps, func(a, b step) int {
		return cmp.Or(cmp.Compare(a.change().at, b.change().at), cmp.Compare(a.name, b.name))
	})
	return steps
}

// past is what the sources hold of some keys. It is read in one of two ways:
// scanStore is fast but sees only what compaction has left, and readAll sees all.
type past struct {
	view    *session.View
	objects cascade.Reader
	// changes has each key's changes in order.
	changes map[keys.Name][]change
	// copies has the records that lie outside that history.
	copies map[keys.Name][]pageCopy
	// rangeDeletions are the entries that may have deleted keys which no source names.
	rangeDeletions []uint64

	// isNumbered makes readAll work out the revisions of the compacted entries.
	isNumbered bool

	history *keys.History // nil after scanStore
	reader  store.RefReader
}

func newPast(ctx context.Context, view *session.View, search Search) (*past, error) {
	prefixes, err := view.Prefixes(ctx)
	return &past{view: view, objects: cascade.Reader{Prefixes: prefixes, Decrypt: search.Decrypt}}, err
}

// scanStore reads the records of the newest state. For each selected one it calls
// add, which files it in changes.
func (p *past) scanStore(ctx context.Context, selects func(key []byte) bool, add func(*db.Record, change)) error {
	state, err := p.view.State(ctx)
	if err != nil {
		return err
	}
	p.changes = map[keys.Name][]change{}
	return state.Scan(ctx, func(r *db.Record) error {
		if !selects(r.Key) {
			return nil
		}
		c := change{at: r.Main, revision: r.Main, op: keys.Gone}
		if r.Deleted {
			add(r, c)
			return nil
		}
		c.op, c.isCreation, c.origin, c.certainty = keys.Put, r.Version == 1, History, Certain
		c.lease, c.size = keys.Lease(r.Lease), len(r.Value)
		c.place.Record = store.RefTo(r)
		if r.Main > p.view.Base.Store.Revision {
			c.origin = WAL
		}
		add(r, c)
		return nil
	})
}

// readAll reads the longest history that the sources give, the log before it, and
// the pages of every db.
func (p *past) readAll(ctx context.Context, selection keys.Selection) (err error) {
	p.view = keys.FromOldestDB(p.view)
	read := keys.ReadHistory
	if p.isNumbered {
		read = keys.ReadNumberedHistory
	}
	p.history, err = read(ctx, p.view, selection)
	if err != nil {
		return err
	}
	p.changes = map[keys.Name][]change{}
	for i, c := range p.history.Changes {
		if c.Outcome == keys.Applied || c.Outcome == keys.Logged {
			p.changes[c.Key] = appendChange(p.changes[c.Key], c, placeOf(i), p.history.Compacted)
		}
	}
	if err := p.readRequests(ctx, selection); err != nil {
		return err
	}
	return p.readCopies(ctx, selection)
}

// appendChange adds one of a History's changes to those of its key.
func appendChange(earlier []change, c *keys.Change, at, compacted int64) []change {
	next := change{at: at, revision: c.Revision, index: c.Index, op: c.Op}
	last := len(earlier) - 1
	switch {
	case c.KeepsValue:
		for _, before := range earlier {
			if !before.isDeletion() {
				next = before
			}
		}
		next.at = at
	case c.Op == keys.Put:
		next.origin, next.certainty, next.lease, next.size, next.place = WAL, Likely, c.Lease, c.Size, c.Place
		next.isCreation = c.Version == 1 && (c.Revision > compacted || c.Index != 0)
		if c.Origin == keys.FromDB {
			next.origin = History
		}
		if c.Outcome == keys.Applied {
			next.certainty = Certain
		} else if c.Conditional {
			next.certainty = Possible
		}
	case last >= 0 && earlier[last].isDeletion() && c.Outcome == keys.Applied: // the logged one failed
		earlier = earlier[:last]
	case last >= 0 && earlier[last].isDeletion():
		return earlier
	}
	return append(earlier, next)
}

// readRequests notes what the compacted part of the log says beyond its changes:
// which revision each key had before it, and where a range was deleted.
func (p *past) readRequests(ctx context.Context, selection keys.Selection) error {
	if p.view.Base != nil && p.history.Compacted == 0 {
		return nil
	}
	exactFrom := p.view.Log.Last() + 1
	for _, c := range p.history.Changes {
		if c.Outcome == keys.Applied && c.Index != 0 && c.Revision > p.history.Compacted {
			exactFrom = min(exactFrom, c.Index)
		}
	}
	if p.view.Base != nil {
		exactFrom = min(exactFrom, p.view.Base.Index+1)
	}
	return p.view.Log.Between(0, exactFrom-1)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		precondition, hasPrecondition := request.PreconditionOf(e)
		changes := p.changes[keys.Name(precondition.Key)]
		if hasPrecondition && len(changes) > 0 && changes[0].index == e.Index {
			changes[0].follows = precondition.Revision
			changes[0].isCreation = precondition.Revision == 0
		}
		request.Ops(e, func(op request.Op) {
			p.objects.Prefixes.See(op.Key, op.Value) // compaction may have left nothing of a cluster
			if op.Verb == request.Delete && len(op.End) > 0 && selection.Overlaps(request.Span{Key: op.Key, End: op.End}) {
				p.rangeDeletions = append(p.rangeDeletions, e.Index)
			}
		})
		return nil
	})
}

// read returns a value, which is valid until the next call.
func (p *past) read(ctx context.Context, place keys.Place) ([]byte, error) {
	if place.Record.File == nil {
		return p.history.Value(ctx, place)
	}
	record, err := p.reader.Read(place.Record)
	if err != nil {
		return nil, err
	}
	return record.Value, nil
}

func (p *past) missing() []string {
	if p.history == nil {
		return p.view.Missing(0)
	}
	return p.history.Missing()
}

// compacted returns the revision up to which the history may have gaps, or zero.
func (p *past) compacted() int64 {
	if p.history == nil {
		return p.view.Base.Store.Compacted
	}
	return p.history.Compacted
}
