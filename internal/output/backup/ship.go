package backup

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

// shipper stores the queue.
type shipper struct {
	*run
	writer repo.Writer
	// note is the last idle note, until something takes its place.
	note repo.Chunk
}

// ship runs until the queue is closed and empty. A chunk that fails is tried again as it is:
// the first try may have arrived after all, and is then only replaced by its like.
func (r *run) ship(ctx context.Context, note repo.Chunk) error {
	s := &shipper{run: r, writer: repo.Writer{Encrypt: r.Encrypt}, note: note}
	var lastPut time.Time
	for {
		next := r.queue.peek()
		isIdle := next.Kind == repo.Idle && !next.isFarewell
		isDue := next.isLast || next.hasMore || time.Since(lastPut) >= r.Interval
		// Without a time, or with the same, a note would say nothing new.
		if isDue && (!isIdle || next.After > s.note.After) {
			lastPut = time.Now()
			if err := s.insist(ctx, next); err != nil {
				return err
			}
		}
		if next.isLast && isIdle {
			return nil
		}
		if !next.isLast && !next.hasMore && !sleep(ctx, min(pollInterval, r.Interval)) {
			return ctx.Err()
		}
	}
}

func (s *shipper) insist(ctx context.Context, next shipment) error {
	for retry := (backoff{}); ; retry.wait(ctx) {
		err := s.put(ctx, next)
		if err == nil {
			if s.Status.succeed(shipping) {
				s.Log.Info("the destination works again")
			}
			return nil
		}
		s.Status.fail(shipping, err)
		if !s.Follow || errors.Is(err, errOtherFolder) {
			return err
		}
		if ctx.Err() != nil {
			s.Log.Error("stopped before the last entries were stored", "first_index", next.First, "error", err.Error())
			return err
		}
		s.Log.Error("cannot store the log; trying again", "first_index", next.First, "error", err.Error())
	}
}

func (s *shipper) put(ctx context.Context, next shipment) error {
	const patience = 2 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	size, err := s.store(ctx, &s.writer, next.Path(), func(content io.Writer) error { return repo.WriteEntries(content, next.entries) })
	if err != nil {
		return err
	}
	s.queue.drop(next)
	s.Status.ship(next, size)

	old := s.note
	s.note = repo.Chunk{}
	if next.Kind != repo.Idle {
		s.chain.addChunk(next.Last, size)
	} else if !next.isFarewell {
		s.note = next.Chunk
	}
	if old.Kind == repo.Idle && old != next.Chunk {
		_ = s.Destination.Remove(ctx, old.Path()) // a bucket may forbid it, and readers pass over a note that is overruled
	}
	return nil
}

// store writes one object, and returns its size.
func (r *run) store(ctx context.Context, writer *repo.Writer, path string, fill func(io.Writer) error) (int64, error) {
	var counted counter
	err := r.Destination.Put(ctx, path, func(to io.Writer) error { return writer.Write(io.MultiWriter(to, &counted), path, fill) })
	return int64(counted), err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
