package match

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/sys/sorted"
)

// Point is a state of the cluster: the revision that it had after an entry.
type Point struct {
	Revision int64
	Index    uint64
}

// CanPrecede reports whether one history can lead from the point to another.
func (p Point) CanPrecede(later Point) bool {
	return p.Index <= later.Index && p.Revision <= later.Revision && p.lead() <= later.lead()
}

// lead never falls within one history, since an entry makes at most one revision.
func (p Point) lead() int64 { return int64(p.Index) - p.Revision }

// Landmark is the point after an entry that made the revision.
type Landmark struct {
	Point
	// IsTelling means that the put is good evidence. One that creates a key if it is absent is
	// not: programs repeat those at every start, and they fail.
	IsTelling bool
	// IsDistinctive means that its value is.
	IsDistinctive bool
}

// Pairs returns the records that only one put can have made, each with its entry, in order
// of revision. Some are accidents: an older record may have the content of a put that failed,
// and a newer one may repeat a put in a hole of the log.
func Pairs(ctx context.Context, x index.Index) ([]Landmark, error) {
	const claimedTwice = -1
	pairs := make([]Landmark, len(x.Writes.Entries))
	var lock sync.Mutex // the puts of one entry may lie in different parts
	claim := func(put *index.Write, revision int64) {
		pair := &pairs[x.Writes.Count(put.Index)-1]
		lock.Lock()
		defer lock.Unlock()
		if pair.Revision != 0 && pair.Revision != revision {
			pair.Revision = claimedTwice
			return
		}
		pair.Point = Point{revision, put.Index}
		pair.IsTelling = pair.IsTelling || put.Guard != request.IfOther
		pair.IsDistinctive = pair.IsDistinctive || put.Content.IsDistinctive()
	}
	_, err := index.InParts(ctx, x, func(ctx context.Context, part index.Index) (struct{}, error) {
		return struct{}{}, part.LoggedStories(ctx, func(s *index.Story) error {
			for i := range s.Records {
				r := &s.Records[i]
				if put, isOnly := s.Makers(r.Content, 0, Never); !r.Deleted && isOnly && !put.KeepsValue {
					claim(put, r.Main)
				}
			}
			return nil
		})
	})
	pairs = slices.DeleteFunc(pairs, func(pair Landmark) bool { return pair.Revision <= 0 })
	sortByRevision(pairs)
	return pairs, err
}

// sortByRevision puts the latest entry of a revision first, so that a chain takes only one of them.
func sortByRevision(pairs []Landmark) {
	slices.SortFunc(pairs, func(a, b Landmark) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(b.Index, a.Index))
	})
}

// Chain returns the most pairs that one history allows, which accidents seldom fit into. It
// is the longest subsequence whose lead never falls.
func Chain(pairs []Landmark) []Landmark {
	return sorted.LongestChain(pairs, func(earlier, later Landmark) bool { return earlier.lead() <= later.lead() })
}

// Locate returns the landmarks of records that may have gaps, and whose index is not known.
func Locate(ctx context.Context, x index.Index) ([]Landmark, error) {
	pairs, err := Pairs(ctx, x)
	landmarks := Chain(pairs)
	if len(landmarks) == 1 && (!landmarks[0].IsTelling || !landmarks[0].IsDistinctive) {
		return nil, err
	}
	return landmarks, err
}

// Before returns the landmarks of a db that has applied the log up to an index. Its
// revision there may be zero, for unknown.
func Before(pairs []Landmark, end Point) []Landmark {
	return Chain(slices.DeleteFunc(slices.Clone(pairs), func(pair Landmark) bool {
		return pair.Index > end.Index || end.Revision != 0 && !pair.CanPrecede(end)
	}))
}

// One pair can be chance: a client wrote the same again, and failed. So it takes a few
// telling ones to show where a run of the log and a db meet.
const (
	pairsNeeded = 2
	// pairsNeededIfGuarded is higher, since a client that auth or an alarm refuses
	// tends to send again what is already stored.
	pairsNeededIfGuarded = 8
)

// Trusted leaves out the landmarks at the edges of each run that may be chance. A check
// that must never call a sound db damaged takes only these.
func (s Setting) Trusted(landmarks []Landmark) (trusted []Landmark) {
	needed := pairsNeeded
	if s.MayRefuseAny() {
		needed = pairsNeededIfGuarded
	}
	for len(landmarks) > 0 {
		since, reach := s.writes.Since(landmarks[0].Index), s.writes.Reach(landmarks[0].Index)
		count := sort.Search(len(landmarks), func(i int) bool { return landmarks[i].Index > reach })
		run := landmarks[:count]
		landmarks = landmarks[count:]

		for telling := 0; len(run) > 0 && (since > 0 || !s.IsComplete); run = run[1:] {
			if run[0].IsTelling {
				telling++
			}
			if telling == needed {
				break
			}
		}
		// An entry in the hole after the run may have repeated one that failed.
		for len(run) > 0 && reach < s.End.Index && !run[len(run)-1].IsTelling {
			run = run[:len(run)-1]
		}
		trusted = append(trusted, run...)
	}
	return trusted
}
