package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/query/waldump"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// maxEvents bounds the table: a member that cannot keep a leader logs thousands of terms.
const maxEvents = 200

// memberChart is who was a member when, and the changes and elections in order.
type memberChart struct {
	Lanes   []lane
	Events  []event
	Omitted int
}

type event struct {
	Index, Term uint64
	What        string
	Rejected    bool
}

func (a axis) chartMembers(t *session.View, terms []waldump.Term) (c memberChart) {
	slices.SortStableFunc(terms, func(x, y waldump.Term) int { return cmp.Compare(x.Term, y.Term) })
	terms = slices.CompactFunc(terms, func(x, y waldump.Term) bool { return x.Term == y.Term })
	leaders := lane{Name: "Leaders"}
	for _, term := range terms {
		if term.Term == 1 || t.Log.TermAt(term.First) != term.Term { // the first term is the cluster's birth
			continue
		}
		what := "a leader's entries begin"
		if voted, _ := t.Members.LastSeen(term.Vote); term.Vote != 0 {
			what += "; this member voted for " + membership.Label(cluster.Member{ID: term.Vote, Name: voted.Name})
		}
		leaders.Marks = append(leaders.Marks, a.mark(term.First, term.Last, "log", fmt.Sprint("term ", term.Term), what))
		c.Events = append(c.Events, event{term.First, term.Term, what, false})
	}
	leaders.Note = text.Count(len(leaders.Marks), "term") + " in the log"
	if c.Lanes = a.memberLanes(t); len(leaders.Marks) > 0 {
		c.Lanes = append(c.Lanes, leaders)
	}
	for _, change := range t.MemberChanges() {
		c.Events = append(c.Events, event{change.Index, change.Term, change.Describe(), change.Outcome == session.Rejected})
	}
	slices.SortStableFunc(c.Events, func(x, y event) int { return cmp.Compare(x.Index, y.Index) })
	c.Omitted = max(0, len(c.Events)-maxEvents)
	c.Events = c.Events[c.Omitted:]
	return c
}

func (a axis) memberLanes(t *session.View) (lanes []lane) {
	earliest, known := t.Members.Earliest()
	if !known {
		return nil
	}
	starts := []uint64{max(earliest, a.First)}
	for _, change := range t.Members.Changes {
		if change.Index > starts[0] && change.Op != membership.Publish {
			starts = append(starts, change.Index)
		}
	}
	if t.Base != nil && t.Base.Index > starts[0] { // the db's own list may take over here
		starts = append(starts, t.Base.Index)
	}
	slices.Sort(starts)
	type stint struct {
		role        string
		first, last uint64
	}
	var order []cluster.ID
	stints := map[cluster.ID][]stint{}
	for i, first := range starts {
		last := max(a.Last, first)
		if i+1 < len(starts) {
			last = starts[i+1] - 1
		}
		point, _ := t.Members.At(first)
		for _, m := range point.Members {
			role, own := "voter", stints[m.ID]
			if m.IsLearner {
				role = "learner"
			}
			if len(own) == 0 {
				order = append(order, m.ID)
			}
			if n := len(own) - 1; n >= 0 && own[n].role == role {
				own[n].last = last
			} else {
				stints[m.ID] = append(own, stint{role, first, last})
			}
		}
	}
	for _, id := range order {
		m, _ := t.Members.LastSeen(id)
		l := lane{Name: cmp.Or(text.Escape(m.Name), "(not started)"), Note: id.String()}
		for _, s := range stints[id] {
			l.Marks = append(l.Marks, a.mark(s.first, s.last, s.role, s.role, s.role+" for "+text.Range("entry", s.first, s.last)))
		}
		lanes = append(lanes, l)
	}
	return lanes
}
