// Package browse answers Kubernetes' questions about a view, at any moment within reach.
//
//	Sources ──▶ Cluster ──At──▶ Moment ──▶ API, or Read ──▶ List, Play
//
// Keys come from an index, and a value is read and decoded when an answer needs it. So memory
// does not grow with the objects. Many goroutines may use a Cluster and its Moments.
package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/encryption"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// ErrNoKubernetes means that no key lies where an API server keeps its objects.
var ErrNoKubernetes = errors.New("the sources hold no Kubernetes objects")

// Options say which cluster is meant, and how to open its values. Both may be zero.
type Options struct {
	EtcdPrefix string
	Encryption *encryption.Config
}

// Cluster is the history of one Kubernetes cluster.
type Cluster struct {
	encryption *encryption.Config
	// lacksKeys means that values are encrypted, and encryption is nil.
	lacksKeys bool
	prefixes  kube.Prefixes
	// root is the cluster's --etcd-prefix, with a slash at its end.
	root string
	// timeline is nil if the data has no clock.
	timeline *clock.Timeline
	// end is the last time in the data, or zero.
	end    time.Time
	newest *keys.Stretch

	// lifetime is for work whose result is kept. One client that hangs up must not end that.
	lifetime context.Context //nolint:containedctx // see above

	// reading guards the view, which is for one goroutine, and the stretches that came from it.
	reading *sync.Mutex
	view    *session.View
	older   []*keys.Stretch

	caching sync.Mutex
	recent  []recentState
}

type recentState struct {
	revision int64
	read     func() (*state, error)
}

func (o Options) newReadings() *clock.Readings {
	if o.Encryption == nil {
		return &clock.Readings{}
	}
	return &clock.Readings{Decrypt: o.Encryption.Content}
}

// Open indexes a view that was built for another question. The cluster can be used until ctx ends.
func Open(ctx context.Context, view *session.View, options Options) (*Cluster, error) {
	state, err := view.State(ctx)
	if err != nil {
		return nil, err
	}
	records, readings := index.NewRecords(view.Scratch()), options.newReadings()
	err = state.Scan(ctx, func(r *db.Record) error {
		records.Add(r)
		readings.Visit(r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	records.Seal()
	return newCluster(ctx, view, options, keys.NewStretch(view, state, records), readings)
}

// newCluster takes readings that have seen the records of newest.
func newCluster(ctx context.Context, view *session.View, options Options, newest *keys.Stretch, readings *clock.Readings) (c *Cluster, err error) {
	c = &Cluster{
		encryption: options.Encryption, lacksKeys: readings.HasEncrypted(), view: view, newest: newest,
		lifetime: progress.With(ctx, nil), reading: new(sync.Mutex),
	}
	if err := c.findRoot(ctx, options.EtcdPrefix); err != nil {
		return nil, err
	}
	if c.timeline, err = times.Complete(ctx, view, readings); err != nil && !errors.Is(err, clock.ErrNoClock) {
		return nil, err
	}
	if c.timeline != nil {
		c.end = c.timeline.Newest()
	}
	return c, nil
}

func (c *Cluster) findRoot(ctx context.Context, prefix string) error {
	all, err := c.view.Prefixes(ctx)
	if err != nil {
		return err
	}
	if clusters := all.Clusters(); prefix == "" && len(clusters) == 1 {
		prefix = clusters[0]
	}
	if c.prefixes, err = all.Choose(prefix); err != nil {
		return err
	}
	if prefix == "" { // not even a Namespace is left
		path, _, err := c.nextObject(ctx, c.newest.Records.At(c.newest.Last), request.Prefix(nil))
		if err != nil || path == nil {
			return cmp.Or(err, ErrNoKubernetes)
		}
		prefix = path.Cluster()
	}
	c.root = strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/") + "/"
	return nil
}

// Moment is the cluster at one revision.
type Moment struct {
	// Time is what ages count up to.
	Time time.Time
	// Notes say how the moment was found.
	Notes []string
	// vagueness is the warning for a time that is far from any clock reading.
	vagueness string
	*state
}

// state is what all moments of one revision share.
type state struct {
	Revision int64
	cluster  *Cluster
	stretch  *keys.Stretch
	missing  func(keys.Selection) []string
	// API returns what the cluster served then.
	API func() (*API, error)
}

func (c *Cluster) find(when time.Time) (clock.Moment, error) {
	if c.timeline == nil {
		return clock.Moment{}, clock.ErrNoClock
	}
	return c.timeline.At(when)
}

// isVague reports whether writes are in doubt over much more than the usual lease period.
func isVague(found clock.Moment) bool {
	return found.Latest > found.Revision && found.Doubt() > time.Minute
}

func (c *Cluster) atTime(when time.Time) (*Moment, error) {
	found, err := c.find(when)
	if err != nil {
		return nil, err
	}
	m, err := c.AtRevision(found.Revision)
	if err != nil {
		return nil, fmt.Errorf("%s is revision %d: %w", clock.Format(when), found.Revision, err)
	}
	m.Time, m.Notes = when, append([]string{found.String()}, m.Notes...)
	if isVague(found) {
		m.vagueness = found.String()
	}
	return m, nil
}

// AtRevision takes zero for the newest. It fails with keys.ErrFuture or keys.ErrCompacted.
func (c *Cluster) AtRevision(revision int64) (*Moment, error) {
	s, err := c.stateAt(cmp.Or(revision, c.newest.Last))
	if err != nil {
		return nil, err
	}
	m := &Moment{Time: c.timeOf(s.Revision), Notes: slices.Clone(s.stretch.Notes), state: s}
	if m.Time.IsZero() {
		m.Time, m.Notes = time.Now(), append(m.Notes, "the data has no clock, so ages count up to the present")
	}
	if c.lacksKeys {
		m.Notes = append(m.Notes, "encrypted objects show only their names, and helm finds no release in them; --encryption-config opens them")
	}
	return m, nil
}

// timeOf is zero if the data has no clock.
func (c *Cluster) timeOf(revision int64) time.Time {
	if c.timeline == nil {
		return time.Time{}
	}
	written := c.timeline.Of(revision)
	return cmp.Or(written.NotBefore, written.NotAfter)
}

// stateAt also remembers a failure. That can take a read of the whole log, and one
// kubectl command sends dozens of requests.
func (c *Cluster) stateAt(revision int64) (*state, error) {
	const kept = 4 // each holds the schemas of all CRDs
	c.caching.Lock()
	i := slices.IndexFunc(c.recent, func(r recentState) bool { return r.revision == revision })
	if i < 0 {
		read := sync.OnceValues(func() (*state, error) { return c.readState(revision) })
		i, c.recent = 0, append([]recentState{{revision, read}}, c.recent[:min(len(c.recent), kept-1)]...)
	}
	read := c.recent[i].read
	c.caching.Unlock()
	return read()
}

func (c *Cluster) readState(revision int64) (*state, error) {
	stretch, err := c.stretchOf(revision)
	if err != nil {
		return nil, err
	}
	s := &state{Revision: revision, cluster: c, stretch: stretch}
	asked := revision
	if revision == c.newest.Last {
		asked = 0 // the last state is also in doubt if later writes are lost
	}
	if s.missing, err = stretch.Missing(asked); err != nil {
		return nil, err
	}
	s.API = sync.OnceValues(func() (*API, error) { return s.readAPI(c.lifetime) })
	return s, nil
}

func (c *Cluster) stretchOf(revision int64) (*keys.Stretch, error) {
	if revision > c.newest.Last {
		return nil, fmt.Errorf("%w: the newest is %d", keys.ErrFuture, c.newest.Last)
	}
	if revision >= c.newest.First {
		return c.newest, nil
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	stretch, err := keys.ReadStretch(c.lifetime, c.view, revision, c.older)
	if err == nil && !slices.Contains(c.older, stretch) {
		c.older = append(c.older, stretch)
	}
	return stretch, err
}

// Missing says what any answer may lack.
func (s *state) Missing() []string { return s.missingIn(request.Prefix([]byte(s.cluster.root))) }

func (s *state) missingIn(span request.Span) []string {
	return s.missing(keys.Selection{Span: span, Objects: kube.Selector{Prefixes: s.cluster.prefixes}})
}
