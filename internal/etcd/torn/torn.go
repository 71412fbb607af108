// Package torn is etcd's own test for a torn write in the WAL (isTornEntry).
//
// A disk writes a sector whole or not at all, and a segment starts out as zeros.
// So etcd splits a record that fails its check at the sector boundaries. If one
// piece is all zeros, the write never finished, and etcd cuts the log there when
// it starts. Otherwise the record is corrupt, and etcd exits.
package torn

import (
	"bytes"
	"encoding/binary"
	"io"
	"iter"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

const (
	sectorSize = 512
	wordSize   = 8 // the length word before each record
)

var zeros [sectorSize]byte

// Pieces yields the start and end of each piece of a stretch of the file.
func Pieces(from, to int64) iter.Seq2[int64, int64] {
	return func(yield func(start, end int64) bool) {
		for start := from; start < to; {
			end := min((start/sectorSize+1)*sectorSize, to)
			if !yield(start, end) {
				return
			}
			start = end
		}
	}
}

// HasZeroPiece applies the test to a stretch. Read returns the bytes of one
// piece, or fewer if they cannot be read.
func HasZeroPiece(from, to int64, read func(offset, size int64) []byte) bool {
	for start, end := range Pieces(from, to) {
		if bytes.Equal(read(start, end-start), zeros[:end-start]) {
			return true
		}
	}
	return false
}

// IsTorn reports whether etcd takes the bad frame at offset for a torn write, in
// a last segment of this size. A frame that runs past the file's end is one too.
func IsTorn(segment io.ReaderAt, size, offset int64) (bool, error) {
	var failure readat.Failure
	buffer := make([]byte, sectorSize)
	read := func(offset, size int64) []byte {
		n, err := readat.Read(segment, buffer[:size], offset)
		failure.Note(err)
		return buffer[:n]
	}
	from := offset + wordSize
	if from > size {
		return true, nil
	}
	word := read(offset, wordSize)
	if len(word) < wordSize {
		return false, failure.Err() // etcd exits on a bad sector
	}
	to := from + paddedLength(binary.LittleEndian.Uint64(word))
	isTorn := to > size || HasZeroPiece(from, to, read)
	return isTorn, failure.Err()
}

// paddedLength reads a length word as etcd's decodeFrameSize does.
func paddedLength(word uint64) int64 {
	length := int64(word & (1<<56 - 1))
	if word>>63 == 1 {
		length += int64(word >> 56 & 7)
	}
	return length
}
