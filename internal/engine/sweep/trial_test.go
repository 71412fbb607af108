package sweep

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
)

// trial is one disaster. The scene and the number decide all of it.
type trial struct {
	*oracle.Oracle
	oracle.Disaster
	number int
	kind   *kind
	// turn counts the trials of this kind in the scene.
	turn   int
	random *rand.Rand
	story  string

	// isRated means that the goal of exactness applies: only the db lost writes, the
	// WAL reaches back to the first of them, and no compaction was running.
	isRated bool
	// isHarmless means that a CRC or another copy surely covers the damage, so that
	// even to ask for consent is a failure.
	isHarmless       bool
	isServed, isKept bool

	holdings *oracle.Holdings
	// results has that of the plain recovery first.
	results []result
}

// result is the verdict on one way to recover.
type result struct {
	oracle.Verdict
	// point is empty, or says how far back the recovery was asked to go.
	point   string
	outcome *oracle.Outcome
}

func newTrial(o *oracle.Oracle, number int) *trial {
	tr := &trial{Oracle: o, number: number, random: rand.New(rand.NewPCG(o.Seed, uint64(number)))}
	tr.kind, tr.turn = kindOf(number)
	tr.kind.strike(tr)
	tr.holdings = o.Holdings(tr.Disaster)
	return tr
}

func (tr *trial) tell(format string, args ...any) {
	tr.story = strings.TrimPrefix(tr.story+"; "+fmt.Sprintf(format, args...), "; ")
}

// line describes a result on one line, with what it takes to repeat it.
func (tr *trial) line(r result) string {
	var remarks []string
	if r.point != "" {
		remarks = append(remarks, r.point)
	}
	if r.outcome != nil && len(r.outcome.Losses) > 0 {
		remarks = append(remarks, fmt.Sprint(r.outcome.Codes()))
	}
	if tr.holdings.IsAnchoredBelowMark() {
		remarks = append(remarks, "anchor below the compaction")
	}
	return fmt.Sprintf("SWEEP_ONLY=%s | %s | %v | %s", tr.name(), tr.kind.name, r.Verdict, strings.Join(remarks, ", "))
}

func (tr *trial) run(t *testing.T) {
	root := t.TempDir()
	defer fixtures.Remove(t, root) // thousands of trials share the test
	sources := tr.save(t, root)
	if err := panics.Catch(func() error { return tr.recover(t, sources) }); err != nil {
		// An error gives the user nothing to go on, so it fails whatever was on disk.
		tr.results = append(tr.results, result{Verdict: oracle.Verdict{Grade: oracle.Inexact, Reason: "error: " + err.Error()}})
	}
	folder := os.Getenv("SWEEP_KEEP")
	if folder != "" && (tr.isKept || slices.ContainsFunc(tr.results, result.Failed)) {
		tr.save(t, filepath.Join(folder, fmt.Sprintf("%d-%d", tr.Seed, tr.number)))
	}
}

func (tr *trial) save(t *testing.T, root string) (sources []string) {
	for _, dir := range tr.Dirs {
		path := filepath.Join(root, dir.Member.Name)
		fixtures.Check(t, dir.Save(path))
		sources = append(sources, path)
	}
	for i, backup := range tr.Backups {
		path := filepath.Join(root, fmt.Sprintf("backup-%d.db", i))
		fixtures.Check(t, os.WriteFile(path, backup, 0o600))
		sources = append(sources, path)
	}
	return sources
}

func (tr *trial) recover(t *testing.T, sources []string) (err error) {
	opened, err := session.Open(t.Context(), sources, session.Config{SortMemory: tinySort << (3 * tr.random.Int64N(2))})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	view, err := opened.View(t.Context(), session.Options{})
	if err != nil {
		return err
	}
	if view.Base == nil {
		tr.results = append(tr.results, result{Verdict: tr.holdings.JudgeRefusal("no base")})
		return nil
	}
	got, err := oracle.Observe(t.Context(), view, tr.Version)
	if err != nil {
		return err
	}
	verdict := tr.holdings.Judge(got)
	if tr.isHarmless && verdict.Grade != oracle.Exact && !verdict.Failed() {
		verdict = oracle.Verdict{Grade: oracle.Inexact, Reason: "it asks for consent, though the damage is harmless"}
	}
	tr.results = append(tr.results, result{Verdict: verdict, outcome: got})
	if verdict.Grade >= oracle.Undetectable { // all else would fail for the same cause
		return nil
	}
	if tr.isServed {
		t.Run(fmt.Sprintf("%d on etcd", tr.number), func(t *testing.T) { tr.expectServed(t, sources, tr.results[0]) })
	}
	switch tr.random.IntN(8) {
	case 0:
		return tr.goBackToRevision(t, view, got)
	case 1:
		return tr.goBackToIndex(t, view, got)
	case 2, 3:
		return tr.cutAtTheEnd(t, view, got)
	}
	return nil
}

// pastIndex picks an entry that the recovery has passed, and whose revision is not compacted.
func (tr *trial) pastIndex(got *oracle.Outcome) uint64 {
	last := min(got.Index, tr.holdings.Last)
	if got.Revision < tr.StateAt(last).Revision {
		last = tr.IndexOf(got.Revision)
	}
	first := min(tr.IndexOf(max(tr.holdings.Mark(), min(got.Compacted, got.Revision), 2)), last)
	return first + tr.random.Uint64N(last-first+1)
}

func (tr *trial) goBackToRevision(t *testing.T, view *session.View, got *oracle.Outcome) error {
	revision := tr.StateAt(tr.pastIndex(got)).Revision
	index := tr.IndexOf(revision)
	cut, err := view.AtRevision(t.Context(), revision)
	return tr.judgeCut(t, fmt.Sprintf("back to revision %d", revision), cut, err, tr.holdings.Reaches(index),
		func(got *oracle.Outcome) oracle.Verdict { return tr.holdings.JudgeAtRevision(got, revision) })
}

func (tr *trial) goBackToIndex(t *testing.T, view *session.View, got *oracle.Outcome) error {
	index := tr.pastIndex(got)
	cut, err := view.AtIndex(t.Context(), index)
	return tr.judgeCut(t, fmt.Sprintf("back to entry %d", index), cut, err, tr.holdings.LogReaches(index, got.Compacted),
		func(got *oracle.Outcome) oracle.Verdict { return tr.holdings.JudgeAtIndex(got, index) })
}

func (tr *trial) judgeCut(t *testing.T, point string, cut *session.View, cutErr error, isReached bool, judge func(*oracle.Outcome) oracle.Verdict) error {
	r := result{point: point}
	switch {
	case errors.Is(cutErr, session.ErrOutOfReach):
		r.Verdict = oracle.Verdict{Grade: oracle.HonestLoss, Reason: cutErr.Error()}
		if isReached {
			r.Grade = oracle.Inexact
		}
	case cutErr != nil:
		return fmt.Errorf("%s: %w", point, cutErr)
	default:
		got, err := oracle.Observe(t.Context(), cut, tr.Version)
		if err != nil {
			return fmt.Errorf("%s: %w", point, err)
		}
		r.Verdict, r.outcome = judge(got), got
	}
	tr.results = append(tr.results, r)
	return nil
}

// cutAtTheEnd checks that a cut at the last index changes nothing. It only excuses
// the losses that lie after it.
func (tr *trial) cutAtTheEnd(t *testing.T, view *session.View, whole *oracle.Outcome) error {
	if view.End == 0 {
		return nil
	}
	point := fmt.Sprintf("a cut at the last entry, %d", view.End)
	cut, err := view.AtIndex(t.Context(), view.End)
	// Records that go on past the log's end are of later entries, so the cut must leave them out.
	// Whether it has done so or should have, it answers for the cluster's state after that entry.
	hasGoneBack := err == nil && cut.Base.Kind == plan.Rewound
	if view.Base.IsBeyondLog && view.End <= tr.holdings.Last && (hasGoneBack || whole.Revision > tr.StateAt(view.End).Revision) {
		return tr.judgeCut(t, point, cut, err, tr.holdings.LogReaches(view.End, whole.Compacted),
			func(got *oracle.Outcome) oracle.Verdict { return tr.holdings.JudgeAtIndex(got, view.End) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", point, err)
	}
	got, err := oracle.Observe(t.Context(), cut, tr.Version)
	if err != nil {
		return fmt.Errorf("%s: %w", point, err)
	}
	reason := ""
	switch before, after := codesUpToTheEnd(whole), codesUpToTheEnd(got); {
	case got.State != whole.State || !slices.Equal(got.Visible(got.Compacted), whole.Visible(whole.Compacted)):
		reason = fmt.Sprintf("the cut changes the state, from revision %d to %d", whole.Revision, got.Revision)
	case !slices.Equal(before, after):
		reason = fmt.Sprintf("the cut changes the losses from %v to %v", before, after)
	default:
		return nil
	}
	tr.results = append(tr.results, result{oracle.Verdict{Grade: oracle.SilentLoss, Reason: reason}, point, got})
	return nil
}

func codesUpToTheEnd(o *oracle.Outcome) []loss.Code {
	kept := *o
	kept.Losses = slices.DeleteFunc(slices.Clone(o.Losses), func(l loss.Loss) bool {
		return l.Code == loss.EndUnknown || l.FirstIndex > o.Index || l.FirstRevision > o.Revision
	})
	return kept.Codes()
}
