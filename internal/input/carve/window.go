package carve

import (
	"bytes"

	"github.com/etcdrescue/etcdrescue/internal/input/image"
)

const sectorSize = image.SectorSize

// window reads the image through a buffer. It reads further ahead for as long
// as the caller moves forward, so a long extent is fast and a jump is cheap.
type window struct {
	image *image.Image
	start int64
	held  []byte
	ahead int64
}

// at returns bytes that are valid until the next call.
func (w *window) at(offset, length int64) []byte {
	const leastAhead, mostAhead = 4 << 10, 512 << 10
	end := w.start + int64(len(w.held))
	if offset >= w.start && offset+length <= end {
		return w.held[offset-w.start:][:length]
	}
	if offset >= w.start && offset <= end+w.ahead {
		w.ahead = min(max(2*w.ahead, leastAhead), mostAhead)
	} else {
		w.ahead = leastAhead
	}
	size := max(length, w.ahead)
	if int64(cap(w.held)) < size {
		w.held = make([]byte, size)
	}
	w.start, w.held = offset, w.held[:size]
	w.image.Read(w.held, offset)
	return w.held[:length]
}

var zeros [64 << 10]byte

func isZero(b []byte) bool {
	for len(b) > 0 {
		n := min(len(b), len(zeros))
		if !bytes.Equal(b[:n], zeros[:n]) {
			return false
		}
		b = b[n:]
	}
	return true
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func distance(a, b int64) int64 { return max(a-b, b-a) }

// prefer compares two answers to a question, and puts "yes" first.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
