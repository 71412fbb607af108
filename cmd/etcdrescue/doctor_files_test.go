package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// These tests need no server.

func forgedCluster(t *testing.T, size int) *forge.Cluster {
	c := forge.New(t, cluster.V36, size)
	c.PutMany("/keys/", 60)
	return c
}

// expectRecoverAgrees runs doctor's last line as a dry run. Recover must take it,
// and may refuse only for the loss that doctor has announced.
func expectRecoverAgrees(t *testing.T, d doctor.Diagnosis, sources ...string) {
	t.Helper()
	if d.Next == "" {
		plain := execute(t, append([]string{"recover", "--dry-run", "--accept-loss", "--name=a"}, sources...)...)
		if plain.code == exitDone && d.Recover.Outcome == doctor.No {
			t.Errorf("doctor says %q, and recover works", d.Recover.Text)
		}
		return
	}
	line := d.Next
	if strings.HasSuffix(line, " --name") {
		follow(t, line).exits(exitFailed).says("needs an argument")
		follow(t, strings.TrimSuffix(line, "--name")+"--dry-run --accept-loss").exits(exitFailed).says("--name")
		line += " a"
	}
	want := map[doctor.Outcome]int{doctor.Yes: exitDone, doctor.Lossy: exitLoss}[d.Recover.Outcome]
	follow(t, line+" --dry-run").exits(want)
	follow(t, line+" --dry-run --accept-loss").exits(exitDone).omits("add --bump-revision", "add --compact")
}

func TestDoctorKnowsEachRefusalOfRecover(t *testing.T) {
	t.Parallel()
	faults := map[string]func(t *testing.T, dir string){
		"none":           func(*testing.T, string) {},
		"no WAL":         func(t *testing.T, dir string) { fixtures.Remove(t, filepath.Join(dir, "member", "wal")) },
		"no db":          func(t *testing.T, dir string) { fixtures.Remove(t, fixtures.DB(dir)) },
		"a zeroed head":  func(t *testing.T, dir string) { fixtures.Whole(t, fixtures.Segments(dir)[0]).Part(0, 512).Zero(t) },
		"a hole":         func(t *testing.T, dir string) { fixtures.EntryWith(t, dir, "/tail/001").Zero(t) },
		"a taken output": func(t *testing.T, dir string) { fixtures.CopyTo(t, dir, dir+"-recovered") },
		"a later release": func(t *testing.T, dir string) {
			fixtures.Remove(t, append(fixtures.Snaps(dir), filepath.Join(dir, "member", "wal"))...)
			fixtures.EditDB(t, fixtures.DB(dir), func(tx *bolt.Tx) error {
				if err := tx.Bucket([]byte(db.MetaBucket)).Put([]byte(db.StorageVersionKey), []byte("3.9.0")); err != nil {
					return err
				}
				return tx.Bucket([]byte(db.ClusterBucket)).Put([]byte(db.ClusterVersionKey), []byte("3.9.0"))
			})
		},
	}
	clusters := map[string]func(*testing.T) *forge.Cluster{
		"one member": func(t *testing.T) *forge.Cluster { return forgedCluster(t, 1) },
		"Kubernetes over its quota": func(t *testing.T) *forge.Cluster {
			c := forgedCluster(t, 3)
			c.Put("/registry/namespaces/prod", "")
			return c
		},
	}
	for clusterName, makeCluster := range clusters {
		for faultName, fault := range faults {
			t.Run(clusterName+", "+faultName, func(t *testing.T) {
				t.Parallel()
				c := makeCluster(t)
				backup := c.Backup(c.Index())
				applied := c.Put("/applied", "")
				c.PutMany("/tail/", 4)
				if strings.HasSuffix(clusterName, "quota") {
					c.SetAlarm(0, pb.AlarmType_NOSPACE, true)
				}
				dir := c.Dir(forge.Files{Applied: applied, Snapshot: 20})
				fault(t, dir)
				for _, sources := range [][]string{{dir}, {backup}, {backup, dir}} {
					expectRecoverAgrees(t, diagnose(t, sources...), sources...)
				}
			})
		}
	}
}

func TestOnlyAClientsWritesCountAgainstForceNewCluster(t *testing.T) {
	t.Parallel()
	c := forgedCluster(t, 1)
	applied := c.Index()
	c.Compact(10)
	c.Put("/late", "")
	dir := c.Dir(forge.Files{Applied: applied})
	fixtures.AppendState(t, dir, wal.State{Term: c.Term, Commit: applied})
	execute(t, "doctor", dir).exits(exitDone).says("the log has 1 write past the stored commit index")
	execute(t, "doctor", dir, "--strict").exits(exitFound)
}

func TestThePrintedCureDeletesOnlyLeftovers(t *testing.T) {
	t.Parallel()
	dir := forgedCluster(t, 1).Dir(forge.Files{Snapshot: 20})
	before := fixtures.Fingerprint(t, dir)
	for _, name := range []string{"tmp123", "db.tmp.4 5", "0000000000000002-0000000000000010.snap.broken"} {
		fixtures.Check(t, os.WriteFile(filepath.Join(dir, "member", "snap", name), make([]byte, 1<<20), 0o600))
	}
	execute(t, "doctor", dir).exits(exitDone).says("3.0 MiB are in 3 files")
	runInShell(t, expectCures(t, diagnose(t, dir), doctor.FreeDisk))
	if after := fixtures.Fingerprint(t, dir); after != before {
		t.Errorf("the dir holds\n%s\nwant\n%s", after, before)
	}
}

func runInShell(t *testing.T, cure doctor.Cure) {
	t.Helper()
	for _, line := range cure.Commands() {
		if output, err := exec.CommandContext(t.Context(), "sh", "-c", line).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
	}
}

func TestDoctorFindsFilesThatTheOwnerCannotOpen(t *testing.T) {
	t.Parallel()
	dir := forgedCluster(t, 1).Dir(forge.Files{})
	if os.Geteuid() == 0 {
		fixtures.Check(t, exec.CommandContext(t.Context(), "chown", "-R", "998:997", dir).Run())
		execute(t, "doctor", dir, "--strict").exits(exitDone)
		fixtures.Check(t, os.Chown(fixtures.DB(dir), 0, 0))
		fixtures.Check(t, os.Chmod(fixtures.DB(dir), 0o600))
	} else {
		fixtures.Check(t, os.Chmod(fixtures.DB(dir), 0o400))
	}
	d := diagnose(t, dir)
	if f := findingOf(t, d, doctor.FileNotAccessible); f.File != "member/snap/db" || d.Verdicts[0].Starts.Outcome != doctor.No {
		t.Errorf("%+v", d)
	}
	runInShell(t, expectCures(t, d, doctor.FixOwner))
	execute(t, "doctor", dir, "--strict").exits(exitDone)
}

func TestDoctorCountsLeasesAndPointsToDisableAuth(t *testing.T) {
	t.Parallel()
	c := forgedCluster(t, 1)
	c.EnableAuth()
	file := fixtures.DB(c.Dir(forge.Files{}))
	fixtures.EditDB(t, file, func(tx *bolt.Tx) error {
		for id := range uint64(100_000) {
			lease, err := proto.Marshal(&leasepb.Lease{ID: int64(id + 1), TTL: 60})
			if err == nil {
				err = tx.Bucket([]byte(db.LeaseBucket)).Put(binary.BigEndian.AppendUint64(nil, id+1), lease)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	execute(t, "doctor", file).exits(exitDone).says("the db holds 100,000 leases")
	follow(t, findingOf(t, diagnose(t, file), doctor.AuthEnabled).Next+" --dry-run").exits(exitDone)
}

func TestLimitsOnALoneBackup(t *testing.T) {
	t.Parallel()
	c := forge.New(t, cluster.V36, 1)
	empty := c.Backup(c.Index())
	execute(t, "doctor", empty).exits(exitDone).says("backup-empty")
	execute(t, "doctor", empty, "--strict").exits(exitFound)

	c.PutMany("/keys/", 30)
	c.PutMany("/keys/", 30)
	backup := c.Backup(c.Delete("/keys/000", ""))
	twoDaysAgo := time.Now().Add(-48 * time.Hour)
	fixtures.Check(t, os.Chtimes(backup, twoDaysAgo, twoDaysAgo))
	execute(t, "doctor", backup, "--strict", "--min-keys=29", "--max-age=3d").exits(exitDone)
	execute(t, "doctor", backup, "--min-keys=30").exits(exitFound).says("holds 29 keys")
	execute(t, "doctor", backup, "--max-age=47h").exits(exitFound).says("backup-too-old")
	execute(t, "doctor", backup, "--max-age=soon").exits(exitFailed).says("such as 90m")
	execute(t, "doctor", packedDir(), "--max-age=1h").exits(exitFailed).says("no source is one")
}

func TestAFolderOfBackupsGetsARowForEach(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	c := forgedCluster(t, 1)
	save := func(hoursAgo time.Duration) string {
		name := fmt.Sprintf("etcd-snapshot-%d", time.Now().Add(-hoursAgo*time.Hour).Unix())
		fixtures.CopyTo(t, c.Backup(c.Put(name, "")), filepath.Join(folder, name))
		return name
	}
	oldest, good, newest := save(50), save(26), save(2)
	execute(t, "doctor", folder, "--strict", "--max-age=3h", "--min-keys=63").exits(exitDone)

	fixtures.Whole(t, filepath.Join(folder, newest)).Part(-1, 1).Flip(t)
	execute(t, "doctor", folder, "--max-age=25h", "--min-keys=63").exits(exitFound).
		says(newest+" damaged", good+" good 63 62 1 day ago", oldest+" good 62 61 2 days ago", ": "+good, "backup-too-old", "holds 62 keys")
	d := diagnose(t, folder)
	follow(t, findingOf(t, d, doctor.BackupDamaged).Next).exits(exitFound).says("backup-hash-mismatch")
	follow(t, d.Next+" --dry-run").exits(exitDone).says(good)

	fixtures.Remove(t, filepath.Join(folder, good), filepath.Join(folder, oldest))
	d = diagnose(t, folder)
	findingOf(t, d, doctor.BackupNoneGood)
	expectRecoverAgrees(t, d, folder)
}

func TestAnotherProgramsDBIsNotCalledDamaged(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "meta.db")
	fixtures.EditDB(t, file, func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("containers"))
		return err
	})
	execute(t, "doctor", file).exits(exitFound).says("not-etcd", "its buckets are containers").omits("damaged")
	expectRecoverAgrees(t, diagnose(t, file, packedDir()), file, packedDir())
}

func TestAnEmptyPlaceGetsTheFirstMinute(t *testing.T) {
	t.Parallel()
	empty := t.TempDir()
	withUsualPlace := func(args ...string) outcome {
		var stdout, stderr strings.Builder
		a := newApp(strings.NewReader(""), &stdout, &stderr)
		a.usualPlaces = []string{empty}
		code := a.run(t.Context(), args)
		return outcome{t: t, args: args, stdout: stdout.String(), stderr: stderr.String(), code: code}
	}
	firstMinute := []string{"systemctl stop fstrim", "Stop all that writes to that disk", "etcdrescue carve"}
	withUsualPlace("doctor").exits(exitFailed).says(firstMinute...)
	withUsualPlace("doctor", empty+"/member").exits(exitFailed).says(firstMinute...)
	execute(t, "doctor", empty).exits(exitFailed).says("no etcd data here").says(firstMinute...)
	execute(t, "doctor", empty+"/mistyped").exits(exitFailed).omits(firstMinute...)

	newborn := forge.New(t, cluster.V36, 1)
	execute(t, "doctor", newborn.Dir(forge.Files{})).exits(exitDone).says(firstMinute...)
	newborn.Put("/registry/namespaces/default", "")
	execute(t, "doctor", newborn.Dir(forge.Files{})).exits(exitDone).says(firstMinute...)
	newborn.Put("/registry/namespaces/prod", "")
	execute(t, "doctor", newborn.Dir(forge.Files{})).exits(exitDone).omits(firstMinute...)
}

func TestTheLineForAMassDeleteTakesOnlyThatDeletion(t *testing.T) {
	t.Parallel()
	c := forgedCluster(t, 1)
	c.Delete("/keys/001", "")
	c.Delete("/keys/010", "/keys/030")
	c.Delete("/keys/050", "")
	next := findingOf(t, diagnose(t, c.Dir(forge.Files{})), doctor.MassDelete).Next
	follow(t, next).exits(exitDone).says("/keys/010", "/keys/029").omits("/keys/001", "/keys/050")
}
