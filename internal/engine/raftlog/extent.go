package raftlog

import (
	"sort"

	"github.com/etcdrescue/etcdrescue/wal"
)

// Extent says which entries are held, without their content. Its runs are in
// order, and disjoint.
type Extent []wal.Run

// First returns the index of the first entry, or zero.
func (x Extent) First() uint64 {
	if len(x) == 0 {
		return 0
	}
	return x[0].First
}

// Last returns the index of the last entry, or zero.
func (x Extent) Last() uint64 {
	if len(x) == 0 {
		return 0
	}
	return x[len(x)-1].Last
}

// find returns the run that holds an entry, or else the next one.
func (x Extent) find(index uint64) (i int, held bool) {
	i = sort.Search(len(x), func(i int) bool { return x[i].Last >= index })
	return i, i < len(x) && x[i].First <= index
}

// TermAt returns the term of an entry, or zero if it is not held.
func (x Extent) TermAt(index uint64) uint64 {
	if i, held := x.find(index); held {
		return x[i].Term
	}
	return 0
}

// Next returns the first entry after index that is held, or zero.
func (x Extent) Next(index uint64) uint64 {
	i, _ := x.find(index + 1)
	if i == len(x) {
		return 0
	}
	return max(x[i].First, index+1)
}

// Reach returns how far the log goes on after index without a hole.
func (x Extent) Reach(index uint64) uint64 {
	i, _ := x.find(index + 1)
	for ; i < len(x) && x[i].First <= index+1; i++ {
		index = x[i].Last
	}
	return index
}

// Since returns the index after which the log runs to index without a hole.
func (x Extent) Since(index uint64) uint64 {
	i, held := x.find(index)
	for ; held && i >= 0 && x[i].Last >= index; i-- {
		index = x[i].First - 1
	}
	return index
}

// Covers reports whether every entry in (after, upTo] is held.
func (x Extent) Covers(after, upTo uint64) bool { return x.Reach(after) >= upTo }

// IsUnbrokenTo reports whether the log holds an entry, with no hole before it.
func (x Extent) IsUnbrokenTo(index uint64) bool {
	_, held := x.find(index)
	return held && x.Since(index) < x.First()
}

// Previous returns the last entry up to index that is held, or zero.
func (x Extent) Previous(index uint64) uint64 {
	i, held := x.find(index)
	switch {
	case held:
		return index
	case i == 0:
		return 0
	}
	return x[i-1].Last
}
