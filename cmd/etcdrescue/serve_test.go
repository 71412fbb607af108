package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestServe(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	before := k.BeforeNamespace.Time.Format(time.RFC3339Nano)

	t.Run("a command gets the kubeconfig and gives the exit code", func(t *testing.T) {
		tmp := t.TempDir()
		execute(t, "serve", k.Dir, "--to-time", before, "--tmp-dir", tmp, "--", "sh", "-c", `cat "$KUBECONFIG"; echo "cache $KUBECACHEDIR"; exit 7`).
			exits(7).says("server: https://127.0.0.1:", "cache /dev/null", "revision "+decimal(k.BeforeNamespace.Revision))
		execute(t, "serve", k.Backup, "--tmp-dir", tmp, "--", "sh", "-c", `kill -9 $$`).exits(128 + 9)
		expectEmpty(t, tmp)
	})
	t.Run("it says what is lost", func(t *testing.T) {
		execute(t, "serve", k.Compacted, "--to-time", before, "--", "true").exits(exitDone).says("Answers may be incomplete: no source has the value of")
	})
	t.Run("it says what is encrypted", func(t *testing.T) {
		execute(t, "serve", k.Backup, "--", "true").exits(exitDone).says("--encryption-config opens them")
		execute(t, "serve", k.Backup, "--encryption-config", k.EncryptionConfig, "--", "true").exits(exitDone).omits("encrypted")
	})
	t.Run("a time of day is one near the data's end", func(t *testing.T) {
		execute(t, "serve", k.Dir, "--to-time", k.BeforeNamespace.Time.Format("15:04:05.000000Z"), "--", "true").
			exits(exitDone).says("revision " + decimal(k.BeforeNamespace.Revision) + ".")
	})
	t.Run("only its own kubeconfig is replaced or removed", func(t *testing.T) {
		dir := t.TempDir()
		config, stale := filepath.Join(dir, "config"), filepath.Join(dir, "stale")
		run := func(path, script string) outcome {
			return execute(t, "serve", k.Backup, "--write-kubeconfig", path, "--", "sh", "-c", script, stale)
		}
		run(config, `ls -l "$KUBECONFIG"; cp "$KUBECONFIG" "$0"`).exits(exitDone).says("-rw-------")
		run(stale, "true").exits(exitDone)
		expectEmpty(t, dir)
		run(config, `echo "- name: admin" >> "$KUBECONFIG"`).exits(exitDone)
		run(config, "true").exits(exitFailed).says("nothing is ever overwritten")
		if !strings.Contains(string(fixtures.Read(t, config)), "admin") {
			t.Error("the user's entry is gone")
		}
		execute(t, "serve", k.Dir, "--write-kubeconfig", filepath.Join(k.Dir, "config")).exits(exitFailed).says("inside the source")

		var said strings.Builder
		a := newApp(nil, &said, &said)
		a.usualPlaces = []string{k.Dir}
		code := a.run(t.Context(), []string{"serve", "--write-kubeconfig", filepath.Join(k.Dir, "config"), "--", "true"})
		outcome{t, nil, "", said.String(), code}.exits(exitFailed).says("inside the source")
	})
	t.Run("refusals", func(t *testing.T) {
		execute(t, "serve", packedDir(), "--", "true").exits(exitFailed).says("no Kubernetes objects")
		execute(t, "serve", k.Dir, "--", "no-such-program").exits(exitFailed).says("not found", "get --resource")
		execute(t, "serve", k.Dir, "--").exits(exitFailed).says("no COMMAND")
		execute(t, "serve", k.Dir, "--to-time", "2001-01-01T00:00:00Z").exits(exitFailed).says("before the data")
		execute(t, "serve", k.Backup, "--rev", "99999").exits(exitFailed).says("future revision")
	})
	t.Run("get prints its tables", func(t *testing.T) {
		execute(t, "get", k.Dir, "--resource", "deploy,secrets", "-n", "shop", "--to-time", before).exits(exitDone).
			says("NAME READY UP-TO-DATE AVAILABLE AGE", "deployment.apps/web 0/2 2 0", "secret/db <unknown>", "--encryption-config opens it").omits("IMAGES")
		execute(t, "get", k.Dir, "--resource", "sts", "--wide").exits(exitDone).says("NAMESPACE NAME READY AGE CONTAINERS IMAGES blog db 0/1")
	})
	t.Run("a signal ends it cleanly", func(t *testing.T) {
		if testing.Short() {
			t.Skip("-short builds no binary")
		}
		for want, command := range map[int][]string{exitDone: nil, 9: {"--", "sh", "-c", `trap "exit 9" TERM; echo ready; while :; do sleep 0.1; done`}} {
			tmp := t.TempDir()
			process := exec.CommandContext(t.Context(), fixtures.Tool(t), append([]string{"serve", k.Dir, "--tmp-dir", tmp}, command...)...)
			reader, writer, err := os.Pipe()
			fixtures.Check(t, err)
			process.Stdout = writer
			fixtures.Check(t, process.Start())
			fixtures.Check(t, writer.Close())
			_, err = reader.Read(make([]byte, 1))
			fixtures.Check(t, err)
			fixtures.Check(t, process.Process.Signal(syscall.SIGTERM))
			if err := process.Wait(); process.ProcessState.ExitCode() != want {
				t.Errorf("%q: %v, want exit %d", command, err, want)
			}
			fixtures.Check(t, reader.Close())
			expectEmpty(t, tmp)
		}
	})
}
