package wal

import (
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// nextData skips the hole, if any, at offset. Most of a last segment is one,
// and the file system can vouch for its zeros without reading them.
func nextData(file io.ReaderAt, offset int64) int64 {
	f, ok := file.(*os.File)
	if !ok || offset%windowSize >= blockSize { // ask once a window
		return offset
	}
	next, err := f.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return math.MaxInt64
	}
	return max(offset, next&^(wordSize-1))
}
