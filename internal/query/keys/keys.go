// Package keys answers questions about keys: what they hold at a revision, and
// what happened to them.
package keys

import (
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Name is a key. As text and in JSON it is quoted as in Go unless it is plain,
// so no byte is lost or reaches a terminal.
type Name string

func (n Name) String() string { return text.Escape(string(n)) }

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }
