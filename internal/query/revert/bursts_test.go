package revert

import (
	"slices"
	"testing"
)

func TestEverydayWorkDoesNotHideAnAccident(t *testing.T) {
	all := &Bursts{List: []Burst{{Created: 90}, {Deleted: 40}, {Changed: 1}, {Changed: 1}, {Created: 1}, {Changed: 1}, {Created: 2}}}
	for i := range all.List {
		all.List[i].ToRevision = int64(i)
	}
	for count, want := range map[int][]int64{1: {6}, 2: {1, 6}, 4: {1, 3, 5, 6}, 9: {0, 1, 2, 3, 4, 5, 6}} {
		var got []int64
		for _, b := range all.Likeliest(count) {
			got = append(got, b.ToRevision)
		}
		if !slices.Equal(got, want) {
			t.Errorf("of %d: got %v, want %v", count, got, want)
		}
	}
}
