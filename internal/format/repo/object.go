package repo

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

// An object is a line of text, a body, and the SHA-256 of both:
//
//	etcdrescue 1 zstd+age PATH\n | age(zstd(content)) | 32 bytes
//
// The checksum lies outside the encryption, so it can be checked without a key. The path
// shows an object that was copied to another's name.

// Format is the version of the format that is written.
const Format = 1

const (
	magic            = "etcdrescue"
	plain, encrypted = "zstd", "zstd+age"
	windowSize       = 1 << 20
)

var (
	// ErrDamaged means that an object is not as it was written.
	ErrDamaged = errors.New("it is damaged")
	// ErrEncrypted means that an object is sound, and that there is no key for it.
	ErrEncrypted = errors.New("the repository is encrypted")
	// ErrNewer means that an object is sound, and of a format that is not known here.
	ErrNewer = errors.New("a later release of etcdrescue wrote the repository")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Encrypt and Decrypt are age's functions of these names, with their keys.
type (
	Encrypt = func(io.Writer) (io.WriteCloser, error)
	Decrypt = func(io.Reader) (io.Reader, error)
)

// Writer writes objects, one at a time.
type Writer struct {
	// Encrypt may be nil.
	Encrypt Encrypt

	compressor *zstd.Encoder
}

// Write writes an object, whose content comes from fill.
func (w *Writer) Write(to io.Writer, path string, fill func(io.Writer) error) (err error) {
	if w.compressor == nil {
		w.compressor, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(windowSize))
		if err != nil {
			return err
		}
	}
	sum, encoding := sha256.New(), plain
	if w.Encrypt != nil {
		encoding = encrypted
	}
	body := io.MultiWriter(to, sum)
	if _, err := fmt.Fprintf(body, "%s %d %s %s\n", magic, Format, encoding, path); err != nil {
		return err
	}
	finish := func() error { return nil }
	if w.Encrypt != nil {
		sealer, err := w.Encrypt(body)
		if err != nil {
			return err
		}
		body, finish = sealer, sealer.Close
	}
	w.compressor.Reset(body)
	if err := fill(w.compressor); err != nil {
		return err
	}
	if err := errors.Join(w.compressor.Close(), finish()); err != nil {
		return err
	}
	_, err = to.Write(sum.Sum(nil))
	return err
}

// Reader reads objects, one at a time.
type Reader struct {
	// Decrypt may be nil.
	Decrypt Decrypt

	inflater *zstd.Decoder
}

// Read gives the content of an object of some size to use. What use has seen counts only if
// Read returns nil. The checksum is judged first, so any error but ErrDamaged and that of a
// failed read means that the object is as it was written.
func (r *Reader) Read(from io.Reader, size int64, path string, use func(io.Reader) error) error {
	source, sum := &readat.Watched{Reader: from}, sha256.New()
	summed := bufio.NewReader(io.TeeReader(io.LimitReader(source, size-sha256.Size), sum))
	contentErr := r.readContent(summed, path, use)
	stated := make([]byte, sha256.Size)
	_, _ = io.Copy(io.Discard, summed) // source has any failure, and a short object fails the checksum
	_, _ = io.ReadFull(source, stated)
	switch {
	case source.Err != nil:
		return source.Err
	case !bytes.Equal(stated, sum.Sum(nil)):
		return damaged("its checksum does not match")
	}
	return contentErr
}

func (r *Reader) readContent(from *bufio.Reader, path string, use func(io.Reader) error) error {
	line, _ := from.ReadSlice('\n') // a line that breaks off has other words
	words := strings.Fields(string(line))
	if len(words) < 2 || words[0] != magic {
		return damaged("it is no object of a repository")
	}
	if words[1] != strconv.Itoa(Format) {
		return ErrNewer
	}
	if len(words) != 4 || words[3] != path {
		return damaged("it was written under another name")
	}
	body, err := r.decrypt(from, words[2])
	if err != nil {
		return err
	}
	if r.inflater == nil {
		if r.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8*windowSize)); err != nil {
			return err
		}
	}
	if err := r.inflater.Reset(body); err != nil {
		return damaged("%v", err)
	}
	content := &readat.Watched{Reader: r.inflater}
	err = use(content)
	if content.Err != nil {
		return damaged("%v", content.Err)
	}
	return err
}

func (r *Reader) decrypt(body io.Reader, encoding string) (io.Reader, error) {
	switch {
	case encoding == plain:
		return body, nil
	case encoding != encrypted:
		return nil, ErrNewer
	case r.Decrypt == nil:
		return nil, ErrEncrypted
	}
	opened, err := r.Decrypt(body)
	if err != nil {
		return nil, fmt.Errorf("%w, and the key does not fit (%w)", ErrEncrypted, err)
	}
	return opened, nil
}
