package backup

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/wal"
)

// pollInterval is how well the time of an entry is known. etcd commits its db as often.
const pollInterval = 100 * time.Millisecond

var errForced = errors.New("the member was started with --force-new-cluster")

// read queues the committed entries until the context ends. Up to the entry known, the log
// cannot leave its history.
func (r *run) read(ctx context.Context, follower *live.Follower, known uint64, retry *backoff) error {
	const pollsPerSearch = 10
	// The last write shows as committed only in the second poll after it.
	for lastPolls, stoppedPolls := 2, 0; lastPolls > 0; {
		if !r.queue.hasRoom() { // the destination is down, and etcd's WAL is the buffer
			follower.Close()
			if waitFor(ctx, r.queue.hasRoom) != nil {
				return nil //nolint:nilerr // it was stopped
			}
		}
		start := time.Now()
		news, err := follower.Poll(context.WithoutCancel(ctx))
		if err := cmp.Or(r.enqueue(&news, known), err); err != nil {
			return err
		}
		if ctx.Err() != nil {
			lastPolls--
		}
		if !news.IsAtEnd {
			continue
		}
		r.jumpTo(news.Next, repo.TimeOf(news.After))
		r.queue.reachEnd(start, news.CurrentAt)
		r.Status.succeed(reading)
		retry.reset()
		if news.IsStopped {
			if stoppedPolls++; stoppedPolls%pollsPerSearch == 0 && r.hasMoved(ctx) {
				return live.ErrReplaced
			}
		}
		if lastPolls > 0 {
			time.Sleep(pollInterval)
		}
	}
	return nil
}

func (r *run) enqueue(news *live.News, known uint64) error {
	if news.HasSkippedDamage {
		r.Log.Error("a part of the WAL is damaged; run etcdrescue doctor --live on the data dir")
	}
	r.queue.intake.Lock()
	defer r.queue.intake.Unlock()
	for _, e := range news.Entries {
		if e.Index < r.queue.nextIndex() {
			continue
		}
		if e.Index > known && isForced(&e) {
			return errForced
		}
		r.jumpTo(e.Index, e.After)
		r.queue.add(e)
	}
	return nil
}

// hasMoved reports whether the data dir's name now leads to other files.
func (r *run) hasMoved(ctx context.Context) bool {
	now, err := r.findAgain(ctx)
	return err == nil && now.WALDir != r.Options.Member.WALDir
}

// jumpTo notes a gap, if the log goes on later than expected. Before the time trustedUntil,
// none of the missing entries had been written.
func (r *run) jumpTo(index uint64, trustedUntil repo.Time) {
	next := r.queue.nextIndex()
	if index <= next {
		return
	}
	if base := r.chain.newest(); base.Taken != 0 && base.Index+1 < index {
		r.Log.Warn("the member's log has a gap, so a new base is needed", "first_index", next, "last_index", index-1)
		r.Status.addGap()
	}
	r.chain.breakAt(index)
	r.queue.jumpTo(index, trustedUntil)
}

// isForced reports whether --force-new-cluster wrote the entry. No request has an ID of zero.
func isForced(e *repo.Entry) bool {
	if wal.EntryType(e.Type) != wal.ConfChangeEntry {
		return false
	}
	r, err := live.AsWAL(e).Request()
	return err == nil && r.ConfChange.GetType() == raftpb.ConfChangeRemoveNode && r.ConfChange.GetId() == 0
}
