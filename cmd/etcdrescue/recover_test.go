package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

func TestRecoverSaysItAllOnOneScreen(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "new")
	execute(t, "recover", packedDir(), "--out", out, "--dry-run").exits(exitDone).says("Nothing was written")
	expectEmpty(t, filepath.Dir(out))
	o := execute(t, "recover", packedDir(), "--out", out).exits(exitDone).says(
		"do not recover", "Removes b (", "Keeps revision 10", "put /last-write", "etcd --name a --data-dir "+out, "member add b --learner",
	).omits("acknowledged, and only in the WAL")
	if lines := strings.Count(o.stdout, "\n"); lines > 30 {
		t.Errorf("%d lines:\n%s", lines, o.stdout)
	}
}

func TestRecoverRefusesWrongUsageBeforeAnyWork(t *testing.T) {
	t.Parallel()
	dir := unpacked(t)
	fixtures.Guard(t, dir)
	for says, args := range map[string][]string{
		"either --out DIR or --in-place": {"--in-place", "--out", "x"},
		"or --dry-run":                   {},
		"add --yes":                      {"--in-place"},
		"inside the source":              {"--out", filepath.Join(dir, "new")},
		"go together":                    {"--dry-run", "--bump-revision", "5"},
		"count from 1":                   {"--dry-run", "--to-revision", "0"},
		"takes URLs":                     {"--dry-run", "--initial-advertise-peer-urls", "10.0.0.1"},
		"expected table or json":         {"--dry-run", "-w", "yaml"},
	} {
		execute(t, append([]string{"recover", dir}, args...)...).exits(exitFailed).says(says)
	}
	execute(t, "undo", dir, "--yes").exits(exitFailed).says("nothing to undo")
}

func TestLossIsRefusedAndListed(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V36)
	s.Lag(func() {
		for _, key := range []string{"before", "hole", "after"} {
			s.Put(key, key+"-value")
		}
	})
	fixtures.EntryWith(t, s.Dir, "hole-value").Zero(t)
	out := filepath.Join(t.TempDir(), "new")
	execute(t, "recover", s.Dir, "--out", out).exits(exitLoss).says("LOSS entry", "put after (11 B)", "--accept-loss").omits("after-value")
	for _, command := range []string{"recover", "export"} {
		refusal := decodeJSON[preview](execute(t, command, s.Dir, "--out", out, "-w", "json").exits(exitLoss))
		if !refusal.Refused || len(refusal.Losses) != 1 || refusal.Losses[0].Keys[0] != "after" {
			t.Errorf("%s: %+v", command, refusal)
		}
	}
	expectEmpty(t, filepath.Dir(out))
	record := decodeJSON[etcdrecover.Record](execute(t, "recover", s.Dir, "--out", out, "--accept-loss", "-w", "json").exits(exitDone))
	s.Dir = out
	if keys, revision := s.Start().Keys(0); revision != record.Plan.Revision || len(keys) != 1 {
		t.Errorf("etcd serves %q at revision %d; the plan said %d", keys, revision, record.Plan.Revision)
	}
}

func TestInPlaceAndUndo(t *testing.T) {
	t.Parallel()
	dir := unpacked(t)
	before := fixtures.Fingerprint(t, filepath.Join(dir, "member"))
	execute(t, "recover", dir+"/", "--in-place", "--yes").exits(exitDone).says("kept there as member.before-1", "etcdrescue undo "+dir)
	execute(t, "members", dir).exits(exitDone).omits(" b ")
	execute(t, "undo", dir).exits(exitFailed).says("add --yes")
	execute(t, "undo", dir, "--yes").exits(exitDone).says("member.undone-1")
	if _, err := os.Stat(filepath.Join(dir, "member.undone-1", "wal")); err != nil || fixtures.Fingerprint(t, filepath.Join(dir, "member")) != before {
		t.Errorf("the original is not back, or the recovered member is gone (%v)", err)
	}
}
