// Package backup copies a member's db now and then, and its log all the time.
//
// Three loops run side by side, so that none waits for another:
//
//	the reader    polls the WAL, and queues each entry once it is committed
//	the shipper   stores the queue as chunks, or a note that nothing has come
//	the keeper    takes a base when one is due, and removes what has expired
//
// It keeps no state of its own. At a start, and whenever the member's files are replaced, it
// reads from the repository's names where to go on.
package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
)

// Destination is where a repository lies. It is safe for concurrent use.
type Destination interface {
	fs.FS
	// Put stores an object, whole or not at all.
	Put(ctx context.Context, path string, write func(io.Writer) error) error
	// Remove does nothing if there is no such object.
	Remove(ctx context.Context, path string) error
}

// Options say what to copy, and where to.
type Options struct {
	// Member is what FindMember has returned for WALDir, which may be empty.
	Member      source.Source
	WALDir      string
	Destination Destination
	// Encrypt may be nil.
	Encrypt repo.Encrypt
	// Follow goes on until the context ends, and tries again after any failure.
	Follow bool
	// Interval is the least time between two chunks.
	Interval time.Duration
	// Retain is how far back every moment stays within reach. Zero keeps everything.
	Retain time.Duration
	TmpDir string
	Log    *slog.Logger
	Status *Status
	// MostLog, if set, replaces how many bytes of log may follow a base.
	MostLog int64
}

// Run copies until the context ends, or without Follow, until all that is new is stored.
// An end of the context is no error for Follow: what has been read is then still stored.
func Run(ctx context.Context, o Options) error {
	retry := backoff{most: 2 * time.Second} // nobody sees the time of a write meanwhile
	var left uint64                         // the last history that the member was seen to leave
	for {
		p, err := attend(ctx, o, left, &retry)
		hasForked := errors.Is(err, errForced) || errors.Is(err, live.ErrSetBack)
		if hasForked {
			left = p.Number
		}
		switch {
		case o.Follow && ctx.Err() != nil:
			return nil //nolint:nilerr // it was stopped
		case hasForked, errors.Is(err, live.ErrReplaced), errors.Is(err, errOtherFolder):
			o.Log.Info("looking again for where to go on", "reason", err.Error())
		case !o.Follow:
			return err
		default:
			o.Status.fail(reading, err)
			o.Log.Error("cannot go on; trying again", "error", err.Error())
		}
		retry.wait(ctx)
	}
}

// attend backs up the member for as long as it stays in one history, with the same files.
func attend(ctx context.Context, o Options, left uint64, retry *backoff) (p place, err error) {
	if o.Member, err = o.findAgain(ctx); err != nil {
		return p, err
	}
	if folder, isFolder := o.Destination.(*Folder); isFolder {
		if err := folder.attach(o.Member); err != nil {
			return p, err
		}
	}
	if p, err = findPlace(ctx, o, left); err != nil {
		return p, err
	}
	follower, err := live.Follow(o.Member, p.next-1, p.since.Time())
	if err != nil {
		return p, err
	}
	defer follower.Close()
	follower.LeastApplied = p.log.Applied      // etcdutl's restore lowers the index after it has written the WAL
	if err := p.log.CheckFiles(); err != nil { // the WAL must still be the one whose place was found
		return p, err
	}

	o.Log.Info("following", "history", p.Name(), "member", cluster.ID(p.Member).String(), "from_index", p.next)
	o.Status.setBase(p.chain.newest())
	r := &run{Options: o, Owner: p.Owner, queue: newQueue(p), chain: p.chain}
	return p, r.runLoops(ctx, follower, p, retry)
}

// run is the backup of one member in one history.
type run struct {
	Options
	repo.Owner
	queue *queue
	chain *chain
}

func (r *run) runLoops(ctx context.Context, follower *live.Follower, p place, retry *backoff) error {
	// The reader stops first, and the shipper when it has stored the rest.
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	shipping, stopShipping := withGrace(ctx)
	defer stopShipping()
	var group errgroup.Group
	var readErr error
	group.Go(func() error {
		defer stopReading()
		defer r.queue.close()
		defer follower.Close() // the shipper may wait long, and must not keep a purged segment meanwhile
		readErr = r.read(reading, follower, p.known, retry)
		return nil
	})
	group.Go(func() error {
		defer stopReading()
		return r.ship(shipping, p.note)
	})
	var keepErr error
	group.Go(func() error {
		defer stopReading()
		keepErr = r.keep(reading)
		return nil
	})
	shipErr := group.Wait()
	return cmp.Or(shipErr, readErr, keepErr)
}

// withGrace returns a context that ends a few seconds after another.
func withGrace(ctx context.Context) (context.Context, func()) {
	const grace = 5 * time.Second
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// backoff waits twice as long each time, up to a limit. The zero value is ready.
type backoff struct{ delay, most time.Duration }

func (b *backoff) wait(ctx context.Context) {
	b.delay = min(max(2*b.delay, pollInterval), cmp.Or(b.most, 10*time.Second))
	sleep(ctx, b.delay)
}

func (b *backoff) reset() { b.delay = 0 }

// sleep reports whether the context is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
