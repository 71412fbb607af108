package journal

import (
	"maps"
	"slices"
)

// Grants reports whether some entry asks to grant a lease.
func (j *Journal) Grants(id int64) bool {
	return slices.ContainsFunc(j.leases[id], func(c change) bool { return c.begins })
}

// FirstGrantedAfter returns the leases whose first change is a grant after an entry.
func (j *Journal) FirstGrantedAfter(index uint64) (ids []int64) {
	for _, id := range slices.Sorted(maps.Keys(j.leases)) {
		if first := j.leases[id][0]; first.begins && first.index > index {
			ids = append(ids, id)
		}
	}
	return ids
}
