package clock

import (
	"slices"
	"testing"
)

func TestAWatchersTimeCountsUnlessItHeardLate(t *testing.T) {
	at := func(position int64, seconds instant) tick {
		return tick{position: position, earliest: seconds * second, latest: seconds * second}
	}
	stamped := []tick{at(2, 100), at(4, 200), at(6, 300)}
	// It was down from revision 3 to 5, and its clock is set back before revision 8.
	heard := []tick{at(2, 101), at(3, 290), at(4, 290), at(5, 290), at(6, 301), at(7, 305), at(8, 303)}
	want := []tick{at(2, 101), at(4, 200), at(5, 290), at(6, 301), at(7, 305), at(8, 305)}
	if got := withHeard(stamped, heard); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
