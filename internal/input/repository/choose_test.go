package repository

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

func TestWhichHistoryBeganEmpty(t *testing.T) {
	// Each history has one base, given as its index and its revision. The last is the chosen one.
	type bases = [][2]int64
	for name, c := range map[string]struct {
		histories bases
		wiped     int
	}{
		"the only one":                   {bases{{5, 1}}, 0},
		"a wipe":                         {bases{{9000, 8000}, {300, 250}}, 1},
		"a second wipe":                  {bases{{9000, 8000}, {300, 250}, {400, 350}}, 1},
		"a recovery after a wipe":        {bases{{9000, 8000}, {300, 250}, {9100, 8090}}, 0},
		"a restore of an old snapshot":   {bases{{9000, 8000}, {300, 5250}}, 0},
		"a wipe after a restore":         {bases{{9000, 8000}, {300, 5250}, {300, 250}}, 2},
		"two restores of a small backup": {bases{{4, 1}, {62, 45}, {51, 29}}, 0},
	} {
		var all []candidate
		for _, base := range c.histories {
			member := &Member{Bases: []Base{{Base: repo.Base{Index: uint64(base[0]), Revision: base[1]}}}}
			all = slices.Insert(all, 0, candidate{History: &History{Members: []*Member{member}}})
		}
		if got := len(wipedBefore(all[0], all)); got != c.wiped {
			t.Errorf("%s: %d histories were wiped, want %d", name, got, c.wiped)
		}
	}
}
