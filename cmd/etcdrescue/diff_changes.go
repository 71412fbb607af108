package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/diff"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

type diffFlags struct {
	objectFlags
	encryption   encryptionFlag
	limit        uint32
	changes      bool
	fromTime     clock.Flag
	fromRevision int64
}

func (f *diffFlags) addFlags(c *cobra.Command) {
	f.objectFlags.addFlags(c)
	f.encryption.addFlag(c)
	c.Flags().Uint32Var(&f.limit, "limit", 20, "the `number` of differing keys to list; 0 for all. Changes are all listed unless this is given")
	c.Flags().BoolVar(&f.changes, "changes", false, "list the changes from the first source to the second")
	c.Flags().Var(&f.fromTime, "from-time", "list the changes since this `time`: "+clock.Forms)
	c.Flags().Int64Var(&f.fromRevision, "from-revision", 0, "list the changes since this `revision`")
	c.MarkFlagsMutuallyExclusive("changes", "from-time", "from-revision")
}

func (f *diffFlags) isSince() bool { return f.fromTime.IsSet() || f.fromRevision > 0 }

func (f *diffFlags) check(c *cobra.Command, sources []string) error {
	listsChanges := f.changes || f.isSince()
	if listsChanges && !c.Flags().Changed("limit") {
		f.limit = 0
	}
	switch {
	case c.Flags().Changed("from-revision") && f.fromRevision < 1:
		return usageError(c, "--from-revision must be 1 or more")
	case f.changes && len(sources) != 2:
		return usageError(c, "--changes takes two sources, OLD and NEW")
	case !listsChanges && !f.objects.IsZero():
		return usageError(c, "--namespace and --resource need --from-time, --from-revision or --changes")
	case !listsChanges:
		return takes(1, -1)(c, sources) // one archive may hold several members
	}
	return f.objectFlags.check(c)
}

func (f *diffFlags) selection() keys.Selection {
	return keys.Selection{Span: request.Prefix(nil), Objects: f.objects}
}

func (a *app) changesSince(ctx context.Context, sources []string, f diffFlags) error {
	a.readBackTo(f.fromRevision, f.fromTime.Time)
	return a.readKeys(ctx, sources, nil, func(t *session.View) (err error) {
		revision := f.fromRevision
		if f.fromTime.IsSet() {
			revision, err = a.revisionAt(ctx, t, f.fromTime.Time, f.encryption)
			if err != nil {
				return err
			}
		}
		compareWith := func(newest *session.View) error {
			changes, err := diff.Since(ctx, t, newest, f.selection(), revision)
			if err != nil {
				return a.explainRevision(t, err)
			}
			return a.printChanges(changes, f.limit)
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
			changes, err := diff.Between(ctx, older, newer, f.selection())
			if err != nil {
				return err
			}
			return a.printChanges(changes, f.limit)
		})
	})
}

func (a *app) printChanges(changes *diff.Changes, limit uint32) error {
	a.note(changes.Notes...)
	shown, left := firstOf(changes.List, uint(limit))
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
	return a.incomplete(shorten(changes.Missing)...)
}
