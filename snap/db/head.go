package db

import "github.com/etcdrescue/etcdrescue/internal/sys/boltfile"

// Extent returns how many bytes of the file the commit can use.
func (t *Tree) Extent() int64 {
	return int64(min(t.Commit.Pages, uint64(t.File.Size/t.File.PageSize))) * t.File.PageSize
}

// Bookends returns the pages that make a copy of the file's first Extent bytes
// open at this commit: head replaces both meta pages, and tail is appended.
//
// Tail is an empty freelist. It replaces a damaged one, and it keeps bbolt from
// mapping the whole file to work one out. A commit with NoFreelistSync drops it
// again, and etcd finds the free pages when it starts, as it always does.
//
// Deprecated: It serves this module's own writer. To get a db that etcd opens,
// use the recover package.
func (t *Tree) Bookends() (head, tail []byte) {
	size := t.File.PageSize
	return boltfile.Commit{PageSize: size, Root: t.Commit.Root, Pages: uint64(t.Extent() / size), TxID: t.Commit.TxID}.Bookends()
}
