package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// row is one line of the table: a command of ours, its peer and its targets.
type row struct {
	// on is the dataset that the row is listed under.
	on         *dataset
	ours, peer *contender // peer is nil if only memory has a target
	// ratio and mebibytes are zero where there is no target.
	ratio     float64
	mebibytes int64
}

// name is what -only is matched with.
func (r row) name() string { return r.on.name + ": " + r.ours.name }

// commands makes the contenders that run on one dataset.
type commands struct {
	settings
	on *dataset
}

// ours reads the dataset. The name is how the table shows the command.
func (c commands) ours(name, command string, args ...string) *contender {
	return &contender{name: name, needs: c.on, command: slices.Concat([]string{c.program("etcdrescue")}, strings.Fields(command), []string{c.on.path(c.settings)}, args)}
}

func (c commands) recover(args ...string) *contender {
	return c.ours("recover --out", "recover", append([]string{"--out", c.out()}, args...)...)
}

func (c commands) etcdutl(command string, args ...string) *contender {
	db := copyOfDB(c.on)
	return &contender{name: "etcdutl " + command, needs: db, command: slices.Concat([]string{c.program("etcdutl")}, strings.Fields(command), []string{db.path(c.settings)}, args)}
}

func (c commands) restore() *contender {
	return c.etcdutl("snapshot restore", "--skip-hash-check", "--data-dir", c.out())
}

// allRows lists every row. Those of the large dirs are only run on request.
func allRows(s settings) []row {
	if s.large {
		return largeRows(s)
	}
	small := everydayRows(commands{s, smallKeys}, "/devices/00/000000001")
	const withTarget = 3 // recover, doctor and get
	for i := withTarget; i < len(small); i++ {
		small[i].ratio, small[i].mebibytes = 0, 0
	}
	return slices.Concat(everydayRows(commands{s, kubernetes}, pod), accidentRows(s), serveRows(s), salvageRows(s), small, heavyTailRows(s), carveRows(s))
}

const pod = "/registry/pods/namespace-00/object-000000"

func everydayRows(c commands, key string) []row {
	dir, db := c.on.path(c.settings), copyOfDB(c.on)
	rescue, hashKV := c.recover(), c.etcdutl("hashkv")
	cp := &contender{name: "cp and sync", needs: db, command: []string{"sh", "-c", `cp "$0" "$1" && sync "$1"`, db.path(c.settings), c.out()}}
	readAll := &contender{name: "wal.ReadAll", needs: c.on, command: []string{helper("readall"), filepath.Join(dir, "member", "wal")}}
	doctor := c.ours("doctor", "doctor")
	return []row{
		{c.on, rescue, c.restore(), 1.5, 128},
		{c.on, doctor, c.etcdutl("snapshot status"), 1.5, 128},
		{c.on, c.ours("get", "get", key), hashKV, 1, 128},
		{c.on, rescue, cp, 0, 128},
		{c.on, c.ours("members", "members"), readAll, 0.25, 64},
		{c.on, c.ours("inspect", "inspect"), readAll, 0.25, 64},
		{c.on, c.ours("wal dump", "wal dump"), readAll, 0.6, 64},
		{c.on, c.ours("du", "du"), hashKV, 1, 128},
		{c.on, c.ours("inspect --hash", "inspect", "--hash"), hashKV, 1, 128},
	}
}

func accidentRows(s settings) []row {
	c := commands{s, kubernetes}
	hashKV := c.etcdutl("hashkv")
	// The time is in a file that is written with the dir.
	lookup := c.ours("get --to-time", "get", pod).within(`exec "$@" --to-time "$(cat "$0")"`, kubernetes.path(s)+".time")
	return []row{
		{kubernetes, c.ours("undelete --namespace", "undelete", "--namespace", "namespace-07"), hashKV, 1, 256},
		{kubernetes, lookup, hashKV, 1, 256},
		{kubernetes, c.ours("revert", "revert"), hashKV, 2, 256},
		{kubernetes, c.ours("revert --from-time", "revert").within(`exec "$@" --from-time "$(cat "$0")"`, kubernetes.path(s)+".time"), hashKV, 2, 256},
		{compacted, commands{s, compacted}.ours("revert", "revert"), nil, 0, 256},
		{accident, revertOnACopy(commands{s, accident}), nil, 0, 256},
	}
}

// revertOnACopy writes to an etcd of its own. The time includes that server's start, and the
// pauses for controllers. The memory is the higher of the two programs'.
func revertOnACopy(c commands) *contender {
	const url, peerURL = "http://127.0.0.1:11379", "http://127.0.0.1:11380"
	server := shellquote.Join(c.program("etcd"), "--data-dir", c.out(), "--log-level=panic",
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peerURL)
	script := "cp -a " + shellquote.Join(c.on.path(c.settings), c.out()) + " || exit\n" + server + ` &
"$@" --from-revision "$(cat "$0")"; code=$?; kill $!; wait; exit $code`
	return c.ours("revert --endpoints", "revert", "--endpoints", url, "--command-timeout=60s", "--undo-file", filepath.Join(c.out(), "undo")).
		within(script, c.on.path(c.settings)+".revision")
}

// serveRows ask the same of serve, and of a real API server on a restored db.
func serveRows(s settings) []row {
	c, db := commands{s, kubernetes}, copyOfDB(kubernetes)
	ours := func(name, task string) *contender {
		return c.ours("serve: "+name, "serve", "--", helper("askapi"), task)
	}
	peer := func(task string) *contender {
		return &contender{name: "restore, etcd, kube-apiserver", needs: db, command: []string{helper("restoreapi"), s.bin, db.path(s), s.out(), helper("askapi"), task}}
	}
	list, peerList := ours("a namespace's pods", "list"), peer("list")
	list.timesItself, peerList.timesItself = true, true
	return []row{
		{kubernetes, ours("first answer", "first"), peer("first"), 0.33, 256},
		{kubernetes, list, peerList, 1, 256},
		{kubernetes, ours("all objects", "page"), nil, 0, 256},
	}
}

func salvageRows(s settings) []row {
	return []row{{topPageLost, commands{s, topPageLost}.recover("--accept-loss"), commands{s, kubernetes}.restore(), 2, 128}}
}

func heavyTailRows(s settings) []row {
	const mebibytes = 256
	c := commands{s, heavyTail}
	capped := c.recover().within(`ulimit -d "$0" && exec "$@"`, fmt.Sprint(mebibytes<<10))
	capped.name += ", under a cap"
	return []row{
		{heavyTail, c.recover(), nil, 0, mebibytes},
		{heavyTail, capped, nil, 0, mebibytes},
		{heavyTail, c.ours("export", "export", "--out", c.out()), nil, 0, mebibytes},
		{heavyTail, c.ours("get", "get", "/sessions/", "--prefix", "--keys-only"), nil, 0, mebibytes},
	}
}

func largeRows(s settings) []row {
	sound, damaged := commands{s, large}, commands{s, largeTopPageLost}
	return []row{
		{large, sound.ours("doctor", "doctor"), nil, 0, 256},
		{large, sound.recover(), nil, 0, 256},
		{large, sound.ours("du", "du"), nil, 0, 0},
		{largeTopPageLost, damaged.recover("--accept-loss"), nil, 0, 256},
	}
}
