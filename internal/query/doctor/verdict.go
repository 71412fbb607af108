package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// worst returns the finding with the worst outcome, or a Yes.
func (e *exam) worst(of func(Finding) Outcome) (Outcome, Finding) {
	outcome, cause := Yes, Finding{}
	for _, f := range e.findings {
		if of(f).worseThan(outcome) {
			outcome, cause = of(f), f
		}
	}
	return outcome, cause
}

func (e *exam) verdict() (Verdict, bool) {
	v := Verdict{Source: e.s.Label}
	outcome, cause := e.worst(func(f Finding) Outcome { return f.start })
	lead := map[Outcome]string{Maybe: "Perhaps not: ", Lossy: "Yes, but with data lost or wrong: ", No: "No: "}[outcome]
	answer := &Answer{outcome, fmt.Sprintf("%s%s (%s).", lead, cause.Message, cause.Code)}
	switch e.s.Kind {
	case source.Backup:
		if v.Restores = answer; outcome == Yes {
			answer.Text = fmt.Sprintf("Yes, at revision %d.", e.revision)
		}
	case source.DataDir:
		if v.Starts, v.ForceNewCluster = answer, e.judgeForce(outcome); outcome == Yes {
			answer.Text = e.describeStart()
		}
	default:
		return v, false
	}
	return v, true
}

func (e *exam) describeStart() string {
	voters := len(e.members().Voters())
	switch self, _ := e.members().Find(e.self()); {
	case e.neverJoined():
		return "Yes, but it serves nothing until its cluster sends it the data."
	case self.IsLearner:
		return "Yes, as a learner, which serves nothing without the voters."
	case voters > 1:
		return fmt.Sprintf("Yes, and it serves once %d of the %d voters run.", voters/2+1, voters)
	}
	return "Yes."
}

func (e *exam) judgeForce(start Outcome) *Answer {
	const onCopy = " It changes the WAL even when it fails, so try it only on a copy."
	outcome, cause := e.worst(func(f Finding) Outcome { return f.force })
	switch {
	case start != Yes && !outcome.worseThan(start):
		return &Answer{start, "No better than a plain start: it mends nothing."}
	case outcome == Yes:
		return &Answer{Yes, "Yes."}
	}
	lead := map[Outcome]string{Maybe: "Not cleanly in every release: ", Lossy: "Yes, but with data missing: ", No: "No: "}[outcome]
	return &Answer{outcome, fmt.Sprintf("%s%s (%s).%s", lead, cause.Message, cause.Code, onCopy)}
}

func judgeRecovery(t *session.View, revision int64) Answer {
	if t.LastKnownIndex == 0 && t.Base != nil && len(t.Losses) == 0 {
		return Answer{No, "There is nothing to keep. " + session.NeverJoinedAdvice}
	}
	if t.Base == nil {
		return Answer{No, "No: " + t.Losses[0].Message + ". Name a backup or another member's data dir as a source too."}
	}
	if len(t.Losses) == 0 {
		return Answer{Yes, fmt.Sprintf("Yes: all of it, up to revision %d.", revision)}
	}
	more := ""
	if len(t.Losses) > 1 {
		more = fmt.Sprintf(" (and %d more, which the plan lists)", len(t.Losses)-1)
	}
	lead := "Not provably"
	if t.End < t.LastKnownIndex {
		lead = "No"
	}
	return Answer{Lossy, fmt.Sprintf("%s: %s%s. With --accept-loss it reaches revision %d. A backup or another member's data dir, named as a source too, may fill the gap.",
		lead, t.Losses[0].Message, more, revision)}
}

// recoverCommand leaves out --accept-loss: without it, recover prints the loss.
func recoverCommand(t *session.View) string {
	if t.Base == nil || t.LastKnownIndex == 0 && len(t.Losses) == 0 {
		return ""
	}
	flags := []string{"--out", outputBeside(t.Sources[0])}
	members, _ := t.Members.At(t.LastKnownIndex)
	first := evidence.FirstMember(t.Sources)
	if count(members.Members, func(m cluster.Member) bool { return m.Name != "" }) > 1 && (first == nil || first.Identity().MemberID == 0) {
		flags = append(flags, "--name", "NAME")
	}
	return command("recover", t.Sources, flags...)
}

// outputBeside names a folder next to the source, and so on its disk.
func outputBeside(s *evidence.Source) string {
	top := cmp.Or(s.Dir, s.Member, s.WALDir)
	if source.Within(s.Root, top) {
		top = s.Root
	}
	if s.Unpacked || s.File != "" || top == filepath.Dir(top) {
		return "etcd-recovered"
	}
	if named := filepath.Clean(s.Arg); filepath.Base(named) == filepath.Base(top) && top == s.Root && filepath.IsLocal(named) && named[0] != '-' {
		top = named // the shorter form
	}
	return top + "-recovered"
}

// command gives an etcdrescue command line for the sources, as the user named them.
func command(name string, sources []*evidence.Source, rest ...string) string {
	words := []string{"etcdrescue", name}
	var flags []string
	for _, s := range sources {
		arg := s.Arg
		if strings.HasPrefix(arg, "-") { // it would read as a flag
			arg = "./" + arg
		}
		if !slices.Contains(words[2:], arg) {
			words = append(words, arg)
		}
		if s.SeparateWAL {
			flags = []string{"--wal-dir", s.WALDir}
		}
	}
	return text.Command(slices.Concat(words, rest, flags)...)
}
