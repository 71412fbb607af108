package backup

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/input/repository"
)

const (
	longestChain = 24 * time.Hour
	// logPerBase is how many times its own size of log calls for the next base. At 1, the bases
	// would take half of the CPU time and of the room.
	logPerBase = 2
	// leastLog keeps a small db from being stored every few seconds.
	leastLog = 16 << 20
	// leastChunkCost is a disk block. Fetching many small chunks is slow too.
	leastChunkCost = 4 << 10
	lookInterval   = time.Minute
	pruneInterval  = 10 * time.Minute
)

// chain is the member's newest base, and the log that is stored after it.
type chain struct {
	mu sync.Mutex
	// base is zero if there is none.
	base     repository.Base
	logBytes int64
	// unbrokenFrom is the first entry after the last gap.
	unbrokenFrom uint64
}

func (c *chain) newest() repository.Base {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.base
}

func (c *chain) addChunk(last uint64, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last > c.base.Index {
		c.logBytes += max(size, leastChunkCost)
	}
}

func (c *chain) breakAt(index uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unbrokenFrom = index
}

// leadsOnFrom reports whether the log follows on a db with this index.
func (c *chain) leadsOnFrom(index uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return index+1 >= c.unbrokenFrom
}

func (c *chain) begin(base repository.Base) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.base, c.logBytes = base, 0
}

// whyNewBase returns "" if none is due. isBroken means that the newest entries are of no use
// without one. mostLog may be zero.
func (c *chain) whyNewBase(now time.Time, mostLog int64) (reason string, isBroken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.base.Taken == 0:
		return "there is none", true
	case c.base.Index+1 < c.unbrokenFrom:
		return "the log has a gap", true
	case c.logBytes > cmp.Or(mostLog, max(logPerBase*c.base.Size, leastLog)):
		return "the log has outgrown the last", false
	case now.Sub(c.base.Taken.Time()).Abs() > longestChain:
		return "the last is a day old", false
	}
	return "", false
}

// keep takes bases and prunes until the context ends. Without Follow it does each once.
func (r *run) keep(ctx context.Context) error {
	if err := r.waitForEnd(ctx, time.Time{}); err != nil {
		return err
	}
	if !r.Follow {
		return r.keepOnce(ctx)
	}
	retry := backoff{most: 5 * time.Minute}
	var pruned, looked time.Time
	for ctx.Err() == nil {
		if time.Since(looked) > lookInterval {
			looked = time.Now()
			r.lookForBase()
		}
		if time.Since(pruned) > pruneInterval { // also while bases fail, since that may be for lack of room
			pruned = time.Now()
			if err := r.prune(ctx); err != nil && ctx.Err() == nil {
				r.Status.addError()
				r.Log.Error("cannot remove what has expired", "error", err.Error())
			}
		}
		err := r.baseIfDue(ctx)
		switch {
		case err == nil:
			r.Status.succeed(keeping)
			retry.reset()
			sleep(ctx, pollInterval)
		case ctx.Err() == nil:
			r.Status.fail(keeping, err)
			r.Log.Error("cannot store a base; trying again", "error", err.Error())
			retry.wait(ctx)
		}
	}
	return ctx.Err()
}

// lookForBase notices if somebody has removed the newest base, as a bucket's own expiry may.
func (r *run) lookForBase() {
	base := r.chain.newest()
	entries, err := fs.ReadDir(r.Destination, r.Path())
	isThere := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == path.Base(base.Path()) })
	if base.Taken != 0 && !isThere && (err == nil || errors.Is(err, fs.ErrNotExist)) { // the shipper reports any other error
		r.Log.Warn("the newest base has been removed", "object", base.Path())
		r.chain.begin(repository.Base{})
	}
}

func (r *run) keepOnce(ctx context.Context) error {
	// The last write shows as committed once etcd has committed its db.
	if err := r.waitForEnd(ctx, time.Now().Add(2*pollInterval)); err != nil {
		return err
	}
	last := r.queue.nextIndex() - 1
	if err := waitFor(ctx, func() bool { return r.queue.isStoredUpTo(last) }); err != nil {
		return err
	}
	return errors.Join(r.baseIfDue(ctx), r.prune(ctx))
}

func (r *run) baseIfDue(ctx context.Context) error {
	reason, isBroken := r.chain.whyNewBase(time.Now(), r.MostLog)
	r.Status.setBroken(isBroken)
	if reason == "" {
		return nil
	}
	start := time.Now()
	base, err := r.takeBase(ctx)
	if err != nil {
		return err
	}
	r.chain.begin(base)
	r.Status.addBase(base)
	r.Log.Info("stored a base", "reason", reason, "index", base.Index, "revision", base.Revision, "bytes", base.Size, "took", time.Since(start).Round(time.Millisecond).String())
	return nil
}

// waitForAllWritten returns when the reader has queued all that the db has applied by now. The
// last entry takes a second poll.
func (r *run) waitForAllWritten(ctx context.Context) error {
	if err := r.waitForEnd(ctx, time.Now()); err != nil {
		return err
	}
	return r.waitForEnd(ctx, time.Now())
}

func (r *run) waitForEnd(ctx context.Context, since time.Time) error {
	return waitFor(ctx, func() bool { return r.queue.hasSeenEndSince(since) })
}

func waitFor(ctx context.Context, holds func() bool) error {
	for !holds() {
		if !sleep(ctx, pollInterval/10) {
			return ctx.Err()
		}
	}
	return nil
}
