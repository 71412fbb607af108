package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/query/du"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// groupFlags choose how keys are summed up.
type groupFlags struct {
	by           []string
	depth, limit uint
}

func (g *groupFlags) addFlags(c *cobra.Command) {
	c.Flags().StringSliceVar(&g.by, "by", []string{"prefix"}, "sum by `prefix`, or by Kubernetes resource, namespace or resource,namespace")
	c.Flags().UintVar(&g.depth, "depth", 2, "the `number` of folders in a prefix")
	c.Flags().UintVar(&g.limit, "limit", 20, "the `number` of groups in the table; 0 for all")
}

func (g *groupFlags) grouping(c *cobra.Command) (du.Grouping, error) {
	by := strings.Split(strings.ToLower(strings.Join(g.by, ",")), ",")
	switch {
	case slices.Equal(by, []string{"prefix"}):
		const deepest = 1 << 20
		return du.ByPrefix(int(min(g.depth, deepest))), nil
	case slices.ContainsFunc(by, func(word string) bool { return word != "resource" && word != "namespace" }):
		return nil, usageError(c, "--by must be prefix, resource, namespace or resource,namespace")
	case c.Flags().Changed("depth"):
		return nil, usageError(c, "--depth is for --by prefix")
	}
	return du.ByKubernetes(slices.Contains(by, "resource"), slices.Contains(by, "namespace")), nil
}

func (g *groupFlags) heading() string {
	if len(g.by) > 1 {
		return "RESOURCE NAMESPACE"
	}
	return strings.ToUpper(g.by[0])
}

func (a *app) duCommand() *cobra.Command {
	var g groupFlags
	var top uint16
	c := &cobra.Command{
		Use:   "du [SOURCE...]",
		Short: "Show what fills the db, and what compaction and defrag would free",
		Example: `  etcdrescue du /var/lib/etcd
  etcdrescue du /var/lib/etcd --by resource,namespace
  etcdrescue du backup.db --depth 3 -w json`,
		RunE: func(c *cobra.Command, sources []string) error {
			grouping, err := g.grouping(c)
			if err != nil {
				return err
			}
			counter := du.New(grouping, int(top))
			return a.readKeys(c.Context(), sources, counter, func(t *session.View) error {
				report, err := counter.Report(c.Context(), t)
				if err != nil {
					return err
				}
				escapeNames(report)
				if a.format.isJSON {
					err = writeJSON(a.out, report)
				} else {
					a.out.spaceUsed(report, g)
				}
				return errors.Join(err, a.incomplete(shorten(t.Missing(0))...))
			})
		},
	}
	g.addFlags(c)
	c.Flags().Uint16Var(&top, "top", 5, "the `number` of largest and of most rewritten keys")
	return c
}

func escapeNames(report *du.Report) {
	for i, group := range report.Groups {
		report.Groups[i].Name = text.Escape(group.Name)
	}
	for i, group := range report.Leases.Groups {
		report.Leases.Groups[i].Name = text.Escape(group.Name)
	}
	for i, file := range report.Leftovers {
		report.Leftovers[i].Path = text.Escape(file.Path)
	}
	for _, ranking := range [][]du.RankedKey{report.Largest, report.Rewritten} {
		for i, ranked := range ranking {
			ranking[i].Key = text.Escape(ranked.Key)
		}
	}
}

func (p *printer) spaceUsed(r *du.Report, g groupFlags) {
	const row = "%9s %9s %9s %10s  %s"
	share := func(s du.Share, name string) {
		p.line(row, text.Size(s.LiveBytes), text.Size(s.HistoryBytes), decimal(s.Keys), decimal(s.Revisions), name)
	}
	p.line(row, "LIVE", "HISTORY", "KEYS", "REVISIONS", g.heading())
	shown, left := firstOf(r.Groups, g.limit)
	for _, group := range shown {
		share(group, group.Name)
	}
	if left > 0 {
		var rest du.Share
		for _, group := range r.Groups[len(shown):] {
			rest.Add(group)
		}
		share(rest, fmt.Sprintf("(%d more; see --limit)", left))
	}
	share(r.Total, "(total)")
	p.rankedKeys("LARGEST", r.Largest, text.Size)
	p.rankedKeys("REVISIONS", r.Rewritten, decimal)
	p.leftovers(r.Leftovers, g.limit)
	p.line("")
	p.leases(r.Leases)
	p.field("Compact", fmt.Sprintf("to revision %d frees about %s inside the file", r.Revision, text.Size(r.Total.HistoryBytes)))
	if r.File != nil {
		p.field("Defrag", fmt.Sprintf("shrinks the file of %s by about %s, or after compaction by %s",
			text.Size(r.File.Bytes), text.Size(r.File.FreeBytes), text.Size(min(r.File.Bytes, r.File.FreeBytes+r.Total.HistoryBytes))))
	}
	var leftoverBytes int64
	for _, file := range r.Leftovers {
		leftoverBytes += file.Bytes
	}
	if len(r.Leftovers) > 0 {
		p.field("Leftover", fmt.Sprintf(`%s in %s that etcd no longer uses. Run "etcdrescue doctor" before you remove any: one may be a sound copy of a damaged db`,
			text.Size(leftoverBytes), text.Count(len(r.Leftovers), "file")))
	}
}

func (p *printer) leftovers(files []du.Leftover, limit uint) {
	if len(files) > 0 {
		p.line("\n%9s  FILE", "LEFTOVER")
	}
	shown, left := firstOf(files, limit)
	for _, file := range shown {
		p.line("%9s  %s", text.Size(file.Bytes), file.Path)
	}
	if left > 0 {
		p.line("%9s  (%d more; see --limit)", "", left)
	}
}

func (p *printer) leases(l du.Leases) {
	if l.Count == 0 {
		return
	}
	var ttls, groups []string
	for _, share := range l.TTLs {
		ttls = append(ttls, fmt.Sprintf("%d s (%d)", share.Seconds, share.Leases))
	}
	for _, group := range l.Groups {
		groups = append(groups, fmt.Sprintf("%s (%d)", group.Name, group.Keys))
	}
	lines := []string{
		fmt.Sprintf("%d in %s, of which %d without a key", l.Count, text.Size(l.Bytes), l.Unused),
		"most common TTLs: " + strings.Join(ttls, ", "),
	}
	if len(groups) > 0 {
		lines = append(lines, "most keys with a lease: "+strings.Join(groups, ", "))
	}
	p.field("Leases", lines...)
}

func (p *printer) rankedKeys(heading string, ranking []du.RankedKey, format func(int64) string) {
	if len(ranking) > 0 {
		p.line("\n%9s  KEY", heading)
	}
	for _, ranked := range ranking {
		if ranked.Deleted {
			ranked.Key += " (deleted)"
		}
		p.line("%9s  %s", format(ranked.Score), ranked.Key)
	}
}
