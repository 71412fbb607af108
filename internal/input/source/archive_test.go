package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

func TestEveryPackingGivesTheSameMember(t *testing.T) {
	t.Parallel()
	plain := tarOf(t, member(t, "var/lib/etcd/")...)
	bare := member(t, "")
	segment, snapAndDB := bare[0], bare[1:]
	log := gz(t, strings.Repeat("a line of a log\n", 9))
	for name, archive := range map[string]string{
		"tar":               plain,
		"gzip":              gz(t, plain),
		"gzip, padded":      gz(t, plain) + strings.Repeat("\x00", 5000),
		"gzip twice":        gz(t, gz(t, plain)),
		"zstd":              compress(t, archives.Zstd{}, plain),
		"xz":                compress(t, archives.Xz{}, plain),
		"bzip2":             compress(t, archives.Bz2{}, plain),
		"zip":               zipOf(t, member(t, "etcd/")...),
		"zip in gzip":       gz(t, zipOf(t, bare...)),
		"zip of Windows":    zipOf(t, file(`d\member\wal\`+segmentName, "segment"), file(`d\member\snap\`+snapName, "snap"), file(`d\member\snap\db`, dbContent(t))),
		"nested":            zipOf(t, file("case 1/node.tar.zst", compress(t, archives.Zstd{}, tarOf(t, file("etcd.tgz", gz(t, plain)))))),
		"member at the top": tarOf(t, member(t, "./")...),
		"wal at the top":    tarOf(t, file("wal/"+segmentName, "segment"), file("snap/"+snapName, "snap"), file("snap/db", dbContent(t))),
		"side by side":      tarOf(t, file(segmentName, "segment"), file(snapName, "snap"), file("db", dbContent(t))),
		"spaces":            tarOf(t, member(t, "my cluster/etcd (copy) [1]/")...),
		"a long name":       gz(t, tarOf(t, member(t, strings.Repeat("très long/", 30))...)),
		"among logs": tarOf(t, member(t, "data/", file("etcd.log", "text"), file("syslog.2.gz", log[:len(log)-20]), file("syslog.3.gz", log[:5]),
			file("other/queue.wal", "x"), file("Thumbs.db", "x"), file("old-backup.db", dbContent(t)), file("etc/config", "x"))...),
		"macOS":               zipOf(t, member(t, "d/", file("d/member/wal/._"+segmentName, "fork"), file("__MACOSX/d/member/snap/._db", "fork"), file("d/.DS_Store", "x"))...),
		"gzip -r":             tarOf(t, append(slices.Clone(snapAndDB), file(segment.name+".gz", gz(t, "segment")))...),
		"hard link":           tarOf(t, append(slices.Clone(snapAndDB), file("member/wal/kept.wal", "segment"), entry{segment.name, "member/wal/kept.wal", tar.TypeLink})...),
		"wal is a link":       tarOf(t, append(slices.Clone(snapAndDB), symlink("member/wal", "../disk"), file("disk/"+segmentName, "segment"))...),
		"wal is a full link":  zipOf(t, append(slices.Clone(snapAndDB), symlink("member/wal", "/mnt/wal"), file("mnt/wal/"+segmentName, "segment"))...),
		"links to the dir":    tarOf(t, member(t, "d/", symlink("a", "latest"), symlink("latest", "d"), symlink("loop", "loop"), symlink("up", "."))...),
		"names that climb":    tarOf(t, member(t, "../../")...),
		"names from the root": tarOf(t, member(t, "/var/lib/etcd/")...),
		"a file below a link": tarOf(t, append([]entry{symlink("d", "../..")}, member(t, "d/")...)...),
		"a pipe":              tarOf(t, member(t, "", entry{"member/snap/x.snap", "", tar.TypeFifo})...),
		"a huge sparse log":   gz(t, sparseEntry(t, "lastlog", "x", 1<<40)+plain),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found, err := lookInto(t, archive)
			s := only(t, found, err)
			expectMember(t, s)
			if info, err := os.Stat(s.Root); err != nil || info.Mode().Perm() != 0o700 || !s.Unpacked {
				t.Errorf("%s is not a private folder: %v", s.Root, err)
			}
		})
	}
}

func TestLinksNeverLeadOutOfAnArchive(t *testing.T) {
	t.Parallel()
	outside := onDisk(t, member(t, "")...)
	fixtures.Guard(t, outside)
	for _, target := range []string{outside, strings.Repeat("../", 20) + outside} {
		_, err := lookInto(t, tarOf(t, symlink("d", target), entry{"db", target + "/member/snap/db", tar.TypeLink}))
		expectError(t, err, "holds no etcd data")
		found, err := lookInto(t, tarOf(t, symlink("d", target), file("d/member/snap/db", "other")))
		if s := only(t, found, err); !Within(s.Root, s.Member) {
			t.Errorf("%s is outside %s", s.Member, s.Root)
		}
	}
}

func TestASparseSegmentStaysSparse(t *testing.T) {
	t.Parallel()
	const size = 64_000_000
	found, err := lookInto(t, sparseEntry(t, "wal/"+segmentName, "segment", size)+tarOf(t))
	path := filepath.Join(only(t, found, err).WALDir, segmentName)
	info, err := os.Stat(path)
	fixtures.Check(t, err)
	head := fixtures.Whole(t, path).Part(0, 8).Bytes(t)
	if taken := info.Sys().(*syscall.Stat_t).Blocks * 512; info.Size() != size || taken > size/8 || string(head) != "segment\x00" {
		t.Errorf("it has %d bytes, takes %d and begins %q", info.Size(), taken, head)
	}
}

func TestPackedBackups(t *testing.T) {
	t.Parallel()
	backup := dbContent(t)
	for name, archive := range map[string]string{
		"gzip":            gz(t, backup),
		"zstd":            compress(t, archives.Zstd{}, backup),
		"k3s":             zipOf(t, file("etcd-snapshot-server-1700000000", backup)),
		"among junk":      zipOf(t, file("Thumbs.db", "x"), file("rpm.db", "SQLite format 3\x00"), file("s.db", backup), symlink("latest.db", "s.db")),
		"first meta lost": gz(t, strings.Repeat("\x00", 4096)+backup[4096:]),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found, err := lookInto(t, archive)
			if s := only(t, found, err); s.Kind != Backup || string(fixtures.Read(t, s.File)[4096:]) != backup[4096:] {
				t.Errorf("found %+v", s)
			}
		})
	}
}

func TestSeveralDirsInOneArchiveAreSeveralSources(t *testing.T) {
	t.Parallel()
	found, err := lookInto(t, tarOf(t, slices.Concat(member(t, "a/"), member(t, "b/"), []entry{file("c.zip", zipOf(t, member(t, "etcd/")...))})...))
	fixtures.Check(t, err)
	var labels []string
	for _, s := range found {
		expectMember(t, s)
		labels = append(labels, strings.TrimPrefix(s.Label, filepath.Dir(s.Arg)+"/"))
	}
	if want := []string{"bug report:a", "bug report:b", "bug report:c.zip/etcd"}; !slices.Equal(labels, want) {
		t.Errorf("got %q, want %q", labels, want)
	}
}

func TestArchivesThatAreRefused(t *testing.T) {
	t.Parallel()
	plain := tarOf(t, member(t, "")...)
	half := func(s string) string { return s[:len(s)/2] }
	rotted := []byte(gz(t, plain))
	rotted[len(rotted)-6] ^= 1
	deep := plain
	for range MaxArchiveDepth {
		deep = tarOf(t, file("inner", deep))
	}
	var crowd []entry
	for i := range MaxMembers + 2 {
		crowd = append(crowd, file(fmt.Sprintf("%d/%s", i, segmentName), ""))
	}
	zstd := func(s string) string { return compress(t, archives.Zstd{}, s) }
	const logSize = 16 << 20
	bigLog := zstd(tarOf(t, file("log", strings.Repeat("\x00", logSize)))[:512+logSize])
	for name, c := range map[string]struct{ archive, says string }{
		"cut tar":              {half(plain), "cut short"},
		"cut gzip":             {half(gz(t, plain)), "cut short"},
		"cut zstd":             {half(zstd(plain)), "cut short"},
		"cut zip":              {half(zipOf(t, member(t, "")...)), "cut short"},
		"cut backup":           {half(gz(t, dbContent(t))), "cut short"},
		"one member is cut":    {tarOf(t, member(t, "a/", file("b.zip", half(zipOf(t, member(t, "")...))))...), "cut short"},
		"bad checksum":         {string(rotted), "checksum"},
		"only logs":            {gz(t, tarOf(t, file("etcd.log", "x"))), "holds no etcd data"},
		"only a log":           {gz(t, "text"), "holds no etcd data"},
		"SQLite":               {tarOf(t, file("server/db/state.db", "SQLite format 3\x00")), "SQLite"},
		"a segment is missing": {tarOf(t, symlink("member/wal/"+segmentName, "/mnt/elsewhere")), "is a link to mnt/elsewhere"},
		"too deep":             {deep, "nested more than 4 deep"},
		"too many members":     {tarOf(t, crowd...), "more than 100 data dirs"},
		"a huge db":            {gz(t, headerOf(t, "db", MaxUnpacked+1)), "more than 128 GiB"},
		"a huge sparse db":     {sparseEntry(t, "db", "x", MaxUnpacked+1) + tarOf(t), "more than 128 GiB"},
		"a huge log":           {gz(t, headerOf(t, "etcd.log", 2*PassedAllowance)), "not etcd's unpack to more than 1.0 GiB"},
		"logs that add up":     {bigLog + zstd(headerOf(t, "log", PassedAllowance-logSize/2)), "not etcd's unpack to more than"},
		"a nested huge log":    {zipOf(t, file("x.log.gz", gz(t, headerOf(t, "log", 2*PassedAllowance)))), "not etcd's unpack to more than"},
		"too many files":       {strings.Repeat(zstd(strings.Repeat(tarOf(t, entry{"d/", "", tar.TypeDir})[:512], 1000)), MaxFiles/1000+1), "more than 200000 files"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := lookInto(t, c.archive)
			expectError(t, err, c.says)
		})
	}
}

func TestUnpackingStopsWhenInterrupted(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	space := &scratch.Space{Parent: t.TempDir()}
	fixtures.Guard(t, space.Parent)
	_, err := Find(ctx, []string{filepath.Join(onDisk(t, file("a", gz(t, dbContent(t)))), "a")}, "", space)
	if fixtures.Check(t, space.Close()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
