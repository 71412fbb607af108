// Package readat tells damage from a failure to read.
//
// A bad sector (EIO) and a file that ends too soon are facts about the data, and
// readers report them as damage. Any other error, such as a stale NFS handle or
// a closed file, says nothing about the data. Calling it damage would ask the
// user to accept the loss of bytes that are still there.
package readat

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
)

// IsDamage reports whether a read failed on a bad sector or at the file's end.
func IsDamage(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Read fills p from offset. A short count with no error is damage.
func Read(file io.ReaderAt, p []byte, offset int64) (int, error) {
	n, err := file.ReadAt(p, offset)
	if n == len(p) || IsDamage(err) {
		return n, nil
	}
	return n, err
}

// Failure keeps the first failed read, for code that cannot return it at once.
// It is safe for concurrent use.
type Failure struct{ first atomic.Value }

// Note keeps err, unless it is nil or damage.
func (f *Failure) Note(err error) {
	if err != nil && !IsDamage(err) {
		f.first.CompareAndSwap(nil, &err)
	}
}

// Err returns the first error that was kept, or nil.
func (f *Failure) Err() error {
	if err, kept := f.first.Load().(*error); kept {
		return *err
	}
	return nil
}

// OSFile returns the file behind data, if there is one, so that it can be cloned
// or asked for its holes. A wrapper that keeps offsets as they are offers its
// file with an Unwrap method.
func OSFile(data io.ReaderAt) (*os.File, bool) {
	if wrapper, wraps := data.(interface{ Unwrap() io.ReaderAt }); wraps {
		return OSFile(wrapper.Unwrap())
	}
	file, isFile := data.(*os.File)
	return file, isFile
}

// Open opens a regular file for reading. It refuses anything else, and does not
// hang on a pipe.
func Open(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%q is not a regular file", path)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}
