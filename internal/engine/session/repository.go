package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
)

// fetches are what the repositories have given for a question.
type fetches struct {
	want   repository.Want
	isDone bool
	all    []*repository.Fetched
	// failures are of those that cannot be used as they were named. doctor can still check them.
	failures []error
}

func (r *Session) fetch(ctx context.Context, t Target) error {
	want := repository.Want{From: Point{Revision: t.Revision, Index: t.Index, Time: t.Time}, Until: t.Until, All: t.NeedsAll}
	if t.IsOnlyPoint {
		want.Until = want.From
	}
	if r.fetches.isDone && r.fetches.want == want {
		return nil
	}
	done := fetches{want: want, isDone: true}
	for _, from := range r.Repositories {
		fetched, err := from.Fetch(ctx, want, r.named)
		switch {
		case errors.Is(err, repository.ErrNoBase), errors.Is(err, repo.ErrEncrypted), errors.Is(err, repository.ErrWhichHistory):
			done.failures = append(done.failures, err)
		case err != nil:
			return err
		default:
			done.all = append(done.all, fetched)
		}
	}
	r.fetches = done
	return nil
}

// unpicked returns the sources that are not from a folder of backups.
func (r *Session) unpicked() []*evidence.Source {
	sources := slices.Clone(r.named)
	for _, f := range r.fetches.all {
		sources = append(sources, f.Source)
	}
	return sources
}

// HasLaterWrites reports whether a repository goes on after what was fetched.
func (r *Session) HasLaterWrites() bool {
	return slices.ContainsFunc(r.fetches.all, func(f *repository.Fetched) bool { return f.HasMore })
}

// err lets other sources go on without a repository that has no base.
func (f fetches) err(hasOthers bool) error {
	for _, err := range f.failures {
		if !hasOthers || !errors.Is(err, repository.ErrNoBase) {
			return err
		}
	}
	return nil
}

func (f fetches) warnings() (warnings []string) {
	for _, fetched := range f.all {
		warnings = append(warnings, fetched.Warnings...)
	}
	for _, err := range f.failures {
		if errors.Is(err, repository.ErrNoBase) {
			warnings = append(warnings, err.Error())
		}
	}
	return warnings
}

// Times returns when the entries were written, or nil if no source is a repository.
func (v *View) Times() repo.Times {
	var sightings []repo.Sighting
	for _, s := range v.Sources {
		sightings = append(sightings, s.Sightings...)
	}
	return repo.Merge(sightings)
}

// Gaps describes where the log does not lead from one base of a repository to the next.
func (v *View) Gaps() (gaps []string) {
	for _, s := range v.Sources {
		if s.Kind != source.Repository {
			continue
		}
		bases := append(slices.Clone(s.Received), s.DB)
		for i, next := range bases[1:] {
			reached, last := v.Log.Reach(bases[i].State().Index), next.State().Index
			if reached >= last {
				continue
			}
			times := v.Times()
			from := max(times.Of(reached+1).After, times.Of(reached).By)
			gaps = append(gaps, fmt.Sprintf("%s has a gap after entry %d, so changes from %s to %s may be missing",
				s.Label, reached, from.Time().Format(time.RFC3339), times.Of(last).By.Time().Format(time.RFC3339)))
		}
	}
	return gaps
}

// Moment is a time, found in a repository's log.
type Moment struct {
	repo.Moment
	// Before is when the entry at Index had come. Next is when the one after Latest had not, or zero.
	Before, Next time.Time
	// MostInDoubt is how many writes to keys may also be from before the time.
	MostInDoubt int64
	// IsSure means that no change from well before the time can be missing.
	IsSure bool
}

// EntryAt finds a time. It returns nil if no repository reaches back to it.
func (v *View) EntryAt(ctx context.Context, when time.Time) (*Moment, error) {
	times := v.Times()
	found, isFound := times.At(repo.TimeOf(when))
	if !isFound || !slices.ContainsFunc(v.Bases, func(b *Base) bool { return b.Index <= found.Index }) {
		return nil, nil
	}
	m := &Moment{Moment: found, Before: times.Of(found.Index).By.Time()}
	changes, err := v.Log.Has(ctx, m.Index, m.Unwatched, request.StateChanges)
	if err != nil {
		return nil, err
	}
	// Entries that are known to be lost count even if they are from the last second.
	m.IsSure = !changes && v.Log.Covers(m.Index, max(m.Unwatched, min(m.Latest, v.LastKnownIndex)))
	if m.Latest+1 != 0 {
		m.Next = times.Of(m.Latest + 1).After.Time()
	}
	m.MostInDoubt, err = v.Log.Count(ctx, m.Index, m.Latest, request.KeyWrites)
	if !m.IsSure {
		m.MostInDoubt = max(m.MostInDoubt, 1)
	}
	return m, err
}

// AtMoment returns the view that ends with the last entry that is known to be from before a time.
func (v *View) AtMoment(ctx context.Context, m *Moment) (*View, error) {
	cut, err := v.AtIndex(ctx, m.Index)
	if err != nil || m.IsSure {
		return cut, err
	}
	next := v.Times().Of(m.Index + 1)
	from := cmp.Or(next.After, repo.TimeOf(m.Before)).Time().Format(time.RFC3339)
	message := "the backup ends at " + from
	if next.By != 0 {
		message = fmt.Sprintf("the backup did not see the cluster from %s to %s", from, next.By.Time().Format(time.RFC3339))
	}
	view := *cut
	view.Losses = append(slices.Clip(cut.Losses), loss.Loss{
		Code: loss.TimeUnwatched, FirstIndex: m.Index + 1, Unnamed: "what was written from " + from + " to the time that was asked for is not known",
		Message: message + ", so the result is the state of " + from,
	})
	return &view, nil
}
