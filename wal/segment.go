package wal

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
)

// SegmentSize is the size to which etcd preallocates a segment, and past which
// it starts the next.
const SegmentSize = 64_000_000

// Segment is one WAL file. The caller opens and closes it.
type Segment struct {
	Name string // the base name
	Data io.ReaderAt
	Size int64
}

var segmentName = regexp.MustCompile(`^([0-9a-f]{16})-([0-3][0-9a-f]{15})\.wal$`)

// ParseName returns the sequence number in a segment's name, and the index
// that followed the last entry when the segment was begun.
func ParseName(name string) (sequence, index uint64, err error) {
	match := segmentName.FindStringSubmatch(name)
	if match == nil {
		return 0, 0, fmt.Errorf("%q is not the name of a WAL segment", name)
	}
	sequence, _ = strconv.ParseUint(match[1], 16, 64) // the pattern admits only hex
	index, _ = strconv.ParseUint(match[2], 16, 64)
	return sequence, index, nil
}
