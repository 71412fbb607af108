package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/query/diff"
)

type diffFlags struct {
	objectFlags
	statusFlag
	bounds  windowFlags
	limit   uint32
	changes bool
}

func (f *diffFlags) addFlags(c *cobra.Command) {
	f.objectFlags.addFlags(c)
	f.addStatusFlag(c)
	f.bounds.addFlags(c)
	c.Flags().Uint32Var(&f.limit, "limit", 20, "the `number` of differing keys to list; 0 for all. Changes are all listed unless this is given")
	c.Flags().BoolVar(&f.changes, "changes", false, "list the changes from the first source to the second")
	c.MarkFlagsMutuallyExclusive("changes", "from-time", "from-revision")
}

func (f *diffFlags) isSince() bool { return f.bounds.window().HasStart() }

func (f *diffFlags) check(c *cobra.Command, sources []string) error {
	listsChanges := f.changes || f.isSince()
	if listsChanges && !c.Flags().Changed("limit") {
		f.limit = 0
	}
	if err := cmp.Or(f.bounds.check(c), f.objectFlags.check(c)); err != nil {
		return err
	}
	switch {
	case f.changes && len(sources) != 2:
		return usageError(c, "--changes takes two sources, OLD and NEW")
	case !f.isSince() && (f.bounds.to.IsSet() || f.bounds.toRevision != 0):
		return usageError(c, "--to-time and --to-revision need --from-time or --from-revision")
	case !listsChanges && (!f.objects.IsZero() || f.narrows() || f.hidesStatus):
		return usageError(c, "--namespace, --resource and the other selectors need --from-time, --from-revision or --changes")
	case !listsChanges:
		return takes(1, -1)(c, sources) // one archive may hold several members
	}
	return nil
}

func (f *diffFlags) selection(ctx context.Context, view *session.View) (selection diff.Selection, err error) {
	selection.Selection = f.within(request.Prefix(nil))
	filter, err := f.apply(ctx, view, &selection.Selection, f.encryption)
	if f.hidesStatus {
		selection.Sum = filter.Sum
	}
	return selection, err
}

// lastRevision returns the last one that may lie within the bounds, or zero for the newest.
func (f *diffFlags) lastRevision(ctx context.Context, view *session.View) (int64, error) {
	if !f.bounds.to.IsSet() {
		return f.bounds.toRevision, nil
	}
	timeline, err := times.ReadDecrypting(ctx, view, f.encryption.decrypter())
	if err != nil {
		return 0, err
	}
	if err := timeline.CheckWatched(clock.Bounds{Until: f.bounds.to.Time}); err != nil {
		return 0, err
	}
	window, err := timeline.Between(time.Time{}, f.bounds.to.Time)
	if window == clock.Always {
		return 0, err
	}
	return window.Last, err
}

func (a *app) changesSince(ctx context.Context, sources []string, f diffFlags) error {
	a.readBackTo(f.bounds.fromRevision, f.bounds.from.Time)
	a.reading.Target.Until = session.Point{Revision: f.bounds.toRevision, Time: f.bounds.to.Time}
	return a.readKeys(ctx, sources, nil, func(t *session.View) (err error) {
		revision := f.bounds.fromRevision
		if f.bounds.from.IsSet() {
			revision, err = a.revisionAt(ctx, t, f.bounds.from.Time, f.encryption)
			if err != nil {
				return err
			}
		}
		compareWith := func(newest *session.View) error {
			selection, err := f.selection(ctx, newest)
			if err != nil {
				return err
			}
			last, err := f.lastRevision(ctx, newest)
			if err != nil {
				return err
			}
			changes, err := diff.Since(ctx, t, newest, selection, revision, last)
			if err != nil {
				return a.explainRevision(t, err)
			}
			return a.printChanges(changes, f)
		}
		if !diff.EndsInPickedBackup(t) {
			return compareWith(t)
		}
		a.readBackTo(0, time.Time{})
		return a.readKeys(ctx, sources, nil, compareWith)
	})
}

func (a *app) changesBetween(ctx context.Context, oldSource, newSource string, f diffFlags) error {
	// --wal-dir is the newer source's. It would roll an older backup forward to the same keys.
	walDir := a.reading.WALDir
	a.reading.WALDir = ""
	return a.readKeys(ctx, []string{oldSource}, nil, func(older *session.View) error {
		a.reading.WALDir = walDir
		return a.readKeys(ctx, []string{newSource}, nil, func(newer *session.View) error {
			selection, err := f.selection(ctx, newer)
			if err != nil {
				return err
			}
			changes, err := diff.Between(ctx, older, newer, selection)
			if err != nil {
				return err
			}
			return a.printChanges(changes, f)
		})
	})
}

func (a *app) printChanges(changes *diff.Changes, f diffFlags) error {
	a.note(changes.Notes...)
	shown, left := firstOf(changes.List, uint(f.limit))
	lines := a.out.jsonLines()
	for _, change := range shown {
		switch {
		case a.format.isJSON:
			if err := lines.Encode(change); err != nil {
				return err
			}
		case change.Uncertain:
			a.out.line("%-9s %s (uncertain)", change.Kind, change.Key)
		default:
			a.out.line("%-9s %s", change.Kind, change.Key)
		}
	}
	summary := fmt.Sprintf("From revision %d to %d: %d added, %d modified, %d deleted.",
		changes.From, changes.To, changes.Count(diff.Added), changes.Count(diff.Modified), changes.Count(diff.Deleted))
	if left > 0 {
		summary += fmt.Sprintf(" --limit left out %d of them.", left)
	}
	if err := a.conclude(summary); err != nil {
		return err
	}
	return a.incomplete(append(shorten(changes.Missing), f.gaps()...)...)
}
