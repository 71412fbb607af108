package sweep

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
)

func outcomeOf(t *testing.T, view *session.View, v cluster.Version) *oracle.Outcome {
	t.Helper()
	o, err := oracle.Observe(t.Context(), view, v)
	fixtures.Check(t, err)
	return o
}

func (sc *staged) lastIndex(t *testing.T) uint64 { return fixtures.EntryWith(t, sc.born, "").Index }

// judge compares an outcome with the truth. The keys are those that the watcher saw.
// Past leases and users were not recorded, so they come from the undamaged dir.
func (sc *staged) judge(t *testing.T, got *oracle.Outcome) oracle.Verdict {
	t.Helper()
	truth := &scene.Scene{History: sc.history, States: []scene.State{{Revision: 1}}}
	sound, last := weigh(t, session.Chosen, sc.born), sc.lastIndex(t)
	for _, index := range []uint64{min(got.Index, last), last} {
		cut, err := sound.AtIndex(t.Context(), index)
		fixtures.Check(t, err)
		truth.States = append(truth.States, outcomeOf(t, cut, sc.version).State)
	}
	return oracle.New(truth).Unsurveyed(last).Judge(got)
}

func lossOf(t *testing.T, losses []loss.Loss, code loss.Code) loss.Loss {
	t.Helper()
	found, ok := loss.Find(losses, code)
	if !ok {
		t.Fatalf("no loss is %s:\n%s", code, describe(losses))
	}
	return found
}

// codesOf lists the codes of some losses in the order of the alphabet, each once.
func codesOf(losses []loss.Loss) string {
	var codes []string
	for _, l := range losses {
		codes = append(codes, string(l.Code))
	}
	slices.Sort(codes)
	return strings.Join(slices.Compact(codes), " ")
}

func describe(losses []loss.Loss) string {
	var lines []string
	for _, l := range losses {
		lines = append(lines, string(l.Code)+": "+l.Message)
	}
	return strings.Join(lines, "\n")
}
