package salvage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// enoughCommits is how many freed commits with whole buckets are read, the newest first. Each
// holds all its leases in memory, and an older one has nothing that these lack.
const enoughCommits = 32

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
	listed        map[string]loose.Listed
	// keyRoot is the top page of its bucket "key", or the page that holds it inline.
	keyRoot uint64
	// revision is the one that its keys end at, or zero if that cannot be seen.
	revision int64
}

// has reports whether the buckets are whole.
func (c *commit) has(buckets ...string) bool {
	for _, name := range buckets {
		isDamaged := slices.ContainsFunc(c.Damage, func(d db.Damage) bool { return d.Bucket == name })
		if _, isListed := c.listed[name]; !isListed || isDamaged {
			return false
		}
	}
	return true
}

func (p *pool) addList(page *loose.Page) {
	f := p.files[len(p.files)-1]
	list := bucketList{page: f.pageAt(page.Offset), index: page.Index()}
	if page.IsBranch && string(page.Elements[0].Key) != db.AlarmBucket { // the first of etcd's buckets
		return
	}
	for _, e := range page.Elements {
		if page.IsBranch {
			list.children = append(list.children, e.Child)
			continue
		}
		inline, isInline := loose.Inline(e)
		switch name := string(e.Key); {
		case name == db.MetaBucket:
			list.hasMeta = true
		case !isInline || len(inline.Elements) == 0:
		case name == db.LeaseBucket:
			f.addLeases(inline)
		case name == db.KeyBucket:
			inline.Offset = page.Offset // so that a pointer to this page finds it
			p.addLeaf(inline)
		}
	}
	f.lists = append(f.lists, list)
}

// readCommits reads those that the meta pages name, and the newest of the others.
func (p *pool) readCommits(f *file) {
	known := map[uint64]bool{}
	for _, c := range f.DB.Commits {
		known[c.Root] = true
		p.addCommit(f, c, true)
	}
	whole := 0
	for _, list := range f.datedLists() {
		if known[list.page] || whole == enoughCommits {
			continue
		}
		if c := p.addCommit(f, loose.CommitAt(f.DB.File, list.page), false); len(c.Damage) == 0 {
			whole++
		}
	}
	slices.SortStableFunc(f.commits, func(a, b *commit) int { return cmp.Compare(b.State.Index, a.State.Index) })
	for i, c := range f.commits {
		if i == 0 {
			f.scheduled, f.finished = c.State.Compacted, verify.FinishedCompaction(c.Buckets)
		} else if c.isCurrent && c.has(db.MetaBucket) && c.State.Index != 0 {
			f.finished = min(f.finished, verify.FinishedCompaction(c.Buckets))
		}
	}
}

// datedLists dates a branch by its child with the index, and puts it before that child.
func (f *file) datedLists() []bucketList {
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
	return dated
}

func (p *pool) addCommit(f *file, at db.Commit, isCurrent bool) *commit {
	c := &commit{Tree: f.DB.File.Tree(at), file: f, isCurrent: isCurrent}
	c.isMisplaced = f.Report != nil && f.Report.WrongIndex && at == f.DB.Commits[0]
	c.listed = loose.Buckets(c.Tree)
	c.keyRoot, c.hasLeasePages = c.listed[db.KeyBucket].Page, loose.HasLeasePages(c.listed)
	if _, hasMeta := c.listed[db.MetaBucket]; !hasMeta {
		return c
	}
	revision, isSound := c.LastRevision()
	if last := p.endOf(c); !isSound && last != nil && !last.isWhole && !p.copies[last.to-1].is(isUnreadable) {
		revision, isSound = max(revision, p.copies[last.to-1].main), true
	}
	if isSound && c.keyRoot != 0 && !verify.Lacks(c.Tree, db.MetaBucket) {
		c.revision = revision
	}
	maps.DeleteFunc(c.Buckets, func(name string, _ db.Bucket) bool { return !isStandard(name) && !c.has(name) })
	f.commits = append(f.commits, c)
	return c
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
