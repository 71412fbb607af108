// Package doctor says what is wrong with some sources, what etcd would make of
// them, and what to do next. It reads the same timeline as recover, so the two
// never disagree.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
)

// Examine checks each source by itself, and then all together. It also returns
// the timeline of all, or of the first if they do not belong together.
func Examine(ctx context.Context, r *session.Session) (*Diagnosis, *session.View, error) {
	if err := r.NeedData(); err != nil {
		return nil, nil, err
	}
	d := &Diagnosis{Format: Format, Findings: []Finding{}}
	var exams []*exam
	for _, s := range r.Sources {
		e, err := gather(ctx, r, s)
		if err != nil {
			return nil, nil, err
		}
		exams = append(exams, e)
	}
	t, revision, err := d.weighTogether(ctx, r, exams)
	if err != nil {
		return nil, nil, err
	}
	if d.Recover.Outcome == "" {
		d.Recover, d.Next = judgeRecovery(t, revision), recoverCommand(t)
	}
	for _, e := range exams {
		e.remedy = remedy{d.Next, d.Recover.Outcome}
		e.applyRules()
		d.Findings = append(d.Findings, e.findings...)
		if verdict, applies := e.verdict(); applies {
			d.Verdicts = append(d.Verdicts, verdict)
		}
		if e.hasOtherVoters() {
			d.Advice = session.QuorumAdvice
		}
	}
	if err := d.compareMembers(ctx, r); err != nil {
		return nil, nil, err
	}
	order := []Severity{Error, Warning, Info}
	slices.SortStableFunc(d.Findings, func(a, b Finding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
	return d, t, nil
}

func (d *Diagnosis) weighTogether(ctx context.Context, r *session.Session, exams []*exam) (t *session.View, revision int64, err error) {
	first := exams[0]
	if len(exams) == 1 {
		return first.t, first.revision, nil
	}
	t, err = r.View(ctx, session.Options{})
	if errors.Is(err, session.ErrMixed) {
		d.Recover = Answer{No, "Not from all of these at once: they are not one history."}
		d.Findings = append(d.Findings, Finding{
			Code: SourcesMixed, Severity: Error, Source: first.s.Label, File: ".", Message: err.Error(),
			Impact: "each may be sound by itself, but no one data dir can be made of them", Next: command("inspect", r.Sources),
		})
		return first.t, first.revision, nil
	}
	if err != nil || t.Base == nil {
		return t, 0, err
	}
	state, err := t.State(ctx)
	if err != nil {
		return nil, 0, err
	}
	return t, state.Revision, nil
}

// exam is the facts about one source, and the findings that follow from them.
// Only gather reads files: the rules are pure.
type exam struct {
	facts
	s *evidence.Source
	// t is the source weighed by itself.
	t      *session.View
	boot   boot
	remedy remedy

	findings []Finding
}

// remedy is what recover can do with all the sources.
type remedy struct {
	command string
	outcome Outcome
}

func (e *exam) applyRules() {
	e.checkWAL()
	e.checkSnaps()
	e.checkDBs()
	e.checkMembers()
	e.checkAlarms()
	e.checkForce()
	e.checkUpgrade()
	e.checkKeys()
}

// add records a finding about the file at path.
func (e *exam) add(path string, f Finding) {
	f.Source, f.File = e.s.Label, e.s.Rel(path)
	f.Next = cmp.Or(f.Next, e.remedy.command, command("doctor", e.t.Sources, "BACKUP-OR-OTHER-MEMBER"))
	if f.EtcdSays == nil {
		f.EtcdSays = etcdSays[f.Code]
	}
	e.findings = append(e.findings, f)
}

// addDamage records an error whose cost to the data recover decides. Further
// damage with the same code in the same file only raises a count.
func (e *exam) addDamage(path string, more int, f Finding) {
	if f.Severity = cmp.Or(f.Severity, Error); more > 0 {
		f.Message += fmt.Sprintf(" (and %d more like it)", more)
	}
	if e.remedy.outcome == Yes {
		f.Impact += "; recover loses nothing by it"
	}
	e.add(path, f)
}
