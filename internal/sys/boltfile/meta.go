// Package boltfile writes the pages of a bbolt file directly, for the two jobs that
// bbolt itself does slowly or not at all: loading one large bucket in order, and
// making a copy of a file open at a chosen commit. All other writing is bbolt's.
//
// A page begins with its number (8 bytes), its kind (2), its count of elements (2)
// and its count of further pages (4), all little-endian. Pages 0 and 1 are the meta
// pages, which name the root of the tree of buckets.
package boltfile

import (
	"encoding/binary"
	"hash/fnv"
)

var le = binary.LittleEndian

const (
	headerSize = 16

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10

	magic         = 0xED0CDAED
	formatVersion = 2
)

func appendHeader(page []byte, number uint64, kind uint16, elements int, overflow uint32) []byte {
	page = le.AppendUint64(page, number)
	page = le.AppendUint16(page, kind)
	page = le.AppendUint16(page, uint16(elements))
	return le.AppendUint32(page, overflow)
}

// Commit is a state of a file.
type Commit struct {
	PageSize int64
	// Root is the top page of the tree of buckets, and Pages the count of all in use or free.
	Root, Pages uint64
	TxID        uint64
}

// Bookends returns the pages that make a file open at the commit. Head replaces
// both meta pages, and tail follows the commit's last page.
//
// Tail is an empty freelist. It replaces a damaged one, and it keeps bbolt from
// reading the whole file to work one out. A commit with NoFreelistSync drops it
// again, and etcd finds the free pages when it starts, as it always does.
func (c Commit) Bookends() (head, tail []byte) {
	freelist := c.Pages
	tail = make([]byte, c.PageSize)
	appendHeader(tail[:0], freelist, freelistPage, 0, 0)

	head = make([]byte, 2*c.PageSize)
	evenTxID := c.TxID&^1 + 2 // bbolt keeps even commits in page 0
	for number := range uint64(2) {
		page := head[int64(number)*c.PageSize:]
		meta := appendHeader(page[:0], number, metaPage, 0, 0)
		meta = le.AppendUint32(meta, magic)
		meta = le.AppendUint32(meta, formatVersion)
		meta = le.AppendUint32(meta, uint32(c.PageSize))
		meta = le.AppendUint32(meta, 0) // flags
		meta = le.AppendUint64(meta, c.Root)
		meta = le.AppendUint64(meta, 0) // the root bucket's sequence
		meta = le.AppendUint64(meta, freelist)
		meta = le.AppendUint64(meta, freelist+1)
		meta = le.AppendUint64(meta, evenTxID+number)
		sum := fnv.New64a()
		sum.Write(meta[headerSize:])
		le.PutUint64(page[len(meta):], sum.Sum64())
	}
	return head, tail
}
