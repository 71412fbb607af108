package keys

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Dates tells when the changes of a history were made.
type Dates struct {
	// Either is nil if it has no clock, or if no change needs it.
	byRevision, byIndex *clock.Timeline
}

// HasSeenTimes reports whether a repository says when the changes came.
func (h *History) HasSeenTimes() bool { return h.timeline.Times() != nil }

// Date gives each change its time. It fails with clock.ErrNoClock. decrypt may be nil.
func (h *History) Date(ctx context.Context, decrypt func(key, value []byte) []byte) (*Dates, error) {
	if h.timeline.Base == nil {
		return h.DateBy(ctx, nil, decrypt)
	}
	byRevision, err := times.ReadDecrypting(ctx, h.timeline, decrypt)
	if err != nil && !errors.Is(err, clock.ErrNoClock) {
		return nil, err
	}
	return h.DateBy(ctx, byRevision, decrypt)
}

// DateBy is Date for a caller that has read the timeline of the revisions, or has found none.
func (h *History) DateBy(ctx context.Context, byRevision *clock.Timeline, decrypt func(key, value []byte) []byte) (_ *Dates, err error) {
	d := Dates{byRevision: byRevision}
	if d.byRevision == nil || slices.ContainsFunc(h.Changes, func(c *Change) bool { return c.Revision == 0 }) {
		d.byIndex, err = h.dateLog(ctx, decrypt)
		if err != nil && (d.byRevision == nil || !errors.Is(err, clock.ErrNoClock)) {
			return nil, err
		}
	}
	for _, c := range h.Changes {
		if timeline, position := d.placeOf(c); timeline != nil {
			c.Written = timeline.Of(position)
			c.Time = c.Written.Bound()
		}
	}
	return &d, nil
}

func (h *History) dateLog(ctx context.Context, decrypt func(key, value []byte) []byte) (*clock.Timeline, error) {
	readings := clock.Readings{Decrypt: decrypt}
	log := h.timeline.Log
	err := log.Between(0, log.Last())(ctx, request.KeyWrites, func(e *wal.Entry) error {
		readings.VisitEntry(e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	readings.SeenEntries(h.timeline.Times())
	return readings.Timeline()
}

// placeOf returns the timeline that knows a change, or nil.
func (d *Dates) placeOf(c *Change) (*clock.Timeline, int64) {
	switch {
	case c.Revision != 0 && d.byRevision != nil:
		return d.byRevision, c.Revision
	case c.Index != 0:
		return d.byIndex, int64(c.Index)
	}
	return nil, 0
}

// Within returns a test for the changes that may lie within the bounds, and notes
// on what the bounds became. It fails with a *clock.OutsideError if they leave
// out all the data.
func (d *Dates) Within(b clock.Bounds) (holds func(*Change) bool, notes []string, err error) {
	main, noun := d.byRevision, "revision"
	if main == nil {
		main, noun = d.byIndex, "entry"
	}
	windows := map[*clock.Timeline]clock.Window{nil: clock.Always}
	windows[main], err = main.Between(b.Since, b.Until)
	if err != nil {
		return nil, nil, err
	}
	if d.byIndex != nil && d.byIndex != main {
		// Bounds that lie outside the log leave its window empty.
		windows[d.byIndex], _ = d.byIndex.Between(b.Since, b.Until)
	}
	holds = func(c *Change) bool {
		timeline, position := d.placeOf(c)
		return windows[timeline].Holds(position)
	}
	return holds, main.Explain(b, noun), nil
}
