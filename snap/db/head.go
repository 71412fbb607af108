package db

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
	const metaFlag = 0x04
	size := t.File.PageSize
	freelist := uint64(t.Extent() / size)
	head, tail = make([]byte, 2*size), make([]byte, size)
	le.PutUint64(tail, freelist)
	le.PutUint16(tail[8:], freelistFlag)
	for id := range uint64(2) {
		page := head[int64(id)*size:]
		le.PutUint64(page, id)
		le.PutUint16(page[8:], metaFlag)
		m := page[pageHeader:]
		le.PutUint32(m, magic)
		le.PutUint32(m[4:], formatTwo)
		le.PutUint32(m[8:], uint32(size))
		le.PutUint64(m[16:], t.Commit.Root)
		le.PutUint64(m[32:], freelist)
		le.PutUint64(m[40:], freelist+1)
		le.PutUint64(m[48:], t.Commit.TxID&^1+2+id) // bbolt keeps even commits in page 0
		le.PutUint64(m[56:], metaSum(m))
	}
	return head, tail
}
