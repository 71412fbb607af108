package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// errShown marks a refusal whose losses have been printed.
var errShown = errors.New("refused")

// preview is the JSON of a run that wrote nothing.
type preview struct {
	Format  int                `json:"format"`
	Refused bool               `json:"refused"`
	Losses  []etcdrecover.Loss `json:"losses"`
	Plan    *etcdrecover.Plan  `json:"plan,omitempty"`
}

func (a *app) showPreview(plan *etcdrecover.Plan, f recoverFlags) (err error) {
	refused := plan.Refusal() != nil
	if a.format.isJSON {
		err = writeJSON(a.out, preview{etcdrecover.RecordFormat, refused, plan.Losses, plan})
	} else {
		a.out.plan(plan)
	}
	switch {
	case refused:
		return errShown
	case err != nil:
	case f.inPlace:
		_, err = plan.DataDir()
	case f.out != "":
		err = plan.Check(f.out)
	}
	if err == nil && !a.format.isJSON {
		a.out.paragraph("\nThis was a dry run. Nothing was written.")
	}
	return err
}

func (a *app) showRecord(record *etcdrecover.Record, withPlan bool) error {
	if a.format.isJSON {
		return writeJSON(a.out, record)
	}
	if withPlan {
		a.out.plan(record.Plan)
	}
	wrote := text.Escape(record.Output)
	if record.Original != nil {
		wrote += "; the original is kept there as " + record.Original.Member
	}
	a.out.field("Wrote", wrote)
	a.out.line("")
	for i, step := range record.NextSteps {
		a.out.hanging(fmt.Sprintf("%d. ", i+1), step.Text)
		for _, command := range step.Commands {
			a.out.command(5, command)
		}
	}
	return nil
}

func (p *printer) plan(plan *etcdrecover.Plan) {
	if plan.Advice != "" {
		p.paragraph(plan.Advice + "\n")
	}
	var found []string
	for _, s := range plan.Sources {
		found = append(found, s.Name+unlessZero(s.LastIndex, ", up to entry %d")+unlessZero(s.LastTerm, " of term %d"))
	}
	found[0] += " (etcd " + plan.Version.String() + ")"
	p.field("Found", found...)
	p.field("Base", append([]string{describeBase(plan.Base)}, plan.Base.Why...)...)
	p.field("Tail", describeTail(plan.Tail)...)
	p.field("Keeps", describeKept(plan))
	if plan.Member.ID != 0 {
		p.field("Member", describeIdentity(plan))
	}
	if len(plan.Removed) > 0 {
		p.field("Removes", text.List(memberNames(plan.Removed), 9))
	}
	for _, alarm := range plan.ClearedAlarms {
		p.field("Clears", fmt.Sprintf("the %s alarm of member %s, after the tail", alarm.Type, alarm.Member))
	}
	for _, warning := range plan.Warnings {
		p.field("Warning", warning)
	}
	for _, loss := range plan.Losses {
		p.field("LOSS", describeLoss(loss)...)
	}
}

func describeBase(b etcdrecover.Base) string {
	how := map[string]string{
		"previous-commit": "the commit before the last of ", "refilled-db": "a mended copy of ",
		"carved-db": "what could be carved from ", "rewound-db": "the history in ",
	}[b.Kind]
	if b.Kind == "whole-log" {
		return "an empty db, since the log holds every write that the cluster ever made"
	}
	return fmt.Sprintf("%s%s, at entry %d and revision %d", how, b.Name, b.Index, b.Revision)
}

func describeTail(t etcdrecover.Tail) []string {
	if t.First > t.Last {
		return []string{"none: the base holds it all"}
	}
	applied := "which etcd applies at its first start"
	if t.AppliedOffline != "" {
		applied = "applied here, because " + t.AppliedOffline
	}
	lines := []string{text.Range("entry", t.First, t.Last) + " of the log, " + applied}
	if n := len(t.Uncommitted); n > 0 {
		lines = append(lines, "these entries are kept, though past the stored commit index:")
		lines = append(lines, describeEntries(t.Uncommitted, 3)...)
	}
	return lines
}

func describeEntries(entries []etcdrecover.Entry, most int) (lines []string) {
	for _, e := range entries[:min(len(entries), most)] {
		request := e.Request
		if _, writes, found := strings.Cut(request, " then "); found && strings.HasPrefix(request, "if ") {
			request = "if ... then " + writes
		}
		lines = append(lines, runewidth.Truncate(fmt.Sprintf("  %d: %s", e.Index, request), defaultWidth-labelWidth-1, "..."))
	}
	if len(entries) > most {
		lines = append(lines, fmt.Sprintf("  and %d more; -w json lists them all", len(entries)-most))
	}
	return lines
}

func describeKept(plan *etcdrecover.Plan) string {
	kept := fmt.Sprintf("revision %d with its history%s; %s", plan.Revision, unlessZero(plan.Compacted, " from %d"), text.Count(plan.Leases, "lease"))
	if plan.Compacted == plan.Revision {
		kept = fmt.Sprintf("revision %d, with no older ones; %s", plan.Revision, text.Count(plan.Leases, "lease"))
	}
	if plan.Users+plan.Roles > 0 {
		kept += fmt.Sprintf("; %s and %s, auth %s", text.Count(plan.Users, "user"), text.Count(plan.Roles, "role"), onOrOff(plan.AuthEnabled))
	}
	if plan.KeepsV2 {
		kept += "; the v2 keys"
	}
	return kept
}

func describeIdentity(plan *etcdrecover.Plan) string {
	which := "a new cluster"
	if plan.ClusterID == plan.OldClusterID {
		which = "the same cluster"
	}
	return fmt.Sprintf("%s at %s, the only voter of %s (%s)", membership.Label(plan.Member), text.Escape(strings.Join(plan.Member.PeerURLs, ",")), which, plan.ClusterID)
}

func memberNames(members []cluster.Member) (names []string) {
	for _, m := range members {
		if names = append(names, membership.Label(m)); m.IsLearner {
			names[len(names)-1] = "learner " + membership.Label(m)
		}
	}
	return names
}

func describeLoss(loss etcdrecover.Loss) []string {
	lines := []string{loss.Message}
	if loss.FirstRevision > 0 && loss.LastRevision == 0 {
		lines = append(lines, fmt.Sprintf("any revision from %d on is lost", loss.FirstRevision))
	}
	if len(loss.Keys) > 0 {
		lines = append(lines, "keys known to be affected: "+text.List(loss.Keys, 8))
	}
	if len(loss.LeftOut) > 0 {
		lines = append(append(lines, "still readable, to redo by hand:"), describeEntries(loss.LeftOut, 5)...)
	}
	return lines
}
