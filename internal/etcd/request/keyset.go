package request

import (
	"bytes"
	"slices"
	"sort"
)

// KeySet is a set of keys and ranges. Its zero value is empty. Call Seal between
// the last Add and the first Has.
type KeySet struct {
	keys   map[string]struct{}
	ranges []Span // disjoint and in order, once sealed
}

// Add copies a key or a range into the set.
func (s *KeySet) Add(span Span) {
	if len(span.End) > 0 {
		s.ranges = append(s.ranges, span.Clone())
		return
	}
	if s.keys == nil {
		s.keys = map[string]struct{}{}
	}
	if _, known := s.keys[string(span.Key)]; !known { // the lookup alone does not allocate
		s.keys[string(span.Key)] = struct{}{}
	}
}

// Seal joins the ranges that overlap.
func (s *KeySet) Seal() {
	slices.SortFunc(s.ranges, func(a, b Span) int { return bytes.Compare(a.Key, b.Key) })
	var merged []Span
	for _, next := range s.ranges {
		last := len(merged) - 1
		switch {
		case last < 0 || !merged[last].Holds(next.Key):
			merged = append(merged, next)
		case merged[last].IsOpen():
		case next.IsOpen() || bytes.Compare(next.End, merged[last].End) > 0:
			merged[last].End = next.End
		}
	}
	s.ranges = merged
}

// Has reports whether the key is in the set.
func (s *KeySet) Has(key []byte) bool {
	if _, found := s.keys[string(key)]; found {
		return true
	}
	i := sort.Search(len(s.ranges), func(i int) bool { return bytes.Compare(s.ranges[i].Key, key) > 0 })
	return i > 0 && s.ranges[i-1].Holds(key)
}
