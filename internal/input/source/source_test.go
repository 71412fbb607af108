package source

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestEveryNameOfADataDir(t *testing.T) {
	t.Parallel()
	root := onDisk(t, member(t, "host/my etcd/", symlink("link", "host/my etcd"), symlink("host/current", "my etcd"), file("host/etcd.log", "x"),
		file("host/other/queue.wal", "x"), file("host/__MACOSX/member/wal/._"+segmentName, "x"))...)
	fixtures.Guard(t, root)
	for _, name := range []string{
		"host/my etcd", "host/my etcd/", "host/my etcd//.", "host/my etcd/member", "host/my etcd/member/wal/", "host/my etcd/member/snap",
		"link", "link/", "link/member/wal", "link/../my etcd", "host", "",
	} {
		found, err := look(t, "", root+"/"+name)
		s := only(t, found, err)
		if expectMember(t, s); s.Member != filepath.Join(root, "host/my etcd/member") || !s.Contains(filepath.Join(s.Member, "new")) || s.Contains(root) {
			t.Errorf("%q gives %+v", name, s)
		}
	}
	found, err := look(t, "", root+"/link", root+"/host/my etcd/member")
	only(t, found, err)
}

func TestAWALOnAnotherDisk(t *testing.T) {
	t.Parallel()
	root := onDisk(t, slices.Concat(member(t, "apart/data/")[1:], member(t, "linked/data/")[1:], []entry{
		file("apart/disk/"+segmentName, "segment"), file("linked/a disk/"+segmentName, "segment"), symlink("linked/data/member/wal", "../../a disk"),
	})...)
	for _, c := range []struct{ arg, walDir string }{
		{"apart/data", root + "/apart/disk/"}, {"apart", root + "/apart/disk"},
		{"linked/data", ""}, {"linked", ""}, {"linked/data/member/wal", ""}, {"linked/data", root + "/linked/a disk"},
	} {
		found, err := look(t, c.walDir, root+"/"+c.arg)
		s := only(t, found, err)
		if expectMember(t, s); s.SeparateWAL != strings.HasPrefix(c.arg, "apart") {
			t.Errorf("%+v gives %+v", c, s)
		}
	}
	_, err := look(t, root+"/apart/data", root+"/apart/data")
	expectError(t, err, "expected a folder of .wal files")
}

func TestLoneFiles(t *testing.T) {
	t.Parallel()
	backup := dbContent(t)
	root := onDisk(t, file("backup", backup), file("no metas", strings.Repeat("\x00", 8192)+backup[8192:]), file("db", ""), symlink("latest", "backup"),
		file("renamed.wal", "x"), file(snapName, "x"), file("node.json", "\xef\xbb\xbf{}"))
	for name, want := range map[string]Kind{
		"backup": Backup, "backup/": Backup, "latest": Backup, "no metas": Backup, "db": Backup, "renamed.wal": Segment, snapName: Snapshot, "node.json": Summary,
	} {
		found, err := look(t, "", root+"/"+name)
		if s := only(t, found, err); s.Kind != want {
			t.Errorf("%s is a %s, want %s", name, s.Kind, want)
		}
	}
}

func TestWrongPathsNameTheCause(t *testing.T) {
	t.Parallel()
	root := onDisk(t, slices.Concat(member(t, "two/a/"), member(t, "two/b/"), []entry{
		file("logs/etcd.log", "text"), file("empty", ""), symlink("dangling", "nowhere"), file("lone/s.snap", "x"),
		file("k3s/server/db/state.db", "SQLite format 3\x00"), file("swap/member", BarricadeMark),
	})...)
	fixtures.Check(t, syscall.Mkfifo(root+"/pipe", 0o600))
	for name, says := range map[string]string{
		"missing": "does not exist; expected an etcd data dir", "missing/deeper": "does not exist", "dangling": "is a link to something that does not exist",
		"logs": "no etcd data here", "logs/etcd.log": "not a file of etcd's", "empty": "the file is empty", "pipe": "not a file or folder",
		"two": "it holds 2 data dirs (a, b)", "lone": "s.snap, name the file",
		"k3s": "SQLite", "k3s/server/db/state.db": "SQLite", "swap": "was interrupted", "swap/member/wal": "was interrupted",
	} {
		_, err := look(t, "", root+"/"+name)
		expectError(t, err, says)
		expectError(t, err, name+": ")
	}
	_, err := look(t, "", "")
	expectError(t, err, "the path is empty")
}

func TestAPrivateDirSuggestsSudo(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("root may read everything")
	}
	root := onDisk(t, member(t, "etcd/")...)
	fixtures.Check(t, os.Chmod(root+"/etcd", 0))
	t.Cleanup(func() { fixtures.Check(t, os.Chmod(root+"/etcd", 0o700)) })
	for _, name := range []string{"", "etcd", "etcd/member/snap/db"} {
		_, err := look(t, "", root+"/"+name)
		expectError(t, err, "try sudo")
	}
}

func TestTheFilesOfK3sStayBesideTheMember(t *testing.T) {
	t.Parallel()
	const k3s, rke2 = "var/lib/rancher/k3s/server/db/", "var/lib/rancher/rke2/server/db/"
	for _, c := range []struct {
		entries []entry
		want    []string
	}{
		{member(t, k3s+"etcd/", file(k3s+"etcd/name", "a-1"), file(k3s+"state.db", "SQLite format 3\x00"), file(k3s+"snapshots/on-demand-1", dbContent(t))), []string{NameFile}},
		{member(t, rke2+"etcd/", file(rke2+"etcd/name", "a-1")), []string{NameFile}},
		{member(t, "copy/", file("copy/name", "a-1"), file("copy/config", "data-dir: /"+rke2)), []string{NameFile, ConfigFile}},
		{member(t, "copy/"), nil},
	} {
		inFolder, err := look(t, "", onDisk(t, c.entries...))
		inArchive, archiveErr := lookInto(t, tarOf(t, c.entries...))
		for _, s := range []Source{only(t, inFolder, err), only(t, inArchive, archiveErr)} {
			expectMember(t, s)
			for _, name := range c.want {
				if _, err := os.Stat(filepath.Join(s.Dir, name)); err != nil {
					t.Error(err)
				}
			}
		}
	}
}

func TestUsualPlacesPreferEtcdToSQLite(t *testing.T) {
	t.Parallel()
	root := onDisk(t, member(t, "b/etcd/", file("a/state.db", ""))...)
	if place, _ := Usual([]string{root + "/a", root + "/b"}); place != root+"/b/etcd" {
		t.Errorf("got %q", place)
	}
	if place, found := Usual([]string{root + "/c"}); found {
		t.Errorf("got %q", place)
	}
}
