package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
)

func TestDoctorNamesADeletedNamespaceAndCRD(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	day, _, _ := strings.Cut(clock.Format(k.BeforeCRD.Time), " ")
	const needsBackup = "name a backup from before"
	execute(t, "doctor", k.Dir, "--strict", "--encryption-config", k.EncryptionConfig).exits(exitDone).
		says("namespace-deleted", "undelete "+k.Dir+" --namespace shop", "crd-deleted", "widgets.example.com was deleted at "+day).
		omits("--namespace blog", needsBackup)
	execute(t, "doctor", k.Compacted).exits(exitDone).says("the namespace shop was deleted at", "--crd widgets.example.com", needsBackup)
	execute(t, "doctor", k.Compacted, k.Backup).exits(exitDone).says(k.Compacted + " " + k.Backup + " --namespace shop").omits(needsBackup)
	execute(t, "doctor", k.Backup).exits(exitDone).omits("was deleted")
}

func TestDoctorNamesWhatTheAPIServerCannotRead(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	configWith := func(old, changed string) string {
		path := filepath.Join(t.TempDir(), "encryption.yaml")
		content := strings.Replace(string(fixtures.Read(t, k.EncryptionConfig)), old, changed, 1)
		fixtures.Check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	execute(t, "doctor", k.Dir, "--encryption-config", configWith("key1", "key2")).exits(exitFound).
		says("object-key-lost", "del /registry/secrets/blog/db", "opens no object at all").
		omits("/registry/secrets/shop/", "/registry/secrets/blog/revoked", "s3cret")
	execute(t, "doctor", k.Dir, "--encryption-config", configWith("[secrets]", "[configmaps]")).exits(exitFound).
		says("encryption-config-wrong", "not for this resource").omits(" del ")

	// The WAL no longer has this write, so only the object itself shows the damage.
	const key = "/registry/deployments/blog/web"
	record := fixtures.LayoutOf(t, fixtures.DB(k.Compacted)).Record(t, key)
	record.Find(t, "k8s\x00").Flip(t)
	execute(t, "doctor", k.Compacted).exits(exitFound).says("object-undecodable", "cannot list deployments", "del "+key)
}
