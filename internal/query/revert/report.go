package revert

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/kube/readable"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// Report says what a revert does, or has done.
type Report struct {
	Objects []Reverted       `json:"objects"`
	Volumes []cascade.Volume `json:"volumes,omitempty"`
	// UndoFile is where the replaced values were saved, if any key was written.
	UndoFile string `json:"undo_file,omitempty"`

	set     *cascade.Set
	present cascade.Present
}

// Reverted is one key of a Report.
type Reverted struct {
	Name     keys.Name       `json:"key"`
	Resource string          `json:"resource"`
	Change   cascade.Change  `json:"change"`
	Outcome  cascade.Outcome `json:"outcome"`
	Reason   string          `json:"reason,omitempty"`
	// Origin and Certainty are those of the value from before, if it comes from a source.
	Origin    Origin    `json:"origin,omitempty"`
	Certainty Certainty `json:"certainty,omitempty"`
	// Finalizers are those of a deleted object, which have not run.
	Finalizers []string `json:"skipped_finalizers,omitempty"`
	// Fields is set by Compare.
	Fields []objects.FieldChange `json:"fields,omitempty"`

	object *cascade.Object
}

// NewReport describes some outcomes. present is the cluster before any write.
func NewReport(set *cascade.Set, present cascade.Present, outcomes cascade.Outcomes) *Report {
	r := &Report{Objects: []Reverted{}, Volumes: set.Volumes(present, set.Decide(present)), set: set, present: present}
	for _, o := range set.Objects {
		line := Reverted{Name: keys.Name(o.Key), Resource: resourceOf(o.Path), Change: o.Change, Outcome: outcomes[o], object: o}
		switch {
		case line.Outcome == cascade.Surplus, line.Outcome == cascade.Withdrawn, line.Outcome == cascade.Displaced, line.Outcome == cascade.Replaced:
			line.Finalizers = slices.DeleteFunc(slices.Clone(present[o.Key].Finalizers), cascade.IsMereGuard)
		case !line.Outcome.IsSettled():
			line.Reason = o.Reason
		}
		r.Objects = append(r.Objects, line)
	}
	return r
}

// Report is NewReport that adds where each value comes from.
func (r *Reversal) Report(present cascade.Present, outcomes cascade.Outcomes) *Report {
	report := NewReport(r.Set, present, outcomes)
	for i, o := range r.Set.Objects {
		if k := r.Key(o.Key); k != nil {
			report.Objects[i].Origin, report.Objects[i].Certainty = k.Origin, k.Certainty
		}
	}
	return report
}

// Preview says what would be done if the cluster were as the sources end.
func (r *Reversal) Preview(ctx context.Context, apiServer readable.Options) (*Report, error) {
	cluster := r.past.ending(ctx)
	present, err := r.Set.Survey(cluster)
	if err == nil {
		err = r.Set.ExcludeUnreadable(apiServer, func(key string) ([]byte, error) { return r.Value(ctx, key) }, cluster)
	}
	if err != nil {
		return nil, err
	}
	r.Set.LeaveToControllers(r.Set.Decide(present))
	return r.Report(present, r.Set.Decide(present)), nil
}

// Names returns the keys that match, as text.
func (r *Report) Names(matches func(Reverted) bool) (names []string) {
	for _, o := range r.Objects {
		if matches(o) {
			names = append(names, o.Name.String())
		}
	}
	return names
}

// Count counts the keys with an outcome.
func (r *Report) Count(outcome cascade.Outcome) int {
	return len(r.Names(func(o Reverted) bool { return o.Outcome == outcome }))
}

// Compare gives each key that is written, or in conflict, the fields that differ between its
// present value and the one from before. Secret values are left out unless showsSecrets is set.
func (r *Report) Compare(value func(key string) ([]byte, error), showsSecrets bool) (err error) {
	for i := range r.Objects {
		line := &r.Objects[i]
		o, now := line.object, r.present[line.object.Key]
		if !line.Outcome.IsPlanned() && !line.Outcome.IsWritten() && line.Outcome != cascade.Conflict || o.Excluded == cascade.NoValue {
			continue
		}
		var target []byte
		switch {
		case o.Change == cascade.Changed && now.Value != nil:
			target = r.set.Reverted(o, now)
		case o.Change != cascade.Created:
			if target, err = value(o.Key); err != nil {
				return err
			}
		}
		key, plain := []byte(o.Key), r.set.Reader.Plain
		isSecret := o.Resource() == "secrets" || o.Resource() == "" || o.IsEncrypted || now.IsEncrypted
		line.Fields = objects.CompareValues(plain(key, now.Value), plain(key, target), isSecret && !showsSecrets)
	}
	return nil
}
