package keys

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
)

// Stretch is all keys over a run of revisions, for a caller with many questions. It gives
// what [ReadPast] gives for each of them. Many goroutines may read it.
type Stretch struct {
	// Records has an empty record, of size zero, for a key whose value is in no source.
	Records     *index.Records
	First, Last int64
	// Notes say how it was made.
	Notes []string

	view *session.View
	// logged is nil unless the keys were pieced together from the log.
	logged *loggedStretch
}

// NewStretch returns the stretch from a view's last compaction on. records are those of its state.
func NewStretch(t *session.View, state *replay.Result, records *index.Records) *Stretch {
	return &Stretch{Records: records, First: t.Base.Store.Compacted, Last: state.Revision, Notes: caveatsOf(state), view: t}
}

// HoldsWhole reports whether a revision lies in the stretch, and a db has given all its keys.
func (s *Stretch) HoldsWhole(revision int64) bool {
	return s.logged == nil && s.First <= revision && revision <= s.Last
}

// ReadStretch finds the stretch of a revision that compaction has removed from the db. It
// replays the log on an older db. If there is none, it takes what it can from the log.
// known are the stretches of earlier calls, of which it may return one.
func ReadStretch(ctx context.Context, t *session.View, revision int64, known []*Stretch) (*Stretch, error) {
	var logged *Stretch
	for _, s := range known {
		if s.logged != nil {
			logged = s
		} else if s.HoldsWhole(revision) {
			return s, nil
		}
	}
	older, state, err := t.Through(ctx, revision)
	switch {
	case errors.Is(err, session.ErrOutOfReach) && logged != nil:
		return logged, nil
	case errors.Is(err, session.ErrOutOfReach):
		return readLoggedStretch(ctx, t, revision)
	case err != nil:
		return nil, err
	}
	records, err := older.Records(ctx, state)
	s := NewStretch(older, state, records)
	s.Notes = append(s.Notes, fmt.Sprintf("the revision is compacted, so the keys come from %s and the WAL", older.Base.Name()))
	return s, err
}

// Missing returns a function that says what an answer about some keys at a revision may
// lack. Zero is the newest. It fails with ErrCompacted if the stretch cannot tell that revision from the next.
func (s *Stretch) Missing(revision int64) (func(Selection) []string, error) {
	if s.logged == nil {
		return func(Selection) []string { return s.view.Missing(revision) }, nil
	}
	lastEntry, err := s.logged.history.lastEntryOf(revision)
	return func(selection Selection) []string {
		return append(s.view.Missing(revision), s.logged.missing(selection, revision, lastEntry)...)
	}, err
}
