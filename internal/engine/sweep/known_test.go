package sweep

import (
	"fmt"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
)

// knownFailure is a fault of the engine that some trials of the packed scenes show.
type knownFailure struct {
	name   string
	grade  oracle.Grade
	trials []string
}

// knownFailures are all those of the short sweep, and of SWEEP_SEED=31 with 20,000 trials.
var knownFailures = []knownFailure{
	{"a transaction goes on in a lost leaf, between two loose ones", oracle.Inexact, []string{"507/518"}},
	{"an old last leaf hides that the leases are of a later entry", oracle.Inexact, []string{"1/28"}},
	{"a doubtful key shifts the records of a range deletion", oracle.Inexact, []string{"497/204"}},
	{"no page dates a lost branch, so all its keys are doubted", oracle.TooWide, []string{"505/26", "506/734", "509/237"}},
}

func (tr *trial) name() string { return fmt.Sprintf("%d/%d", tr.Seed, tr.number) }

func (tr *trial) isKnownToFail(r result) bool {
	return slices.ContainsFunc(knownFailures, func(k knownFailure) bool { return k.grade == r.Grade && slices.Contains(k.trials, tr.name()) })
}

// The list must not outlive a fault, nor hide a worse one.
func TestKnownFailuresStillFailJustSo(t *testing.T) {
	t.Parallel()
	for _, known := range knownFailures {
		t.Run(known.name, func(t *testing.T) {
			for tr := range trialsNamed(t, known.trials) {
				tr.run(t)
				failed := slices.DeleteFunc(tr.results, func(r result) bool { return !r.Failed() })
				if len(failed) != 1 || failed[0].Grade != known.grade {
					t.Errorf("%s fails as %v, want once as %s", tr.name(), failed, known.grade)
				}
			}
		})
	}
}
