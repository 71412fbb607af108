package main

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

func decodeLines[T any](o outcome) (values []T) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			o.t.Fatalf("%q: %v in %s", o.args, err, line)
		}
		values = append(values, value)
	}
	return values
}

func (o outcome) prints(want string) {
	o.t.Helper()
	if o.exits(exitDone); o.stdout != want {
		o.t.Errorf("%q prints\n%.600q, want\n%.600q", o.args, o.stdout, want)
	}
}

func TestGetPrintsWhatEtcdServes(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s := fixtures.Start(t, v)
		work := fixtures.NewWorkload(uint64(v))
		work.Run(s, 60)
		type question struct {
			args []string
			want string
		}
		var questions []question
		ask := func(op clientv3.Op, args ...string) {
			reply, err := json.Marshal(s.Do(op).Get()) // as etcdctl does
			fixtures.Check(t, err)
			questions = append(questions, question{args, string(reply) + "\n"})
		}
		var compacted int64
		s.Lag(func() {
			work.Run(s, 60)
			compacted = s.Put("/a/0", "compacted here")
			s.Compact(compacted)
			s.Delete("/b/", clientv3.WithPrefix())
			s.Put("/a/0", "\x00\xff")
			s.Put("/b/1", "again", clientv3.WithLease(s.Grant()))
			for revision := compacted; revision <= compacted+2; revision++ {
				ask(clientv3.OpGet("", clientv3.WithPrefix(), clientv3.WithRev(revision)), "", "--prefix", "--rev", decimal(revision))
			}
			ask(clientv3.OpGet("/b/1"), "/b/1")
			ask(clientv3.OpGet("absent"), "absent")
			ask(clientv3.OpGet("/b", clientv3.WithFromKey()), "/b", "--from-key")
			ask(clientv3.OpGet("/", clientv3.WithPrefix(), clientv3.WithCountOnly()), "/", "--prefix", "--count-only")
			ask(clientv3.OpGet("/", clientv3.WithPrefix(), clientv3.WithLimit(1)), "/", "--prefix", "--limit=1")
			ask(clientv3.OpGet("/a/0", clientv3.WithKeysOnly()), "/a/0", "--keys-only")
		})
		for _, q := range questions {
			execute(t, append([]string{"get", "-w", "json", s.Dir}, q.args...)...).prints(q.want)
		}
		execute(t, "get", s.Dir, "last", "--rev", decimal(compacted-1)).exits(exitFailed).says("has been compacted: the oldest is " + decimal(compacted))
		execute(t, "get", s.Dir, "last", "--rev", strconv.Itoa(1<<30)).exits(exitFailed).says("future revision")
	})
}

func TestQueriesRefuseWrongArguments(t *testing.T) {
	t.Parallel()
	dir := packedDir()
	for _, c := range []struct{ args, message string }{
		{"get DIR", "name both a SOURCE and a KEY"},
		{"get DIR k --rev -1", "cannot be negative"},
		{"get DIR k --keys-only --print-value-only", "keys-only"},
		{"history some-key", "no SOURCE was named"},
		{"undelete DIR k --user root:x", "needs --endpoints"},
		{"undelete DIR k --endpoints=", "empty URL"},
		{"undelete DIR k --at-least sure", "possible, likely or certain"},
		{"du DIR --by size", "--by must be"},
		{"diff DIR", "two or more sources"},
		{"wal DIR", "expected dump or stats"},
		{"wal dump DIR --entry-type write", "is no entry type"},
		{"wal dump DIR --start-index 5 --end-index 4", "above --end-index"},
		{"wal dump DIR --prefix", "needs a prefix"},
		{"snap dump DIR --index 987654", "no .snap file at index 987654"},
	} {
		args := strings.Fields(c.args)
		for i := range args {
			args[i] = strings.Replace(args[i], "DIR", dir, 1)
		}
		execute(t, args...).exits(exitFailed).says(c.message)
	}
	execute(t, "get", dir, "").exits(exitFailed).says("add --prefix")
}
