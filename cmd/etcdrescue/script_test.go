package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

var update = flag.Bool("update", false, "write the scripts' expected output anew")

// TestMain lets a script run this test program as etcdrescue.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"etcdrescue": main})
}

// TestScripts runs testdata/scripts. They start no etcd: their data dirs were written
// by a real one, and packed. After a change of wording, run it with -update, and read
// the difference.
//
// A script has these commands beside those of package testscript:
//
//	unpack NAME...          makes testdata/packed/NAME.tar.gz the folder or file NAME
//	unpack-kube             does that for what a real Kubernetes wrote (fixtures.PackedKube)
//	exits N PROGRAM ARG...  is exec with an exact exit code, and with $WORK in its output
func TestScripts(t *testing.T) {
	if *repack {
		repackAll(t)
	}
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:           "testdata/scripts",
		UpdateScripts: *update || *repack,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"unpack": scriptUnpack, "unpack-kube": scriptUnpackKube, "exits": scriptExits,
		},
	})
}

// untar makes the files the user's own, as a data dir's are.
func untar(ts *testscript.TestScript, archive string) {
	ts.Check(ts.Exec("tar", "--no-same-owner", "-xzf", archive))
}

func scriptUnpack(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		untar(ts, filepath.Join(fixtures.Root(), "cmd", "etcdrescue", packedFolder, name+".tar.gz"))
	}
}

func scriptUnpackKube(ts *testscript.TestScript, _ bool, _ []string) {
	untar(ts, fixtures.KubeArchive())
}

func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits N PROGRAM ARG...")
	}
	code := 0
	var exit *exec.ExitError
	err := ts.Exec(args[1], args[2:]...)
	if errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit %d, want %s", code, args[0])
	}
	work := strings.NewReplacer(ts.Getenv("WORK")+string(os.PathSeparator), "$WORK/")
	stdout, stderr := work.Replace(ts.ReadFile("stdout")), work.Replace(ts.ReadFile("stderr"))
	_, _ = fmt.Fprint(ts.Stdout(), stdout) // both write to memory
	_, _ = fmt.Fprint(ts.Stderr(), stderr)
}
