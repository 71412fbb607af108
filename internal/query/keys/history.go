package keys

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/revisions"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Op says what a change does, and for a deletion why the key went.
type Op string

// The operations.
const (
	Put         Op = "put"
	Delete      Op = "delete"
	RangeDelete Op = "range-delete"
	LeaseEnd    Op = "lease-end" // etcd logs an expiry as a revocation
	// Gone is a deletion whose entry is no longer in the log.
	Gone Op = "deleted"
)

// Outcome says whether a change took effect.
type Outcome string

// The outcomes.
const (
	Applied  Outcome = "applied"
	Rejected Outcome = "rejected"
	// Logged is a request in the log whose result the db no longer shows.
	Logged Outcome = "logged"
	// LeftOut is a request past the point up to which the log can be applied.
	LeftOut Outcome = "left-out"
)

// Origin says which file a change is known from.
type Origin string

// The origins. A change in both is from the db.
const (
	FromDB  Origin = "db"
	FromWAL Origin = "wal"
	// FromDelta is a delta of Gardener's.
	FromDelta Origin = "delta"
)

// Change is one thing that happened to one key. Numbers are zero where unknown.
type Change struct {
	Key      Name    `json:"key"`
	Op       Op      `json:"op"`
	Outcome  Outcome `json:"outcome"`
	Origin   Origin  `json:"origin"`
	Revision int64   `json:"revision,omitempty"`
	Index    uint64  `json:"index,omitempty"`
	Term     uint64  `json:"term,omitempty"`
	// IndexInferred means that the entry was found by its content, not by a replay.
	IndexInferred bool `json:"index_inferred,omitempty"`
	// RevisionInferred marks a Logged change whose revision was found by counting.
	RevisionInferred bool `json:"revision_inferred,omitempty"`
	Uncommitted      bool `json:"uncommitted,omitempty"`
	// Conditional marks a Logged change that a compare, a lease or auth may have stopped.
	Conditional bool       `json:"conditional,omitempty"`
	Reason      string     `json:"reason,omitempty"`
	User        Name       `json:"user,omitempty"`
	Version     int64      `json:"version,omitempty"`
	Lease       Lease      `json:"lease,omitempty"`
	Size        int        `json:"size"`
	Time        clock.Time `json:"inferred_time,omitzero"`
	// Written is set by History.Date.
	Written clock.Span `json:"time,omitzero"`
	// KeepsValue marks a logged put with ignore_value, which has no Place.
	KeepsValue bool  `json:"keeps_value,omitempty"`
	Place      Place `json:"-"`

	near uint64 // orders it among the entries
	// expects is the revision that Kubernetes expected the key to have, which is
	// zero for a creation. It is nil if the log does not show that.
	expects *int64
}

// Creates reports whether the change is known to have made its key anew.
func (c *Change) Creates() bool {
	return c.Op == Put && (c.Version == 1 || c.Version == 0 && c.expects != nil && *c.expects == 0)
}

// Follows reports whether nothing shows a missing change between two of one key.
func (c *Change) Follows(previous *Change) bool {
	switch {
	case previous.Op != Put || c.Creates():
		return false
	case c.Version != 0 && previous.Version != 0:
		return c.Version == previous.Version+1
	case c.expects != nil && previous.Revision != 0:
		return *c.expects == previous.Revision
	}
	return true
}

// Recreates reports whether the change comes after a deletion of its key, and
// nothing shows a missing put between the two.
func (c *Change) Recreates(previous *Change) bool {
	return previous.Op != Put && c.Version <= 1 && c.expected() == 0
}

// Lease is a lease's ID. As text it is hex, as etcdctl prints it.
type Lease int64

func (l Lease) String() string { return request.LeaseID(int64(l)) }

// MarshalText implements encoding.TextMarshaler.
func (l Lease) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// History is the changes to some keys, the oldest first.
type History struct {
	shelf
	Changes []*Change
	// Compacted is the revision before which changes may be missing, or zero.
	Compacted int64

	numbering *revisions.Numbering
}

// Missing says what damage has kept out of the history. A hole in the applied
// part of the log costs the newest keys nothing, but may hide compacted changes.
func (h *History) Missing() []string {
	t := h.timeline
	reasons := append(t.Missing(0), t.Gaps()...)
	if t.Base == nil || h.Compacted == 0 {
		return reasons
	}
	for _, s := range t.Sources {
		if s.Log == nil {
			continue
		}
		if i := slices.IndexFunc(s.Log.Damage, func(d wal.Damage) bool {
			return !d.Repaired && d.MaxEntries > 0 && d.After < t.Base.Index && t.Log.TermAt(d.After+1) == 0
		}); i >= 0 {
			d := s.Log.Damage[i]
			reasons = append(reasons, fmt.Sprintf("the log has a hole after entry %d (%s at offset %d), which may hide changes that compaction has removed from the db",
				d.After, text.Escape(s.Rel(s.SegmentPath(d.Segment))), d.Offset))
		}
	}
	return reasons
}

// OldestRevision returns the one after which a numbered history shows every change.
func (h *History) OldestRevision() int64 {
	if _, first := h.numbering.Around(0); first.Revision != 0 {
		return min(first.Revision-1, h.Compacted)
	}
	return h.Compacted
}

// RevisionBounds returns what counting shows of the revision of a compacted change. Both are zero if it shows nothing.
func (h *History) RevisionBounds(c *Change) (lowest, highest int64) {
	return h.numbering.Bounds(c.Index)
}

// ReadHistory merges what the db and the log say of some keys. Without a base,
// it gives the log's requests alone.
func ReadHistory(ctx context.Context, t *session.View, selection Selection) (*History, error) {
	return readHistory(ctx, t, selection, false)
}

// ReadNumberedHistory is ReadHistory that also works out which of the requests
// that only the log still has succeeded, and which revisions they made. It starts
// from an older db, such as a backup, if the log reaches back to one.
func ReadNumberedHistory(ctx context.Context, t *session.View, selection Selection) (*History, error) {
	return readHistory(ctx, FromOldestDB(t), selection, true)
}

// FromOldestDB returns the same history on the least compacted db that leads to its end.
func FromOldestDB(t *session.View) *session.View {
	if t.Base == nil {
		return t
	}
	oldest := *t
	for _, b := range t.Bases {
		isSound := b.File != nil && b.Store != nil && b.RejectReason == "" && len(b.Doubts) == 0
		if isSound && b.Reach >= t.End && b.Store.Compacted < oldest.Base.Store.Compacted {
			oldest.Base = b
		}
	}
	return &oldest
}

func readHistory(ctx context.Context, t *session.View, selection Selection, numbers bool) (*History, error) {
	h := &History{shelf: shelf{timeline: t}, numbering: &revisions.Numbering{}}
	selection, err := selection.In(ctx, t)
	if err != nil {
		return nil, err
	}
	effects, records, err := t.Effects(ctx)
	if err != nil {
		return nil, err
	}
	if records == nil && t.Base != nil {
		state, err := t.State(ctx)
		if err != nil {
			return nil, err
		}
		records, h.Compacted = state.Store, t.Base.Store.Compacted
	}
	if records != nil {
		if err := h.readRecords(ctx, records, selection); err != nil {
			return nil, err
		}
	}
	if numbers && h.Compacted > 0 {
		h.numbering, err = times.Number(ctx, t, anchorsOf(effects))
		if err != nil {
			return nil, err
		}
	}
	logged, err := h.readLog(ctx, selection, effects)
	if err != nil {
		return nil, err
	}
	h.merge(logged, effects)
	return h, nil
}

func anchorsOf(effects []session.Effect) (anchors []revisions.Anchor) {
	for _, e := range effects {
		if e.Revision != 0 {
			anchors = append(anchors, revisions.Anchor{Index: e.Index, Revision: e.Revision})
		}
	}
	return anchors
}

func (h *History) readRecords(ctx context.Context, records *store.Store, selection Selection) error {
	base := h.timeline.Base.Store
	return records.Scan(ctx, func(r *db.Record) error {
		if !selection.Selects(r.Key) {
			return nil
		}
		c := &Change{Key: Name(r.Key), Op: Gone, Outcome: Applied, Origin: FromDB, Revision: r.Main}
		if r.Main > base.Revision || h.Compacted == 0 && r.Main <= base.Compacted {
			c.Origin = FromWAL
		}
		if h.timeline.Deltas.Holds(r.Main) {
			c.Origin = FromDelta
		}
		if !r.Deleted {
			c.Op, c.Version, c.Lease, c.Size = Put, r.Version, Lease(r.Lease), len(r.Value)
			c.Time, c.Place = clock.OfValue(r.Value), Place{Record: store.RefTo(r)}
		}
		h.Changes = append(h.Changes, c)
		return nil
	})
}

// merge puts the log's changes among the records. A record without an entry goes
// next to the nearest revision that has one: a put as early as it can, since the
// log does not hold it, and a deletion as late.
func (h *History) merge(logged []*Change, effects []session.Effect) {
	made := slices.DeleteFunc(slices.Clone(effects), func(e session.Effect) bool { return e.Revision == 0 })
	var floor uint64
	for _, c := range h.Changes {
		i, _ := slices.BinarySearchFunc(made, c.Revision, func(e session.Effect, revision int64) int { return cmp.Compare(e.Revision, revision) })
		switch {
		case c.Index != 0:
			c.near = c.Index
		case c.Op != Put && i < len(made):
			c.near = made[i].Index - 1
		case c.Op != Put:
			c.near = h.timeline.End
		case i > 0:
			c.near = made[i-1].Index
		}
		c.near = max(c.near, floor)
		floor = c.near
	}
	h.Changes = slices.Concat(logged, h.Changes)
	slices.SortStableFunc(h.Changes, func(a, b *Change) int { return cmp.Compare(a.near, b.near) })
	h.reconcile()
}

// reconcile lets the records settle the logged changes beside them.
func (h *History) reconcile() {
	t, last := h.timeline, map[Name]*Change{}
	if t.Base == nil {
		return
	}
	unbrokenAfter := t.Log.Since(t.Base.Index)
	h.Changes = slices.DeleteFunc(h.Changes, func(c *Change) bool {
		switch before := last[c.Key]; {
		case c.Outcome == Rejected:
			return false
		case before == nil:
		case c.Op == Gone && before.Outcome == Logged && before.Op != Put: // one deletion, seen twice
			before.Outcome, before.Origin, before.Revision = Applied, c.Origin, c.Revision
			before.IndexInferred, before.RevisionInferred, before.Conditional = true, false, false
			return true
		case c.Outcome == Logged && before.Outcome == Applied && before.Op == Put && c.Index > unbrokenAfter && len(t.Base.Doubts) == 0:
			return true // had it succeeded, compaction would not have spared the put before it
		}
		last[c.Key] = c
		return false
	})
}
