package redact

import (
	"bytes"
	"hash/crc32"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// snapFile returns the copy of a .snap file. One that fails its checksum keeps
// nothing but that failure: any of its bytes may be out of place.
func (m *masker) snapFile(content []byte) []byte {
	const crcField, bodyField = 1, 2
	var stated uint64
	var body []byte
	c := wire.Fields(content)
	for c.Next() {
		switch c.Num {
		case crcField:
			stated = c.Int
		case bodyField:
			body = bytes.Clone(c.Bytes)
		}
	}
	if !c.OK() || len(body) == 0 {
		content = bytes.Clone(content)
		m.damaged(content)
		return content
	}
	var mismatch uint32
	if uint64(crc32.Checksum(body, castagnoli)) == stated {
		m.walk(body, snapshotSchema, 0, func(_ protoreflect.FieldDescriptor, store []byte) { m.v2Store(store) })
	} else {
		mismatch = 1
		m.unknown(body)
	}
	out := protowire.AppendTag(nil, crcField, protowire.VarintType)
	out = protowire.AppendVarint(out, uint64(crc32.Checksum(body, castagnoli)^mismatch))
	return protowire.AppendBytes(protowire.AppendTag(out, bodyField, protowire.BytesType), body)
}
