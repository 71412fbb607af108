package main

import "testing"

func TestTheHeapGrowsBy16MiBOrAQuarter(t *testing.T) {
	for _, test := range []struct {
		liveMiB uint64
		percent int
	}{{0, 400}, {4, 400}, {16, 100}, {32, 50}, {64, 25}, {4096, 25}} {
		if got := growthPercent(test.liveMiB << 20); got != test.percent {
			t.Errorf("%d MiB in use: %d%%, want %d%%", test.liveMiB, got, test.percent)
		}
	}
}
