package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) membersCommand() *cobra.Command {
	var index uint64
	var history bool
	c := &cobra.Command{
		Use:   "members [SOURCE]",
		Short: "List the members, now or at any index, and every change to them",
		Example: `  etcdrescue members /var/lib/etcd
  etcdrescue members /var/lib/etcd --history
  etcdrescue members backup.db -w json`,
		Args: takes(0, 1),
		RunE: func(c *cobra.Command, sources []string) error {
			if c.Flags().Changed("at-index") && index == 0 {
				return usageError(c, "--at-index counts from 1")
			}
			return a.readView(c.Context(), sources, session.Options{Depth: session.Shallow}, func(t *session.View) error {
				list, err := t.MemberList(index)
				if err != nil {
					return err
				}
				if !history {
					list.History = nil
				}
				if a.format.isJSON {
					err = writeJSON(a.out, list)
				} else {
					err = a.out.members(list, history)
				}
				return errors.Join(err, a.incomplete(list.Incomplete...))
			})
		},
	}
	c.Flags().Uint64Var(&index, "at-index", 0, "the members after this raft `index`")
	c.Flags().BoolVar(&history, "history", false, "list the changes too, with those that etcd rejected")
	return c
}

func (p *printer) members(list *session.MemberList, history bool) error {
	var rows [][]string
	for _, m := range list.Members {
		role := "voter"
		if m.IsLearner {
			role = "learner"
		}
		if m.ID == list.Self {
			role += ", this one"
		}
		rows = append(rows, []string{m.ID.String(), cmp.Or(text.Escape(m.Name), "(not started)"), role, strings.Join(escapeAll(m.PeerURLs), "\n")})
	}
	if err := p.table([]string{"ID", "NAME", "ROLE", "PEER URLS"}, rows); err != nil {
		return err
	}
	p.line("")
	p.field("As of", "entry "+strconv.FormatUint(list.Index, 10))
	if len(list.Removed) > 0 {
		p.field("Removed", joinIDs(list.Removed))
	}
	if list.Joint != nil {
		p.field("Joint", "from the voters "+joinIDs(list.Joint.Outgoing)+" to "+joinIDs(list.Joint.Incoming))
	}
	for _, note := range list.Notes {
		p.field("Note", note)
	}
	if history {
		p.line("\n%8s %5s  %s", "INDEX", "TERM", "CHANGE")
		for _, change := range list.History {
			p.hanging(fmt.Sprintf("%8d %5d  ", change.Index, change.Term), change.Describe())
		}
	}
	return nil
}

func joinIDs(ids []cluster.ID) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = id.String()
	}
	return strings.Join(names, ", ")
}
