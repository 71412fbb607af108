package repository

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// Audit is what a check of every object has found.
type Audit struct {
	// Stretches are in order of history, and then of index.
	Stretches []Stretch
	Damaged   []Damage
	// Missing are entries that a member had stored, and that it no longer has.
	Missing []Missing
	// Alive is the time of the newest object.
	Alive time.Time
	// Pairs are the bases that follow one another with an unbroken log between them.
	Pairs []Pair
}

// StretchKind says what can be recovered of a stretch of time.
type StretchKind string

// The kinds. A pause lies within an exact stretch.
const (
	Exact StretchKind = "exact"
	// Paused entries are all there, but nobody saw when they came.
	Paused StretchKind = "paused"
	Gap    StretchKind = "gap"
)

// Stretch is a part of one history.
type Stretch struct {
	History string      `json:"history"`
	Kind    StretchKind `json:"kind"`
	From    time.Time   `json:"from,omitzero"`
	To      time.Time   `json:"to,omitzero"`
	First   uint64      `json:"first_index"`
	Last    uint64      `json:"last_index"`
	Bases   int         `json:"bases,omitempty"`
}

// Damage is an object that is not as it was written.
type Damage struct{ Path, Problem string }

// Missing is a hole in one member's folder.
type Missing struct {
	Path        string
	First, Last uint64
}

// Pair is two bases of one history.
type Pair struct {
	History      *History
	Older, Newer Base
}

// Audit reads every object. Without the key it still checks the checksums and the chain.
func (r *Repository) Audit(ctx context.Context) (*Audit, error) {
	audit := &Audit{}
	for _, h := range r.Histories {
		a := &auditor{Repository: r, Audit: audit, history: h, reader: r.newReader()}
		if err := a.run(ctx); err != nil {
			return nil, r.explain(err)
		}
	}
	return audit, nil
}

// auditor checks one history.
type auditor struct {
	*Repository
	*Audit
	history *History
	reader  *repo.Reader
	stage   *progress.Stage
	// bases and held are what is sound. The times of held are not used.
	bases []Base
	held  []repo.Sighting
	// watched are the entries that some member saw come, and pauses those that one saw late.
	watched, pauses []repo.Sighting
	// repeats are the times that a clock has shown twice, because it was set back.
	repeats   []repo.Sighting
	sightings []repo.Sighting
	lastKnown uint64
}

func (a *auditor) run(ctx context.Context) error {
	a.stage = progress.Start(ctx, "checking "+a.history.Name(), 0)
	defer a.stage.End()
	for _, m := range a.history.Members {
		if err := a.checkMember(ctx, m); err != nil {
			return err
		}
	}
	slices.SortFunc(a.bases, compareBases)
	a.sumUp()
	return nil
}

func (a *auditor) checkMember(ctx context.Context, m *Member) error {
	chunks, err := m.Chunks(ctx, 0, math.MaxUint64)
	if err != nil {
		return err
	}
	if err := a.eachObject(ctx, chunks, a.checkChunk); err != nil {
		return err
	}
	// Retention may have been at work meanwhile. It removes the bases first, so those that are
	// still there after the log was read must have all of theirs.
	var left []Base
	for _, b := range m.Bases {
		err := a.readBase(ctx, a.reader, b, func(content io.Reader) error {
			_, err := io.Copy(io.Discard, content)
			return err
		})
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if isSound, err := a.judge(b.Path(), b.Size, err); err != nil {
			return err
		} else if isSound {
			a.bases = append(a.bases, b)
		}
		left = append(left, b)
		a.see(b.Sighting())
	}
	if len(left) > 0 {
		a.findMissing(m, left[0].Index, chunks)
	}
	a.readNames(chunks)
	return nil
}

func (a *auditor) see(s repo.Sighting) {
	a.sightings, a.lastKnown = append(a.sightings, s), max(a.lastKnown, s.Last)
	if alive := max(s.After, s.By).Time(); alive.After(a.Alive) {
		a.Alive = alive
	}
}

func (a *auditor) judge(path string, size int64, err error) (isSound bool, _ error) {
	a.stage.Add(size)
	switch {
	case errors.Is(err, fs.ErrNotExist): // it has expired, or is an idle note that was replaced
		return false, nil
	case errors.Is(err, repo.ErrDamaged):
		a.Damaged = append(a.Damaged, Damage{path, err.Error()})
		return false, nil
	case errors.Is(err, repo.ErrEncrypted) && a.access.Decrypt == nil:
		return true, nil
	}
	return err == nil, err
}

// findMissing looks for holes after a member's first base.
func (a *auditor) findMissing(m *Member, reached uint64, chunks []Chunk) {
	for _, c := range chunks {
		// A note also follows a leader's snapshot, and then a base stands for the entries.
		isAfterSnapshot := c.Kind == repo.Idle && c.Mark == repo.Mark{}
		if c.First > reached+1 && c.Kind != repo.Opens && !isAfterSnapshot {
			a.Missing = append(a.Missing, Missing{m.Path(), reached + 1, c.First - 1})
		}
		reached = max(reached, c.Last)
	}
}

func (a *auditor) readNames(chunks []Chunk) {
	var before repo.Time
	for _, c := range chunks {
		a.see(c.Sighting())
		if c.By != 0 && c.By+repo.Tolerance < before {
			a.repeats = append(a.repeats, repo.Sighting{First: c.First, Last: c.Last, After: c.By, By: before})
		}
		before = cmp.Or(c.By, before)
	}
}

func (a *auditor) checkChunk(c Chunk, object []byte) error {
	seen, err := readTimes(a.reader, c, object)
	if isSound, err := a.judge(c.Path(), int64(len(object)), err); !isSound || c.Kind == repo.Idle {
		return err
	}
	a.held = withRange(a.held, repo.Sighting{First: c.First, Last: c.Last})
	if len(seen) == 0 { // without the key, only the name gives a time
		seen = append(seen, repo.Sighting{First: c.First, Last: c.Last, After: c.After, By: c.By})
	}
	for _, s := range seen {
		if s.IsWide() {
			a.pauses = append(a.pauses, s)
		} else {
			a.watched = withRange(a.watched, s)
		}
	}
	return nil
}

// withRange adds a range of entries, and joins it with the last if they touch.
func withRange(ranges []repo.Sighting, s repo.Sighting) []repo.Sighting {
	if n := len(ranges) - 1; n >= 0 && ranges[n].First <= s.First && s.First <= ranges[n].Last+1 {
		ranges[n].Last, ranges[n].By = max(ranges[n].Last, s.Last), max(ranges[n].By, s.By)
		return ranges
	}
	return append(ranges, s)
}

func joined(ranges []repo.Sighting) (all []repo.Sighting) {
	slices.SortFunc(ranges, func(a, b repo.Sighting) int { return cmp.Compare(a.First, b.First) })
	for _, s := range ranges {
		all = withRange(all, s)
	}
	return all
}

// reach returns how far some joined ranges go on after an index.
func reach(ranges []repo.Sighting, index uint64) uint64 {
	if i := slices.IndexFunc(ranges, func(s repo.Sighting) bool { return s.First <= index+1 && index <= s.Last }); i >= 0 {
		return ranges[i].Last
	}
	return index
}

// sumUp makes a stretch of each run of the log that a base leads into.
func (a *auditor) sumUp() {
	held, times := joined(a.held), repo.Merge(a.sightings)
	var reached uint64
	var until repo.Time
	add := func(s Stretch) {
		s.History = a.history.Name()
		a.Stretches = append(a.Stretches, s)
	}
	for rest := a.bases; len(rest) > 0; {
		first, count := rest[0], 1
		last := reach(held, first.Index)
		for ; count < len(rest) && rest[count].Index <= last; count++ {
			a.Pairs = append(a.Pairs, Pair{a.history, rest[count-1], rest[count]})
		}
		from := firstTaken(rest[:count])
		if until != 0 {
			add(Stretch{Kind: Gap, From: min(until, from).Time(), To: from.Time(), First: reached + 1, Last: first.Index})
		}
		reached, until = last, max(from, times.Of(last).By, times.Of(last+1).After)
		add(Stretch{Kind: Exact, From: from.Time(), To: until.Time(), First: first.Index, Last: last, Bases: count})
		for _, s := range a.pausesWithin(first.Index, last) {
			add(Stretch{Kind: Paused, From: s.After.Time(), To: s.By.Time(), First: s.First, Last: s.Last})
		}
		rest = rest[count:]
	}
	if reached < a.lastKnown {
		add(Stretch{Kind: Gap, From: until.Time(), To: times.Of(a.lastKnown).By.Time(), First: reached + 1, Last: a.lastKnown})
	}
}

// pausesWithin leaves out those that another member has watched.
func (a *auditor) pausesWithin(after, upTo uint64) []repo.Sighting {
	watched := joined(a.watched)
	pauses := slices.DeleteFunc(slices.Clone(a.pauses), func(s repo.Sighting) bool { return s.After == 0 || reach(watched, s.First-1) >= s.Last })
	return joined(slices.DeleteFunc(append(pauses, a.repeats...), func(s repo.Sighting) bool { return s.Last <= after || s.First > upTo }))
}
