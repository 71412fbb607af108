package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/readable"
)

// Restoration is a set of keys to put back.
type Restoration struct {
	Set *cascade.Set
	// Value returns a key's bytes, which are valid until the next call.
	Value func(ctx context.Context, key string) ([]byte, error)
	// APIServer is what must be able to read each value.
	APIServer readable.Options
	// Root, if set, is the namespace or CRD whose deletion is undone. It must not be Terminating.
	Root *cascade.Object
	// Undo, if set, gets each key's present value before that is replaced.
	Undo *UndoFile
	// OnStage, if set, hears of each stage that has ended, and how many keys it wrote.
	OnStage func(stage, stages, written int)
}

// Result says what became of each key. An outcome still asks for a write only if an
// error ended the work.
type Result struct {
	Outcomes cascade.Outcomes
	// Refusals has etcd's answer for each Refused key.
	Refusals map[string]error
	// Present and Volumes are as they were before the first write.
	Present cascade.Present
	Volumes []cascade.Volume
}

// ErrOtherCluster means that the objects come from another Kubernetes cluster. Their
// addresses, nodes and encryption keys would not be valid in this one.
var ErrOtherCluster = errors.New("this is not the cluster that the sources come from: its namespace kube-system has another UID")

// TerminatingError means that the root's deletion is still in progress, and would
// take whatever is put back.
type TerminatingError struct {
	// Waiting are the keys that are marked for deletion, and Finalizers what they wait for.
	Waiting, Finalizers []string
}

func (e *TerminatingError) Error() string { return "it is still Terminating" }

// rounds lets the keys be written once more. Work that the controllers queued
// during the accident can still delete an object as it comes back.
const rounds = 2

// Restore makes the writes that a Set decides on, in the order and at the pace of a
// cascade.Schedule. It then checks that they have held. The Result is valid with an error too.
func (c *Client) Restore(ctx context.Context, r Restoration) (*Result, error) {
	w := &writer{Client: c, Restoration: r, result: &Result{Outcomes: cascade.Outcomes{}, Refusals: map[string]error{}}, done: cascade.Outcomes{}}
	outcomes, err := w.begin(ctx)
	if err != nil {
		return w.result, err
	}
	for round := 0; round < rounds; round++ {
		if outcomes, err = w.reserve(ctx, outcomes); err != nil {
			return w.result, err
		}
		if err := w.save(ctx, outcomes); err != nil {
			return w.result, err
		}
		schedule := r.Set.Schedule(w.present, outcomes)
		if err := w.follow(ctx, schedule, outcomes); err != nil {
			return w.result, err
		}
		if len(schedule.Stages) == 0 {
			break
		}
		hasControllers := slices.ContainsFunc(schedule.Stages, func(s cascade.Stage) bool { return s.Pause > 0 })
		if !hasControllers && !r.Set.Replaces {
			return w.result, nil
		}
		if outcomes, err = w.decideAgain(ctx); err != nil {
			return w.result, err
		}
	}
	for o, outcome := range w.result.Outcomes {
		if outcome.IsPlanned() { // each write of it has lost a race
			w.result.Outcomes[o] = cascade.ChangedAgain
		}
	}
	return w.result, w.release(ctx)
}

type writer struct {
	*Client
	Restoration
	result *Result
	// present is the last survey, and done has the outcome of each object's first write.
	present cascade.Present
	done    cascade.Outcomes
}

func (w *writer) survey(ctx context.Context) (err error) {
	w.present, err = w.Set.Survey(liveKeys{w.Client, ctx, w.Set.Replaces})
	return err
}

// begin makes the first decision.
func (w *writer) begin(ctx context.Context) (cascade.Outcomes, error) {
	if err := w.survey(ctx); err != nil {
		return nil, err
	}
	if err := w.check(); err != nil {
		return nil, err
	}
	value := func(key string) ([]byte, error) { return w.Value(ctx, key) }
	if err := w.Set.ExcludeUnreadable(w.APIServer, value, liveKeys{w.Client, ctx, w.Set.Replaces}); err != nil {
		return nil, err
	}
	w.Set.LeaveToControllers(w.Set.Decide(w.present))
	outcomes := w.decide()
	w.result.Present, w.result.Volumes = w.present, w.Set.Volumes(w.present, outcomes)
	return outcomes, nil
}

func (w *writer) check() error {
	if w.Set.IsOtherCluster(w.present) {
		return ErrOtherCluster
	}
	if w.Root == nil || !w.present[w.Root.Key].IsDying() {
		return nil
	}
	var terminating TerminatingError
	for _, o := range w.Set.Objects {
		if now := w.present[o.Key]; now.IsDying() && o != w.Root {
			terminating.Waiting = append(terminating.Waiting, o.Key)
			terminating.Finalizers = append(terminating.Finalizers, now.Finalizers...)
		}
	}
	slices.Sort(terminating.Finalizers)
	terminating.Finalizers = slices.Compact(terminating.Finalizers)
	return &terminating
}

func (w *writer) decideAgain(ctx context.Context) (cascade.Outcomes, error) {
	if err := w.survey(ctx); err != nil {
		return nil, err
	}
	return w.decide(), nil
}

// decide brings the result up to date, and returns the outcomes for the next writes.
func (w *writer) decide() cascade.Outcomes {
	outcomes := w.Set.Decide(w.present)
	for o, now := range outcomes {
		done, wasWritten := w.done[o]
		_, exists := w.present[o.Key]
		switch {
		case w.result.Outcomes[o] == cascade.Refused:
			outcomes[o] = cascade.Refused
		case !wasWritten:
			w.result.Outcomes[o] = now
		case now == cascade.Exists, o.UID == "" && o.Change == cascade.Deleted && exists: // without a UID, any update looks like another object
			w.result.Outcomes[o], outcomes[o] = done, cascade.Exists
		case o.MayBeReclaimed() && now == cascade.Absent:
			w.result.Outcomes[o] = cascade.LeftToController
		case o.IsDerived():
			outcomes[o] = cascade.Exists
		case o.IsControllersOwn(), now == cascade.LeftToController:
			w.result.Outcomes[o] = cascade.LeftToController
		case o.Change == cascade.Deleted && !exists:
			w.result.Outcomes[o] = cascade.DeletedAgain
		default:
			w.result.Outcomes[o] = cascade.ChangedAgain
		}
	}
	return outcomes
}

// reserve takes the node ports and cluster IPs of the Services that are about to be written.
// If the API server has handed out any since the survey, it decides again.
func (w *writer) reserve(ctx context.Context, outcomes cascade.Outcomes) (cascade.Outcomes, error) {
	for {
		var edits []edit
		for _, key := range w.Set.RangeKeys() {
			now := w.present[key]
			if marked := w.Set.Wanted(outcomes).Mark(now.Value, true); marked != nil {
				edits = append(edits, edit{key: key, value: string(marked), revision: now.Revision})
			}
		}
		hasLost := false
		err := w.apply(ctx, edits, func(_ edit, isDone bool, refusal error) { hasLost = hasLost || !isDone && refusal == nil })
		if err != nil || !hasLost {
			return outcomes, err
		}
		if outcomes, err = w.decideAgain(ctx); err != nil {
			return nil, err
		}
	}
}

// release frees the allocations of the Services that are gone.
// The API server would do that too, but only after ten minutes.
func (w *writer) release(ctx context.Context) error {
	if !w.Set.Replaces {
		return nil
	}
	freed := w.Set.Freed(w.result.Present, w.present)
	for _, key := range w.Set.RangeKeys() {
		if err := w.update(ctx, key, func(value []byte) []byte { return freed.Mark(value, false) }); err != nil {
			return err
		}
	}
	return nil
}

// save puts on disk what the next writes replace.
func (w *writer) save(ctx context.Context, outcomes cascade.Outcomes) error {
	if w.Undo == nil {
		return nil
	}
	for _, o := range w.Set.Objects {
		if !outcomes[o].IsPlanned() {
			continue
		}
		now, exists := w.present[o.Key]
		entry := UndoEntry{Key: []byte(o.Key), Existed: exists, Before: now.Value, Deletes: outcomes[o] == cascade.Surplus}
		var err error
		if entry.After, err = w.valueFor(ctx, o, outcomes[o]); err != nil {
			return err
		}
		if err := w.Undo.add(w.Set, entry); err != nil {
			return err
		}
	}
	return w.Undo.sync()
}
