package gardener

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

// Event is one change to one key.
type Event struct {
	Change Change `json:"etcdEvent"`
	// Time is when the sidecar heard of it.
	Time time.Time `json:"time"`
}

// Change is etcd's watch event.
type Change struct {
	Type ChangeType `json:"type,omitempty"`
	KV   KeyValue   `json:"kv"`
}

// ChangeType tells a put from a deletion.
type ChangeType int

// The types of change.
const (
	Put ChangeType = iota
	Delete
)

// KeyValue is a key after a change. A deletion has only Key and ModRevision.
type KeyValue struct {
	Key            []byte `json:"key"`
	CreateRevision int64  `json:"create_revision,omitempty"`
	ModRevision    int64  `json:"mod_revision"`
	Version        int64  `json:"version,omitempty"`
	Value          []byte `json:"value,omitempty"`
	Lease          int64  `json:"lease,omitempty"`
}

// isPossible reports whether etcd can have sent the change.
func (c Change) isPossible() bool {
	kv := c.KV
	if len(kv.Key) == 0 || kv.ModRevision < 2 {
		return false
	}
	isCreation := kv.Version == 1 && kv.CreateRevision == kv.ModRevision
	isUpdate := kv.Version > 1 && 0 < kv.CreateRevision && kv.CreateRevision <= kv.ModRevision
	return c.Type == Delete || c.Type == Put && (isCreation || isUpdate)
}

// Damage says what is wrong with a delta. It never quotes the content, which may be secret.
type Damage string

func (d Damage) Error() string { return string(d) }

// The kinds of damage.
const (
	ErrCutShort  Damage = "it is cut short"
	ErrMalformed Damage = "it is not a list of etcd's events"
	ErrHash      Damage = "its content does not match its hash"
)

// largestEvent is far above what etcd accepts in one request. It bounds the memory that a false file can take.
const largestEvent = 256 << 20

// ReadDelta calls visit for each event of a delta, packed or not. The hash comes last, so
// the events count only if it returns nil. A failure of file or of visit is returned as
// it is, and any other error is a [Damage].
func ReadDelta(file io.Reader, visit func(*Event) error) error {
	source := &readat.Watched{Reader: file}
	var visitErr error
	err := readPacked(bufio.NewReader(source), func(e *Event) error {
		visitErr = visit(e)
		return visitErr
	})
	switch {
	case source.Err != nil:
		return source.Err
	case err == nil, visitErr != nil, errors.Is(err, ErrHash):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return ErrCutShort
	}
	return ErrMalformed
}

func readPacked(file *bufio.Reader, visit func(*Event) error) error {
	head, _ := file.Peek(2) // a fault shows again in the next read
	inflated, err := CompressionOf(head).OpenReader(file)
	if err != nil {
		return err
	}
	defer inflated.Close()
	content, sum := bufio.NewReader(inflated), sha256.New()
	if err := readList(io.TeeReader(beforeHash{content}, sum), visit); err != nil {
		return err
	}
	stated, err := io.ReadAll(io.LimitReader(content, sha256.Size))
	if err == nil && !bytes.Equal(stated, sum.Sum(nil)) {
		return ErrHash
	}
	return err
}

func readList(list io.Reader, visit func(*Event) error) error {
	allowance := &io.LimitedReader{R: list, N: largestEvent}
	decoder := json.NewDecoder(allowance)
	if token, err := decoder.Token(); token != json.Delim('[') {
		return errors.Join(err, ErrMalformed)
	}
	for decoder.More() {
		var e Event
		if err := decoder.Decode(&e); err != nil {
			return err
		}
		if !e.Change.isPossible() {
			return ErrMalformed
		}
		if err := visit(&e); err != nil {
			return err
		}
		allowance.N = largestEvent
	}
	if _, err := decoder.Token(); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, allowance) // the hash covers white space too
	return err
}

// beforeHash reads all of a stream but its last 32 bytes.
type beforeHash struct{ content *bufio.Reader }

func (b beforeHash) Read(p []byte) (int, error) {
	ahead, err := b.content.Peek(b.content.Size())
	if len(ahead) <= sha256.Size {
		return 0, err
	}
	return b.content.Read(p[:min(len(p), len(ahead)-sha256.Size)])
}
