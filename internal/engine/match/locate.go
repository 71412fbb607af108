package match

import (
	"slices"
	"sort"
)

// Landmark is a point that a record marks.
type Landmark struct {
	Point
	// IsAlone means that the entry has no other write, so the revision has one record.
	IsAlone bool
}

// Locate finds where some records, in order of revision, lie in the log. They may
// have gaps, and nothing need be known of their index.
//
// A record that only one put can have made is probably that put's. But an older
// record may have the same content as a put that failed, or a newer one repeat a put
// in a hole of the log. One history has a rule that such accidents seldom obey: an
// entry makes at most one revision, so the index minus the revision never falls. The
// landmarks are the longest chain that obeys it.
func (w *Writes) Locate(records []Record) []Landmark {
	candidates := w.candidates(records)
	chain := longestChain(candidates)
	if len(chain) == 1 && !candidates[chain[0]].isDistinctive {
		return nil
	}
	landmarks := make([]Landmark, len(chain))
	for i, position := range chain {
		landmarks[i] = candidates[position].Landmark
	}
	return landmarks
}

// shortestDistinctiveValue leaves out values such as "true", which come again and again.
const shortestDistinctiveValue = 16

type candidate struct {
	Landmark
	// isDistinctive means that it is good evidence even with no other beside it.
	isDistinctive bool
}

func (c candidate) lead() int64 { return int64(c.Index) - c.Revision }

// candidates returns at most one for each revision.
func (w *Writes) candidates(records []Record) (all []candidate) {
	puts := make([]int32, len(records))
	claims := map[int32]int{}
	for i, r := range records {
		put, count := w.makers(r.Content)
		puts[i] = none
		if count == 1 && !w.Puts[put].KeepsValue {
			puts[i] = put
			claims[put]++
		}
	}
	for i, r := range records {
		if puts[i] == none || claims[puts[i]] > 1 {
			continue
		}
		p := &w.Puts[puts[i]]
		if n := len(all); n > 0 && (all[n-1].Revision == r.Main || all[n-1].Index == p.Index) {
			continue
		}
		all = append(all, candidate{Landmark{Point{r.Main, p.Index}, p.isAlone}, p.IsTelling() && p.Size >= shortestDistinctiveValue})
	}
	return all
}

// longestChain returns the positions of the longest subsequence whose lead never
// falls, by patience sorting.
func longestChain(candidates []candidate) (chain []int) {
	var tails []int // of the best chain of each length
	previous := make([]int, len(candidates))
	for i, c := range candidates {
		length := sort.Search(len(tails), func(n int) bool { return candidates[tails[n]].lead() > c.lead() })
		previous[i] = none
		if length > 0 {
			previous[i] = tails[length-1]
		}
		if length == len(tails) {
			tails = append(tails, i)
		}
		tails[length] = i
	}
	if len(tails) == 0 {
		return nil
	}
	for i := tails[len(tails)-1]; i != none; i = previous[i] {
		chain = append(chain, i)
	}
	slices.Reverse(chain)
	return chain
}
