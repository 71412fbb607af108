package session_test

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
)

func openDescriptors(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	fixtures.Check(t, err)
	return len(entries)
}

// It counts the descriptors of the whole process, so it is not parallel.
func TestReplaysLeaveNoDescriptorsOpen(t *testing.T) {
	c := newOldCluster(t, cluster.V36, 1)
	c.Put("/large", strings.Repeat("x", 1<<20)) // more than a replay keeps in memory
	view := viewOf(t, c.dir(forge.Files{Applied: c.purged}))
	want := c.finalState()
	wantState(t, view, want)

	before := openDescriptors(t)
	for range 20 {
		wantState(t, view, want)
	}
	// A scratch file is closed some time after the last record in it is let go.
	for deadline := time.Now().Add(30 * time.Second); openDescriptors(t) > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors are open, and were %d before the replays", openDescriptors(t), before)
		}
		runtime.GC()
	}
}
