package du

import (
	"cmp"
	"slices"
)

// RankedKey is a key that stands out.
type RankedKey struct {
	// Key is text from the data, and not yet escaped.
	Key string `json:"key"`
	// Score is bytes or revisions, by the ranking.
	Score   int64 `json:"score"`
	Deleted bool  `json:"deleted"`
}

// ranking keeps the keys with the highest scores. A key's score is the highest
// that it was offered with, so one that drops out can only return with a new offer.
type ranking struct {
	size       int
	floor      int64 // that an offer must beat
	candidates map[uint64]*candidate
}

type candidate struct {
	RankedKey
	hash uint64
}

func newRanking(size int) ranking { return ranking{size: size, candidates: map[uint64]*candidate{}} }

func (r *ranking) offer(hash uint64, key []byte, score int64) {
	if score <= r.floor || r.size <= 0 {
		return
	}
	if known := r.candidates[hash]; known != nil {
		known.Score = max(known.Score, score)
		return
	}
	r.candidates[hash] = &candidate{RankedKey{Key: string(key), Score: score}, hash}
	if len(r.candidates)/2 > r.size {
		r.floor = r.prune()[r.size-1].Score
	}
}

// prune drops all but the best, and returns those in order.
func (r *ranking) prune() (best []*candidate) {
	for _, c := range r.candidates {
		best = append(best, c)
	}
	slices.SortFunc(best, func(a, b *candidate) int { return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.Key, b.Key)) })
	size := min(len(best), max(r.size, 0))
	for _, c := range best[size:] {
		delete(r.candidates, c.hash)
	}
	return best[:size]
}

func (r *ranking) list(keys map[uint64]keyState) []RankedKey {
	list := []RankedKey{}
	for _, c := range r.prune() {
		c.Deleted = keys[c.hash].liveBytes == 0
		list = append(list, c.RankedKey)
	}
	return list
}
