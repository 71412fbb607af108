// Package wire walks protobuf fields in place. The hot paths use it to look at
// a record without allocating, and redaction to change one without moving it.
package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field is a varint or a length-delimited field. etcd stores no other kind.
type Field struct {
	Num     protowire.Number
	IsBytes bool
	Int     uint64
	Bytes   []byte // aliases the message
}

// Cursor steps through a message's fields.
type Cursor struct {
	Field
	rest []byte
	bad  bool
}

// Fields starts at the beginning of message.
func Fields(message []byte) Cursor { return Cursor{rest: message} }

// Next moves to the next field. It returns false at the end or at bad bytes.
func (c *Cursor) Next() bool {
	if len(c.rest) == 0 {
		return false
	}
	if len(c.rest) >= 4 && c.nextShort() {
		return true
	}
	num, kind, tagSize := protowire.ConsumeTag(c.rest)
	size := -1
	if tagSize > 0 {
		c.Field = Field{Num: num, IsBytes: kind == protowire.BytesType}
		if c.IsBytes {
			c.Bytes, size = protowire.ConsumeBytes(c.rest[tagSize:])
		} else if kind == protowire.VarintType {
			c.Int, size = protowire.ConsumeVarint(c.rest[tagSize:])
		}
	}
	if size < 0 {
		c.bad = true
		return false
	}
	c.rest = c.rest[tagSize+size:]
	return true
}

// nextShort reads the usual field, with a one-byte tag and a number of at most
// three bytes. It leaves anything else to protowire.
func (c *Cursor) nextShort() bool {
	b := c.rest
	tag, n, at := b[0], uint64(b[1]), uint64(2)
	if n >= 0x80 {
		if n, at = n&0x7f|uint64(b[2])<<7, 3; b[2] >= 0x80 {
			n, at = n&0x3fff|uint64(b[3])<<14, 4
		}
	}
	switch kind := protowire.Type(tag & 7); {
	case tag < 1<<3 || tag >= 0x80 || b[at-1] >= 0x80:
		return false
	case kind == protowire.VarintType:
		c.IsBytes, c.Int, c.Bytes, c.rest = false, n, nil, b[at:]
	case kind == protowire.BytesType && at+n <= uint64(len(b)):
		c.IsBytes, c.Int, c.Bytes, c.rest = true, 0, b[at:at+n], b[at+n:]
	default:
		return false
	}
	c.Num = protowire.Number(tag >> 3)
	return true
}

// OK reports whether every field so far was well formed.
func (c *Cursor) OK() bool { return !c.bad }

// Rest returns the bytes after the last well-formed field.
func (c *Cursor) Rest() []byte { return c.rest }

// Find follows a path of field numbers into a message. It returns nil if a step is absent.
func Find(message []byte, path ...protowire.Number) []byte {
	for _, number := range path {
		var found []byte
		for c := Fields(message); found == nil && c.Next(); {
			if c.Num == number {
				found = c.Bytes
			}
		}
		message = found
	}
	return message
}

// Number returns the integer in a field of a message, or zero if that is absent.
func Number(message []byte, number protowire.Number) uint64 {
	for c := Fields(message); c.Next(); {
		if c.Num == number {
			return c.Int
		}
	}
	return 0
}

// WithField returns a message in which a field has the given contents, or is
// absent. Fields stay in order of number, as generated code writes them, and all
// others keep their bytes.
func WithField(message []byte, number protowire.Number, contents ...[]byte) []byte {
	var before, after []byte
	for len(message) > 0 {
		found, _, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		switch {
		case found < number:
			before = append(before, message[:size]...)
		case found > number:
			after = append(after, message[:size]...)
		}
		message = message[size:]
	}
	for _, content := range contents {
		before = protowire.AppendTag(before, number, protowire.BytesType)
		before = protowire.AppendBytes(before, content)
	}
	return slices.Concat(before, after, message)
}
