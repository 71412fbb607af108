package carve

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/wal"
)

const (
	wordSize = 8
	// maxFrameHeader covers the length word, and the record's type, CRC and data length.
	maxFrameHeader = 24
	// seedFrameSize is that of the record that opens a segment.
	seedFrameSize = 16
	// maxFrameSize keeps a stray length from costing much memory. etcd's own
	// limit on a request is 1.5 MiB by default.
	maxFrameSize = 64 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// frame is the header of a WAL record. Package wal draws the format.
type frame struct {
	kind wal.RecordType
	crc  uint32
	// The data lies from dataStart to dataEnd, and padding follows up to size.
	dataStart, dataEnd, size int64
}

// frameSize returns the size of the frame that a length word opens, or zero.
func frameSize(word uint64) int64 {
	length := int64(word & (1<<56 - 1))
	padding := -length & 7
	top := uint64(0)
	if padding != 0 {
		top = 0x80 | uint64(padding)
	}
	if length == 0 || length > maxFrameSize || word>>56 != top {
		return 0
	}
	return wordSize + length + padding
}

// parseFrame reads a frame's header. The length is stored twice, and other data
// all but never gets both right.
func parseFrame(b []byte) (f frame, ok bool) {
	const typeTag, crcTag, dataTag = 0x08, 0x10, 0x1a
	if len(b) < wordSize+2 || b[wordSize] != typeTag {
		return f, false
	}
	word := le.Uint64(b)
	f.kind, f.size = wal.RecordType(b[wordSize+1]), frameSize(word)
	if f.size == 0 || f.kind < wal.MetadataRecord || f.kind > wal.SnapshotRecord {
		return f, false
	}
	f.dataEnd = wordSize + int64(uint32(word))
	b = b[:min(int64(len(b)), f.dataEnd)]
	at := wordSize + 2
	field := func(tag byte) uint64 {
		if at >= len(b) || b[at] != tag {
			return 0 // etcd 3.7 leaves out a field that is not set
		}
		value, width := binary.Uvarint(b[at+1:])
		at += 1 + max(width, 0)
		return value
	}
	crc, dataSize := field(crcTag), field(dataTag)
	f.crc, f.dataStart = uint32(crc), int64(at)
	return f, crc < 1<<32 && dataSize <= maxFrameSize && f.dataStart+int64(dataSize) == f.dataEnd
}

// follows reports whether the whole frame in b continues a CRC chain.
func (f frame) follows(crc uint32, b []byte) bool {
	hasData := f.dataEnd > f.dataStart
	return hasData && int64(len(b)) >= f.dataEnd && crc32.Update(crc, castagnoli, b[f.dataStart:f.dataEnd]) == f.crc
}

// fingerprint is the same for all copies of a record. A file starts on a sector,
// so a record has one place in its sector wherever it lies.
func (f frame) fingerprint(offset int64) uint64 {
	return uint64(f.crc)<<32 | uint64(f.size)<<3&(1<<32-1) | placeInSector(offset)
}

const placeBits = 6

func placeInSector(offset int64) uint64 { return uint64(offset) % sectorSize / wordSize }

// payload is the shape of any record's data: up to three numbers, then bytes.
type payload struct {
	numbers [4]uint64
	bytes   []byte
}

// parsePayload reads as much as is there.
func parsePayload(data []byte) (p payload) {
	for c := wire.Fields(data); c.Next(); {
		if c.IsBytes {
			p.bytes = c.Bytes
		} else if int(c.Num) < len(p.numbers) {
			p.numbers[c.Num] = c.Int
		}
	}
	return p
}

// maxIndex leaves room for a place in a sector beside an index.
const maxIndex = 1<<(64-placeBits) - 1<<16

// index returns an entry's or a snapshot's index, or a state's commit index.
func (p payload) index(kind wal.RecordType) uint64 {
	switch kind {
	case wal.EntryRecord, wal.StateRecord:
		return min(p.numbers[3], maxIndex)
	case wal.SnapshotRecord:
		return min(p.numbers[1], maxIndex)
	default:
		return 0
	}
}
