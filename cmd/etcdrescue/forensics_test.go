package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/kballard/go-shellquote"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/query/du"
)

const (
	hostileKey = "/config/\x1b[2J\a\u202e\xff"
	menuKey    = "/registry/configmaps/shop/menu"
)

// incident is a member on which a user has deleted too much. The deletions are
// only in the WAL.
type incident struct {
	dir string
	// server runs on, with the same data.
	server           *fixtures.Server
	began            time.Time
	deleted          int64 // the revision
	liveKeys, stored int64 // as etcd gives them
}

func configMap(t *testing.T, namespace, name string, created time.Time) string {
	raw, err := (&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "uid-1", CreationTimestamp: metav1.NewTime(created)},
		Data:       map[string]string{"soup": "s3cret-leek"},
	}).Marshal()
	fixtures.Check(t, err)
	value, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Raw: raw}).Marshal()
	fixtures.Check(t, err)
	return "k8s\x00" + string(value)
}

func stageIncident(t *testing.T) incident {
	in := incident{began: time.Now()}
	s := fixtures.Start(t, cluster.V35, "--snapshot-count=5", "--enable-v2")
	s.Put("/config/motd", "s3cret-hello")
	s.Put("/config/motd", "s3cret-\x1b[31m\x00\xff")
	s.Put(hostileKey, "s3cret-\x1b]0;title\a")
	s.V2("PUT", "/old-key", "value=s3cret-v2")
	s.Put("/config/lock", "s3cret-holder", clientv3.WithLease(s.Grant()))
	s.Put("/registry/configmaps/prod/flags", configMap(t, "prod", "flags", in.began))
	s.Put("/registry/secrets/prod/tls", "k8s:enc:aescbc:v1:key1:s3cret"+strings.Repeat("x", 3000))
	s.Put(menuKey, configMap(t, "shop", "menu", time.Date(2040, 1, 2, 3, 4, 5, 0, time.UTC)))
	s.EnableAuth("s3cret-password")
	_, err := s.Client().UserAdd(s.Context(), "intern", "s3cret-too")
	fixtures.Check(t, err)
	s.Flags = nil // no snapshot may get ahead of the db
	s.Lag(func() {
		intern, err := s.Dial("intern", "s3cret-too")
		fixtures.Check(t, err)
		if _, err := intern.Put(s.Context(), menuKey, "s3cret-denied"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
			t.Fatal(err)
		}
		_ = intern.Close()
		s.Do(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("/config/motd"), "=", "s3cret-no")}, nil, []clientv3.Op{clientv3.OpPut("/config/else", "s3cret")}))
		_, err = s.Client().Revoke(s.Context(), clientv3.LeaseID(s.Do(clientv3.OpGet("/config/lock")).Get().Kvs[0].Lease))
		fixtures.Check(t, err)
		s.Delete("/config/else")
		in.deleted = s.Delete("/registry/configmaps/shop/", clientv3.WithPrefix())
		for _, kv := range s.Do(clientv3.OpGet("", clientv3.WithPrefix())).Get().Kvs {
			const revisionSize = 17
			in.liveKeys, in.stored = in.liveKeys+1, in.stored+revisionSize+int64(proto.Size(kv))
		}
	})
	in.dir, in.server = fixtures.Copy(t, s.Dir), s.Start()
	fixtures.Guard(t, in.dir)
	return in
}

func TestForensics(t *testing.T) {
	t.Parallel()
	in := stageIncident(t)
	t.Run("the manual's recipes", in.testRecipes)
	t.Run("get", in.testGet)
	t.Run("history", in.testHistory)
	t.Run("du", in.testDu)
	t.Run("wal dump", in.testWALDump)
	t.Run("wal stats", in.testWALStats)
	t.Run("snap", in.testSnap)
	t.Run("secrets and control bytes", in.testDiscretion)
	t.Run("a hole in the log", in.testHole)
	t.Run("a damaged db", in.testDamagedDB)
}

func (in incident) testRecipes(t *testing.T) {
	manual := strings.ReplaceAll(string(fixtures.Read(t, filepath.Join(fixtures.Root(), "docs", "forensics.md"))), "\\\n", "")
	k := fixtures.UnpackKube(t)
	staged := strings.NewReplacer(
		"/var/lib/etcd", in.dir, "node1", in.dir, "node2", fixtures.Copy(t, in.dir), "node3", in.server.Backup(),
		"kube-etcd", k.Compacted, "backup.db", k.Backup, "encryption.yaml", k.EncryptionConfig,
		"14:10", k.BeforeNamespace.Time.Format(time.RFC3339), "14:15", k.BeforeCRD.Time.Format(time.RFC3339),
	)
	recipes := regexp.MustCompile(`(?m)^etcdrescue ([^>\n]*)`).FindAllStringSubmatch(manual, -1)
	if len(recipes) < 20 {
		t.Fatalf("only %d recipes", len(recipes))
	}
	for _, recipe := range recipes {
		words, err := shellquote.Split(recipe[1])
		fixtures.Check(t, err)
		for i := range words {
			words[i] = staged.Replace(words[i])
		}
		if execute(t, words...).exits(exitDone).stdout == "" {
			t.Errorf("%s prints nothing", recipe[0])
		}
	}
}

func (in incident) testGet(t *testing.T) {
	execute(t, "get", in.dir, "/config/motd", "--print-value-only").prints("s3cret-\x1b[31m\x00\xff\n")
	execute(t, "get", in.dir, "/config/motd").prints("/config/motd\n" + `s3cret-\x1b[31m\x00\xff` + "\n")
	execute(t, "get", in.dir, "/config/motd", "--rev=2").prints("/config/motd\ns3cret-hello\n")
	execute(t, "get", in.dir, "", "--prefix", "--count-only").prints(decimal(in.liveKeys) + "\n")
	execute(t, "get", in.dir, "/registry/", "--prefix", "--decode").exits(exitDone).
		says("apiVersion: v1 data: soup: s3cret-leek kind: ConfigMap", "uid: uid-1", "# 3029 bytes, encrypted by the provider aescbc with the key key1")
	execute(t, "undelete", in.dir, menuKey, "--decode", "-w", "json").
		prints(`{"apiVersion":"v1","data":{"soup":"s3cret-leek"},"kind":"ConfigMap","metadata":{"name":"menu","namespace":"shop"}}` + "\n")
}

func (in incident) testHistory(t *testing.T) {
	execute(t, "history", in.dir, menuKey).exits(exitDone).says(
		"not before 2040-01-02 03:04:05 UTC (inferred from Kubernetes)", "user intern, REJECTED: auth: permission denied",
		fmt.Sprintf("%d %d delete %s, with a range, user root", in.deleted, fixtures.EntryWith(t, in.dir, "/registry/configmaps/shop0").Index, menuKey))
	execute(t, "history", in.dir, "/config/lock").exits(exitDone).says("delete /config/lock, as its lease expired or was revoked")
	execute(t, "history", fixtures.DB(in.dir), "/config/motd").exits(exitDone).says("2 - put /config/motd", "name the data dir")
	execute(t, "history", in.dir, "/never").exits(exitDone).says("No change was found")
}

func (in incident) testDu(t *testing.T) {
	report := decodeJSON[du.Report](execute(t, "du", in.dir, "-w", "json").exits(exitDone))
	if report.Total.Keys != in.liveKeys || report.Total.LiveBytes != in.stored || report.Total.Revisions != in.deleted-1 {
		t.Errorf("%+v; etcd has %d keys in %d bytes, at revision %d", report.Total, in.liveKeys, in.stored, in.deleted)
	}
	if report.Groups[0].Name != "/registry/secrets/" || report.Largest[0].Key != "/registry/secrets/prod/tls" || report.File.FreeBytes >= report.File.Bytes {
		t.Errorf("%+v", report)
	}
	execute(t, "du", in.dir, "--by", "resource,namespace").exits(exitDone).says("0 2 configmaps shop", "1 1 secrets prod", menuKey+" (deleted)")
	execute(t, "du", in.dir, "--limit=1").exits(exitDone).says("(2 more; see --limit)")

	dir := fixtures.Copy(t, in.dir)
	fixtures.Check(t, os.WriteFile(fixtures.DB(dir)+".tmp.123", make([]byte, 2<<20), 0o600))
	execute(t, "du", dir).exits(exitDone).says("2.0 MiB "+fixtures.DB(dir)+".tmp.123", "2.0 MiB in 1 file that etcd no longer uses")
}

// Each command must hide values unless asked, and let no control byte through.
func (in incident) testDiscretion(t *testing.T) {
	for command, showsValues := range map[string]bool{
		"get DIR / --prefix --keys-only": false, "history DIR / --prefix": false, "du DIR --top=20 --depth=9": false,
		"wal dump DIR --effects": false, "wal dump DIR --raw": false, "wal stats DIR": false, "snap dump DIR": false,
		"get DIR / --prefix": true, "get DIR / --prefix --decode": true, "history DIR / --prefix --values": true,
		"wal dump DIR --values": true, "snap dump DIR --values": true, "undelete DIR / --prefix --decode": true,
	} {
		for _, format := range []string{"table", "json"} {
			args := strings.Fields(command + " -w " + format)
			args[slices.Index(args, "DIR")] = in.dir
			o := execute(t, args...).exits(exitDone).omits("s3cret-password", "s3cret-too")
			if !showsValues {
				o.omits("s3cret", "czNjcmV0") // the same in base64
			} else if format == "table" {
				o.says("s3cret")
			}
			if strings.ContainsFunc(o.stdout+o.stderr, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
				t.Errorf("%s -w %s prints a raw byte", command, format)
			}
		}
	}
	execute(t, "undelete", in.dir, "/", "--prefix").exits(exitDone).says("history certain " + menuKey).omits("s3cret")
	execute(t, "history", in.dir, hostileKey).exits(exitDone).says(`put "/config/\x1b[2J\a\u202e\xff"`)
}

func (in incident) testHole(t *testing.T) {
	dir := fixtures.Copy(t, in.dir)
	lost := fixtures.EntryWith(t, dir, "s3cret-denied")
	lost.Middle(16).Garble(t)
	missing := fmt.Sprintf("entry %d of the log cannot be read", lost.Index)
	execute(t, "get", dir, menuKey, "--keys-only").exits(exitFound).says(menuKey, missing)
	execute(t, "get", dir, "/config/motd", "--rev=2").prints("/config/motd\ns3cret-hello\n")
	execute(t, "get", dir, menuKey, "--rev", decimal(in.deleted)).exits(exitFound).says(missing, "future revision")
	execute(t, "history", dir, menuKey).exits(exitFound).says("NOT APPLIED", missing)
	execute(t, "undelete", dir, menuKey).exits(exitFound).says(missing)
	execute(t, "du", dir).exits(exitFound).says("(total)", missing)
	execute(t, "wal", "stats", dir).exits(exitFound).says("cannot be read")
	execute(t, "wal", "dump", dir).exits(exitFound).
		says(fmt.Sprintf("at offset %d !! crc-mismatch, %d bytes: entry %d cannot be read", lost.Offset, lost.Size, lost.Index), fmt.Sprint(lost.Index+1, " 3 txn"))
	execute(t, "wal", "dump", dir, "--start-index", numberOrDash(lost.Index+1)).exits(exitDone).omits("DAMAGE")
	execute(t, "wal", "dump", dir, "--end-index", numberOrDash(lost.Index-1)).exits(exitDone).omits("DAMAGE")

	fixtures.Remove(t, fixtures.DB(dir))
	fixtures.EntryWith(t, dir, "/0/members").Middle(16).Garble(t)
	execute(t, "wal", "dump", dir, "--effects").exits(exitFound).says("put /config/motd")
}

func (in incident) testDamagedDB(t *testing.T) {
	dir := fixtures.Copy(t, in.dir)
	fixtures.LayoutOf(t, fixtures.DB(dir)).Buckets["key"].Zero(t)
	want := execute(t, "get", in.dir, "", "--prefix", "-w", "json").stdout
	execute(t, "get", dir, "", "--prefix", "-w", "json").says("be used as it is", "the keys come from").prints(want)
	execute(t, "diff", dir, in.dir).exits(exitDone).says("agree", "what can be salvaged from it is compared")

	fixtures.Remove(t, fixtures.Segments(dir)...)
	execute(t, "get", dir, "", "--prefix").exits(exitFound).says("may be incomplete")
	execute(t, "wal", "dump", dir).exits(exitFailed).says("has no WAL")
	fixtures.Remove(t, fixtures.DB(dir))
	execute(t, "du", dir).exits(exitFound).says("no db can be read")
	execute(t, "get", fixtures.Snaps(dir)[0], "key").exits(exitFailed).says("holds no keys")
}
