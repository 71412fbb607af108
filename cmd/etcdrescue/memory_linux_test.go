package main

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestTheHeapStaysWellBelowTheDataLimit(t *testing.T) {
	var before unix.Rlimit
	fixtures.Check(t, unix.Getrlimit(unix.RLIMIT_DATA, &before))
	lowered := unix.Rlimit{Cur: min(before.Cur, 1<<46), Max: before.Max} // which no other test reaches
	fixtures.Check(t, unix.Setrlimit(unix.RLIMIT_DATA, &lowered))
	defer func() { fixtures.Check(t, unix.Setrlimit(unix.RLIMIT_DATA, &before)) }()

	room, err := heapRoom()
	fixtures.Check(t, err)
	if room == 0 || room > lowered.Cur/3*2 {
		t.Errorf("under a limit of %d bytes, the heap may take %d", lowered.Cur, room)
	}
}
