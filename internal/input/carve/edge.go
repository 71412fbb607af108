package carve

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// The right edge of a tree has its newest records, which are those that a log can confirm.

// need says how far back from the edge to read: until so many puts are seen.
// Deletions do not count, since the log does not name the keys that they removed.
type need struct {
	puts  int
	bytes int // read so far
}

// fewPuts are enough to compare the end of a db with a log.
const fewPuts = 8

func (n *need) isMet() bool {
	const mostBytes = 32 << 20 // the deletions of half a million keys
	return n.puts <= 0 || n.bytes > mostBytes
}

// newestRecords visits the last records that are found, in order.
func (t *tree) newestRecords(puts int, visit func(*db.Record)) {
	var record db.Record
	for _, e := range t.inline {
		if record.Decode(e) {
			visit(&record)
		}
	}
	if t.top == nil {
		return
	}
	for _, leaf := range t.lastLeaves(t.top.page, db.Revision{}, &need{puts: puts}, 0) {
		leaf.eachRecord(visit)
	}
}

// lastLeaves returns the leaves at the right edge below a page, in order.
func (t *tree) lastLeaves(p *page, high db.Revision, n *need, depth int) (leaves []*page) {
	// A 10 GB db has five levels. Past a few lost children, the rest is no longer the edge.
	const maxDepth, mostLost = 8, 8
	n.bytes += len(p.data)
	if !p.isBranch {
		p.eachRecord(func(r *db.Record) {
			if !r.Deleted {
				n.puts--
			}
		})
		return []*page{p}
	}
	if depth >= maxDepth {
		return nil
	}
	holdsLeaves, lost := t.holdsLeaves(p), 0
	for _, s := range slices.Backward(slotsOf(p, -1, high)) {
		var child *choice
		if holdsLeaves {
			child = t.chooseLeaf(s)
		} else {
			child = t.chooseBranch(s, depth+1)
		}
		if child == nil {
			lost++
		} else {
			leaves = append(t.lastLeaves(child.page, s.high, n, depth+1), leaves...)
		}
		if n.isMet() || lost > mostLost {
			break
		}
	}
	return leaves
}
