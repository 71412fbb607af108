package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/query/keys/edits"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

type historyFlags struct {
	selectArgs
	statusFlag
	bounds              windowFlags
	withValues, decodes bool
}

func (a *app) historyCommand() *cobra.Command {
	var f historyFlags
	c := &cobra.Command{
		Use:   "history [SOURCE...] KEY",
		Short: "List every change to a key: when, by whom, and why it went",
		Long: `List every change to a key that the db or the WAL still has, the oldest first.
With a choice of objects, such as --namespace or -l, KEY may be left out.

A change that is only in the WAL is a request whose result compaction has
removed. A number marked ~ was inferred, and not found by a replay.`,
		Example: `  etcdrescue history /var/lib/etcd /registry/namespaces/shop
  etcdrescue history /var/lib/etcd -n shop --from-time 20m --decode
  etcdrescue history /var/lib/etcd /config/ --prefix --values`,
		RunE: func(c *cobra.Command, args []string) error {
			sources, selection, err := f.selection(c, args)
			if err != nil {
				return err
			}
			if err := f.bounds.check(c); err != nil {
				return err
			}
			bounds := clock.Bounds{Since: f.bounds.from.Time, Until: f.bounds.to.Time}
			a.readBackTo(f.bounds.fromRevision, cmp.Or(bounds.Since, bounds.Until))
			a.reading.Target.NeedsAll = bounds.Since.IsZero() && f.bounds.fromRevision == 0
			a.reading.Target.Until = session.Point{Revision: f.bounds.toRevision, Time: bounds.Until}
			return a.readKeys(c.Context(), sources, nil, func(t *session.View) error {
				filter, err := f.apply(c.Context(), t, &selection, f.encryption)
				if err != nil {
					return err
				}
				h, err := keys.ReadNumberedHistory(c.Context(), t, selection)
				if err != nil {
					return err
				}
				if len(h.Changes) == 0 {
					if err := a.hintAtKeys(c.Context(), t, selection); err != nil {
						return err
					}
				}
				return a.history(c.Context(), h, bounds, filter, f)
			})
		},
	}
	f.addFlags(c)
	f.bounds.addFlags(c)
	f.addStatusFlag(c)
	c.Flags().BoolVar(&f.withValues, "values", false, "print the values too, which may be secrets")
	c.Flags().BoolVar(&f.decodes, "decode", false, "print the fields that changed in Kubernetes objects, with their values, which may be secrets")
	return c
}

// dateHistory gives the changes their times, and returns which are within the bounds.
func (a *app) dateHistory(ctx context.Context, h *keys.History, bounds clock.Bounds, f historyFlags) (func(*keys.Change) bool, error) {
	everything := func(*keys.Change) bool { return true }
	if bounds.IsZero() && !f.decodes && !h.HasSeenTimes() {
		return everything, nil
	}
	dates, err := h.Date(ctx, f.encryption.decrypter())
	if errors.Is(err, clock.ErrNoClock) && bounds.IsZero() {
		return everything, nil
	}
	if err != nil {
		return nil, err
	}
	isWithin, notes, err := dates.Within(bounds)
	a.note(notes...)
	return isWithin, err
}

// historyLine is a change with what the flags ask for.
type historyLine struct {
	*keys.Change
	*edits.Edit
	Value []byte `json:"value,omitempty"`
}

func (a *app) history(ctx context.Context, h *keys.History, bounds clock.Bounds, filter edits.Filter, f historyFlags) error {
	isWithin, err := a.dateHistory(ctx, h, bounds, f)
	if err != nil {
		return err
	}
	hidden, err := filter.Hidden(ctx, h)
	if err != nil {
		return err
	}
	editor, values := edits.NewEditor(h, f.encryption.config), valueOpener{config: f.encryption.config}
	table, lines := historyTable{printer: a.out, decodes: f.decodes}, a.out.jsonLines()
	listed := 0
	for _, change := range h.Changes {
		if !isWithin(change) || !f.bounds.holds(change.Revision) || hidden[change] {
			editor.Skip(change)
			continue
		}
		line := historyLine{Change: change}
		if f.decodes || len(f.choice.Managers) > 0 {
			if line.Edit, err = editor.Edit(ctx, change); err != nil {
				return err
			}
		}
		isManager := func(name string) bool { return strings.EqualFold(name, string(line.Manager)) }
		if len(f.choice.Managers) > 0 && line.Edit != nil && !slices.ContainsFunc(f.choice.Managers, isManager) {
			continue
		}
		if !f.decodes {
			line.Edit = nil
		}
		listed++
		if f.withValues || line.Edit != nil && line.Undecoded != nil {
			value, err := h.Value(ctx, change.Place)
			if err != nil {
				return err
			}
			value = values.open([]byte(change.Key), value)
			if f.withValues {
				line.Value = value
			}
		}
		if a.format.isJSON {
			err = lines.Encode(line)
		} else {
			table.print(line)
		}
		if err := errors.Join(err, a.out.failure(), ctx.Err()); err != nil {
			return err
		}
	}
	if err := a.concludeHistory(h, listed); err != nil {
		return err
	}
	return a.incomplete(slices.Concat(shorten(h.Missing()), values.missing(), f.gaps())...)
}

func (a *app) concludeHistory(h *keys.History, listed int) error {
	switch {
	case listed == 0 && len(h.Changes) > 0:
		return a.conclude(fmt.Sprintf("No change was found in that time. Outside it, the keys have %s.", text.Count(len(h.Changes), "change")))
	case h.Compacted > 0 && len(h.Changes) == 0:
		return a.conclude(fmt.Sprintf(`No change is left. The db is compacted to revision %d; "etcdrescue undelete" also searches its freed pages.`, h.Compacted))
	case h.Compacted > 0:
		return a.conclude(fmt.Sprintf("The db is compacted to revision %d, so earlier changes may be missing.", h.Compacted))
	case len(h.Changes) == 0:
		return a.conclude("No change was found.")
	}
	return nil
}
