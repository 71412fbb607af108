package main

import (
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/query/waldump"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) walStatsCommand() *cobra.Command {
	var g groupFlags
	c := &cobra.Command{
		Use:   "stats [SOURCE]",
		Short: "Sum up the log by type, prefix and term, with the leader changes",
		Example: `  etcdrescue wal stats /var/lib/etcd
  etcdrescue wal stats /var/lib/etcd --by resource -w json`,
		Args: takes(0, 1),
		RunE: func(c *cobra.Command, args []string) error {
			grouping, err := g.grouping(c)
			if err != nil {
				return err
			}
			return a.eachLog(c.Context(), args, func(_ *session.Session, s *evidence.Source) ([]string, error) {
				stats, err := waldump.Sum(c.Context(), s, grouping)
				switch {
				case err != nil:
				case a.format.isJSON:
					err = writeJSON(a.out, stats)
				default:
					a.out.logStats(stats, g)
				}
				return waldump.Missing(s, waldump.Filter{Last: math.MaxUint64}), err
			})
		},
	}
	g.addFlags(c)
	return c
}

func (p *printer) logStats(s *waldump.Stats, g groupFlags) {
	p.field("Entries", fmt.Sprintf("%d, from index %d to %d, committed to %d", s.Entries, s.First, s.Last, s.Commit))
	if s.Overwritten > 0 {
		p.field("", fmt.Sprintf("and %d that a later leader overwrote", s.Overwritten))
	}
	p.field("Size", text.Size(s.Bytes)+" in "+text.Count(s.Segments, "segment"))
	p.field("Leader", "elected anew "+text.Count(s.LeaderChanges, "time"))
	p.tallies("TYPE", s.Types, 0)
	p.tallies(g.heading(), s.Prefixes, g.limit)
	const row = "%9s %9s %5s %10s  %-16s  %s"
	p.line("\n"+row, "ENTRIES", "SIZE", "TERM", "FROM INDEX", "VOTED FOR", "NOT BEFORE (INFERRED)")
	for _, term := range s.Terms {
		vote, began := "-", "-"
		if term.Vote != 0 {
			vote = term.Vote.String()
		}
		if !term.Began.NotBefore.IsZero() {
			began = term.Began.NotBefore.Format(time.DateTime) + " UTC"
		}
		p.line(row, decimal(term.Entries), text.Size(term.Bytes), numberOrDash(term.Term), numberOrDash(term.First), vote, began)
	}
}

func (p *printer) tallies(heading string, all []waldump.Tally, limit uint) {
	const row = "%9s %9s  %s"
	shown, left := firstOf(all, limit)
	if len(shown) > 0 {
		p.line("\n"+row, "ENTRIES", "SIZE", heading)
	}
	for _, tally := range shown {
		p.line(row, decimal(tally.Entries), text.Size(tally.Bytes), tally.Name)
	}
	if left > 0 {
		p.line(row, "", "", fmt.Sprintf("(%d more; see --limit)", left))
	}
}
