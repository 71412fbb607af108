// Package wire walks protobuf fields in place. The hot paths use it to look at
// a record without allocating, and redaction to change one without moving it.
package wire

import "google.golang.org/protobuf/encoding/protowire"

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

// OK reports whether every field so far was well formed.
func (c *Cursor) OK() bool { return !c.bad }

// Rest returns the bytes after the last well-formed field.
func (c *Cursor) Rest() []byte { return c.rest }
