package readat

import (
	"errors"
	"io"
)

// Watched is a stream that keeps a failure to read, which a decoder would report as bad content.
type Watched struct {
	io.Reader
	Err error
}

func (w *Watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.Err = err
	}
	return n, err
}
