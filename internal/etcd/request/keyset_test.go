package request_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
)

// holds is etcd's rule: no end means one key, and the end "\x00" means all keys from there on.
func holds(first, end, key string) bool {
	if end == "" {
		return key == first
	}
	return key >= first && (end == "\x00" || key < end)
}

// With so few keys, the ranges often touch, nest, share a start or run backwards.
func TestAKeySetHoldsJustWhatItsSpansHold(t *testing.T) {
	keys := []string{"\x00", "a", "a\x00", "ab", "b", "c", "d", "e", "\xff"}
	ends := append([]string{""}, keys...)
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var set request.KeySet
		var spans [][2]string
		for range random.IntN(5) {
			first, end := keys[random.IntN(len(keys))], ends[random.IntN(len(ends))]
			spans = append(spans, [2]string{first, end})
			span := request.Span{Key: []byte(first), End: []byte(end)}
			set.Add(span)
			clear(span.Key) // a reader uses its buffer again
			clear(span.End)
		}
		set.Seal()
		for _, key := range keys {
			want := slices.ContainsFunc(spans, func(s [2]string) bool { return holds(s[0], s[1], key) })
			if set.Has([]byte(key)) != want {
				t.Fatalf("%q in %q: want %t", key, spans, want)
			}
		}
	}
}
