package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/output/redact"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Every planted value and password holds plantedSecret, and every name plantedName.
const plantedSecret, plantedName = "Tr0ub4dor", "acmecorp"

// spellings gives a secret as it is, in hex, and in base64 at each alignment.
func spellings(secret string) []string {
	all := []string{secret, hex.EncodeToString([]byte(secret))}
	for skip := range 3 {
		rest := secret[skip:]
		all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return all
}

// filesWith searches the name and every byte of each file below root.
func filesWith(t *testing.T, root string, secrets ...string) (found []string) {
	t.Helper()
	fixtures.Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		content := []byte(strings.TrimPrefix(path, root))
		if err == nil && !entry.IsDir() {
			content = append(content, fixtures.Read(t, path)...)
		}
		for _, secret := range secrets {
			if slices.ContainsFunc(spellings(secret), func(s string) bool { return bytes.Contains(content, []byte(s)) }) {
				found = append(found, fmt.Sprintf("%s has %q", path, secret))
			}
		}
		return err
	}))
	return found
}

func expectHidden(t *testing.T, root string, secrets ...string) {
	t.Helper()
	if found := filesWith(t, root, secrets...); len(found) > 0 {
		t.Error(strings.Join(found, "\n"))
	}
}

// redacted returns the path of the one source's copy.
func redacted(t *testing.T, args ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "copy")
	result := decodeJSON[redact.Result](execute(t, append([]string{"redact", "-w", "json", "--out", out}, args...)...).exits(exitDone))
	return filepath.Join(out, result.Copies[0].Path)
}

func plantSecrets(t *testing.T, s *fixtures.Server) {
	if s.Version <= cluster.V35 {
		s.V2(http.MethodPut, "/"+plantedName+"/Children/Path", "value=%22%3C"+plantedSecret)
		s.V2(http.MethodPut, "/"+plantedName+"/Children/Path?prevValue=%22%3C"+plantedSecret, "value=new-"+plantedSecret)
		s.V2(http.MethodPost, "/"+plantedName+"/queue", "value="+plantedSecret)
	}
	for i := range 20 {
		s.Put(fmt.Sprintf("/%s/gone/%d", plantedName, i), strings.Repeat(plantedSecret, 1+i*i*3))
	}
	s.Truth()
	s.Compact(s.Delete("/"+plantedName+"/gone/", clientv3.WithPrefix()))
	s.Put("/"+plantedName+"/leased", plantedSecret, clientv3.WithLease(s.Grant()))
	s.EnableAuth("root-" + plantedSecret)
	c, ctx := s.Client(), s.Context()
	_, addErr := c.UserAdd(ctx, plantedName, "old-"+plantedSecret)
	_, changeErr := c.UserChangePassword(ctx, plantedName, "new-"+plantedSecret)
	_, roleErr := c.RoleAdd(ctx, plantedName+"-role")
	_, permitErr := c.RoleGrantPermission(ctx, plantedName+"-role", "/"+plantedName+"/own/", "/"+plantedName+"/own0", clientv3.PermissionType(clientv3.PermReadWrite))
	_, grantErr := c.UserGrantRole(ctx, plantedName, plantedName+"-role")
	fixtures.Check(t, errors.Join(addErr, changeErr, roleErr, permitErr, grantErr))
}

// decide makes requests whose outcome rests on values, ranges and permissions.
// Each outcome leaves its own mark on the revisions.
func decide(t *testing.T, s *fixtures.Server) {
	prefix := "/" + plantedName + "/"
	for i, value := range []string{"1", "2", "10", plantedSecret, strings.Repeat(plantedSecret, 9)} {
		key := fmt.Sprint(prefix, "tested/", i)
		s.Put(key, value)
		for _, test := range [][2]string{{"=", value}, {"=", "2"}, {"!=", plantedSecret}, {"<", "15"}, {">", plantedSecret}} {
			s.Do(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(key), test[0], test[1])},
				[]clientv3.Op{clientv3.OpPut(key+"/then"+test[0], plantedSecret)}, nil))
		}
	}
	s.Delete(prefix+"tested/1", clientv3.WithPrefix())
	s.Delete(prefix+"tested/4/", clientv3.WithFromKey())
	user, err := s.Dial(plantedName, "new-"+plantedSecret)
	fixtures.Check(t, err)
	_, allowedErr := user.Put(s.Context(), prefix+"own/key", plantedSecret)
	if _, err := user.Put(s.Context(), prefix+"owner", plantedSecret); err == nil {
		t.Fatal("the user may write anything")
	}
	fixtures.Check(t, errors.Join(allowedErr, user.Close()))
}

// shapeOf lists all that a server holds but the bytes of names and values.
func shapeOf(s *fixtures.Server) []string {
	got := s.Do(clientv3.OpGet("", clientv3.WithPrefix())).Get()
	shape, values := []string{fmt.Sprint("revision ", got.Header.Revision)}, []string{}
	for _, kv := range got.Kvs {
		values = append(values, string(kv.Value))
		shape = append(shape, fmt.Sprint(len(kv.Key), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value), slices.Index(values, string(kv.Value))))
	}
	return shape
}

// credentialsIn finds the hashes and tokens that etcd has made up.
func credentialsIn(t *testing.T, dir string) (all []string) {
	for _, hash := range regexp.MustCompile(`\$2a\$\d\d\$(.{22})(.{31})`).FindAllSubmatch(fixtures.Read(t, fixtures.DB(dir)), -1) {
		all = append(all, string(hash[1]), string(hash[2]))
	}
	hashes := len(all)
	for _, r := range fixtures.LogRecords(t, dir) {
		if token := regexp.MustCompile(`\x1a\x10([A-Za-z]{16})`).FindSubmatch(r.Data); r.Kind == wal.AuthRead && token != nil {
			all = append(all, string(token[1]))
		}
	}
	if hashes == 0 || len(all) == hashes {
		t.Fatalf("no hash or no token among %q", all)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func TestRedactLeavesNoSecretAndEtcdDecidesAsBefore(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s := fixtures.NewServer(t, v, plantedName, "--snapshot-count=10")
		if s.SegmentSize = 32 << 10; v <= cluster.V35 {
			s.Flags = append(s.Flags, "--enable-v2")
		}
		plantSecrets(t, s.Start())
		s.Flags[0] = "--snapshot-count=10000"
		var want []string
		var backup string
		s.Lag(func() {
			decide(t, s)
			want, backup = shapeOf(s), s.Backup()
		})
		for _, name := range []string{"member/wal/1.tmp", "member/snap/db.tmp.123", "member/snap/tmp456", "member/snap/db." + plantedName, "notes.txt"} {
			fixtures.Check(t, os.WriteFile(filepath.Join(s.Dir, name), []byte(plantedSecret), 0o600))
		}
		if inSnap := filesWith(t, slices.Max(fixtures.Snaps(s.Dir)), plantedSecret); v <= cluster.V35 && len(inSnap) == 0 {
			t.Fatal("the v2 store holds no secret")
		}
		fixtures.Guard(t, s.Dir)
		secrets := append(credentialsIn(t, s.Dir), plantedSecret)
		serves := func(prepare func(*fixtures.Server)) {
			t.Helper()
			server := fixtures.NewServer(t, v, "a")
			prepare(server)
			server.RootPassword = redact.Password
			if got := shapeOf(server.Start()); !slices.Equal(got, want) {
				t.Errorf("the copy has\n%q, want\n%q", got, want)
			}
			server.Kill()
		}
		for _, keys := range []bool{false, true} {
			dir := redacted(t, s.Dir, fmt.Sprint("--keys=", keys))
			if expectHidden(t, dir, secrets...); keys == (len(filesWith(t, dir, plantedName)) > 0) {
				t.Errorf("with --keys=%t: %q", keys, filesWith(t, dir, plantedName))
			}
			expectSameFindings(t, s.Dir, dir)
			serves(func(server *fixtures.Server) { fixtures.CopyTo(t, dir, server.Dir) })
		}
		copied := redacted(t, backup, "--keys")
		expectHidden(t, copied, append(secrets, plantedName)...)
		serves(func(server *fixtures.Server) { server.Restore(copied) })

		fixtures.Whole(t, backup).Find(t, plantedSecret).Flip(t)
		if codes := expectSameFindings(t, backup, redacted(t, backup)); len(codes) == 0 {
			t.Error("a backup that fails its hash has no finding")
		}
		for _, lone := range []string{fixtures.Segments(s.Dir)[0], slices.Max(fixtures.Snaps(s.Dir))} {
			copied := redacted(t, lone, "--keys")
			expectHidden(t, copied, plantedSecret, plantedName)
			expectSameFindings(t, lone, copied)
		}
	})
}

func expectSameFindings(t *testing.T, original, copied string) (want []string) {
	t.Helper()
	codes := func(path string) (all []string) {
		for _, f := range diagnose(t, path).Findings {
			all = append(all, fmt.Sprint(f.Code))
		}
		return all
	}
	if want = codes(original); !slices.Equal(codes(copied), want) {
		t.Errorf("the copy has the findings %q, want %q", codes(copied), want)
	}
	return want
}

func TestRedactKeepsEachKindOfDamage(t *testing.T) {
	t.Parallel()
	p := stagePatient(t, cluster.V35)
	for i, a := range slices.Concat(walAilments, dbAilments) {
		t.Run(a.name, func(t *testing.T) {
			dir := fixtures.Copy(t, p.dir)
			a.cause(t, dir, p)
			s := fixtures.NewServer(t, cluster.V35, "a")
			execute(t, "redact", dir, "--out", s.Dir, fmt.Sprint("--keys=", i%2 == 0)).exits(exitDone)
			expectHidden(t, s.Dir, "value-")
			expectSameFindings(t, dir, s.Dir)
			if finding := findingOf(t, diagnose(t, dir), a.code); a.starts == doctor.No || a.code == doctor.DBRecordDamaged {
				s.Launch()
				expectEtcdSaid(t, finding, s.WaitExit())
			} else if a.starts == doctor.Yes && s.Start().Truth().Revision != p.truth.Revision {
				t.Error("etcd serves another revision")
			}
		})
	}
}

// The recipe is read from the manual.
func TestTheLearnerPanicReproducesFromARedactedCopy(t *testing.T) {
	t.Parallel()
	manual := string(fixtures.Read(t, filepath.Join(fixtures.Root(), "docs", "sharing.md")))
	recipe := regexp.MustCompile(`(?m)^    (etcdrescue (redact /var/lib/etcd|doctor) .*)$`).FindAllStringSubmatch(manual, -1)
	if len(recipe) != 3 {
		t.Fatalf("the recipe is %q", recipe)
	}
	work := t.TempDir()
	paths := strings.NewReplacer("/var/lib/etcd", packedDir(), "etcd-bug", filepath.Join(work, "etcd-bug"))
	follow(t, paths.Replace(recipe[0][1])).exits(exitDone).says("Readable key names", "run again with --keys")
	follow(t, paths.Replace(recipe[1][1])).exits(exitDone).says("adds a learner")
	follow(t, paths.Replace(recipe[2][1])).exits(exitDone).omits("key names")
	for _, name := range []string{"etcd-bug.tar.gz", "etcd-bug-keys.tar.gz"} {
		fixtures.Check(t, exec.CommandContext(t.Context(), "tar", "-xzf", filepath.Join(work, name), "-C", work).Run())
		s := fixtures.NewServer(t, cluster.V34, "a")
		fixtures.Check(t, os.Rename(filepath.Join(work, "redacted"), s.Dir))
		s.Launch("--force-new-cluster")
		if log := s.WaitExit(); !strings.Contains(log, "panic: ConfChange Type should be either") {
			t.Errorf("%s: etcd printed\n%s", name, s.LogTail())
		}
	}
}

func TestRedactWritesWhereAndHowItIsTold(t *testing.T) {
	t.Parallel()
	dir := redacted(t, packedDir())
	fixtures.Remove(t, filepath.Join(dir, "member", "wal", "0.tmp"))
	fixtures.LastRecord(t, dir, func(fixtures.LogRecord) bool { return true }).End().Cut(t)
	separate, wals := fixtures.Copy(t, dir), filepath.Join(t.TempDir(), "wal")
	fixtures.Check(t, os.Rename(filepath.Join(separate, "member", "wal"), wals))
	fixtures.Check(t, os.WriteFile(filepath.Join(separate, "name"), []byte(plantedName+"\n"), 0o600))
	fixtures.Guard(t, dir)
	work := t.TempDir()
	at := func(name string) string { return filepath.Join(work, name) }

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if code := newApp(nil, io.Discard, io.Discard).run(interrupted, []string{"redact", fixtures.DB(dir), "--out", at("x.zip")}); code != exitFailed {
		t.Errorf("exit %d after an interrupt", code)
	}
	link := filepath.Join(t.TempDir(), "link")
	fixtures.Check(t, os.Symlink(dir, link))
	for out, says := range map[string]string{
		"": "give --out", dir: "inside the source", link + "/member/x.zip": "inside the source", separate: "nothing is ever overwritten",
		packedDir(): "nothing is ever overwritten", at("a/b.zip"): "a folder that does not exist", at("x.7z"): "end the name in .tar.gz",
	} {
		execute(t, "redact", dir, "--out", out).exits(exitFailed).says(says)
	}
	expectEmpty(t, work)

	fixtures.Check(t, os.Mkdir(at("empty"), 0o700))
	for _, name := range []string{"new/", "empty", "a.tar", "a.TGZ", "a.tar.zst", "a.zip"} {
		execute(t, "redact", dir, "--out", work+"/"+name).exits(exitDone)
		expectSameFindings(t, dir, at(name))
	}
	execute(t, "redact", separate, "--wal-dir", wals, "--keys", "--out", at("joined")).exits(exitDone).says("needs no --wal-dir")
	if name := string(fixtures.Read(t, at("joined/name"))); len(name) != len(plantedName)+1 || strings.Contains(name, plantedName) || len(fixtures.Segments(at("joined"))) != 1 {
		t.Errorf("the copy has the name %q and the segments %q", name, fixtures.Segments(at("joined")))
	}
	execute(t, "redact", dir, at("a.zip"), fixtures.Copy(t, dir), "--out", at("three.tar")).exits(exitDone).says("source-3 is")
	execute(t, "redact", at("three.tar"), "--keys", "--out", at("three")).exits(exitDone)
	first, second, third := fixtures.Read(t, fixtures.DB(at("three/source-1"))), fixtures.Read(t, fixtures.DB(at("three/source-2"))), fixtures.Read(t, fixtures.DB(at("three/source-3")))
	if !bytes.Equal(first, third) || bytes.Equal(first, second) {
		t.Error("the copies of one run do not compare as their sources do")
	}
	fixtures.Check(t, filepath.Walk(work, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != work && (info.Mode().Perm()&0o077 != 0 || strings.HasPrefix(info.Name(), ".")) {
			t.Errorf("%s is left with mode %v", path, info.Mode())
		}
		return err
	}))
}
