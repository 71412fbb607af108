package wal

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// MaxRecordSize is the largest record that is read. etcd's own request limit
// is 1.5 MiB by default. A longer length is damage.
const MaxRecordSize = 256 << 20

const (
	wordSize  = 8
	maxHeader = 16 // type, crc and data length, with their tags
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func padded(length int64) int64 { return (length + 7) &^ 7 }

// parseWord returns the record length of a well-formed length word.
func parseWord(b []byte) (length int64, ok bool) {
	if len(b) < wordSize {
		return 0, false
	}
	word := binary.LittleEndian.Uint64(b)
	length = int64(word & (1<<56 - 1))
	var top uint64
	if pad := padded(length) - length; pad != 0 {
		top = 0x80 | uint64(pad)
	}
	return length, length > 0 && length <= MaxRecordSize && word>>56 == top
}

// header is the part of a record before its data.
type header struct {
	recordType RecordType
	crc        uint32
	size       int64
	dataSize   int64
}

func (h header) length() int64 { return h.size + h.dataSize }
func (h header) frame() int64  { return wordSize + padded(h.length()) }

// parseHeader reads the bytes after a length word, without its help.
func parseHeader(b []byte) (h header, ok bool) {
	if len(b) < 2 || b[0] != 0x08 || b[1] >= 0x80 {
		return h, false
	}
	h.recordType, h.size = RecordType(b[1]), 2
	field := func(tag byte, limit uint64) (uint64, bool) {
		if int(h.size) >= len(b) || b[h.size] != tag {
			return 0, true // from 3.7, unset fields are left out
		}
		value, n := binary.Uvarint(b[h.size+1:])
		h.size += int64(max(n, 0)) + 1
		return value, n > 0 && value <= limit
	}
	crc, crcOK := field(0x10, 1<<32-1)
	if h.recordType == CRCRecord && int(h.size) == len(b) {
		h.crc = uint32(crc)
		return h, crcOK
	}
	dataSize, sizeOK := field(0x1a, MaxRecordSize)
	h.crc, h.dataSize = uint32(crc), int64(dataSize)
	return h, crcOK && sizeOK
}

// parseFrame reads a frame's first bytes. The length is stored twice, and
// random bytes all but never get both right, which is what finds the next
// record after damage and what guards every allocation.
func parseFrame(b []byte) (header, bool) {
	length, ok := parseWord(b)
	if !ok {
		return header{}, false
	}
	h, ok := parseHeader(b[wordSize:min(int64(len(b)), wordSize+length)])
	return h, ok && h.length() == length
}

// flippedBit finds the one bit of size bytes whose flip changes a CRC-32C by
// syndrome. Within MaxRecordSize no two bits have the same syndrome.
func flippedBit(syndrome uint32, size int) (index int, mask byte, found bool) {
	if bits.OnesCount32(syndrome)%2 == 0 { // the polynomial keeps parity
		return 0, 0, false
	}
	register := uint32(1)
	for index = size - 1; index >= 0; index-- {
		for mask = 0x80; mask != 0; mask >>= 1 {
			register = register>>1 ^ crc32.Castagnoli&-(register&1)
			if register == syndrome {
				return index, mask, true
			}
		}
	}
	return 0, 0, false
}
