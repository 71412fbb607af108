package session

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/wal"
)

// piece is a run of entries and the source that supplies it.
type piece struct {
	wal.Run
	source *evidence.Source
}

// Log is the cluster's raft log, as far as the sources hold it together.
type Log struct {
	// Commit and Term are the highest that any source has stored.
	Commit, Term uint64

	pieces []piece // in order, and disjoint
}

// Last returns the index of the last entry, or zero.
func (l *Log) Last() uint64 {
	if len(l.pieces) == 0 {
		return 0
	}
	return l.pieces[len(l.pieces)-1].Last
}

// First returns the index of the first entry, or zero.
func (l *Log) First() uint64 {
	if len(l.pieces) == 0 {
		return 0
	}
	return l.pieces[0].First
}

func (l *Log) find(index uint64) (int, bool) {
	i := sort.Search(len(l.pieces), func(i int) bool { return l.pieces[i].Last >= index })
	return i, i < len(l.pieces) && l.pieces[i].First <= index
}

// TermAt returns the term of an entry, or zero if it is not held.
func (l *Log) TermAt(index uint64) uint64 {
	if i, held := l.find(index); held {
		return l.pieces[i].Term
	}
	return 0
}

// Reach returns how far the log goes on after index without a hole.
func (l *Log) Reach(index uint64) uint64 {
	for i, _ := l.find(index + 1); i < len(l.pieces) && l.pieces[i].First <= index+1; i++ {
		index = l.pieces[i].Last
	}
	return index
}

// Since returns the index after which the log runs to index without a hole.
func (l *Log) Since(index uint64) uint64 {
	i, held := l.find(index)
	for ; held && i >= 0 && l.pieces[i].Last >= index; i-- {
		index = l.pieces[i].First - 1
	}
	return index
}

// Covers reports whether every entry in (after, upTo] is held.
func (l *Log) Covers(after, upTo uint64) bool { return l.Reach(after) >= upTo }

// Between returns the entries in (after, upTo] that are held.
func (l *Log) Between(after, upTo uint64) replay.Entries {
	return func(ctx context.Context, kinds wal.KindSet, visit func(*wal.Entry) error) error {
		for _, p := range l.pieces {
			if err := p.source.Log.Entries(ctx, max(p.First, after+1), min(p.Last, upTo), kinds, visit); err != nil {
				return err
			}
		}
		return nil
	}
}

// Bytes returns about how much space the entries in (after, upTo] take.
func (l *Log) Bytes(after, upTo uint64) (size int64) {
	for _, p := range l.pieces {
		size += p.source.Log.Bytes(max(p.First, after+1), min(p.Last, upTo))
	}
	return size
}

// Suppliers returns the sources of the entries in (after, upTo].
func (l *Log) Suppliers(after, upTo uint64) (sources []*evidence.Source) {
	for _, p := range l.pieces {
		if max(p.First, after+1) <= min(p.Last, upTo) && !slices.Contains(sources, p.source) {
			sources = append(sources, p.source)
		}
	}
	return sources
}

// fill takes from another source's log the entries that this one lacks, as far
// as they are surely the same history: where the other has committed them, or
// holds a later entry of a term that this log has too (raft's log matching).
func (l *Log) fill(other *evidence.Source) {
	runs := other.Log.Runs()
	trusted := other.Log.State.Commit
	for _, run := range runs {
		for _, p := range l.pieces {
			if p.Term == run.Term {
				trusted = max(trusted, min(p.Last, run.Last))
			}
		}
	}
	if len(l.pieces) == 0 {
		trusted = ^uint64(0)
	}
	var added []piece
	for _, run := range runs {
		run.Last = min(run.Last, trusted)
		for _, p := range l.pieces {
			if p.Last >= run.First && p.First <= run.Last {
				if p.First > run.First {
					added = append(added, piece{wal.Run{First: run.First, Last: p.First - 1, Term: run.Term}, other})
				}
				run.First = p.Last + 1
			}
		}
		if run.First <= run.Last {
			added = append(added, piece{run, other})
		}
	}
	l.pieces = append(l.pieces, added...)
	slices.SortFunc(l.pieces, func(a, b piece) int { return cmp.Compare(a.First, b.First) })
	l.Commit, l.Term = max(l.Commit, other.Log.State.Commit), max(l.Term, other.Log.State.Term, l.TermAt(l.Last()))
}
