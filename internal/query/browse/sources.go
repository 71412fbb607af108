package browse

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// Sources finds a moment anywhere in a session's sources. Of a folder of backups or of a
// repository, a view has only the part that one point needs. For another point, Sources
// reads what a new session would read. Many goroutines may use it.
type Sources struct {
	session *session.Session
	options Options
	// readings are what the last view has seen of the clock.
	readings *clock.Readings

	// reading guards the session, its views and parts. They are for one goroutine.
	reading sync.Mutex
	// parts has the newest first.
	parts []part
}

// part is a Cluster, with the point for which its sources were picked.
type part struct {
	*Cluster
	point session.Target
}

// NewSources takes over a session. Call View, and then Index.
func NewSources(opened *session.Session, options Options) *Sources {
	return &Sources{session: opened, options: options}
}

// View weighs the sources that the session has picked. The same read of the db serves Index.
func (s *Sources) View(ctx context.Context) (*session.View, error) {
	s.readings = s.options.newReadings()
	return s.session.View(ctx, session.Options{Observer: s.readings, KeepsIndex: true})
}

// Index prepares the last view for questions, which can be asked until ctx ends. point is
// the one for which its sources were picked.
func (s *Sources) Index(ctx context.Context, view *session.View, point session.Target) error {
	const kept = 4 // each holds a part of its index in memory
	state, err := view.State(ctx)
	if err != nil {
		return err
	}
	records, err := view.Records(ctx, state)
	if err != nil {
		return err
	}
	if err := view.Observe(ctx, state); err != nil {
		return err
	}
	cluster, err := newCluster(ctx, view, s.options, keys.NewStretch(view, state, records), s.readings)
	if err != nil {
		return err
	}
	cluster.reading, s.readings = &s.reading, nil
	s.parts = append([]part{{cluster, point}}, s.parts[:min(len(s.parts), kept-1)]...)
	return nil
}

// AtRevision is as in Cluster.
func (s *Sources) AtRevision(revision int64) (*Moment, error) {
	return s.at(session.Target{Revision: revision})
}

// AtTime fails with clock.ErrNoClock, a *clock.OutsideError or keys.ErrCompacted. A post-mortem
// may come days later, so a time of day that lies after the data is taken as one near its end.
func (s *Sources) AtTime(when clock.Flag) (*Moment, error) {
	moment, err := s.at(session.Target{Time: when.Time})
	outside, isOutside := errors.AsType[*clock.OutsideError](err)
	if !isOutside || outside.IsEarly() {
		return moment, err
	}
	nearEnd, err := when.Near(outside.Newest)
	if err != nil {
		return nil, err
	}
	return s.at(session.Target{Time: nearEnd})
}

func (s *Sources) at(point session.Target) (*Moment, error) {
	cluster, err := s.clusterFor(point)
	switch {
	case err != nil:
		return nil, err
	case point.Time.IsZero():
		return cluster.AtRevision(point.Revision)
	}
	return cluster.atTime(point.Time)
}

func (s *Sources) clusterFor(point session.Target) (*Cluster, error) {
	if len(s.session.Folders)+len(s.session.Repositories) == 0 {
		return s.parts[0].Cluster, nil // it never changes, so no question waits for another's reading
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	if i := slices.IndexFunc(s.parts, func(p part) bool { return p.answers(point) }); i >= 0 {
		return s.parts[i].Cluster, nil
	}
	ctx := s.parts[0].lifetime
	if _, err := s.session.PickBackups(ctx, point); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(s.parts, func(p part) bool { return slices.Equal(p.view.Sources, s.session.Sources) }); i >= 0 {
		return s.parts[i].Cluster, nil
	}
	view, err := s.View(ctx)
	if err == nil {
		err = s.Index(ctx, view, point)
	}
	return s.parts[0].Cluster, err
}

// answers reports whether no other pick of sources could say more about a point.
func (p part) answers(point session.Target) bool {
	isSame := point.Revision == p.point.Revision && point.Time.Equal(p.point.Time)
	return isSame || p.endsBefore(p.point) && p.endsBefore(point) || p.holdsWhole(point)
}

// endsBefore is true of the zero point too, which is the end of all sources.
func (c *Cluster) endsBefore(point session.Target) bool {
	if point.Time.IsZero() {
		return point.Revision == 0 || point.Revision > c.newest.Last
	}
	return !c.end.IsZero() && point.Time.After(c.end)
}

// holdsWhole reports whether a point lies in a stretch that is read already and lacks no value.
func (c *Cluster) holdsWhole(point session.Target) bool {
	revision := point.Revision
	if !point.Time.IsZero() {
		found, err := c.find(point.Time)
		if err != nil || isVague(found) {
			return false
		}
		revision = found.Revision
	}
	return revision > 0 && (c.newest.HoldsWhole(revision) || slices.ContainsFunc(c.older, func(s *keys.Stretch) bool { return s.HoldsWhole(revision) }))
}
