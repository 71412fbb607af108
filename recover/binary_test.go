package recover_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

func tool(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), fixtures.Tool(t), append(args, "-w", "json")...)
}

func recordOf(t *testing.T, command *exec.Cmd) (record etcdrecover.Record) {
	t.Helper()
	output, err := command.Output()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		t.Fatalf("%s: %v\n%s", command, err, exit.Stderr)
	}
	check(t, errors.Join(err, json.Unmarshal(output, &record)))
	return record
}

// signalOnSight signals a command once it has made a file, and reports whether
// that came soon enough to stop it.
func signalOnSight(t *testing.T, command *exec.Cmd, path string, signal syscall.Signal) bool {
	check(t, command.Start())
	done := make(chan error, 1)
	go func() { done <- command.Wait() }()
	for len(done) == 0 && !exists(path) {
		time.Sleep(200 * time.Microsecond)
	}
	_ = command.Process.Signal(signal) // it may have finished
	return <-done != nil
}

func TestTheBinaryAsAHostCallsIt(t *testing.T) {
	t.Parallel()
	a, want := crashed(t, cluster.V35)
	reset := func(n *node) *exec.Cmd { return tool(n.t, "recover", n.dir, "--in-place", "--yes", "--name", newName) }
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		side(t, signal.String(), func(t *testing.T) {
			n := newNode(t, a, false)
			if signalOnSight(t, reset(n), n.path(".etcdrescue-tmp-member"), signal) && !n.isRecovered(want.Revision) {
				if signal != syscall.SIGKILL {
					expectNames(t, n.dir, "member", "name", "tombstone")
				}
				recordOf(t, reset(n))
			}
			if !n.isRecovered(want.Revision) || n.fingerprint("member.before-1", "") != n.original {
				t.Error("the new member is not in place, or the original is not kept as it was")
			}
		})
	}
	side(t, "a rerun finishes a swap", func(t *testing.T) {
		n := interrupted(t, a, false, "taking down the barricade")
		record := recordOf(t, reset(n))
		n.expectReset(want.Revision)
		s := n.server().Start()
		expectPromised(t, s, record.Plan)
		for _, command := range []*exec.Cmd{reset(n), tool(t, "undo", n.dir, "--yes"), tool(t, "export", n.dir, "--out", filepath.Join(t.TempDir(), "x"))} {
			if _ = command.Run(); command.ProcessState.ExitCode() != 4 {
				t.Errorf("%s beside a running etcd: %v", command, command.ProcessState)
			}
		}
		s.Kill()
		if undone := recordOf(t, tool(t, "undo", n.dir, "--yes")); undone.Undone != n.path("member.undone-1") {
			t.Errorf("the record is %+v", undone)
		}
		n.expectUndone()
	})
	side(t, "the next release restores an export", func(t *testing.T) {
		record := recordOf(t, tool(t, "export", a.Dir, "--out", filepath.Join(t.TempDir(), "export.db")))
		s := fixtures.NewServer(t, a.Version+1, "restored")
		s.Restore(record.Output)
		expectKeys(t, s.Start(), want.Keys)
	})
}
