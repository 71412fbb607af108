package sorted

import "sort"

// LongestChain returns the longest subsequence in which each item may follow the one before it,
// found by patience sorting. mayFollow must come from an order, such as < or <=. Where
// several chains are as long, it prefers later items.
func LongestChain[T any](items []T, mayFollow func(earlier, later T) bool) []T {
	var tails []int32 // of the best chain of each length
	previous := make([]int32, len(items))
	for i, item := range items {
		length := sort.Search(len(tails), func(n int) bool { return !mayFollow(items[tails[n]], item) })
		if length > 0 {
			previous[i] = tails[length-1]
		}
		if length == len(tails) {
			tails = append(tails, 0)
		}
		tails[length] = int32(i)
	}
	if len(tails) == 0 {
		return nil
	}
	chain := make([]T, len(tails))
	for n, i := len(chain)-1, tails[len(tails)-1]; n >= 0; n, i = n-1, previous[i] {
		chain[n] = items[i]
	}
	return chain
}
