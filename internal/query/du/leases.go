package du

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Leases sums up the leases. A client that leaks them is known by its TTL, or by
// where its keys lie.
type Leases struct {
	Count int   `json:"count"`
	Bytes int64 `json:"bytes"`
	// Unused counts those that hold no key.
	Unused int `json:"without_keys"`
	// TTLs and Groups are the few with the most leases and leased keys, the most first.
	TTLs   []TTLShare    `json:"most_common_ttls,omitempty"`
	Groups []LeasedGroup `json:"groups,omitempty"`
}

// TTLShare counts the leases that were granted with one TTL.
type TTLShare struct {
	Seconds int64 `json:"seconds"`
	Leases  int   `json:"leases"`
}

// LeasedGroup counts the keys of a group that have a lease.
type LeasedGroup struct {
	// Name is text from the data, and not yet escaped.
	Name string `json:"name"`
	Keys int    `json:"keys"`
}

// topLeaseShares is enough, since a leak has one source and dwarfs the rest.
const topLeaseShares = 3

func (c *Counter) sumLeases(buckets db.Buckets) (sum Leases) {
	for key, value := range buckets[db.LeaseBucket] {
		sum.Bytes += int64(len(key) + len(value))
	}
	holdsKey, byGroup := map[int64]bool{}, map[uint32]int{}
	for hash, lease := range c.leased {
		holdsKey[lease] = true
		byGroup[c.keys[hash].group]++
	}
	byTTL := map[int64]int{}
	for _, lease := range buckets.State().Leases {
		sum.Count++
		byTTL[lease.TTL]++
		if !holdsKey[lease.ID] {
			sum.Unused++
		}
	}
	for seconds, leases := range byTTL {
		sum.TTLs = append(sum.TTLs, TTLShare{seconds, leases})
	}
	for group, keys := range byGroup {
		sum.Groups = append(sum.Groups, LeasedGroup{c.shares[group].Name, keys})
	}
	slices.SortFunc(sum.TTLs, func(a, b TTLShare) int { return cmp.Or(b.Leases-a.Leases, cmp.Compare(a.Seconds, b.Seconds)) })
	slices.SortFunc(sum.Groups, func(a, b LeasedGroup) int { return cmp.Or(b.Keys-a.Keys, cmp.Compare(a.Name, b.Name)) })
	sum.TTLs = sum.TTLs[:min(len(sum.TTLs), topLeaseShares)]
	sum.Groups = sum.Groups[:min(len(sum.Groups), topLeaseShares)]
	return sum
}
