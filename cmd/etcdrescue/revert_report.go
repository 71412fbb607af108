package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	livecluster "github.com/etcdrescue/etcdrescue/internal/output/cluster"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// actions are the columns of a report, each with the outcomes before and after its write.
var actions = []struct {
	heading string
	planned cascade.Outcome
}{
	{"PUT BACK", cascade.Absent}, {"UNMARK", cascade.Marked}, {"REPLACE", cascade.Displaced},
	{"CHANGE BACK", cascade.Altered}, {"DELETE", cascade.Surplus},
}

// revertHeadings are those of the exceptions that have another cure in a revert.
var revertHeadings = map[cascade.Outcome]string{
	cascade.Remade:        "Made again, and left as they are, because the old claims have lost their volumes",
	cascade.NamespaceGone: "Left out, because their namespace was deleted outside the selection. Begin the window earlier, or revert that deletion first",
	cascade.CRDGone:       "Left out, because their CRD was deleted outside the selection. Begin the window earlier, or revert that deletion first",
	cascade.Uncertain:     "Left as they are, because only an older value is on disk. Name a later backup from before the accident as a SOURCE too",
	cascade.DeletedSince:  "In conflict, because they came back once and were deleted again. --overwrite takes them too",
}

func (a *app) printReport(ctx context.Context, r *revert.Report, work livecluster.Restoration, f *revertFlags) error {
	if f.showsFields || f.showsSecrets {
		if err := r.Compare(func(key string) ([]byte, error) { return work.Value(ctx, key) }, f.showsSecrets); err != nil {
			return err
		}
	}
	if a.format.isJSON {
		return cmp.Or(writeJSON(a.out, r), a.out.Flush())
	}
	a.out.fieldsOf(r)
	if err := a.out.revertTable(r); err != nil {
		return err
	}
	const most = 5
	for _, action := range actions[1:] { // these replace what is there, so they are named
		names := r.Names(func(o revert.Reverted) bool {
			return o.Outcome == action.planned || o.Outcome == action.planned.Written()
		})
		a.out.objectList(action.heading[:1]+strings.ToLower(action.heading[1:]), names, most)
	}
	for _, exception := range exceptions {
		var lines []string
		for _, o := range r.Objects {
			if o.Outcome == exception.outcome {
				lines = append(lines, withReason(o.Name.String(), text.Escape(o.Reason)))
			}
		}
		a.out.objectList(cmp.Or(revertHeadings[exception.outcome], exception.heading), lines, 2*most)
	}
	a.out.line("")
	return a.out.Flush()
}

// revertTable counts by resource. It has only the columns that count any, and sums up the rarest resources.
func (p *printer) revertTable(r *revert.Report) error {
	const mostRows, asBefore, leftOut = 12, "AS BEFORE", "LEFT OUT"
	var headings []string
	columnOf := map[cascade.Outcome]string{cascade.Exists: asBefore}
	for _, action := range actions {
		headings = append(headings, action.heading)
		columnOf[action.planned], columnOf[action.planned.Written()] = action.heading, action.heading
	}
	columnOf[cascade.LeftToController] = "UP TO CONTROLLERS"
	headings = append(headings, asBefore, columnOf[cascade.LeftToController], leftOut)

	totals := map[string]int{}
	for _, o := range r.Objects {
		totals[o.Resource]++
	}
	resources := slices.SortedFunc(maps.Keys(totals), func(a, b string) int { return cmp.Or(cmp.Compare(totals[b], totals[a]), cmp.Compare(a, b)) })
	if len(resources) > mostRows {
		resources = append(resources[:mostRows-1], fmt.Sprintf("%d others", len(resources)-mostRows+1))
	}
	counts, isUsed := map[[2]string]int64{}, map[string]bool{}
	for _, o := range r.Objects {
		row, column := o.Resource, cmp.Or(columnOf[o.Outcome], leftOut)
		if !slices.Contains(resources, row) {
			row = resources[mostRows-1]
		}
		counts[[2]string{row, column}]++
		isUsed[column] = true
	}
	headings = slices.DeleteFunc(headings, func(heading string) bool { return !isUsed[heading] })
	var rows [][]string
	for _, resource := range resources {
		row := []string{text.Escape(resource)}
		for _, heading := range headings {
			row = append(row, numberOrDash(counts[[2]string{resource, heading}]))
		}
		rows = append(rows, row)
	}
	return p.table(append([]string{"RESOURCE"}, headings...), rows)
}

func (p *printer) fieldsOf(r *revert.Report) {
	for _, o := range r.Objects {
		if len(o.Fields) == 0 {
			continue
		}
		p.line("%s (was %s; %s)", o.Name, o.Change, o.Outcome)
		for _, field := range o.Fields {
			p.command(2, describeField(field))
		}
		p.line("")
	}
}

// explainReport warns of what no revert can repair. It returns errFound unless all is back.
func (a *app) explainReport(r *revert.Report, gaps []string) error {
	a.warnOfVolumes(r.Volumes)
	if skipped := r.Names(func(o revert.Reverted) bool { return len(o.Finalizers) > 0 }); len(skipped) > 0 {
		a.say(fmt.Sprintf("Warning: a revert runs no finalizers. So what a controller made outside the cluster for %s stays, such as a load balancer: %s.",
			text.Count(len(skipped), "deleted or replaced object"), text.List(skipped, 3)))
	}
	gaps = append(unreadableGaps(r.Count), gaps...)
	if count := r.Count(cascade.NoValue); count > 0 {
		gaps = append(gaps, fmt.Sprintf("no value from before the accident is left of %s. Name a backup from before it as a SOURCE too", text.Count(count, "object")))
	}
	if left := r.Names(func(o revert.Reverted) bool { return !o.Outcome.IsSettled() && o.Outcome != cascade.NoValue }); len(left) > 0 {
		gaps = append(gaps, fmt.Sprintf("%s cannot be reverted as things are; the list says why", text.Count(len(left), "object")))
	}
	if len(r.Volumes) > 0 {
		gaps = append(gaps, "the data of "+text.Count(len(r.Volumes), "volume")+" may not be back")
	}
	return a.incomplete(gaps...)
}

// sourceGaps says what the sources cannot show, and which would.
func sourceGaps(r *revert.Reversal) (gaps []string) {
	if r.IsBeyondReach {
		gaps = append(gaps, "the window begins before the sources show every change, which is "+reachWords(r.Reach)+
			". Name a backup from before the accident and a copy of a data dir whose WAL reaches back to it, or begin the window later")
	}
	if r.HidesKeys {
		gaps = append(gaps, "a range of keys was deleted, and those that are older than the WAL cannot be named. Name a backup from before the accident as a SOURCE too")
	}
	var doubtful []string
	for _, o := range r.Set.Objects {
		if k := r.Key(o.Key); o.Excluded == "" && k.Certainty == revert.Possible && !o.IsControllersOwn() {
			doubtful = append(doubtful, k.Name.String())
		}
	}
	if len(doubtful) > 0 {
		gaps = append(gaps, fmt.Sprintf("the value of %s may not be the last before the accident: %s. Name a later backup from before it as a SOURCE too",
			text.Count(len(doubtful), "object"), text.List(doubtful, 3)))
	}
	return gaps
}

func (a *app) remindOfGitOps(managers []string) {
	tools := map[string]bool{}
	for _, manager := range managers {
		if tool := intent.GitOpsTool(manager); tool != "" {
			tools[tool] = true
		}
	}
	for _, tool := range slices.Sorted(maps.Keys(tools)) {
		a.say("Warning: " + tool + " manages some of these objects. Pause it before you write, and correct its repository. Otherwise it makes the same changes again.")
	}
}
