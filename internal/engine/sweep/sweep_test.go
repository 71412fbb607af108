// Package sweep damages files that real etcd wrote, and compares what is recovered
// from them with what that etcd had reported.
//
// TestSweep is steered by the environment:
//
//	SWEEP_TRIALS  how many trials to run
//	SWEEP_SEED    which scenes to use; the first four of 0 are packed, and all of 31
//	SWEEP_KINDS   a pattern for the kinds of fault to run
//	SWEEP_ONLY    the trials to run, as SCENE/TRIAL,SCENE/TRIAL
//	SWEEP_KEEP    a folder for the dirs of the trials that fail, or of SWEEP_ONLY
//	SWEEP_SERVE   one trial in so many is also started on real etcd; 0 for none
//	SWEEP_LIST    a pattern for the verdicts to list, such as "with consent"
package sweep

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
)

func setting(t *testing.T, name string, fallback int) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	fixtures.Check(t, err)
	return value
}

func pattern(t *testing.T, name, fallback string) *regexp.Regexp {
	compiled, err := regexp.Compile(cmp.Or(os.Getenv(name), fallback))
	fixtures.Check(t, err)
	return compiled
}

// TestSweep lets a disaster strike an old cluster, many times over. Package oracle has the rule.
func TestSweep(t *testing.T) {
	t.Parallel()
	if only := os.Getenv("SWEEP_ONLY"); only != "" {
		runOnly(t, strings.Split(only, ","))
		return
	}
	// A long sweep has every shape on every release line, and a short one has each once.
	const scenesPerSeed, trialsPerScene = 16, 250
	trials := 400
	if testing.Short() {
		trials = 100
	}
	trials = setting(t, "SWEEP_TRIALS", trials)
	scenes := min(max(trials/trialsPerScene/4*4, 4), scenesPerSeed)
	firstSeed := setting(t, "SWEEP_SEED", 0) * scenesPerSeed
	counts := &tally{}
	t.Cleanup(func() {
		if testing.Verbose() || t.Failed() {
			fmt.Print(counts)
		}
	})
	for seed := firstSeed; seed < firstSeed+scenes; seed++ {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			sweepScene(t, oracle.New(scene.Load(t, uint64(seed))), trials/scenes, counts)
		})
	}
}

// hardTrials are trials of the packed scenes that a default sweep does not reach. Each needs
// a rule of its own.
var hardTrials = map[string]string{
	"0/100": "going back to an entry on a base that the log does not lead to",
	"0/297": "a cut before a skipped write",
	"1/208": "a commit whose last leaf ends within a transaction",
	"1/471": "a changed key that only the bytes of its put give away",
	"2/175": "a changed value just before a hole in the log",
	"2/429": "a zeroed end of a value that only a backup still has",
	"3/459": "a deletion whose key has changed",

	"496/603":  "an old branch beside an intact version of it",
	"496/835":  "a last leaf that has lost its first record with an overflow page",
	"497/2":    "a cut at the log's end, whose revision is not proved",
	"497/543":  "guessed revisions at both ends of the log",
	"497/972":  "an old top page under the newest commit",
	"498/336":  "a put whose place within its revision has changed",
	"499/234":  "going back to the log's end, past which the records go on",
	"502/925":  "old leases in a commit that records lead to past the log's end",
	"505/1139": "a commit past the log's end that adds only damaged leases",
	"510/397":  "a last leaf with an old overflow page, under a commit past the log's end",
	"510/622":  "a doubtful key whose lease has ended",
	"511/527":  "a damaged log beside a torn one",
	"511/1221": "a last leaf that has lost a record in its middle",
	"505/550":  "a leaf in the tree from before the last two compactions",
	"507/307":  "an alarm that was raised in a hole of the log",
	"508/1180": "an old list of buckets above a tree that is ahead of the log",
	"511/192":  "a key's name in a stray piece of its value",
	"511/700":  "a long value in a page that a commit of the same revision used again",
}

func TestHardTrials(t *testing.T) {
	t.Parallel()
	for name, rule := range hardTrials {
		t.Run(rule, func(t *testing.T) { runOnly(t, []string{name}) })
	}
}

func sweepScene(t *testing.T, o *oracle.Oracle, trials int, counts *tally) {
	kinds, listed := pattern(t, "SWEEP_KINDS", ""), pattern(t, "SWEEP_LIST", "^$")
	serveEvery := setting(t, "SWEEP_SERVE", 97)
	for number := range trials {
		if kind, _ := kindOf(number); !kinds.MatchString(kind.name) {
			continue
		}
		tr := newTrial(o, number)
		// Adding the seed makes the scenes start different kinds of fault.
		tr.isServed = serveEvery > 0 && !testing.Short() && (number+int(o.Seed)*7)%serveEvery == 0
		tr.run(t)
		counts.add(tr)
		for _, r := range tr.results {
			switch {
			case tr.isKnownToFail(r):
				t.Log("known:", tr.line(r))
			case r.Failed():
				t.Error(tr.line(r))
			case listed.MatchString(r.String()):
				t.Log(tr.line(r))
			}
		}
	}
}

// trialsNamed takes names of the form SCENE/TRIAL.
func trialsNamed(t *testing.T, names []string) iter.Seq[*trial] {
	return func(yield func(*trial) bool) {
		var o *oracle.Oracle
		for _, name := range names {
			var seed uint64
			var number int
			_, err := fmt.Sscanf(name, "%d/%d", &seed, &number)
			fixtures.Check(t, err)
			if o == nil || o.Seed != seed {
				o = oracle.New(scene.Load(t, seed))
			}
			if !yield(newTrial(o, number)) {
				return
			}
		}
	}
}

func runOnly(t *testing.T, names []string) {
	for tr := range trialsNamed(t, names) {
		runAndTell(t, tr)
	}
}

func runAndTell(t *testing.T, tr *trial) {
	tr.isServed, tr.isKept = setting(t, "SWEEP_SERVE", 0) > 0, true
	tr.run(t)
	t.Logf("%v\nThe damage: %s\nThe oracle: %v", tr.Shape, tr.story, tr.holdings)
	for _, r := range tr.results {
		if r.Failed() {
			t.Fail()
		}
		t.Logf("%s\n%v", tr.line(r), r.outcome)
	}
}
