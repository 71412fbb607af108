package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

// outcome is what one run of the command printed and returned.
type outcome struct {
	t              *testing.T
	args           []string
	stdout, stderr string
	code           int
}

// execute runs the command in this process, with no terminal and no usual places.
func execute(t *testing.T, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	a := newApp(strings.NewReader(""), &stdout, &stderr)
	a.usualPlaces = nil
	code := a.run(t.Context(), args)
	return outcome{t, args, stdout.String(), stderr.String(), code}
}

func (o outcome) exits(code int) outcome {
	o.t.Helper()
	if o.code != code {
		o.t.Fatalf("%q: exit %d, want %d\n%s%s", o.args, o.code, code, o.stdout, o.stderr)
	}
	return o
}

// unwrapped is all output with each run of white space as one space.
func (o outcome) unwrapped() string {
	return strings.Join(strings.Fields(o.stdout+" "+o.stderr), " ")
}

func (o outcome) says(phrases ...string) outcome {
	o.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(o.unwrapped(), phrase) {
			o.t.Errorf("%q does not say %q:\n%s%s", o.args, phrase, o.stdout, o.stderr)
		}
	}
	return o
}

func (o outcome) omits(phrases ...string) outcome {
	o.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(o.unwrapped(), phrase) || strings.Contains(o.stdout+o.stderr, phrase) {
			o.t.Errorf("%q says %q:\n%s%s", o.args, phrase, o.stdout, o.stderr)
		}
	}
	return o
}

func decodeJSON[T any](o outcome) (value T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.t.Fatalf("%q: %v\n%s%s", o.args, err, o.stdout, o.stderr)
	}
	return value
}

func packedDir() string {
	return filepath.Join(fixtures.Root(), "fixtures", "testdata", "lost-quorum-3.4.13.tar.gz")
}

func expectEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s holds %v (%v)", dir, left, err)
	}
}

func unpacked(t *testing.T) string {
	dir := t.TempDir()
	fixtures.Check(t, exec.CommandContext(t.Context(), "tar", "-xzf", packedDir(), "-C", dir).Run())
	return dir
}
