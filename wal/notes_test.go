package wal

import (
	"slices"
	"testing"
)

func TestNotesCoverOnlyWholeSpansThatStillStand(t *testing.T) {
	noted := func(first, last uint64) span {
		s := span{Run: Run{first, last, 2}, notedUpTo: last}
		for i := first; i <= last; i++ {
			s.notes = append(s.notes, uint32(i))
		}
		return s
	}
	a := assembler{Log: &Log{spans: []span{noted(1, 2), noted(3, 4), noted(7, 8), noted(9, 11)}}}
	a.truncate(11)
	for _, c := range []struct {
		first, last, upTo uint64
		want              []uint32
	}{
		{1, 20, 4, []uint32{1, 2, 3, 4}},
		{1, 3, 2, []uint32{1, 2}},
		{2, 4, 1, nil},
		{7, 20, 8, []uint32{7, 8}},
	} {
		if got, upTo := a.Notes(nil, c.first, c.last); upTo != c.upTo || !slices.Equal(got, c.want) {
			t.Errorf("%+v: %v up to %d", c, got, upTo)
		}
	}
}
