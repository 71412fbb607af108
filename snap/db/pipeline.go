package db

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
)

// pipeline reads batches side by side, and delivers them to the scan one at a time and
// in order.
//
// A worker that has read a batch leaves it in ready. If it is the next one, the worker
// delivers it, and all that are ready behind it. Otherwise the worker goes on to read
// another. So no worker sleeps until its turn, which would cost a thread's wake-up for
// each batch.
//
// A worker takes its buffer before its batch. So the next batch always has a buffer,
// and later batches cannot starve it.
type pipeline struct {
	scan    *scan
	ctx     context.Context
	cancel  context.CancelCauseFunc
	batches chan batch
	free    chan *buffer

	mutex sync.Mutex
	ready map[int]*buffer // by the batch's number
	next  int             // is not in ready while it is being delivered
}

var errWorkerExited = errors.New("a goroutine of the scan was ended by runtime.Goexit")

// readInBatches delivers every page under root to the scan.
func (s *scan) readInBatches(ctx context.Context, root subtree) error {
	const (
		// One worker reads while another waits for the disk or delivers. Delivery is
		// serial, so more than four gain nothing.
		fewestWorkers, mostWorkers = 2, 4
		// spareBuffers let the readers run ahead of a slow delivery. More were slower, as
		// they no longer fit in the CPU's cache.
		spareBuffers   = 2
		plannedBatches = 16
	)
	workerCount := min(max(runtime.GOMAXPROCS(0), fewestWorkers), mostWorkers)
	p := &pipeline{
		scan:    s,
		batches: make(chan batch, plannedBatches),
		free:    make(chan *buffer, workerCount+spareBuffers),
		ready:   map[int]*buffer{},
	}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	defer p.cancel(nil)
	for range cap(p.free) {
		p.free <- new(buffer)
	}
	var workers sync.WaitGroup
	for range workerCount {
		workers.Go(func() { p.run(p.work) })
	}
	p.run(func() error { return p.plan(root) })
	workers.Wait()
	return context.Cause(p.ctx)
}

// run ends the whole scan unless the job returns nil. The others would wait for it forever.
func (p *pipeline) run(job func() error) {
	err := errWorkerExited
	defer func() {
		if err != nil {
			p.cancel(err)
		}
	}()
	err = panics.Catch(job)
}

func (p *pipeline) plan(root subtree) error {
	defer close(p.batches)
	plan := planner{pager: p.scan.tree.pager(), ctx: p.ctx, batches: p.batches}
	plan.descend(root, plan.height(root))
	plan.send(nil)
	return nil
}

func (p *pipeline) work() error {
	for {
		var buf *buffer
		select {
		case buf = <-p.free:
		case <-p.ctx.Done():
			return context.Cause(p.ctx)
		}
		b, more := <-p.batches
		if !more || p.ctx.Err() != nil {
			p.free <- buf
			return context.Cause(p.ctx) // nil if the batches have merely run out
		}
		buf.fill(p.scan.tree, b)
		if err := p.scan.tree.File.Err(); err != nil {
			return err
		}
		if err := p.deliverFrom(p.leave(b.number, buf)); err != nil {
			return err
		}
	}
}

// deliverFrom delivers the next batch, unless it is nil, and those that are ready behind it.
func (p *pipeline) deliverFrom(next *buffer) error {
	take := func(s step) bool { return p.ctx.Err() == nil && p.scan.take(s) }
	for ; next != nil; next = p.advance() {
		next.drain(p.scan.tree, take)
		if p.scan.err != nil {
			return p.scan.err
		}
		p.free <- next
	}
	return nil
}

// leave makes a batch ready, and returns the next one if it falls to the caller.
func (p *pipeline) leave(number int, buf *buffer) *buffer {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.ready[number] = buf
	return p.claimNext()
}

// advance follows a delivery, and returns the next batch if it is ready.
func (p *pipeline) advance() *buffer {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.next++
	return p.claimNext()
}

func (p *pipeline) claimNext() *buffer {
	buf := p.ready[p.next]
	delete(p.ready, p.next)
	return buf
}
