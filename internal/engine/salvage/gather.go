package salvage

import (
	"context"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// pool is every copy of every record, with the pages that hold them. It keeps 32
// bytes of a copy, and reads the rest from its file when it is needed.
type pool struct {
	files  []*file
	leaves []leaf
	copies []copyOf
	// namedLeases has the last revision that names each lease.
	namedLeases map[int64]int64
}

func emptyPool() *pool { return &pool{namedLeases: map[int64]int64{}} }

// file is the pages of one db that are not leaves of the bucket "key".
type file struct {
	File
	// firstLeaf and endLeaf bound its leaves in the pool, which are in file order.
	firstLeaf, endLeaf int
	branches           map[uint64]*branch
	// lists are the pages that look like a list of buckets, or its top.
	lists   []bucketList
	commits []*commit
	// leases are those that any page holds, current or not.
	leases db.Bucket
	// lostPages are where a branch expects a child that is not there, each with the latest date of such a branch.
	lostPages map[uint64]int64
	// scheduled is the compaction mark of its newest commit, and finished the last that all current ones had finished.
	scheduled, finished int64
	// isBehind means that another file has been compacted further.
	isBehind bool
}

// leaf is a page of the bucket "key", from any commit.
type leaf struct {
	data   *db.File
	offset int64
	lineage
	// from and to bound its copies in the pool.
	from, to int32
	file     int16
	// isWhole means that it has lost none of its elements.
	isWhole bool
	// namedAs is its first revision, if it has lost some elements but not its last.
	namedAs *db.Revision
}

// lineage is what the branches above a page say of it.
type lineage struct {
	// date is a revision that existed while the page was in use.
	date int64
	// isReachable means that a meta page leads to it, and hasParent that any branch does.
	isReachable, hasParent bool
	// isNewest means that it is in the file's newest tree, whose meta page may be lost.
	isNewest bool
}

func (l lineage) with(other lineage) lineage {
	return lineage{max(l.date, other.date), l.isReachable || other.isReachable, l.hasParent || other.hasParent, l.isNewest || other.isNewest}
}

// remadeFile is the file of a record that was made again from the log.
const remadeFile = -1

// branch is a branch page of the bucket "key", from any commit.
type branch struct {
	children []child
	lineage
}

// child is a page, and the first record that it held when its parent was written.
type child struct {
	first db.Revision
	page  uint64
}

// copyOf is one copy of a record.
type copyOf struct {
	main int64
	sub  uint32
	leaf int32
	// at is where its value lies, from the start of the leaf.
	at   uint32
	size int32
	sum  uint32
	// key is a short hash, which is enough to count the records in which two files differ.
	key   uint16
	flags copyFlags
}

type copyFlags uint8

const (
	isDeletion copyFlags = 1 << iota
	// isUnreadable marks a record of which only the revision is left.
	isUnreadable
	// followsPrevious means that nothing lay between it and the copy before it in its leaf.
	followsPrevious
	// spansPages marks a record that reaches into an overflow page. Those are written
	// and reused one by one, and carry no mark of whose they are.
	spansPages
	endsInZeros
	// hasTwin means that the pool has the same bytes in another place.
	hasTwin
)

func (c *copyOf) revision() db.Revision   { return db.Revision{Main: c.main, Sub: int64(c.sub)} }
func (c *copyOf) is(flags copyFlags) bool { return c.flags&flags != 0 }

// isMarker reports whether it only holds a revision's place, as after a revision bump.
func (c *copyOf) isMarker() bool { return c.size == 0 && !c.is(isUnreadable) }

// gather reads every page of a file, without following any pointer.
func (p *pool) gather(ctx context.Context, source File, searched func(bytes int64)) error {
	f := &file{File: source, firstLeaf: len(p.leaves), branches: map[uint64]*branch{}, leases: db.Bucket{}}
	p.files = append(p.files, f)
	firstCopy := len(p.copies)
	err := loose.Pages(ctx, f.DB.File, nil, func(page *loose.Page) error {
		searched(page.Size)
		if len(page.Elements) == 0 {
			return nil
		}
		first := page.Elements[0]
		_, holdsRevisions := revisionOf(first.Key)
		switch {
		case holdsRevisions && page.IsBranch:
			f.addBranch(page)
		case holdsRevisions && !first.IsBucket:
			p.copies = reserve(p.copies, firstCopy, len(page.Elements), page.Offset, f.DB.Size)
			p.leaves = reserve(p.leaves, f.firstLeaf, 1, page.Offset, f.DB.Size)
			p.addLeaf(page)
		case first.IsBucket || page.IsBranch:
			p.addList(page)
		default:
			f.addLeases(page)
		}
		return nil
	})
	f.endLeaf = len(p.leaves)
	return err
}

// reserve makes room for the rest of a file at once, judging by the items from first on, which
// came from the part before offset. Growing step by step would leave five times as much garbage.
func reserve[T any](items []T, first, needed int, offset, size int64) []T {
	const sample = 32 << 20
	if offset < sample || len(items)+needed <= cap(items) {
		return items
	}
	found := len(items) - first
	expected := int(float64(found) * float64(size-offset) / float64(offset))
	// The start of a file may be much denser than the rest.
	room := min(expected, 16*found) + len(items)/32 + needed
	return append(make([]T, 0, len(items)+room), items...)
}

// revisionOf reads a key of the bucket "key".
func revisionOf(key []byte) (db.Revision, bool) {
	const size = 17
	isDeletion := len(key) == size+1 && key[size] == 't'
	if len(key) != size && !isDeletion || key[8] != '_' {
		return db.Revision{}, false
	}
	main, sub := binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[9:])
	return db.Revision{Main: int64(main), Sub: int64(sub)}, main > 0 && main < 1<<62 && sub < 1<<32
}

func (f *file) addBranch(page *loose.Page) {
	b := &branch{children: make([]child, 0, len(page.Elements))}
	for _, e := range page.Elements {
		first, ok := revisionOf(e.Key)
		if n := len(b.children); !ok || n > 0 && first.Compare(b.children[n-1].first) <= 0 {
			return
		}
		b.children = append(b.children, child{first, e.Child})
	}
	f.branches[f.pageAt(page.Offset)] = b
}

func (f *file) pageAt(offset int64) uint64 { return uint64(offset / f.DB.PageSize) }

// addLeaf takes a leaf's records. It leaves out those whose revision is out of order.
func (p *pool) addLeaf(page *loose.Page) {
	fileNumber := len(p.files) - 1
	data := p.files[fileNumber].DB.File
	l := leaf{data: data, offset: page.Offset, from: int32(len(p.copies)), file: int16(fileNumber), isWhole: page.IsWhole}
	var previous db.Revision
	var previousEnd int64
	var r db.Record
	for i, e := range page.Elements {
		revision, ok := revisionOf(e.Key)
		isDecoded := ok && r.Decode(e)
		if !ok || revision.Compare(previous) <= 0 || overtakesNext(revision, isDecoded && r.Version > 0, previous, page.Elements[i+1:]) {
			l.isWhole = false
			continue
		}
		valueAt := e.Offset + int64(len(e.Key))
		c := copyOf{
			main: revision.Main, sub: uint32(revision.Sub), leaf: int32(len(p.leaves)),
			at: uint32(valueAt - page.Offset), size: int32(len(e.Value)), flags: isUnreadable,
		}
		if isDecoded {
			c.describe(&r)
			if r.Lease != 0 {
				p.namedLeases[r.Lease] = max(p.namedLeases[r.Lease], r.Main)
			}
		}
		if int64(c.at)+int64(c.size) > data.PageSize {
			c.flags |= spansPages
		}
		if e.Offset == previousEnd {
			c.flags |= followsPrevious
		}
		p.copies = append(p.copies, c)
		previous, previousEnd = revision, valueAt+int64(c.size)
	}
	if l.to = int32(len(p.copies)); l.to > l.from {
		l.date = previous.Main
		if !l.isWhole && previousEnd == page.Offset+page.Size {
			first, _ := revisionOf(page.FirstKey)
			l.namedAs = &first
		}
		p.leaves = append(p.leaves, l)
	}
}

// overtakesNext reports whether a revision is out of order between two that fit each other. A put
// states its main revision twice, so only its place within that can have changed.
func overtakesNext(revision db.Revision, isPut bool, previous db.Revision, rest []db.Element) bool {
	if len(rest) == 0 {
		return false
	}
	next, ok := revisionOf(rest[0].Key)
	return ok && previous.Compare(next) < 0 && next.Compare(revision) <= 0 && (!isPut || next.Main == revision.Main)
}

func (c *copyOf) describe(r *db.Record) {
	c.key, c.sum, c.flags = uint16(store.Sum(r.Key)), store.Sum(r.Stored.Value), 0
	if r.Deleted {
		c.flags |= isDeletion
	}
	if n := len(r.Stored.Value); n >= 2 && r.Stored.Value[n-1]|r.Stored.Value[n-2] == 0 {
		c.flags |= endsInZeros
	}
}

func (f *file) addLeases(page *loose.Page) {
	bucket := db.Bucket{}
	for _, e := range page.Elements {
		if len(e.Key) != len(store.LeaseKey(0)) {
			return
		}
		bucket[string(e.Key)] = e.Value
	}
	for _, lease := range (db.Buckets{db.LeaseBucket: bucket}).State().Leases {
		key := store.LeaseKey(lease.ID)
		f.leases[key] = slices.Clone(bucket[key])
	}
}

// storedLease returns a lease as some page holds it.
func (p *pool) storedLease(id int64) (value []byte, isStored bool) {
	for _, f := range p.files {
		if value, isStored = f.leases[store.LeaseKey(id)]; isStored {
			break
		}
	}
	return value, isStored
}

// clip returns a pool that records can be added to, while this one stays as it is.
func (p *pool) clip() *pool {
	clipped := *p
	clipped.leaves, clipped.copies = slices.Clip(p.leaves), slices.Clip(p.copies)
	return &clipped
}

// leafAt returns the leaf that lies in a page of a file, or nil.
func (p *pool) leafAt(f *file, page uint64) *leaf {
	leaves := p.leaves[f.firstLeaf:f.endLeaf]
	i := sort.Search(len(leaves), func(i int) bool { return f.pageAt(leaves[i].offset) >= page })
	if i == len(leaves) || f.pageAt(leaves[i].offset) != page {
		return nil
	}
	return &leaves[i]
}

// refTo says where a readable copy lies.
func (p *pool) refTo(c *copyOf) store.Ref {
	l := &p.leaves[c.leaf]
	return store.Ref{Revision: c.revision(), File: l.data, Offset: l.offset + int64(c.at), Size: c.size, Sum: c.sum, Deleted: c.is(isDeletion)}
}
