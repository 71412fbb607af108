// Package revisions works out which revision each log entry made, where
// compaction has removed the records that would tell and no replay is possible.
//
// The log does not say which entries succeeded. But Kubernetes makes every write
// as "if the key's revision is R, then put or delete". So the next write to a key
// names the revision of the one before it, and of several writes that expect the
// same R only the first can succeed. Those named revisions are anchors. Between
// two anchors, if there are just as many revisions as writes, each write made one.
package revisions

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Anchor says that the store was at Revision once the entry at Index was applied.
type Anchor struct {
	Index    uint64
	Revision int64
}

type outcome uint8

const (
	unknown outcome = iota
	succeeded
	failed
)

// write is an entry that can make a revision.
type write struct {
	index   uint64
	outcome outcome
	// floor is the highest revision that this or an earlier entry has named.
	floor int64
	// claimed is the revision that the next write to its key names, or zero.
	claimed int64
	// revision is the one that it made, or zero if that is not settled.
	revision int64
	// lowest and highest bound the revision that it made, if it made one.
	lowest, highest int64
}

// keyState is what the log has shown of one key.
type keyState struct {
	// expected is the highest revision that a write has expected of it.
	expected int64
	// puts counts the puts since then, and lastPut is the last one's place in writes.
	puts, lastPut int32
}

// Counter takes in an unbroken run of log entries.
type Counter struct {
	writes []write
	keys   map[uint64]keyState
	seed   maphash.Seed
	floor  int64

	prefixes kube.Prefixes
	// mayRefuse means that an alarm may stop any write.
	mayRefuse bool
}

// Kinds are the entries that a Counter needs.
var Kinds = request.KeyWrites | wal.Kinds(wal.Alarm)

// NewCounter starts a count. hasAlarm says whether the db has an alarm, which may
// be older than the log.
func NewCounter(hasAlarm bool, prefixes kube.Prefixes) *Counter {
	return &Counter{keys: map[uint64]keyState{}, seed: maphash.MakeSeed(), mayRefuse: hasAlarm, prefixes: prefixes}
}

// Visit takes in the next entry.
func (c *Counter) Visit(e *wal.Entry) {
	if e.Kind() == wal.Alarm {
		c.visitAlarm(e)
	}
	if !request.KeyWrites.Has(e.Kind()) {
		return
	}
	user := string(request.HeaderOf(e).User)
	mayRefuse := c.mayRefuse || user != "" && user != "root"
	w := write{index: e.Index}
	precondition, isKubernetes := PreconditionOf(e, c.prefixes)
	if isKubernetes && precondition.Revision > 0 {
		w.outcome = c.expect(precondition, mayRefuse)
	}
	if w.outcome != failed {
		w.outcome = c.visitOps(e, mayRefuse)
	}
	w.floor = c.floor
	c.writes = append(c.writes, w)
}

// PreconditionOf returns the precondition of a write in Kubernetes' form, which
// changes only the key that it compares. Other programs may compare with a
// revision that the key never had, so their compares prove nothing.
func PreconditionOf(e *wal.Entry, prefixes kube.Prefixes) (request.Precondition, bool) {
	p, ok := request.PreconditionOf(e)
	if !ok || !prefixes.IsKey(p.Key) {
		return p, false
	}
	writes := 0
	request.Ops(e, func(op request.Op) {
		if op.Verb == request.Put || op.Verb == request.Delete {
			writes++
			ok = ok && len(op.End) == 0 && bytes.Equal(op.Key, p.Key)
		}
	})
	return p, ok && writes == 1
}

func (c *Counter) visitAlarm(e *wal.Entry) {
	_, raised, changes := request.AlarmChange(e)
	if !changes {
		return
	}
	if !raised && !c.mayRefuse { // the alarm was older than the log
		for i := range c.writes {
			c.writes[i].outcome = unknown
		}
	}
	c.mayRefuse = true
}

// expect notes that a client has seen the key at a revision.
func (c *Counter) expect(p request.Precondition, mayRefuse bool) outcome {
	hash := maphash.Bytes(c.seed, p.Key)
	key := c.keys[hash]
	switch {
	case p.Revision < key.expected, p.Revision == key.expected && !mayRefuse:
		return failed
	case p.Revision == key.expected:
		return unknown
	}
	if key.puts == 1 {
		put := &c.writes[key.lastPut]
		put.claimed = p.Revision
		if p.Revision <= put.floor { // the key had that revision before the put, and still has
			put.claimed, put.outcome = 0, failed
		}
	}
	c.keys[hash] = keyState{expected: p.Revision}
	c.floor = max(c.floor, p.Revision)
	return unknown
}

// visitOps notes an entry's puts, and returns what its form alone says of it.
func (c *Counter) visitOps(e *wal.Entry, mayRefuse bool) outcome {
	var changes, alwaysPuts bool
	request.Ops(e, func(op request.Op) {
		changes = changes || op.Verb == request.Put || op.Verb == request.Delete || op.Verb == request.Revoke
		if op.Verb != request.Put {
			return
		}
		alwaysPuts = alwaysPuts || op.Guard == request.Always
		mayRefuse = mayRefuse || op.Lease != 0 || op.KeepsValue || op.KeepsLease
		hash := maphash.Bytes(c.seed, op.Key)
		key := c.keys[hash]
		key.puts++
		key.lastPut = int32(len(c.writes))
		c.keys[hash] = key
	})
	switch {
	case !changes:
		return failed
	case alwaysPuts && e.Kind() == wal.Put && !mayRefuse:
		return succeeded
	}
	return unknown
}

// Numbering is the revisions that a run of entries made, as far as they are
// settled. The zero value knows none.
type Numbering struct{ writes []write }

// Settle numbers the writes, from the last one back. end is the state after the
// last entry. made may add entries whose revisions are known from elsewhere.
func (c *Counter) Settle(end Anchor, made []Anchor) *Numbering {
	for _, anchor := range made {
		if i, found := findWrite(c.writes, anchor.Index); found {
			c.writes[i].claimed = anchor.Revision
		}
	}
	s := stretch{top: end.Revision}
	upper := len(c.writes)
	for i := len(c.writes) - 1; i >= 0; i-- {
		w := &c.writes[i]
		// A claim can be false at the start of the log, where the first write that
		// is seen of a key may have lost to one that is purged.
		if w.claimed != 0 && s.allows(w.claimed) {
			w.outcome = succeeded
			s.number(c.writes[i+1:upper], w.claimed)
			s, upper = stretch{top: w.claimed}, i+1
		}
		s.add(w.outcome)
	}
	s.numberFromTop(c.writes[:upper])
	bound(c.writes, end.Revision)
	return &Numbering{c.writes}
}

// bound places each write between its settled neighbours. A write makes one revision at most.
func bound(writes []write, top int64) {
	lowest, highest := top+1, top
	for i := range slices.Backward(writes) {
		w := &writes[i]
		switch {
		case w.revision != 0:
			w.lowest, w.highest = w.revision, w.revision
			lowest, highest = w.revision, w.revision-1
		case w.outcome != failed:
			lowest--
			w.lowest, w.highest = max(lowest, w.floor+1), highest
		}
	}
}

// stretch counts the writes below an anchor.
type stretch struct {
	top               int64
	certain, possible int64
}

func (s *stretch) add(o outcome) {
	if o == succeeded {
		s.certain++
	}
	if o != failed {
		s.possible++
	}
}

// allows reports whether the writes can have led from bottom to the top.
func (s *stretch) allows(bottom int64) bool {
	made := s.top - bottom
	return s.certain <= made && made <= s.possible
}

func (s *stretch) number(writes []write, bottom int64) {
	settled := unknown
	switch s.top - bottom {
	case s.possible:
		settled = succeeded
	case s.certain:
		settled = failed
	}
	for i := range writes {
		if writes[i].outcome == unknown {
			writes[i].outcome = settled
		}
	}
	s.numberFromTop(writes)
}

// numberFromTop counts down until it meets a write that may have failed.
func (s *stretch) numberFromTop(writes []write) {
	revision := s.top
	for i := len(writes) - 1; i >= 0 && writes[i].outcome != unknown; i-- {
		if writes[i].outcome == succeeded {
			writes[i].revision = revision
			revision--
		}
	}
}

func findWrite(writes []write, index uint64) (int, bool) {
	return slices.BinarySearchFunc(writes, index, func(w write, index uint64) int { return cmp.Compare(w.index, index) })
}

func (n *Numbering) find(index uint64) write {
	i, found := findWrite(n.writes, index)
	if !found {
		return write{}
	}
	return n.writes[i]
}

// RevisionOf returns the revision that an entry made, or zero if it made none or
// that is not settled.
func (n *Numbering) RevisionOf(index uint64) int64 { return n.find(index).revision }

// Bounds returns between which revisions the one lies that an entry made, if it made any.
// They are zero for an entry that is unknown or has failed.
func (n *Numbering) Bounds(index uint64) (lowest, highest int64) {
	w := n.find(index)
	return w.lowest, w.highest
}

// Failed reports whether an entry is known to have changed nothing.
func (n *Numbering) Failed(index uint64) bool { return n.find(index).outcome == failed }

// After returns the first settled revision that a later entry made, or zero.
func (n *Numbering) After(index uint64) int64 {
	next, _ := findWrite(n.writes, index+1)
	for _, w := range n.writes[next:] {
		if w.revision != 0 {
			return w.revision
		}
	}
	return 0
}

// Around returns the settled revisions next to one: the last at or below it, and
// the first above it. An Anchor is zero where there is none.
func (n *Numbering) Around(revision int64) (below, above Anchor) {
	for _, w := range n.writes {
		if w.revision != 0 && w.revision <= revision {
			below = Anchor{w.index, w.revision}
		}
		if w.revision > revision {
			return below, Anchor{w.index, w.revision}
		}
	}
	return below, Anchor{}
}
