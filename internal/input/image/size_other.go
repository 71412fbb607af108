//go:build !darwin

package image

import (
	"io"
	"io/fs"
	"os"
)

// sizeOf seeks to the end, since a device's own size is zero.
func sizeOf(file *os.File, _ fs.FileInfo) (int64, error) { return file.Seek(0, io.SeekEnd) }
