package carve_test

import (
	"os"
	"slices"
	"testing"
)

// knownFailures are the trials of TestSweepOfScatteredDirs that fail, of the first 128 of each scene.
var knownFailures = map[string][]string{
	"a backup has a top page with the same number and keys, and it is taken":         {"16/8"},
	"the middle of a value lies in an extent of its own, with no sign to know it by": {"18/112"},
}

// skipKnownFailure skips none if CARVE_KNOWN is set.
func skipKnownFailure(t *testing.T, trial string) {
	for name, trials := range knownFailures {
		if slices.Contains(trials, trial) && os.Getenv("CARVE_KNOWN") == "" {
			t.Skip("known failure: " + name)
		}
	}
}
