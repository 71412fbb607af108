package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/query/keys/edits"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
)

// timeBounds are the flags that limit a listing to some time.
type timeBounds struct{ from, to clock.Flag }

func (b *timeBounds) addFlags(c *cobra.Command) {
	c.Flags().Var(&b.from, "from-time", "only what was written from this `time` on: "+clock.Forms)
	c.Flags().Var(&b.to, "to-time", "only what was written up to this `time`")
}

func (b *timeBounds) resolve(c *cobra.Command) (clock.Bounds, error) {
	if b.to.IsSet() && b.from.Time.After(b.to.Time) {
		return clock.Bounds{}, usageError(c, "--from-time %s is after --to-time %s", clock.Format(b.from.Time), clock.Format(b.to.Time))
	}
	return clock.Bounds{Since: b.from.Time, Until: b.to.Time}, nil
}

// windowFlags are timeBounds that also take revisions.
type windowFlags struct {
	timeBounds
	fromRevision, toRevision int64
}

func (w *windowFlags) addFlags(c *cobra.Command) {
	w.timeBounds.addFlags(c)
	c.Flags().Int64Var(&w.fromRevision, "from-revision", 0, "only what was written after this `revision`")
	c.Flags().Int64Var(&w.toRevision, "to-revision", 0, "only what was written up to this `revision`")
	c.MarkFlagsMutuallyExclusive("from-time", "from-revision")
	c.MarkFlagsMutuallyExclusive("to-time", "to-revision")
}

func (w *windowFlags) check(c *cobra.Command) error {
	switch {
	case c.Flags().Changed("from-revision") && w.fromRevision < 1:
		return usageError(c, "--from-revision must be 1 or more")
	case c.Flags().Changed("to-revision") && w.toRevision <= max(w.fromRevision, 0):
		return usageError(c, "--to-revision must lie after --from-revision, which is the last revision before the changes")
	}
	_, err := w.resolve(c)
	return err
}

func (w *windowFlags) window() revert.Window {
	return revert.Window{FromRevision: w.fromRevision, ToRevision: w.toRevision, FromTime: w.from.Time, ToTime: w.to.Time}
}

// holds reports whether a revision may lie within the bounds. Zero stands for an unknown one.
func (w *windowFlags) holds(revision int64) bool {
	return revision == 0 || revision > w.fromRevision && (w.toRevision == 0 || revision <= w.toRevision)
}

// statusFlag is --hide-status.
type statusFlag struct{ hidesStatus bool }

func (s *statusFlag) addStatusFlag(c *cobra.Command) {
	c.Flags().BoolVar(&s.hidesStatus, "hide-status", false, "leave out Events, Leases, and changes of an object's status alone")
}

// apply takes Kubernetes' bookkeeping out of a selection, and returns the filter for the values.
func (s statusFlag) apply(ctx context.Context, view *session.View, selection *keys.Selection, encrypted encryptionFlag) (edits.Filter, error) {
	filter := edits.Filter{Fits: selection.Fits, HidesStatus: s.hidesStatus, Config: encrypted.config}
	if !s.hidesStatus {
		return filter, nil
	}
	prefixes, err := view.Prefixes(ctx)
	selection.Except = func(key []byte) bool {
		path, isObject := prefixes.Parse(key)
		return isObject && cascade.IsBookkeeping(path)
	}
	return filter, err
}

// readBackTo has a folder of backups give those around a revision or a time, and
// not its newest. Both may be zero.
func (a *app) readBackTo(revision int64, when time.Time) {
	a.reading.Target = session.Target{Revision: revision, Time: when}
}

// revisionAt turns a time into a revision, and says which and how surely.
func (a *app) revisionAt(ctx context.Context, t *session.View, when time.Time, encrypted encryptionFlag) (int64, error) {
	timeline, err := times.ReadDecrypting(ctx, t, encrypted.decrypter())
	if errors.Is(err, clock.ErrNoClock) {
		return 0, fmt.Errorf(`%w; name a revision instead, which "etcdrescue history" can help to find`, err)
	}
	if err != nil {
		return 0, err
	}
	moment, err := timeline.At(when)
	if err != nil {
		return 0, err
	}
	a.note(moment.String())
	return moment.Revision, nil
}

// explainRevision adds the likely cause, or the next step, to a refused revision.
func (a *app) explainRevision(t *session.View, err error) error {
	missing := shorten(t.Missing(0))
	switch {
	case errors.Is(err, keys.ErrFuture) && len(missing) > 0:
		return a.incomplete(append(missing, err.Error())...)
	case errors.Is(err, keys.ErrCompacted):
		return fmt.Errorf(`%w; name an older backup as one more source, or see what "etcdrescue history" still finds`, err)
	}
	return err
}
