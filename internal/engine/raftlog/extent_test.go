package raftlog_test

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
)

func TestAnExtentAtItsEdges(t *testing.T) {
	x := raftlog.Extent{{First: 3, Last: 5, Term: 2}, {First: 6, Last: 6, Term: 3}, {First: 9, Last: 10, Term: 4}}
	type answers struct{ term, next, since, reach uint64 }
	for index, want := range map[uint64]answers{
		0:  {term: 0, next: 3, since: 0, reach: 0},
		1:  {term: 0, next: 3, since: 1, reach: 1},
		2:  {term: 0, next: 3, since: 2, reach: 6},
		3:  {term: 2, next: 4, since: 2, reach: 6},
		5:  {term: 2, next: 6, since: 2, reach: 6},
		6:  {term: 3, next: 9, since: 2, reach: 6},
		7:  {term: 0, next: 9, since: 7, reach: 7},
		8:  {term: 0, next: 9, since: 8, reach: 10},
		9:  {term: 4, next: 10, since: 8, reach: 10},
		10: {term: 4, next: 0, since: 8, reach: 10},
		11: {term: 0, next: 0, since: 11, reach: 11},
	} {
		if got := (answers{x.TermAt(index), x.Next(index), x.Since(index), x.Reach(index)}); got != want {
			t.Errorf("at %d: got %+v, want %+v", index, got, want)
		}
		if !x.Covers(index, want.reach) || x.Covers(index, want.reach+1) {
			t.Errorf("after %d, it does not cover just the entries up to %d", index, want.reach)
		}
	}
	if x.First() != 3 || x.Last() != 10 {
		t.Errorf("it runs from %d to %d", x.First(), x.Last())
	}
}

func TestAnEmptyExtentHoldsNothing(t *testing.T) {
	var x raftlog.Extent
	if x.First()+x.Last()+x.TermAt(1)+x.Next(0) != 0 || x.Reach(5) != 5 || x.Since(5) != 5 {
		t.Error("it holds an entry")
	}
}
