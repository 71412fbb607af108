package carve

import (
	"hash/crc32"
	"slices"
)

// A shift says where a part of a file lies: its offset in the image, less its
// offset in the file. All of one extent has the same shift.
type shift int64

// part is the stretch of a file up to end that lies at one shift.
type part struct {
	shift shift
	end   int64
}

// splicer finds the extents that a checksummed stretch of a file is made of.
//
// A CRC is linear. So for each shift it is enough to note once what the bytes
// before each sector boundary add to the final value. The CRC of any mix of
// shifts is then an XOR of a few such notes, and needs no further reading.
type splicer struct {
	window     *window
	start, end int64 // in the file
	seed, want uint32

	cuts    []int64  // the sector boundaries in the stretch, and its end
	weights []uint32 // what appending the bytes after each cut multiplies a CRC by
	notes   map[shift][]uint32
}

func newSplicer(w *window, start, end int64, seed, want uint32) *splicer {
	s := &splicer{window: w, start: start, end: end, seed: seed, want: want, notes: map[shift][]uint32{}}
	for cut := roundUp(start+1, sectorSize); cut < end; cut += sectorSize {
		s.cuts = append(s.cuts, cut)
	}
	s.cuts = append(s.cuts, end)
	s.weights = make([]uint32, len(s.cuts))
	const one = 1 << 31 // the bits of a CRC-32C are in reverse order
	weight, after := uint32(one), end
	for i, cut := range slices.Backward(s.cuts) {
		weight = ^crc32.Update(^weight, castagnoli, zeros[:after-cut])
		s.weights[i], after = weight, cut
	}
	return s
}

// multiply multiplies two polynomials modulo that of CRC-32C.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

func (s *splicer) notesOf(at shift) []uint32 {
	if notes, known := s.notes[at]; known {
		return notes
	}
	data := s.window.at(s.start+int64(at), s.end-s.start)
	notes := make([]uint32, len(s.cuts))
	crc, from := s.seed, s.start
	for i, cut := range s.cuts {
		crc = crc32.Update(crc, castagnoli, data[from-s.start:cut-s.start])
		notes[i], from = multiply(crc, s.weights[i]), cut
	}
	s.notes[at] = notes
	return notes
}

// inTwo looks for a match that begins at one shift, and may go on at one of some others.
func (s *splicer) inTwo(first shift, others []shift) []part {
	a, last := s.notesOf(first), len(s.cuts)-1
	if a[last] == s.want {
		return []part{{first, s.end}}
	}
	if last == 0 {
		return nil
	}
	for _, second := range others {
		b := s.notesOf(second)
		for i := range last {
			if a[i]^b[i]^b[last] == s.want {
				return []part{{first, s.cuts[i]}, {second, s.end}}
			}
		}
	}
	return nil
}

// inThree looks for a match with whole blocks from one of some shifts in the middle.
func (s *splicer) inThree(first shift, middles []shift, third shift, blockSize int64) []part {
	step, last := int(blockSize/sectorSize), len(s.cuts)-1
	if last <= step {
		return nil
	}
	a, c := s.notesOf(first), s.notesOf(third)
	for _, middle := range middles {
		b := s.notesOf(middle)
		for i := range last {
			for j := i + step; j < last; j += step {
				if a[i]^b[i]^b[j]^c[j]^c[last] == s.want {
					return []part{{first, s.cuts[i]}, {middle, s.cuts[j]}, {third, s.end}}
				}
			}
		}
	}
	return nil
}

const (
	// nearbyBlocks is how far past an extent its successor is looked for when nothing
	// names it. File systems take the next free space first.
	nearbyBlocks = 128
	// maxGuessedSize bounds what is searched for in that way. Each try has one
	// chance in 2^32 of a false match, and this keeps the tries below 2^18.
	maxGuessedSize = 48 << 10
)

// nearby returns the shifts of the blocks that follow an extent on the disk.
func (c *catalog) nearby(after shift) []shift {
	shifts := make([]shift, nearbyBlocks)
	for i := range shifts {
		shifts[i] = after + shift(int64(i+1)*c.blockSize)
	}
	return shifts
}

// readParts returns a stretch of a file from start on.
func (c *catalog) readParts(start int64, parts []part) []byte {
	data := make([]byte, parts[len(parts)-1].end-start)
	from := start
	for _, p := range parts {
		c.image.Read(data[from-start:p.end-start], from+int64(p.shift))
		from = p.end
	}
	return data
}
