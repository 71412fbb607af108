package main

import (
	"encoding/json"
	"fmt"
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
		var removed string
		s.Lag(func() {
			work.Run(s, 60)
			removed = fmt.Sprintf("%d\n", s.Do(clientv3.OpGet("", clientv3.WithPrefix())).Get().Count)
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
			descend := clientv3.WithSort(clientv3.SortByKey, clientv3.SortDescend)
			ask(clientv3.OpGet("/a/0", clientv3.WithRange("/b/1")), "/a/0", "--range-end", "/b/1")
			ask(clientv3.OpGet("/b/1", clientv3.WithRange("/a")), "/b/1", "--range-end", "/a")
			ask(clientv3.OpGet("/", clientv3.WithPrefix(), descend), "/", "--prefix", "--order=DESCEND")
			ask(clientv3.OpGet("/", clientv3.WithPrefix(), descend, clientv3.WithLimit(2)), "/", "--prefix", "--order=descend", "--limit=2")
			ask(clientv3.OpGet("/a/0", clientv3.WithKeysOnly()), "/a/0", "--keys-only")
		})
		for _, q := range questions {
			execute(t, append([]string{"get", "-w", "json", s.Dir}, q.args...)...).prints(q.want)
		}
		execute(t, "get", s.Dir, "", "--prefix", "--count-only", "--rev", decimal(compacted-1)).prints(removed)
		backup := s.Start().Backup()
		execute(t, "get", backup, "last", "--rev", decimal(compacted-1)).exits(exitFailed).says("has been compacted: the oldest is " + decimal(compacted))
		execute(t, "get", backup, "last", "--rev", strconv.Itoa(1<<30)).exits(exitFailed).says("future revision")
	})
}

func TestQueriesRefuseWrongArguments(t *testing.T) {
	t.Parallel()
	dir := packedDir()
	for _, c := range []struct{ args, message string }{
		{"get DIR", "name both a SOURCE and a KEY"},
		{"get DIR k --rev -1", "cannot be negative"},
		{"get DIR k --keys-only --print-value-only", "keys-only"},
		{"get DIR /absent/a /absent/z", "give the end as --range-end"},
		{"get DIR k --order up", "ASCEND or DESCEND"},
		{"get DIR k --prefix --range-end z", "range-end"},
		{"get DIR --namespace=", "--namespace is empty"},
		{"get DIR k --to-time soon", "expected RFC 3339"},
		{"get DIR k --to-time 5m", "the data has no clock"},
		{"get DIR k --encryption-config DIR", "not YAML or JSON"},
		{"history DIR k --from-time 5m", "the data has no clock"},
		{"history DIR k --from-time 5m --to-time 10m", "is after --to-time"},
		{"wal dump DIR --to-time 5m", "the data has no clock"},
		{"diff DIR --changes", "two sources"},
		{"diff DIR --from-revision 0", "1 or more"},
		{"diff DIR --from-revision 987654", "future revision"},
		{"diff DIR DIR -n shop", "need --from-time"},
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
