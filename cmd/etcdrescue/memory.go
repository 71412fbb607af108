package main

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// followMemoryCap makes Go collect garbage before the process reaches its cap. Otherwise
// the heap grows to twice what is in use. The user's GOMEMLIMIT comes first.
func followMemoryCap() {
	_, _ = memlimit.Set(memlimit.WithProvider(heapRoom)) // after an error, Go's default holds
}

// heapRoom returns how large the heap may be under the cgroup's limit and "ulimit -d".
func heapRoom() (uint64, error) {
	ofCgroup, err := memlimit.FromCgroup()
	if err != nil { // there is no cgroup, or it has no limit
		ofCgroup = math.MaxInt64
	}
	var data unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &data); err != nil {
		return 0, err
	}
	// "ulimit -d" counts addresses, used or not. Go's own tables take some, and the heap
	// spreads over more than its size, since a large value fits in few of its holes.
	const goTables, heapPercent = 72 << 20, 55
	addresses := max(data.Cur, 2*goTables) - goTables
	return min(ofCgroup, addresses/100*heapPercent), nil
}

// paceCollections sets how far the heap may grow before the next collection, and does so
// again after each one. The user's GOGC comes first.
func paceCollections() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(growthPercent(live[0].Value.Uint64()))
	// The next collection frees this, and so asks again.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollections() }, struct{}{})
}

// growthPercent lets a heap grow by 12 MiB or by a quarter, whichever is more. Go's default
// is to double it. That collects a small heap many times for nothing. It also wastes much on
// a large one, which is mostly tables without pointers, such as salvage's, and cheap to collect.
func growthPercent(liveBytes uint64) int {
	const (
		leastGrowth  = 12 << 20
		leastPercent = 25
		smallestHeap = 4 << 20 // Go applies the percentage to at least this much
	)
	percent := 100 * leastGrowth / max(liveBytes, smallestHeap)
	return max(int(percent), leastPercent)
}
