package cluster

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

func (w *writer) follow(ctx context.Context, schedule cascade.Schedule, outcomes cascade.Outcomes) error {
	for i, stage := range schedule.Stages {
		bar := progress.Start(ctx, fmt.Sprintf("putting back, step %d of %d", i+1, len(schedule.Stages)), 0)
		b := &batch{writer: w, outcomes: outcomes, bar: bar}
		err := b.writeStage(ctx, stage, schedule.Detached)
		if err == nil {
			err = sleep(ctx, stage.Pause)
		}
		bar.End()
		if err != nil {
			return err
		}
		if w.OnStage != nil {
			w.OnStage(i+1, len(schedule.Stages), b.written)
		}
	}
	for _, o := range w.Set.Objects {
		if schedule.Detached[o] && outcomes[o] != cascade.Refused {
			if err := w.attach(ctx, o); err != nil {
				return err
			}
		}
	}
	return nil
}

// valueFor returns the bytes that an outcome asks for.
func (w *writer) valueFor(ctx context.Context, o *cascade.Object, outcome cascade.Outcome) ([]byte, error) {
	switch outcome {
	case cascade.Surplus:
		return nil, nil
	case cascade.Altered:
		return w.Set.Reverted(o, w.present[o.Key]), nil
	}
	return w.Value(ctx, o.Key)
}

// batch gathers the edits of one transaction.
type batch struct {
	*writer
	outcomes cascade.Outcomes
	bar      *progress.Stage

	edits         []edit
	size, written int
}

// writeStage fills transactions with whole families, and splits only those that fit none.
func (b *batch) writeStage(ctx context.Context, stage cascade.Stage, detached map[*cascade.Object]bool) error {
	for _, family := range stage.Families {
		if len(b.edits)+len(family) > maxOps {
			if err := b.flush(ctx); err != nil {
				return err
			}
		}
		for _, o := range family {
			hasOwners, err := b.hasRegainedOwners(ctx, o)
			if err != nil {
				return err
			}
			if !hasOwners { // the next round decides
				continue
			}
			value, err := b.valueFor(ctx, o, b.outcomes[o])
			if err != nil {
				return err
			}
			if detached[o] {
				value = cascade.WithOwnersOf(value, nil)
			}
			if err := b.add(ctx, edit{object: o, value: string(value)}); err != nil {
				return err
			}
		}
	}
	for _, o := range stage.Cleared {
		if err := b.add(ctx, edit{object: o, isDeletion: true}); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// hasRegainedOwners looks again at the owners that a living object is about to get back. Their
// own writes may have failed, or been undone since.
func (b *batch) hasRegainedOwners(ctx context.Context, o *cascade.Object) (bool, error) {
	if b.outcomes[o] != cascade.Altered {
		return true, nil
	}
	for _, owner := range b.Set.RegainedOwners(o, b.present[o.Key]) {
		isThere := false
		err := liveKeys{b.Client, ctx, false}.Get([]string{owner.Key}, func(key, value []byte, _ int64) {
			now := b.Set.Reader.Read(key, value)
			isThere = now.IsSameObject(owner.State) && !now.IsDying()
		})
		if !isThere {
			return false, err
		}
	}
	return true, nil
}

func (b *batch) add(ctx context.Context, e edit) error {
	if len(b.edits) == maxOps || b.size+len(e.value) > maxBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	e.key, e.revision = e.object.Key, b.present[e.object.Key].Revision
	b.edits, b.size = append(b.edits, e), b.size+len(e.key)+len(e.value)
	return nil
}

// flush tries an edit again if it has lost only to a write of the status. A busy
// object gets one every few seconds, so it may well have had one since the survey.
func (b *batch) flush(ctx context.Context) error {
	const attempts = 10
	pending := b.edits
	b.bar.Add(int64(b.size))
	b.edits, b.size = nil, 0
	for range attempts {
		var lost []edit
		err := b.apply(ctx, pending, func(e edit, isDone bool, refusal error) {
			if !isDone && refusal == nil && e.revision != 0 {
				lost = append(lost, e)
			} else {
				b.note(e, isDone, refusal)
			}
		})
		if err != nil {
			return err
		}
		if pending, err = b.renew(ctx, lost); err != nil {
			return err
		}
	}
	return nil
}

// renew returns the edits whose objects are, for people, as the survey saw them.
func (b *batch) renew(ctx context.Context, lost []edit) (renewed []edit, err error) {
	for _, e := range lost {
		was := b.present[e.key]
		err := liveKeys{b.Client, ctx, false}.Get([]string{e.key}, func(key, value []byte, revision int64) {
			now := b.Set.Reader.Read(key, value)
			if !now.IsSameObject(was) || now.Version.Sum() != was.Version.Sum() || now.IsDying() != was.IsDying() {
				return
			}
			now.Value, e.revision = value, revision
			if b.outcomes[e.object] == cascade.Altered {
				e.value = string(b.Set.Reverted(e.object, now))
			}
			renewed = append(renewed, e)
		})
		if err != nil {
			return nil, err
		}
	}
	return renewed, nil
}

func (b *batch) note(e edit, isDone bool, refusal error) {
	o, planned := e.object, b.outcomes[e.object]
	switch {
	case refusal != nil:
		b.result.Outcomes[o], b.result.Refusals[o.Key] = cascade.Refused, refusal
	case !isDone && !b.Set.Replaces:
		b.result.Outcomes[o] = cascade.Remade
	case !isDone: // the next round decides
	case e.isDeletion && planned == cascade.Displaced: // its put follows, and expects no key
		cleared := b.present[o.Key]
		cleared.Revision = 0
		b.present[o.Key] = cleared
		b.written++
	default:
		if b.done[o] == "" {
			b.done[o] = planned.Written()
		}
		b.result.Outcomes[o] = b.done[o]
		b.written++
	}
}

// attach gives a detached object its owners back, unless one has adopted it.
func (w *writer) attach(ctx context.Context, o *cascade.Object) error {
	original, err := w.Value(ctx, o.Key)
	if err != nil {
		return err
	}
	original = bytes.Clone(original)
	return w.update(ctx, o.Key, func(value []byte) []byte {
		now := cascade.ReadMeta(value)
		if now.UID != o.UID || len(now.Owners) > 0 {
			return nil
		}
		return cascade.WithOwnersOf(value, original)
	})
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
