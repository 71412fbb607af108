package steps_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// terminal is where a user pastes the printed commands. All nodes are this machine.
type terminal struct {
	t   *testing.T
	bin string
	// server lends its patience to a command that etcd refuses as too early.
	server *fixtures.Server
}

func newTerminal(t *testing.T, server *fixtures.Server) *terminal {
	bin := t.TempDir()
	for name, program := range map[string]string{
		"etcdrescue": fixtures.Tool(t),
		"etcd":       fixtures.Etcd(t, server.Version),
		"etcdutl":    fixtures.Etcdutl(t, server.Version),
		"etcdctl":    fixtures.Etcdctl(t),
	} {
		fixtures.Check(t, os.Symlink(program, filepath.Join(bin, name)))
	}
	fixtures.Check(t, os.WriteFile(filepath.Join(bin, "ssh"), []byte("#!/bin/sh\nexec sh -c \"$2\"\n"), 0o700))
	return &terminal{t, bin, server}
}

func (term *terminal) command(line string) *exec.Cmd {
	bash := exec.CommandContext(term.t.Context(), "bash", "-o", "pipefail", "-c", line)
	bash.Env = append(os.Environ(), "PATH="+term.bin+":"+os.Getenv("PATH"))
	return bash
}

// printedBy runs etcdrescue, and returns the commands of its steps.
func (term *terminal) printedBy(args ...string) (commands []string) {
	var stderr strings.Builder
	run := exec.CommandContext(term.t.Context(), fixtures.Tool(term.t), append(args, "-w", "json")...)
	run.Stderr = &stderr
	output, err := run.Output()
	if err != nil {
		term.t.Fatalf("%q: %v\n%s", args, err, stderr.String())
	}
	var record etcdrecover.Record
	fixtures.Check(term.t, json.Unmarshal(output, &record))
	for _, step := range record.NextSteps {
		commands = append(commands, step.Commands...)
	}
	return commands
}

// paste runs a line. An etcd goes on until the test ends.
func (term *terminal) paste(line string) {
	t := term.t
	t.Log(line)
	switch program, _, _ := strings.Cut(line, " "); program {
	case "etcd":
		var log strings.Builder
		server := term.command("exec " + line)
		server.Stderr = &log
		fixtures.Check(t, server.Start())
		t.Cleanup(func() {
			_ = server.Wait() // the end of the test has killed it
			if t.Failed() {
				t.Logf("%s\n%s", line, log.String()[max(0, log.Len()-2000):])
			}
		})
	case "etcdctl":
		term.server.Retry(func(context.Context) error { return term.run(line) })
	default:
		fixtures.Check(t, term.run(line))
	}
}

func (term *terminal) run(line string) error {
	output, err := term.command(line).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", line, err, output)
	}
	return nil
}

// expectCluster waits until every server is a voter that serves the data.
func expectCluster(t *testing.T, servers []*fixtures.Server, want fixtures.Truth) {
	t.Helper()
	for _, s := range servers {
		client := s.Client()
		s.Retry(func(ctx context.Context) error {
			_, err := client.Get(ctx, "ready")
			return err
		})
		s.Expect(want)
	}
	members := servers[0].Members()
	for _, m := range members {
		if m.IsLearner || len(members) != len(servers) {
			t.Fatalf("the members are %+v", members)
		}
	}
}

func TestPlainStepsWorkAsPrinted(t *testing.T) {
	t.Parallel()
	servers := fixtures.StartCluster(t, cluster.V36, 3)
	a := servers[0]
	// The first member advertises each of its ports by name and by IP.
	byName := strings.NewReplacer("127.0.0.1", "localhost").Replace
	a.Retry(func(ctx context.Context) error {
		_, err := a.Client().MemberUpdate(ctx, uint64(a.ID()), []string{a.PeerURL, byName(a.PeerURL)})
		return err
	})
	a.Stop()
	a.Start("--advertise-client-urls", a.ClientURL+","+byName(a.ClientURL))
	fixtures.NewWorkload(1).Run(a, 30)
	want := a.Truth()
	var pairs []string
	for _, m := range a.Members() {
		for _, url := range m.PeerURLs {
			pairs = append(pairs, m.Name+"="+url)
		}
	}
	stop := func() {
		for _, s := range servers {
			s.Kill() // this also drops its client
		}
	}
	stop()

	// The cases use the same ports, so they take turns.
	t.Run("one member, and then its peers", func(t *testing.T) {
		defer stop()
		term := newTerminal(t, a)
		lines := term.printedBy("recover", a.Dir, "--out", filepath.Join(t.TempDir(), "with a space"))
		if !strings.Contains(lines[0], byName(a.PeerURL)) || !strings.Contains(lines[0], byName(a.ClientURL)) {
			t.Fatalf("no port is advertised by name: %s", lines[0])
		}
		for _, line := range lines {
			term.paste(line)
		}
		expectCluster(t, servers, want)
	})

	t.Run("a whole cluster, in place", func(t *testing.T) {
		defer stop()
		term, dir := newTerminal(t, a), fixtures.Copy(t, a.Dir)
		lines := term.printedBy("recover", dir, "--in-place", "--yes", "--name", "a", "--initial-cluster", strings.Join(pairs, ","))
		// The nodes share this machine's disk, so each needs folders of its own.
		varTmp := t.TempDir()
		for _, line := range lines[:len(lines)-1] { // the last is the way back
			for _, name := range []string{"b", "c"} {
				if strings.Contains(line, "--name "+name) {
					line = strings.ReplaceAll(line, dir+"-new", dir+"-"+name)
				}
			}
			term.paste(strings.ReplaceAll(line, "/var/tmp/etcd-sources", varTmp+"/etcd-sources"))
		}
		expectCluster(t, servers, want)
	})

	t.Run("a snapshot", func(t *testing.T) {
		term, folder := newTerminal(t, a), t.TempDir()
		for _, line := range term.printedBy("export", a.Dir, "--out", filepath.Join(folder, "snapshot.db")) {
			term.paste(line)
		}
		if _, err := os.Stat(fixtures.DB(filepath.Join(folder, "snapshot-restored"))); errors.Is(err, os.ErrNotExist) {
			t.Error("the printed line made no data dir")
		}
	})
}
