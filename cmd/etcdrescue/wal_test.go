package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/snapdump"
	"github.com/etcdrescue/etcdrescue/internal/query/waldump"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (in incident) dump(t *testing.T, args ...string) []waldump.Line {
	t.Helper()
	return decodeLines[waldump.Line](execute(t, append([]string{"wal", "dump", "-w", "json"}, args...)...).exits(exitDone))
}

func (in incident) testWALDump(t *testing.T) {
	records, raw := fixtures.LogRecords(t, in.dir), in.dump(t, in.dir, "--raw")
	if !slices.EqualFunc(records, raw, func(r fixtures.LogRecord, l waldump.Line) bool {
		return r.Offset == l.Offset && r.Size == l.Size && r.Type.String() == l.Record
	}) {
		t.Errorf("--raw gives %d lines for %d records, or other ones", len(raw), len(records))
	}
	part := in.dump(t, in.dir, "--start-index=8", "--end-index=10")
	if len(part) != 3 || part[0].Index != 8 || part[2].Index != 10 {
		t.Fatalf("entries 8 to 10 are %+v", part)
	}
	if when := part[0].Time; when.From != clock.RequestID || when.NotBefore.Before(in.began.Truncate(time.Second)) || when.NotBefore.After(time.Now()) {
		t.Errorf("etcd started after %s, and the ID gives %s", in.began, when)
	}
	typesOf := func(args ...string) string {
		var types []string
		for _, l := range in.dump(t, args...) {
			types = append(types, l.Type)
		}
		return strings.Join(types, " ")
	}
	for want, forms := range map[string][][]string{
		"put put delete-range": {
			{in.dir, "--key", menuKey}, {in.dir, "--prefix", "/registry/configmaps/s"}, {"--prefix", "/registry/configmaps/s", in.dir},
			{in.dir, "--prefix=/registry/configmaps/s"}, {in.dir, "--key", "/registry/configmaps/s", "--prefix"},
		},
		"put lease-revoke":        {{in.dir, "--key", "/config/lock"}},
		"lease-revoke":            {{in.dir, "--key", "/config/lock", "--entry-type=lease-revoke"}},
		"conf-change lease-grant": {{in.dir, "--entry-type", "conf-change,lease-grant"}, {in.dir, "--entry-type", "ConfigChange,IRRLeaseGrant"}},
	} {
		for _, args := range forms {
			if got := typesOf(args...); got != want {
				t.Errorf("%q lists %q, want %q", args, got, want)
			}
		}
	}
	execute(t, "wal", "dump", in.dir, "--effects").exits(exitDone).says(
		"put /config/motd (12 B) => revision 2", "[user intern] => REJECTED: auth: permission denied",
		"=> else, revision "+decimal(in.deleted-3), "delete prefix /registry/configmaps/shop/ [user root] => revision "+decimal(in.deleted))

	torn := fixtures.Copy(t, in.dir)
	fixtures.EntryWith(t, torn, "").Middle(1).Cut(t)
	execute(t, "wal", "dump", torn).exits(exitDone).says("torn-tail", "a write that never finished")
}

func (in incident) testWALStats(t *testing.T) {
	var entries, bytes, puts int64
	for _, r := range fixtures.LogRecords(t, in.dir) {
		if r.Type == wal.EntryRecord {
			entries, bytes = entries+1, bytes+r.Size
		}
		if r.Type == wal.EntryRecord && r.Kind == wal.Put {
			puts++
		}
	}
	stats := decodeJSON[waldump.Stats](execute(t, "wal", "stats", in.dir, "-w", "json").exits(exitDone))
	if stats.Entries != entries || stats.Bytes != bytes || stats.Types[0].Entries != puts || stats.Prefixes[0].Name != "/registry/secrets/" {
		t.Errorf("%+v; the log has %d entries in %d bytes, and %d puts", stats, entries, bytes, puts)
	}
	if stats.LeaderChanges != 1 || stats.Terms[len(stats.Terms)-1].Vote != in.server.ID() { // it was restarted once
		t.Errorf("%d leader changes in %+v", stats.LeaderChanges, stats.Terms)
	}
}

func (in incident) testSnap(t *testing.T) {
	dir := fixtures.Copy(t, in.dir)
	list := func(code int) []snapdump.File {
		return decodeJSON[struct{ Snapshots []snapdump.File }](execute(t, "snap", "list", dir, "-w", "json").exits(code)).Snapshots
	}
	paths, files := fixtures.Snaps(dir), list(exitDone)
	newest := len(paths) - 1
	if len(files) != len(paths) || newest < 1 || files[newest].Status != snapdump.Current || files[0].Status != snapdump.Sound {
		t.Fatalf("%+v for %q", files, paths)
	}
	execute(t, "snap", "dump", paths[newest]).exits(exitDone).
		says(fmt.Sprint("index ", files[newest].Index), "Voters "+in.server.ID().String(), in.server.PeerURL, "/1/old-key (9 B)")

	fixtures.Whole(t, paths[newest]).Middle(4).Garble(t)
	if files = list(exitFound); files[newest].Status != snapdump.Damaged || files[newest-1].Status != snapdump.Current {
		t.Errorf("%+v", files)
	}
	execute(t, "snap", "dump", dir).exits(exitFound).says(fmt.Sprint("index ", files[newest-1].Index), "the checksum does not match")
	execute(t, "snap", "dump", dir, "--index", numberOrDash(files[0].Index)).exits(exitDone)
	fixtures.Remove(t, paths[newest])
	if files = list(exitFound); files[newest].Status != snapdump.Missing {
		t.Errorf("%+v", files)
	}
}
