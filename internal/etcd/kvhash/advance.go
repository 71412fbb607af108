package kvhash

import "hash/crc32"

var zeros [1 << 12]byte

// advance returns the XOR of two CRCs after each has taken in the same n bytes,
// given their XOR before. That is a multiplication by x to the power 8n.
func advance(difference uint32, n int64) uint32 {
	if difference == 0 {
		return 0
	}
	const one, block = 1 << 31, int64(len(zeros))
	difference = advanceShort(difference, n%block)
	if n < block {
		return difference
	}
	for power, blocks := advanceShort(one, block), n/block; blocks > 0; power, blocks = multiply(power, power), blocks/2 {
		if blocks%2 == 1 {
			difference = multiply(difference, power)
		}
	}
	return difference
}

func advanceShort(difference uint32, n int64) uint32 {
	return ^crc32.Update(^difference, castagnoli, zeros[:n])
}

// multiply works modulo the CRC's polynomial, with the lowest power in the top bit.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
