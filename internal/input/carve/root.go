package carve

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// roster is the members that a db or a .snap file knows, removed ones too.
type roster []cluster.ID

func rosterOf(r cluster.Roster) roster {
	ids := roster(slices.Clone(r.Removed))
	for _, m := range r.Members {
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	return ids
}

// admits reports whether a member may be one of these. What is unknown may.
func (r roster) admits(id cluster.ID) bool {
	return id == 0 || len(r) == 0 || slices.Contains(r, id)
}

func (r roster) overlaps(other roster) bool {
	return len(other) == 0 || slices.ContainsFunc(other, r.admits)
}

// founder stands for the cluster when roots are grouped.
func (r roster) founder() cluster.ID {
	if len(r) == 0 {
		return 0
	}
	return r[0]
}

// rootSummary is what the list of buckets says about its commit.
type rootSummary struct {
	position  // the consistent index, and its term from etcd 3.5 on
	compacted int64
	ids       roster
}

// root is the page of one commit that holds etcd's bucket "meta". Each commit
// writes a new one. Mostly it is the whole list of buckets.
type root struct {
	rootSummary
	place
	lies extentSummary
	// txID is that of the newest meta page with its number, or zero.
	txID uint64
}

// summarizeRoot returns nil for the buckets of any other program.
func summarizeRoot(h pageHeader, read func(length int) []byte) *rootSummary {
	elements, ok := h.elements(read(h.tableEnd()))
	if !ok || elements[h.count-1].end > 2*boltpage.MaxPageSize {
		return nil
	}
	p := &page{pageHeader: h, elements: elements, data: read(elements[h.count-1].end)}
	buckets := db.Buckets{}
	for i := range elements {
		name := string(p.key(i))
		buckets[name] = db.Bucket{}
		inline, isInline := loose.Inline(p.dbElement(i))
		if !isInline || name != db.MetaBucket && name != db.MembersBucket && name != db.RemovedBucket {
			continue
		}
		for _, e := range inline.Elements {
			buckets[name][string(e.Key)] = e.Value
		}
	}
	if buckets[db.MetaBucket] == nil || buckets[db.RemovedBucket] == nil {
		return nil
	}
	state := buckets.State()
	return &rootSummary{position: position{state.Index, state.Term}, compacted: state.Compacted, ids: rosterOf(state.Roster)}
}

// newestFirst needs the meta pages too, since a compaction makes many commits at one index.
func newestFirst(a, b root) int {
	return cmp.Or(cmp.Compare(b.index, a.index), cmp.Compare(b.compacted, a.compacted), cmp.Compare(b.txID, a.txID))
}

// txIDOf looks for the meta pages that name a root, or the branch above it.
func (c *catalog) txIDOf(r root) uint64 {
	txID := c.txIDs[r.address.id()]
	for _, note := range c.placesOf(r.address, parentPage) {
		txID = max(txID, c.txIDs[c.branchAt(note).address.id()])
	}
	return txID
}

// mostRoots bounds memory on a copy-on-write disk, which can keep millions of commits.
const mostRoots = 1 << 17

// pruneRoots keeps half of mostRoots at most: those that look like whole files,
// and the newest of each cluster.
func pruneRoots(roots []root) []root {
	const ofEachCluster, wholeFile = 4096, 64
	slices.SortStableFunc(roots, newestFirst)
	counts := map[cluster.ID]int{}
	roots = slices.DeleteFunc(roots, func(r root) bool {
		counts[r.ids.founder()]++
		return counts[r.ids.founder()] > ofEachCluster && r.lies.pages < wholeFile
	})
	return roots[:min(len(roots), mostRoots/2)]
}

// pageSizeOf asks the root's extent, if that is long enough to rule out chance.
func (c *catalog) pageSizeOf(r root) int64 {
	const enough = 3
	if size := int64(r.lies.pageSize); size != 0 && (r.lies.pages >= enough || c.pageSizes[size] > 0 && c.pageSizes[boltpage.UsualPageSize] == 0) {
		return size
	}
	return c.commonPageSize()
}

func (c *catalog) commonPageSize() int64 {
	common := int64(boltpage.UsualPageSize)
	for size := common; size <= boltpage.MaxPageSize; size *= 2 {
		if c.pageSizes[size] > c.pageSizes[common] {
			common = size
		}
	}
	return common
}
