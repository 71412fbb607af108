package main

import "testing"

func TestTheHeapGrowsBy12MiBOrAQuarter(t *testing.T) {
	for _, test := range []struct {
		liveMiB uint64
		percent int
	}{{0, 300}, {4, 300}, {12, 100}, {24, 50}, {48, 25}, {4096, 25}} {
		if got := growthPercent(test.liveMiB << 20); got != test.percent {
			t.Errorf("%d MiB in use: %d%%, want %d%%", test.liveMiB, got, test.percent)
		}
	}
}
