package redact

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/etcd/torn"
	"github.com/etcdrescue/etcdrescue/wal"
)

// breakAgain gives a new frame the fault that the reader mended in the old one:
// the same bytes go wrong, but no stray byte is copied.
func breakAgain(encoded []byte, dataAt int, mended frame, found []byte) {
	const typeAt, crcAt = wordSize + 1, wordSize + 3
	sound, oldDataAt := mended.appendTo(nil)
	oldCRCEnd := crcAt + protowire.SizeVarint(uint64(mended.crc))
	shift := dataAt - oldDataAt
	breakWord(encoded, sound, found)
	for i := wordSize; i < min(len(found), oldDataAt+len(mended.data)); i++ {
		at := i
		if i >= crcAt {
			at = max(crcAt, min(i, oldCRCEnd+shift-1))
		}
		if i >= oldCRCEnd {
			at = i + shift
		}
		switch difference := found[i] ^ sound[i]; {
		case difference == 0:
		case bits.OnesCount8(difference) == 1, i == typeAt:
			encoded[at] ^= difference
		case found[i] == 0 && encoded[at] != 0:
			encoded[at] = 0
		default:
			encoded[at] ^= difference&0x80 | 1
		}
	}
}

// breakWord makes a length word as wrong, to etcd, as the one that was found.
func breakWord(encoded, sound, found []byte) {
	word := encoded[:wordSize]
	length, padded, isLength := lengthIn(found)
	switch {
	case bytes.Equal(found[:wordSize], sound[:wordSize]):
	case isZero(found[:wordSize]):
		clear(word)
	case !isLength:
		fill(word, filler)
	default:
		soundLength, soundPadded, _ := lengthIn(sound)
		newLength, newPadded, _ := lengthIn(word)
		padding := (newPadded - newLength + padded - length - soundPadded + soundLength) & (wordSize - 1)
		const strayBit = 0x40 // etcd ignores it, and it keeps the word from being well formed by chance
		binary.LittleEndian.PutUint64(word, uint64(max(1, newLength+length-soundLength))|uint64(0x80|strayBit|padding)<<56)
	}
}

// copyDamage keeps of a damaged stretch what decides how it is read: the frames
// that are still in place, whether their CRCs hold, and where the zeros are.
func (c *logCopier) copyDamage(d wal.Damage) error {
	stretch := c.readAt(c.segment.Data, d.Offset, min(d.Length, c.segment.Size-d.Offset))
	c.read = d.Offset + d.Length
	for at := 0; at < len(stretch); {
		rest := stretch[at:]
		isFirst := at == 0 // etcd reads no further
		wasTorn := isFirst && slices.ContainsFunc(sectorPieces(rest, d.Offset), isZero)
		out, size := c.brokenFrame(rest, wasTorn)
		if size == 0 {
			out, size = c.garbage(rest)
		}
		if isFirst {
			keepTorn(sectorPieces(out, c.written), wasTorn)
		}
		if err := c.write(out); err != nil {
			return err
		}
		at += size
	}
	return nil
}

// lengthIn reads a length word as etcd does.
func lengthIn(b []byte) (length, padded int, ok bool) {
	if len(b) < wordSize {
		return 0, 0, false
	}
	word := binary.LittleEndian.Uint64(b)
	if word&(1<<56-1) > wal.MaxRecordSize {
		return 0, 0, false
	}
	length = int(word & (1<<56 - 1))
	return length, length + int(word>>63*(word>>56&7)), length > 0
}

// headerIn reads the start of a frame whose two lengths agree.
func headerIn(b []byte) (f frame, dataAt, dataSize int, ok bool) {
	const crcAt = wordSize + 3
	length, padded, ok := lengthIn(b)
	if !ok || padded%wordSize != 0 || len(b) <= crcAt || b[wordSize] != typeTag || b[wordSize+1] >= 0x80 || b[wordSize+2] != crcTag {
		return f, 0, 0, false
	}
	crc, n := protowire.ConsumeVarint(b[crcAt:])
	if dataAt = crcAt + n + 1; n < 0 || crc >= 1<<32 || len(b) <= dataAt || b[dataAt-1] != dataTag {
		return f, 0, 0, false
	}
	size, n := protowire.ConsumeVarint(b[dataAt:])
	dataAt += n
	return frame{recordType: wal.RecordType(b[wordSize+1]), crc: uint32(crc)}, dataAt, int(size), n > 0 && size > 0 && size == uint64(wordSize+length-dataAt)
}

// brokenFrame copies the frame at the start of b, if there is one, with blank data.
func (c *logCopier) brokenFrame(b []byte, wasTorn bool) (out []byte, size int) {
	f, dataAt, dataSize, ok := headerIn(b)
	if !ok {
		return nil, 0
	}
	_, padded, _ := lengthIn(b)
	size = min(len(b), wordSize+padded)
	present := min(dataSize, size-dataAt)
	f.data = make([]byte, dataSize)
	copy(f.data, b[dataAt:dataAt+present])
	passed := crc32.Update(c.oldCRC, castagnoli, f.data) == f.crc
	c.damaged(f.data[:present])
	if c.oldCRC, c.newCRC = f.crc, crc32.Update(c.newCRC, castagnoli, f.data); !passed {
		c.newCRC = randomCRC()
	}
	f.crc = c.newCRC
	if out, dataAt = f.appendTo(nil); present < dataSize {
		return out[:dataAt+present], size
	}
	for wasTorn && len(pastHeader(sectorPieces(out, c.written))) == 0 { // it must reach another sector again
		f.data = append(f.data, make([]byte, wordSize)...)
		out, _ = f.appendTo(nil)
	}
	return out, size
}

// garbage copies b up to the next frame. A first word that etcd would take for a
// length stays.
func (c *logCopier) garbage(b []byte) (out []byte, size int) {
	for size = min(wordSize, len(b)); size < len(b); size = min(size+wordSize, len(b)) {
		if _, _, _, ok := headerIn(b[size:]); ok {
			break
		}
	}
	out = slices.Clone(b[:size])
	word := out[:min(wordSize, size)]
	if _, _, ok := lengthIn(word); !ok && !isZero(word) {
		c.unknown(word)
	}
	c.damaged(out[len(word):])
	return out, size
}

// sectorPieces splits the record of a frame at offset, as etcd's test for a torn write does.
func sectorPieces(encoded []byte, offset int64) (pieces [][]byte) {
	_, padded, ok := lengthIn(encoded)
	if !ok {
		return nil
	}
	for start, end := range torn.Pieces(offset+wordSize, offset+int64(min(wordSize+padded, len(encoded)))) {
		pieces = append(pieces, encoded[start-offset:end-offset])
	}
	return pieces
}

// keepTorn makes etcd's verdict on a bad frame, torn and mended at boot or corrupt
// and fatal, what it was. It rests on the sectors, and the frame may have moved.
func keepTorn(pieces [][]byte, wasTorn bool) {
	if !wasTorn {
		for _, piece := range pieces {
			if isZero(piece) {
				piece[0] = filler
			}
		}
		return
	}
	if len(pieces) == 0 || slices.ContainsFunc(pieces, isZero) {
		return
	}
	// The header is given up only if there is nothing else.
	if rest := pastHeader(pieces); len(rest) > 0 {
		pieces = rest
	}
	clear(slices.MaxFunc(pieces, func(a, b []byte) int {
		return bytes.Count(a, []byte{0}) - bytes.Count(b, []byte{0})
	}))
}

// pastHeader returns the pieces of a record that hold nothing of its type, its CRC and
// the length of its data. Those take more than one word, and less than two.
func pastHeader(pieces [][]byte) [][]byte {
	if len(pieces) > 1 && len(pieces[0]) <= wordSize {
		return pieces[2:]
	}
	return pieces[min(1, len(pieces)):]
}
