package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/distro"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func printedRecord(t *testing.T, record *etcdrecover.Record) outcome {
	var stdout strings.Builder
	a := newApp(nil, &stdout, nil)
	if err := a.showRecord(record, true); err != nil || a.out.Flush() != nil {
		t.Fatal(err)
	}
	return outcome{t: t, stdout: stdout.String()}
}

// disaster returns a plan with up to so many of everything that a plan can have many of.
func disaster(random *rand.Rand, most int) *etcdrecover.Plan {
	words := func() string { return strings.Repeat("several words ", 1+random.IntN(most)) }
	some := func() (texts []string) {
		for range random.IntN(most) {
			texts = append(texts, words())
		}
		return texts
	}
	plan := &etcdrecover.Plan{Advice: session.QuorumAdvice, Revision: 4711, Cut: &etcdrecover.Cut{DroppedWrites: 3}, Warnings: some()}
	plan.Base.Why = some()
	count := etcdrecover.KeyCount{Keys: 178}
	for i := range 1 + random.IntN(most) {
		member := cluster.Member{ID: cluster.ID(i + 1), Name: fmt.Sprint("node-", i), PeerURLs: []string{fmt.Sprintf("https://10.0.0.%d:2380", i)}}
		entry := etcdrecover.Entry{Request: words()}
		plan.Member, plan.Removed = member, append(plan.Removed, member)
		plan.Sources = append(plan.Sources, etcdrecover.Source{Name: "/var/backups/etcd/" + member.Name})
		plan.ClearedAlarms = append(plan.ClearedAlarms, db.Alarm{Member: member.ID, Type: "NOSPACE"})
		plan.Tail.Uncommitted = append(plan.Tail.Uncommitted, entry)
		plan.Losses = append(plan.Losses, etcdrecover.Loss{
			Code: string(loss.Codes[i%len(loss.Codes)]), Message: words(), FirstRevision: 5,
			Keys: some(), DoubtfulKeys: some(), Neighbours: some(), LeftOut: plan.Tail.Uncommitted,
		})
		count.ByResource = append(count.ByResource, etcdrecover.ResourceCount{Resource: "customresourcedefinitions", Keys: i})
	}
	plan.LossSummary = etcdrecover.LossSummary{Lost: count, Doubtful: count, Unknown: some()}
	return plan
}

func TestAPlanFitsItsLinesHoweverBadTheDamage(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 100 {
		plan := disaster(random, 1+round)
		plan.Distribution = string(distro.All[round%len(distro.All)])
		if round%3 == 0 {
			plan.Members = plan.Removed
		}
		record := &etcdrecover.Record{Output: "/var/lib/etcd", Plan: plan, NextSteps: plan.NextSteps("/var/lib/etcd", round%7 < 3)}
		o := printedRecord(t, record).says("Keeps revision 4711", "Drops 3 later writes", "Lost 178 keys", "Doubtful 178 keys", "Wrote /var/lib/etcd")
		if lines := strings.Count(o.stdout, "\n"); lines > mostReportLines {
			t.Fatalf("%d lines:\n%s", lines, o.stdout)
		}
	}
}

func TestAPlanOpensWithWhatMustBeDecided(t *testing.T) {
	t.Parallel()
	pods := etcdrecover.KeyCount{Keys: 3, ByResource: []etcdrecover.ResourceCount{{Resource: "pods", Keys: 2}}}
	plan := &etcdrecover.Plan{
		Revision: 250, Compacted: 200, Version: cluster.V35, Sources: []etcdrecover.Source{{Name: "data"}},
		LossSummary: etcdrecover.LossSummary{Lost: pods, Doubtful: etcdrecover.KeyCount{Keys: 1}, Unknown: []string{"the key of revision 90"}},
		Losses: []etcdrecover.Loss{
			{Code: "revisions-lost", Message: "revision 80 is lost", Keys: []string{"/registry/pods/a/b", "/registry/pods/a/c"}},
			{Code: "keys-doubtful", Message: "a record is only in a freed page", Keys: []string{"/old"}},
			{Code: "revisions-lost", Message: "revision 90 is lost", Keys: []string{"/d"}, Neighbours: []string{"/e", "/f"}},
		},
	}
	want := `Keeps     revision 250 with its history from 200; 0 leases
Lost      3 keys wrong or missing: 2 pods
Doubtful  1 key that may be wrong
Unknown   the key of revision 90
LOSS      revision 80 is lost (revisions-lost, the first of 2)
          wrong or missing: /registry/pods/a/b, /registry/pods/a/c, /d
          keys that lie beside it: /e, /f
LOSS      a record is only in a freed page (keys-doubtful)
          may be wrong: /old
Found     data (etcd 3.5)
`
	if got := printedRecord(t, &etcdrecover.Record{Plan: plan}).stdout; !strings.HasPrefix(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
