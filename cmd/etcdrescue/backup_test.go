package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
)

// Package fixtures/backuptest has the tests with a running cluster.

func storedIn(t *testing.T, repo, pattern string) []string {
	found, err := filepath.Glob(filepath.Join(repo, "history-*", "*", pattern))
	fixtures.Check(t, err)
	return found
}

func TestWhatDoctorFindsInARepository(t *testing.T) {
	t.Parallel()
	c, repo := forge.New(t, cluster.V36, 1), t.TempDir()
	for range 3 {
		c.PutMany("/keys/", 10)
		execute(t, "backup", c.Dir(forge.Files{}), "--repo", repo).exits(exitDone)
	}
	history := filepath.Dir(storedIn(t, repo, "")[0])
	linked := t.TempDir()
	fixtures.Check(t, os.Symlink(history, filepath.Join(linked, filepath.Base(history))))
	for _, form := range []string{repo + "/", history, linked, tarOf(t, repo)} {
		execute(t, "doctor", form, "--strict", "--min-keys", "10").exits(exitDone).says("exact", "up to revision 31")
	}
	execute(t, "doctor", storedIn(t, repo, "*.base")[0]).exits(exitFailed).says("only a part of a repository")
	execute(t, "doctor", repo, "--max-age", "0.001s").exits(exitFound).says(string(doctor.RepositoryStale))
	execute(t, "recover", repo, "--out", filepath.Join(repo, "new")).exits(exitFailed)
	execute(t, "redact", repo, "--out", filepath.Join(t.TempDir(), "copy")).exits(exitFailed).says("is a repository")

	fixtures.Remove(t, storedIn(t, repo, "*/*.log")[0])
	execute(t, "doctor", repo).exits(exitFound).says(string(doctor.RepositoryDamaged), "were removed", string(doctor.RepositoryGap))
	execute(t, "recover", repo, "--dry-run").exits(exitLoss).says("entries-lost", "Keeps revision 11")
	fixtures.Remove(t, storedIn(t, repo, "*.base")...)
	execute(t, "doctor", repo).exits(exitFound).says("no sound base")
	execute(t, "recover", c.Dir(forge.Files{}), repo, "--dry-run").exits(exitDone).says("Keeps revision 31", "no sound base")
}

func TestTheProofSeesADBThatLeftItsLog(t *testing.T) {
	t.Parallel()
	c, repo := forge.New(t, cluster.V36, 1), t.TempDir()
	c.Put("/a", "1")
	execute(t, "backup", c.Dir(forge.Files{}), "--repo", repo).exits(exitDone)
	c.Unlogged("/b", "2")
	c.Compact(c.Revision())
	// A pass that finds no base takes one.
	first, aside := storedIn(t, repo, "*.base")[0], filepath.Join(t.TempDir(), "base")
	fixtures.CopyTo(t, first, aside)
	fixtures.Remove(t, first)
	execute(t, "backup", c.Dir(forge.Files{}), "--repo", repo).exits(exitDone)
	fixtures.CopyTo(t, aside, first)
	execute(t, "doctor", repo, "--prove").exits(exitFound).says(string(doctor.RepositoryDiffers), "ends at revision 2, and not at 3")
}

func TestKubernetesDatesWhatTheBackupDidNotWatch(t *testing.T) {
	t.Parallel()
	k, repo := fixtures.UnpackKube(t), t.TempDir()
	execute(t, "backup", k.Dir, "--repo", repo).exits(exitDone)
	when := k.BeforeNamespace.Time.Format(time.RFC3339Nano)
	execute(t, "get", repo, "--namespace", "shop", "--to-time", when).exits(exitDone).says("/registry/configmaps/shop/settings")
	execute(t, "recover", repo, "--dry-run", "--to-time", when).exits(exitDone).says("Bumps")
	execute(t, "revert", repo, "--encryption-config", k.EncryptionConfig).exits(exitDone).says("shop")
	execute(t, "undelete", repo, "--namespace", "shop", "--encryption-config", k.EncryptionConfig).exits(exitDone).says("shop")
}

func packaged(t *testing.T, name string) []byte {
	return fixtures.Read(t, filepath.Join(fixtures.Root(), "packaging", name))
}

func TestTheStaticPodOnlyReadsTheDataDir(t *testing.T) {
	t.Parallel()
	var pod corev1.Pod
	fixtures.Check(t, yaml.UnmarshalStrict(packaged(t, "etcdrescue-backup.yaml"), &pod))
	container := pod.Spec.Containers[0]
	fixtures.Check(t, parses(shellquote.Join(container.Command[1:]...), true))
	if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == container.Command[2] && m.ReadOnly }) {
		t.Errorf("%s is not mounted read-only", container.Command[2])
	}
}

func TestTheUnitRunsACommandThatParses(t *testing.T) {
	t.Parallel()
	_, rest, _ := strings.Cut(string(packaged(t, "etcdrescue-backup.service")), "ExecStart=/usr/bin/etcdrescue ")
	command, _, _ := strings.Cut(rest, "\n")
	for line := range strings.Lines(string(packaged(t, "etcdrescue-backup.env"))) {
		if name, value, isSetting := strings.Cut(strings.TrimSpace(line), "="); isSetting {
			command = strings.NewReplacer("${"+name+"}", value, "$"+name, value).Replace(command)
		}
	}
	if err := parses(command, true); err != nil || !strings.HasPrefix(command, "backup") || strings.Contains(command, "$") {
		t.Errorf("%s: %v", command, err)
	}
}
