package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

type listedBurst struct {
	revert.Burst
	Command string `json:"command"`
}

func (a *app) listBursts(c *cobra.Command, args []string, view *session.View, query revert.Query, f *revertFlags) error {
	found, err := revert.FindBursts(c.Context(), view, query)
	if err != nil {
		return err
	}
	notRepeated := []string{"limit", "write-out", "to-time", "to-revision"}
	words := slices.Concat([]string{"etcdrescue", "revert"}, args, repeatedFlags(c, func(name string) bool { return !slices.Contains(notRepeated, name) }))
	shown := found.List
	if f.limit > 0 && (!a.format.isJSON || c.Flags().Changed("limit")) {
		shown = found.Likeliest(int(min(f.limit, math.MaxInt32)))
	}
	listed := []listedBurst{}
	for _, b := range shown {
		listed = append(listed, listedBurst{b, text.Command(slices.Concat(words, b.Flags())...)})
	}
	if a.format.isJSON {
		err = writeJSON(a.out, struct {
			Bursts []listedBurst `json:"bursts"`
			Reach  revert.Reach  `json:"reach"`
		}{listed, found.Reach})
	} else {
		for _, b := range listed {
			a.out.burst(b)
		}
	}
	conclusion := "Each command shows what it would take back, and changes nothing."
	switch {
	case len(listed) == 0:
		conclusion = "No change by a person was found."
	case len(shown) < len(found.List):
		conclusion += fmt.Sprintf(" These are the newest and the largest of %s; --limit 0 lists all.", text.Count(len(found.List), "burst"))
	}
	conclusion += " The sources show every change " + reachWords(found.Reach) + "."
	if !found.Reach.IsWhole {
		conclusion += " To go further back, name an older backup as a SOURCE too."
	}
	if found.HasSealed {
		conclusion += " Some objects are encrypted, so a controller's writes to those count as a person's. --encryption-config with their key tells them apart."
	}
	return cmp.Or(err, a.conclude(conclusion), a.incomplete(append(f.gaps(), shorten(found.Missing)...)...))
}

func reachWords(r revert.Reach) string {
	switch {
	case r.IsWhole:
		return "since the cluster began"
	case r.Time.IsZero():
		return fmt.Sprintf("after revision %d", r.Revision)
	}
	return fmt.Sprintf("since %s (revision %d)", clock.Format(r.Time), r.Revision)
}

func (p *printer) burst(b listedBurst) {
	p.paragraph(b.When() + ": " + b.Counts())
	for _, row := range []struct {
		label   string
		tallies []revert.Tally
	}{{"What", b.Resources}, {"In", b.Namespaces}, {"By", b.Managers}} {
		if len(row.tallies) > 0 {
			p.hanging(fmt.Sprintf("  %-5s", row.label), revert.ListTallies(row.tallies))
		}
	}
	p.command(2, b.Command)
	p.line("")
}
