package store

// Bloom is a Bloom filter of hashes: a set that may also claim a few that were never
// added. It stands before a map that would be too large or too slow to hold them all.
// A hash has both of its bits in one word, so a question costs one read of memory.
type Bloom []uint64

// NewBloom returns a filter with 16 bits for each of so many hashes. It then wrongly
// claims about 2% of all others.
func NewBloom(hashes int) Bloom { return make(Bloom, hashes/4+1) }

func (b Bloom) place(hash uint64) (word *uint64, bits uint64) {
	index := hash >> 32 * uint64(len(b)) >> 32
	return &b[index], 1<<(hash%64) | 1<<(hash/64%64)
}

// Add takes in a hash.
func (b Bloom) Add(hash uint64) {
	word, bits := b.place(hash)
	*word |= bits
}

// MayHave is true for every hash that was added.
func (b Bloom) MayHave(hash uint64) bool {
	word, bits := b.place(hash)
	return *word&bits == bits
}
