package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) historyCommand() *cobra.Command {
	var k keyArgs
	var withValues bool
	c := &cobra.Command{
		Use:   "history [SOURCE...] KEY",
		Short: "List every change to a key: when, by whom, and why it went",
		Long: `List every change to a key that the db or the WAL still has, the oldest first.

A change without a revision is only a request in the WAL: compaction has
removed its result. An index marked ~ was found by content, and not by a replay.`,
		Example: `  etcdrescue history /var/lib/etcd /registry/namespaces/shop
  etcdrescue history /var/lib/etcd /config/ --prefix --values`,
		Args: takes(1, -1),
		RunE: func(c *cobra.Command, args []string) error {
			sources, span, err := k.split(c, args)
			if err != nil {
				return err
			}
			return a.readKeys(c.Context(), sources, nil, func(t *session.View) error {
				h, err := keys.ReadHistory(c.Context(), t, keys.Selection{Span: span})
				if err == nil {
					err = a.history(c.Context(), h, withValues)
				}
				if err != nil {
					return err
				}
				return a.incomplete(h.Missing()...)
			})
		},
	}
	k.addFlags(c)
	c.Flags().BoolVar(&withValues, "values", false, "print the values too, which may be secrets")
	return c
}

func (a *app) history(ctx context.Context, h *keys.History, withValues bool) (err error) {
	if len(h.Changes) > 0 && !a.format.isJSON {
		a.out.line("%9s %10s  %s", "REVISION", "INDEX", "CHANGE")
	}
	lines := a.out.jsonLines()
	var shown clock.Time
	for _, change := range h.Changes {
		var value []byte
		if withValues {
			if value, err = h.Value(ctx, change.Place); err != nil {
				return err
			}
		}
		if a.format.isJSON {
			err = lines.Encode(struct {
				*keys.Change
				Value []byte `json:"value,omitempty"`
			}{change, value})
		} else {
			shown = a.out.timeMark(shown, change.Time)
			a.out.change(change, value)
		}
		if err = errors.Join(err, a.out.failure(), ctx.Err()); err != nil {
			return err
		}
	}
	switch {
	case h.Compacted > 0 && len(h.Changes) == 0:
		return a.conclude(fmt.Sprintf(`No change is left. The db is compacted to revision %d; "etcdrescue undelete" also searches its freed pages.`, h.Compacted))
	case h.Compacted > 0:
		return a.conclude(fmt.Sprintf("The db is compacted to revision %d, so earlier changes may be missing.", h.Compacted))
	case len(h.Changes) == 0:
		return a.conclude("No change was found.")
	}
	return nil
}

// timeMark prints an inferred time on a line of its own, if it is news. It
// returns the last one shown.
func (p *printer) timeMark(shown, now clock.Time) clock.Time {
	if now.NotBefore.IsZero() || now.NotBefore.Equal(shown.NotBefore) {
		return shown
	}
	p.line("-- %s", now)
	return now
}

var opWords = map[keys.Op]string{
	keys.Put: "put %s", keys.Delete: "delete %s", keys.RangeDelete: "delete %s, with a range",
	keys.LeaseEnd: "delete %s, as its lease expired or was revoked", keys.Gone: "delete %s, for a cause that no WAL shows",
}

func (p *printer) change(c *keys.Change, value []byte) {
	words := []string{fmt.Sprintf(opWords[c.Op], c.Key)}
	add := func(applies bool, word string) {
		if applies {
			words = append(words, word)
		}
	}
	add(c.Op == keys.Put && !c.KeepsValue, text.Size(int64(c.Size)))
	add(c.Lease != 0, "lease "+c.Lease.String())
	add(c.User != "", "user "+c.User.String())
	add(c.Uncommitted, "past the stored commit index")
	add(c.Outcome == keys.Rejected, "REJECTED: "+c.Reason)
	add(c.Outcome == keys.LeftOut, "NOT APPLIED: it follows a hole in the log")
	add(c.Outcome == keys.Logged && !c.Conditional, "only in the WAL")
	add(c.Outcome == keys.Logged && c.Conditional, "only in the WAL, and may have failed")
	index := numberOrDash(c.Index)
	if c.IndexInferred {
		index = "~" + index
	}
	p.line("%9s %10s  %s", numberOrDash(c.Revision), index, strings.Join(words, ", "))
	if len(value) > 0 {
		p.line("%22s%s", "", text.Escape(value))
	}
}
