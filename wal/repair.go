package wal

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"
)

// repair restores the record at the offset where the CRC leaves one answer.
// The source is not touched: only the scanner's view changes.
func (s *scanner) repair(h header, framed bool) bool {
	if !s.chain.known {
		return false
	}
	if framed && h.dataSize > 0 {
		return s.afford(h.dataSize) && (s.repairHeader() || s.repairBit(h))
	}
	return s.repairWord() || s.repairHeader() || s.repairHeaderBit()
}

// repairHeaderBit undoes a flipped bit that keeps the header from parsing. The
// last record has no next one to vouch for repairHeader's guess.
func (s *scanner) repairHeaderBit() bool {
	head := slices.Clone(s.at(s.offset, wordSize+maxHeader))
	if _, ok := parseWord(head); !ok {
		return false
	}
	for bit := 8 * wordSize; bit < 8*len(head); bit++ {
		head[bit/8] ^= 1 << (bit % 8)
		h, ok := parseFrame(head)
		if ok && h.dataSize > 0 && s.offset+wordSize+h.length() <= s.size && s.afford(h.dataSize) &&
			s.sum(s.chain.crc, s.offset+wordSize+h.size, h.dataSize) == h.crc {
			return s.accept(h, s.dataOf(h), Repaired, BadFrame)
		}
		head[bit/8] ^= 1 << (bit % 8)
	}
	return false
}

// afford keeps the work linear in the segment's size, whatever it holds.
func (s *scanner) afford(size int64) bool {
	s.repairer -= size
	return s.repairer >= 0
}

// repairWord reads a record whose length word is garbage by its inner length.
func (s *scanner) repairWord() bool {
	h, ok := parseHeader(s.at(s.offset+wordSize, maxHeader))
	if !ok || h.dataSize == 0 || s.offset+wordSize+h.length() > s.size || !s.afford(h.dataSize) {
		return false
	}
	kind := BadFrame
	if allZero(s.at(s.offset, wordSize)) {
		kind = Zeroed
	}
	return s.sum(s.chain.crc, s.offset+wordSize+h.size, h.dataSize) == h.crc && s.accept(h, s.dataOf(h), Repaired, kind)
}

// repairHeader reads a record whose header is garbage by its length word. It
// tries each header size, and takes the one whose data has the stated CRC or
// lets the next record verify.
func (s *scanner) repairHeader() bool {
	length, ok := parseWord(s.at(s.offset, wordSize))
	start := s.offset + wordSize
	if !ok || start+length > s.size {
		return false
	}
	head := slices.Clone(s.at(start, min(length, maxHeader)))
	stated, _ := binary.Uvarint(head[min(3, len(head)):])
	declared, intact := parseHeader(head)
	kind := BadFrame
	if intact && declared.length() == length {
		kind = CRCMismatch
	}
	for size := int64(6); size < min(length, maxHeader) && s.afford(length); size++ {
		h := header{recordType: RecordType(head[1]), size: size, dataSize: length - size}
		h.crc = s.sum(s.chain.crc, start+size, h.dataSize)
		oneBitOff := kind == CRCMismatch && size == declared.size && bits.OnesCount64(uint64(h.crc)^stated) == 1
		if uint64(h.crc) == stated && kind == BadFrame || oneBitOff || uint64(h.crc) != stated && s.verifies(s.offset+h.frame(), h.crc) {
			return s.accept(h, s.dataOf(h), Repaired, kind)
		}
	}
	return false
}

// repairBit undoes a single flipped bit in the data.
func (s *scanner) repairBit(h header) bool {
	start := s.offset + wordSize + h.size
	// Wider damage passes for one bit with a chance of 8*size in 2^32. Do not
	// take it on a record that looks torn or could not be read.
	const zeroRun = 4
	endsInZeros := h.dataSize > zeroRun && allZero(s.at(start+h.dataSize-zeroRun, zeroRun))
	if s.failedWithin(start, start+h.dataSize) || endsInZeros && !s.verifies(s.offset+h.frame(), h.crc) {
		return false
	}
	index, mask, found := flippedBit(s.sum(s.chain.crc, start, h.dataSize)^h.crc, int(h.dataSize))
	// A flip in the CRC before the record looks like one in its first four bytes.
	if !found || index < crc32.Size && !s.chain.verified {
		return false
	}
	data := slices.Clone(s.dataOf(h))
	data[index] ^= mask
	return s.accept(h, data, Repaired, CRCMismatch)
}

// verifies reports whether the record at offset follows from crc.
func (s *scanner) verifies(offset int64, crc uint32) bool {
	h, ok := parseFrame(s.at(offset, wordSize+maxHeader))
	return ok && h.dataSize > 0 && s.afford(h.dataSize) && s.sum(crc, offset+wordSize+h.size, h.dataSize) == h.crc
}

// sum continues crc over a stretch without holding it: its length is unproven.
func (s *scanner) sum(crc uint32, offset, size int64) uint32 {
	for end := min(offset+size, s.size); offset < end; offset += windowSize {
		crc = crc32.Update(crc, castagnoli, s.at(offset, min(windowSize, end-offset)))
	}
	return crc
}
