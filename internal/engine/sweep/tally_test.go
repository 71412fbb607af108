package sweep

import (
	"fmt"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
)

// counts has the number of outcomes of each grade.
type counts [oracle.Grades]int

func (c counts) total() (sum int) {
	for _, n := range c {
		sum += n
	}
	return sum
}

func (c counts) exact() int { return c[oracle.Exact] + c[oracle.ExactWithConsent] }

// tally adds up the trials of all scenes.
type tally struct {
	sync.Mutex
	byKind map[string]*counts
	// all and rated count plain recoveries, and cuts those that went back to a point.
	all, rated, cuts counts
	served           int
}

func (t *tally) add(tr *trial) {
	t.Lock()
	defer t.Unlock()
	if t.byKind == nil {
		t.byKind = map[string]*counts{}
	}
	if t.byKind[tr.kind.name] == nil {
		t.byKind[tr.kind.name] = &counts{}
	}
	first := tr.results[0]
	t.byKind[tr.kind.name][first.Grade]++
	t.all[first.Grade]++
	if tr.isRated {
		t.rated[first.Grade]++
	}
	if tr.isServed && first.outcome != nil && first.Grade < oracle.Undetectable {
		t.served++
	}
	for _, r := range tr.results[1:] {
		t.cuts[r.Grade]++
	}
}

func (t *tally) String() string {
	var cells, out strings.Builder
	cells.WriteString("kind of fault\ttrials")
	for grade := range oracle.Grades {
		fmt.Fprintf(&cells, "\t%v", grade)
	}
	row := func(name string, c *counts) {
		if c == nil {
			return
		}
		fmt.Fprintf(&cells, "\n%s\t%d", name, c.total())
		for _, n := range c {
			fmt.Fprintf(&cells, "\t%d", n)
		}
	}
	for _, kind := range kinds {
		row(kind.name, t.byKind[kind.name])
	}
	row("all", &t.all)
	row("of those, rated", &t.rated)
	row("also back to a point", &t.cuts)
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, cells.String()) // it writes to memory
	_ = table.Flush()
	fmt.Fprintf(&out, "Silent losses: %d in %d trials, and %d in %d that also went back to a point. Real etcd was started on %d.\n",
		t.all[oracle.SilentLoss], t.all.total(), t.cuts[oracle.SilentLoss], t.cuts.total(), t.served)
	fmt.Fprintf(&out, "Exact, where the WAL is whole and no compaction was running (rated): %s.\n", share(t.rated.exact(), t.rated.total()))
	fmt.Fprintf(&out, "Consent was asked for an exact result: %s of the rated, and %s of all.\n",
		share(t.rated[oracle.ExactWithConsent], t.rated.exact()), share(t.all[oracle.ExactWithConsent], t.all.exact()))
	return out.String()
}

func share(part, whole int) string {
	return fmt.Sprintf("%d of %d (%.2f%%)", part, whole, 100*float64(part)/float64(max(whole, 1)))
}
