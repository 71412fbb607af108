package salvage

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// maxLooseCommits is how many freed lists of buckets are read, the newest first. Each
// commit frees the list of the last, and the pages of older ones are soon used again.
const maxLooseCommits = 32

// bucketList is a page that lists buckets, or the branch above several such pages.
type bucketList struct {
	page uint64
	// index is the consistent index, if the page holds the bucket "meta".
	index    uint64
	hasMeta  bool
	children []uint64
}

// commit is the metadata buckets of one moment. The pages that it points to may since
// have been used again.
type commit struct {
	*db.Tree
	file *file
	// isCurrent means that a meta page names it.
	isCurrent bool
	// isMisplaced means that its keys are known to end at another entry than its index.
	isMisplaced bool
	// hasLeasePages means that its leases do not lie inline in its list of buckets.
	hasLeasePages bool
	listed        map[string]bool
	// keyRoot is the top page of its bucket "key", or the page that holds it inline.
	keyRoot uint64
	// revision is the one that its keys end at, or zero if that cannot be seen.
	revision int64
}

// has reports whether the buckets are whole.
func (c *commit) has(buckets ...string) bool {
	for _, name := range buckets {
		isDamaged := slices.ContainsFunc(c.Damage, func(d db.Damage) bool { return d.Bucket == name })
		if !c.listed[name] || isDamaged {
			return false
		}
	}
	return true
}

func (p *pool) addList(page *db.Page) {
	f := p.files[len(p.files)-1]
	list := bucketList{page: f.pageAt(page.Offset), index: indexIn(page)}
	if page.IsBranch && string(page.Elements[0].Key) != db.AlarmBucket { // the first of etcd's buckets
		return
	}
	for _, e := range page.Elements {
		if page.IsBranch {
			list.children = append(list.children, e.Child)
			continue
		}
		inline, isInline := e.Inline()
		switch name := string(e.Key); {
		case name == db.MetaBucket:
			list.hasMeta = true
		case !isInline || len(inline.Elements) == 0:
		case name == db.LeaseBucket:
			p.addLeases(inline)
		case name == db.KeyBucket:
			inline.Offset = page.Offset // so that a pointer to this page finds it
			p.addLeaf(inline, true)
		}
	}
	f.lists = append(f.lists, list)
}

// indexIn returns the consistent index in a list of buckets, or zero.
func indexIn(list *db.Page) uint64 {
	i := slices.IndexFunc(list.Elements, func(e db.Element) bool { return e.IsBucket && string(e.Key) == db.MetaBucket })
	if i < 0 {
		return 0
	}
	meta, isInline := list.Elements[i].Inline()
	if !isInline {
		return 0
	}
	for _, e := range meta.Elements {
		if string(e.Key) == db.IndexKey && len(e.Value) == 8 {
			return binary.BigEndian.Uint64(e.Value)
		}
	}
	return 0
}

// readCommits reads those that the meta pages name, and the newest of the others.
func (f *file) readCommits() {
	known := map[uint64]bool{}
	for _, c := range f.DB.Commits {
		known[c.Root] = true
		f.addCommit(c, true)
	}
	for _, list := range f.newestLists() {
		if !known[list.page] {
			loose, _ := f.DB.AsRoot(&db.Page{Offset: int64(list.page) * f.DB.PageSize})
			f.addCommit(loose, false)
		}
	}
	slices.SortStableFunc(f.commits, func(a, b *commit) int { return cmp.Compare(b.State.Index, a.State.Index) })
}

// newestLists dates a branch by its child with the index, and puts it before that child.
func (f *file) newestLists() []bucketList {
	indexes := map[uint64]uint64{}
	for _, list := range f.lists {
		if list.hasMeta {
			indexes[list.page] = list.index
		}
	}
	var dated []bucketList
	for _, list := range f.lists {
		for _, page := range list.children {
			if index, found := indexes[page]; found {
				list.index, list.hasMeta = index, true
			}
		}
		if list.hasMeta {
			dated = append(dated, list)
		}
	}
	slices.SortStableFunc(dated, func(a, b bucketList) int {
		return cmp.Or(cmp.Compare(b.index, a.index), cmp.Compare(len(b.children), len(a.children)))
	})
	return dated[:min(len(dated), maxLooseCommits)]
}

func (f *file) addCommit(at db.Commit, isCurrent bool) {
	c := &commit{Tree: f.DB.File.Tree(at), file: f, isCurrent: isCurrent, listed: map[string]bool{}}
	c.isMisplaced = f.Report != nil && f.Report.WrongIndex && at == f.DB.Commits[0]
	for _, e := range c.Listed() {
		c.listed[string(e.Key)] = true
		top := binary.LittleEndian.Uint64(e.Value)
		switch string(e.Key) {
		case db.KeyBucket:
			c.keyRoot = cmp.Or(top, f.pageAt(e.Offset))
		case db.LeaseBucket:
			c.hasLeasePages = top != 0
		}
	}
	if !c.listed[db.MetaBucket] {
		return
	}
	if revision, isSound := c.LastRevision(); isSound && c.listed[db.KeyBucket] && !verify.Lacks(c.Tree, db.MetaBucket) {
		c.revision = revision
	}
	maps.DeleteFunc(c.Buckets, func(name string, _ db.Bucket) bool { return !isStandard(name) && !c.has(name) })
	f.commits = append(f.commits, c)
}

func isStandard(bucket string) bool {
	_, found := db.NewBuckets()[bucket]
	return found
}

// commits returns those of all files.
func (p *pool) commits() (all []*commit) {
	for _, f := range p.files {
		all = append(all, f.commits...)
	}
	return all
}
