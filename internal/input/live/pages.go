package live

import (
	"encoding/binary"
	"hash/fnv"
	"io"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// This file reads just enough of bbolt's format to follow references from page to
// page. Package db judges the pages, once they are captured and hold still.

const (
	pageHeaderSize   = 16 // id (8), flags (2), count (2), overflow (4)
	elementSize      = 16
	bucketHeaderSize = 16 // root (8), sequence (8)

	branchFlag = 0x01
	leafFlag   = 0x02
	bucketFlag = 0x01 // of a leaf's element

	// The places of a meta page's fields.
	metaRoot     = pageHeaderSize + 16
	metaFreelist = pageHeaderSize + 32
	metaPages    = pageHeaderSize + 40
	metaTxID     = pageHeaderSize + 48
	metaChecksum = pageHeaderSize + 56
	metaEnd      = pageHeaderSize + 64
)

var le = binary.LittleEndian

// page is a page with its overflow. It may hold anything: it can be damaged, or
// be overwritten while it is read.
type page []byte

// element is a leaf's key and value, or a branch's reference to a child.
type element struct {
	key, value []byte
	isBucket   bool
	child      uint64
}

func (p page) isBranch() bool { return len(p) >= pageHeaderSize && le.Uint16(p[8:]) == branchFlag }
func (p page) isLeaf() bool   { return len(p) >= pageHeaderSize && le.Uint16(p[8:]) == leafFlag }

// elements returns those that lie within the page.
func (p page) elements() (all []element) {
	if !p.isBranch() && !p.isLeaf() {
		return nil
	}
	size := int64(len(p))
	tableEnd := min(pageHeaderSize+int64(le.Uint16(p[10:]))*elementSize, size)
	for at := int64(pageHeaderSize); at+elementSize <= tableEnd; at += elementSize {
		slot := p[at:]
		if p.isBranch() {
			all = append(all, element{child: le.Uint64(slot[8:])})
			continue
		}
		keyAt := at + int64(le.Uint32(slot[4:]))
		valueAt := keyAt + int64(le.Uint32(slot[8:]))
		end := valueAt + int64(le.Uint32(slot[12:]))
		if end <= size {
			all = append(all, element{key: p[keyAt:valueAt], value: p[valueAt:end], isBucket: le.Uint32(slot) == bucketFlag})
		}
	}
	return all
}

// boltFile reads a bbolt file that etcd is writing.
type boltFile struct {
	data     io.ReaderAt
	pageSize int64
}

// readPage returns nil for a page that is not below limit, the commit's number of pages.
func (f boltFile) readPage(id, limit uint64) (page, error) {
	if id < 2 || id >= limit {
		return nil, nil
	}
	offset := int64(id) * f.pageSize
	first := make(page, f.pageSize)
	if err := f.readPages(first, offset); err != nil {
		return nil, err
	}
	span := uint64(le.Uint32(first[12:])) + 1
	size := int64(span) * f.pageSize
	if span == 1 || le.Uint64(first) != id || id+span > limit || size > db.MaxPageSpan {
		return first, nil
	}
	whole := make(page, size)
	copy(whole, first)
	return whole, f.readPages(whole[f.pageSize:], offset+f.pageSize)
}

// readPages fills p. A page that lies on a bad sector or past the file's end comes
// back as zeros, which the db reader reports as damage.
func (f boltFile) readPages(p []byte, offset int64) error {
	for len(p) > 0 {
		n, err := readat.Read(f.data, p, offset)
		if err != nil || n == len(p) {
			return err
		}
		badStart := int64(n) / f.pageSize * f.pageSize
		badEnd := min(badStart+f.pageSize, int64(len(p)))
		clear(p[badStart:badEnd])
		p, offset = p[badEnd:], offset+badEnd
	}
	return nil
}

// metas is the content of both meta pages. It changes with every commit.
type metas [2][metaEnd]byte

func (f boltFile) readMetas() (m metas, err error) {
	for id := range m {
		if _, err := readat.Read(f.data, m[id][:], int64(id)*f.pageSize); err != nil {
			return m, err
		}
	}
	return m, nil
}

// newest returns the meta page of the last commit, or false if neither is valid.
func (m metas) newest() (newest []byte, found bool) {
	for _, meta := range m {
		isValid := le.Uint64(meta[metaChecksum:]) == checksumOf(meta[:])
		if isValid && (!found || le.Uint64(meta[metaTxID:]) > le.Uint64(newest[metaTxID:])) {
			newest, found = meta[:], true
		}
	}
	return newest, found
}

func checksumOf(meta []byte) uint64 {
	sum := fnv.New64a()
	sum.Write(meta[pageHeaderSize:metaChecksum])
	return sum.Sum64()
}

// metaAs returns a copy of a meta page with another transaction ID, and the page
// in which bbolt keeps that one.
func metaAs(meta []byte, txID uint64) (id uint64, renumbered page) {
	id, renumbered = txID%2, append(page{}, meta...)
	le.PutUint64(renumbered, id)
	le.PutUint64(renumbered[metaTxID:], txID)
	le.PutUint64(renumbered[metaChecksum:], checksumOf(renumbered))
	return id, renumbered
}
