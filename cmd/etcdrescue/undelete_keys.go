package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	livecluster "github.com/etcdrescue/etcdrescue/internal/output/cluster"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) undeleteKeys(c *cobra.Command, args []string, f *undeleteFlags) error {
	if len(args) == 0 {
		return usageError(c, "name a KEY, or give --namespace or --crd")
	}
	if f.search.Prefix != "" {
		return usageError(c, "--etcd-prefix is for --namespace and --crd. A KEY starts with its prefix")
	}
	sources, span, err := f.split(c, args)
	if err != nil {
		return err
	}
	ctx, live := c.Context(), revert.NewLive(span)
	search := revert.KeySearch{Search: f.search, Span: span, WantsEntries: a.format.isJSON && !f.decodes, WantsTimes: !f.decodes}
	return a.readKeys(ctx, sources, live, func(view *session.View) error {
		found, err := revert.Find(ctx, view, live, search)
		if err != nil {
			return err
		}
		if err := a.tryBetterBackup(f, found.BetterTarget); err != nil {
			return err
		}
		for _, moment := range found.Moments {
			a.note(moment.String())
		}
		err = cmp.Or(a.showFound(ctx, found, f), a.out.Flush())
		if err != nil && !errors.Is(err, errFound) {
			return err
		}
		return errors.Join(err, a.explainGaps(found))
	})
}

func (a *app) showFound(ctx context.Context, found *revert.Found, f *undeleteFlags) error {
	switch {
	case len(found.Keys)+len(found.Valueless)+found.Live+found.Unplaced == 0 && !f.isPrefix && !f.isStart:
		return a.conclude("No value of a deleted key was found. KEY is one whole key here; add --prefix for all keys that start with it.")
	case len(found.Keys) == 0:
		return a.conclude(fmt.Sprintf(`No value of a deleted key was found. Not deleted: %s. For one that was overwritten, use "etcdrescue revert".`, text.Count(found.Live, "key")))
	case f.writes():
		return a.putKeysBack(ctx, found, f)
	case f.decodes:
		return a.printManifests(ctx, found.Values, found.Names(), nil, f)
	case a.format.isJSON:
		lines := a.out.jsonLines()
		for _, k := range found.Keys {
			value, err := found.Value(ctx, string(k.Name))
			if err == nil {
				err = lines.Encode(undeletedJSON{Key: k, Bytes: []byte(k.Name), Value: value})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	table := newUndeletedTable(a.out, found.Keys)
	for _, k := range found.Keys {
		table.print(k, "")
	}
	return a.conclude("Nothing was changed. Add -w json or --decode for the values, or --endpoints to put them back.")
}

// explainGaps says what the list lacks. It returns errFound if values are missing.
func (a *app) explainGaps(found *revert.Found) error {
	for _, k := range found.Keys {
		if root, isRoot := found.Reader().RootOf([]byte(k.Name)); isRoot {
			a.note(fmt.Sprintf("to undo the deletion of the %s %s exactly, give %s and no KEY", rootNoun(root), text.Escape(root.Name), text.Command("--"+string(root.Kind), root.Name)))
			break
		}
	}
	if len(found.Remade) > 0 {
		a.say(fmt.Sprintf(`Deleted and made again, and so left as they are now: %s: %s. "etcdrescue history" shows their old values.`,
			text.Count(len(found.Remade), "key"), text.List(keyTexts(found.Remade), 5)))
	}
	if found.Unplaced > 0 {
		a.say(fmt.Sprintf("Left out: %s of unknown revision or index, which may lie within the bounds. Add --include-unknown to take them too.", text.Count(found.Unplaced, "deletion")))
	}
	if entries := found.RangeDeletions; len(entries) > 0 {
		a.note(fmt.Sprintf("the log has %s of a range from before the compaction, the last in entry %d. A key that is older than the log is listed only if a backup or a freed page names it",
			text.Count(len(entries), "deletion"), entries[len(entries)-1]))
	}
	var lacking error
	if len(found.Valueless) > 0 {
		names := keyTexts(found.Valueless)
		a.say(fmt.Sprintf("No value is left of %s: %s. %s.", text.Count(len(names), "deleted key"), text.List(names, 5), nameABackup))
		lacking = errFound
	}
	return errors.Join(lacking, a.incomplete(found.Missing()...))
}

func keyTexts(names []keys.Name) (texts []string) {
	for _, name := range names {
		texts = append(texts, name.String())
	}
	return texts
}

// undeletedJSON has the key and value in base64, as etcd's own JSON has.
type undeletedJSON struct {
	Bytes []byte `json:"key"`
	*revert.Key
	Value []byte `json:"value,omitempty"`
	// Put says whether the key was absent, and so was written.
	Put     *bool           `json:"put,omitempty"`
	Outcome cascade.Outcome `json:"outcome,omitempty"`
	Reason  string          `json:"reason,omitempty"`
}

// undeletedTable prints its header before the first key.
type undeletedTable struct {
	*printer
	// timeWidth is zero if no deletion has a time. The column is then left out.
	timeWidth int
	started   bool
}

func newUndeletedTable(p *printer, found []*revert.Key) *undeletedTable {
	t := &undeletedTable{printer: p}
	for _, k := range found {
		t.timeWidth = max(t.timeWidth, len(deletionTime(k)))
	}
	return t
}

// deletionTime is empty unless the time is known to the minute.
func deletionTime(k *revert.Key) string {
	span := k.DeletedTime
	if span.NotBefore.IsZero() || span.NotAfter.Sub(span.NotBefore) > time.Minute {
		return ""
	}
	return "~" + clock.Format(span.NotBefore)
}

func (t *undeletedTable) row(size, when, revision, index, origin, certainty, key string) {
	if t.timeWidth > 0 {
		size = fmt.Sprintf("%8s  %-*s", size, t.timeWidth, when)
	}
	t.line("%8s  %11s  %9s  %-10s  %-9s  %s", size, revision, index, origin, certainty, key)
}

func (t *undeletedTable) print(k *revert.Key, outcome string) {
	if !t.started {
		t.row("SIZE", "DELETED AT", "IN REVISION", "AT INDEX", "FROM", "CERTAINTY", "KEY")
		t.started = true
	}
	name := k.Name.String()
	if k.Lease != 0 {
		name += " (had a lease)"
	}
	if k.IsRevived {
		name += " (deletion mark removed)"
	}
	if k.IsOutdated {
		name += " (changed later)"
	}
	t.row(text.Size(int64(k.Size)), cmp.Or(deletionTime(k), "-"), numberOrDash(k.DeletedAt), numberOrDash(k.DeletedIndex), string(k.Origin), string(k.Certainty), name+outcome)
}

// outcomeWords follow a key's name.
var outcomeWords = map[cascade.Outcome]string{
	cascade.Put:              "put",
	cascade.Exists:           "exists, left alone",
	cascade.Remade:           "exists, left alone",
	cascade.Dying:            "still being deleted, left alone",
	cascade.OwnerGone:        "left out, because its owner is gone or was made again",
	cascade.NamespaceGone:    "left out, because its namespace is gone or Terminating",
	cascade.CRDGone:          "left out, because its CRD is gone or Terminating",
	cascade.AddressTaken:     "left out, because another Service has its cluster IP",
	cascade.PortTaken:        "left out, because another Service has its node port",
	cascade.LeftToController: "put back, and rightly removed by its controller",
	cascade.ClaimGone:        "left out, because without its claim Kubernetes would erase its disk; bring back the claim first, or use --decode",
	cascade.HadLease:         "left out, because it would never expire; add --include-leased to take it",
	cascade.Refused:          "refused by etcd",
	cascade.DeletedAgain:     "put back, and deleted again by a controller",
}

func (a *app) putKeysBack(ctx context.Context, found *revert.Found, f *undeleteFlags) error {
	set, err := found.Set(ctx, f.takesLeased || !f.isPrefix && !f.isStart)
	if err != nil {
		return err
	}
	result, err := restore(ctx, &f.target, livecluster.Restoration{Set: set, Value: found.Value, APIServer: f.encryption.apiServer(set.Reader.Prefixes)})
	if result == nil {
		return err
	}
	counts, table := map[cascade.Outcome]int{}, newUndeletedTable(a.out, found.Keys)
	for _, o := range set.Objects {
		outcome, k := result.Outcomes[o], found.Key(o.Key)
		if outcome == "" || outcome == cascade.Absent { // an error came first
			continue
		}
		counts[outcome]++
		words, reason := outcomeWords[outcome], ""
		if outcome.IsUnreadable() {
			words, reason = "left out", o.Reason
		}
		if a.format.isJSON { // a failure to print shows at the end
			_ = a.out.jsonLines().Encode(undeletedJSON{Key: k, Bytes: []byte(k.Name), Put: new(outcome == cascade.Put), Outcome: outcome, Reason: reason})
		} else {
			table.print(k, ": "+withReason(words, reason))
		}
	}
	existed := counts[cascade.Exists] + counts[cascade.Remade] + counts[cascade.Dying] + len(found.Remade)
	summary := fmt.Sprintf("Put back %d of %s; %d existed already.", counts[cascade.Put], text.Count(len(found.Keys)+len(found.Remade), "key"), existed)
	if err := cmp.Or(err, refusalsOf(result)); err != nil {
		_ = a.conclude(summary + " It is safe to run this again.") // err is the one to report
		return err
	}
	if err := a.conclude(summary); err != nil {
		return err
	}
	gaps := unreadableGaps(func(outcome cascade.Outcome) int { return counts[outcome] })
	if homeless := counts[cascade.NamespaceGone] + counts[cascade.CRDGone]; homeless > 0 {
		gaps = append(gaps, "the namespace or the CRD of "+text.Count(homeless, "key")+` is gone. "etcdrescue revert" takes those along`)
	}
	if taken := counts[cascade.AddressTaken] + counts[cascade.PortTaken]; taken > 0 {
		gaps = append(gaps, "another Service has the cluster IP or the node port of "+text.Count(taken, "Service"))
	}
	if counts[cascade.DeletedAgain] > 0 {
		gaps = append(gaps, "a controller has deleted "+text.Count(counts[cascade.DeletedAgain], "key")+" again")
	}
	return a.incomplete(gaps...)
}
