package db

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
)

const (
	readAhead  = 128 << 10
	batchPages = 48
	batchBytes = 1 << 20
	maxDamage  = 1000 // listed; the gaps still cover the rest
)

// Check is what a scan found out about the tree.
type Check struct {
	Damage []Damage
	Gaps   []Gap
	// Last is the revision of the last record.
	Last Revision
	// UsedBytes is the size of all pages in use.
	UsedBytes int64

	used pageSet
}

// Uses reports whether the page at this offset is a sound part of the tree.
func (c *Check) Uses(offset, pageSize int64) bool { return c.used.has(uint64(offset / pageSize)) }

// Scan checks every page of the bucket "key" and calls visit for each sound
// record, in order of revision, one call at a time. It fails only if ctx ends,
// if visit fails or panics, or with [File.Err]. Visit may run on other goroutines.
func (t *Tree) Scan(ctx context.Context, visit func(*Record) error) (*Check, error) {
	s := &scan{tree: t, visit: visit, Check: &Check{used: slices.Clone(t.used)}}
	if t.keys == nil {
		s.inGap = len(t.Damage) > 0
	} else if leaf, isInline := t.keys.Inline(); isInline {
		s.err = panics.Catch(func() error {
			s.takeLeaf(step{page: leaf})
			return s.err
		})
	} else {
		s.run(ctx, subtree{id: le.Uint64(t.keys.Value)})
	}
	if s.err != nil {
		return nil, s.err
	}
	if s.inGap {
		s.Gaps = append(s.Gaps, Gap{After: s.Last})
	}
	if d := t.checkFreelist(s.used); d != nil && len(s.Damage)+len(t.Damage) == 0 {
		s.Damage = append(s.Damage, *d)
	}
	if err := t.File.Err(); err != nil {
		return nil, err
	}
	for id := range uint64(len(s.used)) * 64 {
		if id < 2 || s.used.has(id) {
			s.UsedBytes += t.File.PageSize
		}
	}
	return s.Check, nil
}

// scan is the ordered half of a scan. Whoever holds the turn may touch it.
type scan struct {
	*Check
	tree    *Tree
	visit   func(*Record) error
	records []decoded
	inGap   bool
	err     error
}

// batch is a run of neighbouring subtrees. Workers read batches side by side,
// then take turns to deliver them, so each page is used on the core that read it.
type batch struct {
	above      []step // the branches met on the way here
	subtrees   []subtree
	turn, done chan struct{}
}

func (s *scan) run(ctx context.Context, root subtree) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	batches := make(chan batch, 16)
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0)+1, 4) { // one more, since some wait for their turn
		workers.Go(func() {
			w := worker{scan: s, ctx: ctx, cancel: cancel}
			for b := range batches {
				w.do(b)
			}
		})
	}
	p := planner{pager: s.tree.pager(), ctx: ctx, batches: batches, turn: make(chan struct{})}
	close(p.turn)
	err := panics.Catch(func() error {
		p.descend(root, p.height(root))
		p.send(nil)
		return nil
	})
	if err != nil {
		cancel(err)
	}
	close(batches)
	workers.Wait()
	s.err = context.Cause(ctx)
}

// planner walks the branches and hands out the level below them.
type planner struct {
	*pager
	ctx     context.Context
	batches chan<- batch
	turn    chan struct{}
	above   []step
	page    Page // its children are copied before it is used again
}

// height is a hint: whatever a worker is given, it walks to the leaves.
func (p *planner) height(at subtree) (levels int) {
	for page := new(Page); p.visit(page, at, 0) == nil && page.IsBranch; levels++ {
		at = at.child(page, 0)
	}
	return levels
}

func (p *planner) descend(at subtree, levels int) {
	page := &p.page
	if levels == 0 || p.ctx.Err() != nil || p.visit(page, at, 0) != nil || !page.IsBranch {
		p.send([]subtree{at})
		return
	}
	p.above = append(p.above, step{id: at.id, page: &Page{Offset: page.Offset, IsBranch: true, span: page.span}})
	children := at.children(page)
	if levels == 1 {
		for run := range slices.Chunk(children, batchPages) {
			p.send(run)
		}
		return
	}
	for _, child := range children {
		p.descend(child, levels-1)
	}
}

func (p *planner) send(subtrees []subtree) {
	b := batch{p.above, subtrees, p.turn, make(chan struct{})}
	p.above, p.turn = nil, b.done
	p.batches <- b
}

// worker reads a batch ahead of its turn, as far as its arena allows.
type worker struct {
	*scan
	ctx    context.Context
	cancel context.CancelCauseFunc
	arena  []byte
	pages  []Page
	steps  []step
	ahead  []decoded // the records of all steps
}

// do waits for the batch's turn and passes it on, also after a failure.
func (w *worker) do(b batch) {
	defer close(b.done)
	var rest []subtree
	w.try(func() error {
		w.steps, w.ahead = append(w.steps[:0], b.above...), w.ahead[:0]
		rest = w.prefetch(b.subtrees)
		return w.tree.File.Err()
	})
	<-b.turn
	w.try(func() error { return w.deliver(rest) })
}

// try runs a step unless the scan has ended. An error or a panic ends the scan.
func (w *worker) try(step func() error) {
	if w.ctx.Err() != nil {
		return
	}
	if err := panics.Catch(step); err != nil {
		w.cancel(err)
	}
}

// deliver takes the pages that were read ahead, and then walks the other subtrees.
func (w *worker) deliver(rest []subtree) error {
	take := func(s step) bool { return w.ctx.Err() == nil && w.take(s) }
	for _, s := range w.steps {
		if !take(s) {
			return w.err
		}
	}
	r := w.tree.pager()
	r.space = w.arena
	for _, at := range rest {
		if !r.walk(new(Page), at, 0, take) {
			break
		}
	}
	return w.err
}

// prefetch loads leading leaves into the arena, decodes them, and returns the other subtrees.
// Leaves that follow one another in the file come in one read.
func (w *worker) prefetch(subtrees []subtree) (rest []subtree) {
	if w.arena == nil {
		w.arena, w.pages = make([]byte, min(batchBytes, readAhead+w.tree.File.Size)), make([]Page, batchPages)
	}
	r := w.tree.pager()
	free := w.arena
	for i, at := range subtrees {
		offset := int64(min(at.id, uint64(r.Size/r.PageSize))) * r.PageSize
		head := r.held[min(max(offset-r.start, 0), int64(len(r.held))):]
		if offset < r.start || len(head) < pageHeader || int64(len(head)) < int64(spanOf(head))*r.PageSize {
			// The pager is about to read: give it space that no earlier page uses.
			if free = free[min(len(free), len(r.held)):]; len(free) < readAhead {
				return subtrees[i:]
			}
			r.space, r.held = free, nil
		}
		page := &w.pages[i]
		if r.visit(page, at, offset+extent(subtrees[i:])*r.PageSize) != nil || page.IsBranch {
			return subtrees[i:]
		}
		first := len(w.ahead)
		w.ahead = appendRecords(w.ahead, page)
		w.steps = append(w.steps, step{id: at.id, page: page, records: w.ahead[first:]})
	}
	return nil
}

// extent guesses how many pages from the first subtree on are worth one read.
func extent(subtrees []subtree) int64 {
	const nearby, most = 8, 24
	last := subtrees[0].id
	for _, next := range subtrees[1:] {
		if next.id <= last || next.id > last+nearby || next.id-subtrees[0].id > most {
			break
		}
		last = next.id
	}
	return int64(last-subtrees[0].id) + 1
}

// take delivers one step in order, and reports whether to go on.
func (s *scan) take(st step) bool {
	switch {
	case s.err != nil:
	case st.damage != nil:
		s.lose(*st.damage)
		s.err = s.tree.File.Err()
	case !s.used.claim(st.id, st.page.span):
		s.lose(shared(st))
	case !st.page.IsBranch:
		s.takeLeaf(st)
	}
	return s.err == nil
}

func (s *scan) lose(d Damage) {
	if d.Bucket, s.inGap = KeyBucket, true; len(s.Damage) < maxDamage {
		s.Damage = append(s.Damage, d)
	}
}

// decoded is an element of a leaf as a record.
type decoded struct {
	Record
	isSound bool
}

func appendRecords(records []decoded, leaf *Page) []decoded {
	first, count := len(records), len(leaf.Elements)
	records = slices.Grow(records, count)[:first+count]
	for i := range leaf.Elements {
		r := &records[first+i]
		r.isSound = r.decode(&leaf.Elements[i])
	}
	return records
}

func (s *scan) takeLeaf(leaf step) {
	if leaf.records == nil {
		s.records = appendRecords(s.records[:0], leaf.page)
		leaf.records = s.records
	}
	compacted := s.tree.State.Compacted
	for i := 0; i < len(leaf.records) && s.err == nil; i++ {
		r := &leaf.records[i].Record
		if !leaf.records[i].isSound || r.Compare(s.Last) <= 0 {
			s.lose(Damage{Kind: BadRecord, Offset: r.Stored.Offset, Detail: fmt.Sprintf("the record after revision %d does not decode", s.Last.Main)})
			continue
		}
		if !s.inGap && len(r.Key) > 0 && !r.Follows(s.Last, compacted) {
			s.lose(Damage{Kind: MissingRevs, Offset: r.Stored.Offset, Detail: fmt.Sprintf("revision %d.%d follows %d.%d", r.Main, r.Sub, s.Last.Main, s.Last.Sub)})
		}
		if s.inGap {
			s.Gaps, s.inGap = append(s.Gaps, Gap{s.Last, r.Revision}), false
		}
		s.Last, s.err = r.Revision, s.visit(r)
	}
}
