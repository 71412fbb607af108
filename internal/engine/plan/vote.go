package plan

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
)

// Ballot is what one source holds after the entry at which all are compared.
type Ballot struct {
	// Member is zero for a backup.
	Member cluster.ID
	Digest uint64
}

// Vote returns the positions of the ballots that a majority of the members outvotes. If they
// differ and there is no majority, isSplit is set.
//
// Copies of one member count once. A backup is a copy of some member, so it can show a
// difference, but never decide it.
func Vote(ballots []Ballot) (outvoted []int, isSplit bool) {
	var counted []Ballot
	counts := map[uint64]int{}
	for _, b := range ballots {
		if b.Member != 0 && !slices.Contains(counted, b) {
			counted = append(counted, b)
			counts[b.Digest]++
		}
	}
	for winner, count := range counts {
		if count < 2 || 2*count <= len(counted) {
			continue
		}
		for i, b := range ballots {
			if b.Digest != winner {
				outvoted = append(outvoted, i)
			}
		}
		return outvoted, false
	}
	return nil, slices.ContainsFunc(ballots, func(b Ballot) bool { return b.Digest != ballots[0].Digest })
}
