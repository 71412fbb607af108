package recover_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"

	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// A job is one call of the library, in this process or in a child that can die.
type job struct {
	Verb             string
	Dir, WALDir, Out string
	Options          options
	// KillAt is the file operation before which a child kills itself.
	KillAt int
}

const jobVariable = "RECOVER_TEST_JOB"

func TestMain(m *testing.M) {
	etcdwal.SegmentSizeBytes = 1 << 20 // hundreds of results are written and read back
	var j job
	if json.Unmarshal([]byte(os.Getenv(jobVariable)), &j) != nil {
		// Most of the time goes to waiting for elections. A flag that is given still wins.
		_ = flag.Set("test.parallel", "4")
		os.Exit(m.Run())
	}
	c, _ := atStep(j.KillAt, func(string) error {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	})
	if _, err := j.run(context.Background(), c); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
}

func (j job) run(ctx context.Context, c config) (_ *etcdrecover.Record, err error) {
	switch c.WALDir = j.WALDir; j.Verb {
	case "reset":
		return etcdrecover.Reset(ctx, j.Dir, j.Options, c)
	case "undo":
		return etcdrecover.Undo(ctx, j.Dir, c)
	}
	evidence, err := etcdrecover.Collect(ctx, []string{j.Dir}, c)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, evidence.Close()) }()
	if j.Verb == "export" {
		return evidence.Export(ctx, j.Out, j.Options)
	}
	p, err := evidence.Plan(ctx, j.Options)
	if err != nil {
		return nil, err
	}
	return p.Apply(ctx, j.Out)
}

func (j job) must(t *testing.T) *etcdrecover.Record {
	t.Helper()
	record, err := j.run(t.Context(), config{})
	check(t, err)
	return record
}

// inChild reports whether the child was killed. It fails the test if the child
// prints anything: the library never does.
func (j job) inChild(t *testing.T) (killed bool) {
	t.Helper()
	encoded, err := json.Marshal(j)
	check(t, err)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), jobVariable+"="+string(encoded), "TMPDIR="+t.TempDir())
	output, err := child.CombinedOutput()
	killed = err != nil && child.ProcessState != nil && !child.ProcessState.Exited()
	if len(output) > 0 || err != nil && !killed {
		t.Fatalf("%+v: %v\n%s", j, err, output)
	}
	return killed
}
