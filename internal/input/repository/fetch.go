package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

var (
	// ErrNoBase means that a repository has no base that can be read.
	ErrNoBase = errors.New("it has no sound base")
	// ErrExpired means that retention has removed a chain while it was being read.
	ErrExpired = errors.New("its objects were removed while they were read")
)

// Fetched is the part of a repository that a question needs.
type Fetched struct {
	*evidence.Source
	// Notes and Warnings are clauses.
	Notes, Warnings []string
	// HasMore means that the history goes on after what was fetched.
	HasMore bool
}

// fetch copies objects into scratch space, in the form of a member's own files.
type fetch struct {
	*Repository
	space     *scratch.Space
	history   *History
	agreement repo.Agreement
	reader    *repo.Reader
	// bases are those that have been fetched, in order, and dbs their files.
	bases []Base
	dbs   []evidence.File
	log   *segments
	// chunks are those of all members.
	chunks []Chunk
	isRead map[repo.Chunk]bool
	// seen is when each member's backup saw the entries, and taken when the bases were there.
	seen  map[repo.Owner][]repo.Sighting
	taken []repo.Sighting
	// lastKnown is the last entry that is needed, and that some name speaks of.
	lastKnown uint64
	hasMore   bool
	damaged   []string
	warnings  []string
}

func (r *Repository) newFetch(h *History, space *scratch.Space) *fetch {
	return &fetch{Repository: r, space: space, history: h, reader: r.newReader(), isRead: map[repo.Chunk]bool{}, seen: map[repo.Owner][]repo.Sighting{}}
}

// Fetch returns the last base before the first point that is wanted, and the log from there on.
// If the log has a hole, the first base after it comes too, and for the end so does the newest.
// A point that is out of reach is no error here: another source may reach it.
func (r *Repository) Fetch(ctx context.Context, want Want, beside []*evidence.Source) (*Fetched, error) {
	const mostTries = 3
	for tries := 1; ; tries++ {
		chosen, warnings, err := r.choose(ctx, want.From, beside)
		if err != nil {
			return nil, r.explain(err)
		}
		f := r.newFetch(chosen.History, r.space)
		f.agreement, f.warnings = chosen.agreement, warnings
		err = f.run(ctx, want)
		if err != nil && !errors.Is(err, ErrNoBase) {
			return nil, r.explain(err)
		}
		if isOvertaken, listErr := f.isOvertaken(); !isOvertaken || listErr != nil {
			return f.finish(ctx, cmp.Or(err, listErr))
		}
		if tries == mostTries {
			return nil, r.explain(ErrExpired)
		}
		if err := r.list(); err != nil {
			return nil, r.explain(err)
		}
	}
}

// isOvertaken reports whether retention may have removed what was needed, since the repository
// was listed. It removes a base before the log that follows it.
func (f *fetch) isOvertaken() (bool, error) {
	if len(f.bases) == 0 {
		return len(f.damaged) < len(f.history.Bases()), nil
	}
	if hasAll := f.hasMore && f.log.reach(f.bases[0].Index) >= f.lastKnown; hasAll {
		return false, nil
	}
	return hasExpired(f.store, f.bases[0])
}

// FetchPair returns two bases of a history with the log between them. It fails with ErrExpired.
func (r *Repository) FetchPair(ctx context.Context, p Pair, space *scratch.Space) (*Fetched, error) {
	f := r.newFetch(p.History, space)
	err := f.takeBase(ctx, []Base{p.Older})
	if err == nil {
		err = f.list(ctx, Point{Index: p.Newer.Index})
	}
	if err == nil {
		err = errors.Join(f.copyLog(ctx), f.takeBase(ctx, []Base{p.Newer}))
	}
	if isGone, listErr := hasExpired(r.store, p.Older); isGone || listErr != nil {
		return nil, r.explain(cmp.Or(listErr, ErrExpired))
	}
	return f.finish(ctx, err)
}

func (f *fetch) run(ctx context.Context, want Want) error {
	if err := f.takeBase(ctx, f.history.startsFor(want)); err != nil {
		return err
	}
	if err := f.list(ctx, want.Until); err != nil {
		return err
	}
	if err := f.copyLog(ctx); err != nil {
		return err
	}
	isPoint := want.From == want.Until && !want.All
	if isPoint && want.From.Time.IsZero() {
		return f.takeLaterBases(ctx, want)
	}
	// A later base that is taken back to a time would not have the leases and users of that time.
	if err := f.readBetterTimes(ctx); err != nil || isPoint {
		return err
	}
	return f.takeLaterBases(ctx, want)
}

func (f *fetch) takeLaterBases(ctx context.Context, want Want) error {
	for {
		last := f.bases[len(f.bases)-1].Index
		var later []Base
		if reached := f.log.reach(last); reached < f.lastKnown {
			later = f.history.basesAfter(reached)
		} else if !want.Until.isSet() {
			later = f.history.basesAfter(last)
			slices.Reverse(later)
		}
		if err := f.takeBase(ctx, later); errors.Is(err, ErrNoBase) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// startsFor returns the bases that a fetch may start from, the best first. A clock that was set
// back has shown a time twice, and the fetch then starts before the first.
func (h *History) startsFor(want Want) []Base {
	var before, after []Base
	for _, m := range h.Members {
		count := 0
		for !want.All && count < len(m.Bases) && want.From.isAfter(m.Bases[count]) {
			count++
		}
		before, after = append(before, m.Bases[:count]...), append(after, m.Bases[count:]...)
	}
	slices.SortFunc(before, compareBases)
	slices.SortFunc(after, compareBases)
	slices.Reverse(before)
	return append(before, after...)
}

func (h *History) basesAfter(index uint64) []Base {
	return slices.DeleteFunc(h.Bases(), func(b Base) bool { return b.Index <= index })
}

// takeBase fetches the first of some bases that is sound.
func (f *fetch) takeBase(ctx context.Context, candidates []Base) error {
	for _, b := range candidates {
		if slices.Contains(f.damaged, b.Path()) {
			continue
		}
		switch file, err := f.copyBase(ctx, b); {
		case errors.Is(err, repo.ErrDamaged):
			f.damaged = append(f.damaged, b.Path())
		case !errors.Is(err, fs.ErrNotExist):
			f.bases, f.dbs = append(f.bases, b), append(f.dbs, file)
			return err
		}
	}
	return ErrNoBase
}

func (f *fetch) copyBase(ctx context.Context, b Base) (evidence.File, error) {
	file, err := f.space.File()
	if err != nil {
		return evidence.File{}, err
	}
	stage := progress.Start(ctx, "fetching a base", 0)
	defer stage.End()
	sparse := &scratch.SparseWriter{File: file}
	var size int64
	err = f.readBase(ctx, f.reader, b, func(content io.Reader) (err error) {
		size, err = io.CopyBuffer(io.MultiWriter(sparse, stage.Writer()), content, make([]byte, 16*boltpage.UsualPageSize))
		return explainScratch(err)
	})
	if err != nil {
		return evidence.File{}, errors.Join(err, f.space.Release(file))
	}
	return evidence.File{Path: path.Base(b.Path()), Data: file, Size: size}, sparse.Finish()
}

// list reads the names of the chunks from the first base on, and finds where to stop.
func (f *fetch) list(ctx context.Context, until Point) error {
	for _, m := range f.history.Members {
		// Only the chunks up to the first base beyond the point are listed.
		count, limit := len(m.Bases), uint64(math.MaxUint64)
		for ; count > 0 && !until.isAfter(m.Bases[count-1]); count-- {
			limit = m.Bases[count-1].Index + 1
		}
		for _, b := range m.Bases {
			f.taken, f.lastKnown = append(f.taken, b.Sighting()), max(f.lastKnown, b.Index)
		}
		chunks, err := m.Chunks(ctx, f.bases[0].Index, limit)
		if err != nil {
			return err
		}
		for i, c := range chunks {
			// A writer that is killed may leave a note that the next chunk has overruled.
			if isOverruled := c.Kind == repo.Idle && i+1 < len(chunks) && chunks[i+1].First == c.First; !isOverruled {
				f.seen[m.Owner], f.lastKnown = append(f.seen[m.Owner], c.Sighting()), max(f.lastKnown, c.Last)
			}
			if c.Kind != repo.Idle {
				f.chunks = append(f.chunks, c)
			}
		}
	}
	if until.isSet() {
		needed := max(f.lastNeeded(until), f.bases[0].Index)
		f.hasMore, f.lastKnown = needed < f.lastKnown, min(needed, f.lastKnown)
	}
	return nil
}

func (f *fetch) sightings() []repo.Sighting {
	all := slices.Clone(f.taken)
	for _, seen := range f.seen {
		all = append(all, repo.Widen(slices.Clone(seen))...)
	}
	return all
}

// lastNeeded returns an entry that certainly lies after the point.
func (f *fetch) lastNeeded(until Point) uint64 {
	switch {
	case until.Index > 0:
		return until.Index + 1
	case until.Revision > 0:
		bases := f.history.Bases()
		if i := slices.IndexFunc(bases, func(b Base) bool { return b.Revision > until.Revision }); i >= 0 {
			return bases[i].Index
		}
		return math.MaxUint64
	}
	for _, s := range repo.Merge(f.sightings()) {
		if s.After >= repo.TimeOf(until.Time) {
			return s.First
		}
	}
	return math.MaxUint64
}

func (f *fetch) finish(ctx context.Context, err error) (*Fetched, error) {
	if errors.Is(err, ErrNoBase) && len(f.damaged) > 0 {
		err = fmt.Errorf("%w; these are damaged: %s", err, text.List(f.damaged, 3))
	}
	if err != nil {
		return nil, f.explain(err)
	}
	files, err := f.log.finish(f.lastKnown)
	if err != nil {
		return nil, f.explain(err)
	}
	s, err := evidence.Read(ctx, f.Source, slices.Concat(files, f.dbs))
	if err != nil {
		return nil, err
	}
	s.DB, s.Received = s.Received[len(f.dbs)-1], s.Received[:len(f.dbs)-1]
	s.Sightings, s.Agreement = f.sightings(), f.agreement

	fetched := &Fetched{Source: s, Warnings: f.warnings, HasMore: f.hasMore}
	if len(f.damaged) > 0 {
		fetched.Warnings = append(fetched.Warnings, fmt.Sprintf("in %s, these objects are damaged and were passed over: %s", f.Label, text.List(f.damaged, 3)))
	}
	end, err := f.history.End()
	fetched.Notes = []string{fmt.Sprintf("%s runs from %s to %s, and is read from its base of %s",
		f.Label, clock.Format(firstTaken(f.history.Bases()).Time()), clock.Format(end.Alive.Time()), clock.Format(f.bases[0].Taken.Time()))}
	return fetched, err
}
