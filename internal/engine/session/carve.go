package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (s *salvager) loosePages(ctx context.Context, visit func(p *db.Page, whole bool)) error {
	stage := progress.Start(ctx, "searching the db's pages", s.File.Size)
	defer stage.End()
	return s.File.Pages(ctx, func(offset int64) bool {
		return s.check != nil && s.check.Uses(offset, s.File.PageSize)
	}, func(p *db.Page, whole bool) error {
		stage.Add(int64(len(p.Data)))
		visit(p, whole)
		return nil
	})
}

// findRoot looks for the newest list of buckets without the meta pages' help.
func (s *salvager) findRoot(ctx context.Context) error {
	var roots []db.Commit
	var newest db.Record
	err := s.loosePages(ctx, func(p *db.Page, whole bool) {
		var last db.Record
		if root, ok := s.File.AsRoot(p); ok && whole {
			roots = append(roots, root)
		} else if n := len(p.Elements); n > 0 && !p.IsBranch && last.Decode(p.Elements[n-1]) && last.Main > newest.Main {
			newest.Revision = last.Revision
		}
	})
	const most = 256 // each commit frees the root of the last, so few survive
	for _, root := range roots[:min(len(roots), most)] {
		tree := s.File.File.Tree(root)
		if s.tree == nil || cmp.Or(cmp.Compare(tree.State.Index, s.tree.State.Index), cmp.Compare(len(s.tree.Damage), len(tree.Damage))) > 0 {
			s.tree = tree
		}
	}
	if s.Kind, s.Store, s.gaps, s.floats = Carved, store.Empty(), []db.Gap{{}}, true; err != nil || s.tree == nil {
		return err
	}
	s.Version = max(s.Version, s.tree.State.Version())
	found := s.newBase(Carved, s.Source, s.File, s.tree)
	if err := s.examine(ctx, found); err != nil {
		return err
	}
	s.check, s.Store = found.Report.Check, found.Store
	s.Index, s.Term, s.gaps, s.floats = found.Index, found.Term, s.check.Gaps, false
	// A whole tree with no newer record beside it is the last commit or close to it,
	// so its pages have not been used again, and the log gives the rest.
	if found.RejectReason == "" && found.Report.Paired > 0 && len(found.Report.Unexplained) == 0 && newest.Main <= s.check.Last.Main && found.Reach >= s.LastKnownIndex {
		s.Doubts = append(s.Doubts, found.Doubts...)
		s.note("its buckets found again in a loose page: they are whole, and agree with the log")
		return nil
	}
	if err := s.mendRot(ctx, found.Report.Rotted); err != nil {
		return err
	}
	// Unless the log goes on from here, newer leaves may outlive their root.
	if s.Log.Reach(s.Index) < s.LastKnownIndex || s.Log.TermAt(s.Index) == 0 {
		if s.floats = s.Log.Last() > s.Index; !s.endIsOpen() {
			s.gaps = append(s.gaps, db.Gap{After: s.check.Last})
		}
	}
	s.doubt(Loss{Code: "db-carved", Message: fmt.Sprintf(
		"%s has lost the way to its buckets; they were found again in a loose page (index %d), which cannot be proved current: check leases, users and roles", s.Name(), s.Index)})
	return nil
}

// loose is a record found outside the tree.
type loose struct {
	store.Ref
	inWholePage bool
}

// carve fills the gaps with records from pages that the tree does not reach.
// A revision never changes, so any copy of it will do. The doubt is whether
// compaction had removed it.
func (s *salvager) carve(ctx context.Context) error {
	if len(s.gaps) == 0 {
		return nil
	}
	var found []loose
	var firsts, lasts []db.Revision // of whole pages
	err := s.loosePages(ctx, func(p *db.Page, whole bool) {
		var r db.Record
		var held []db.Revision
		start := len(found)
		for _, e := range p.Elements {
			if p.IsBranch || !r.Decode(e) {
				whole = false
				continue
			}
			i := sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].After.Compare(r.Revision) >= 0 })
			if held = append(held, r.Revision); i > 0 && s.gaps[i-1].Holds(r.Revision) {
				found = append(found, loose{Ref: store.RefTo(&r, s.File.File)})
			}
		}
		if whole && len(held) > 0 && slices.IsSortedFunc(held, db.Revision.Compare) {
			firsts, lasts = append(firsts, held[0]), append(lasts, held[len(held)-1])
			for i := start; i < len(found); i++ {
				found[i].inWholePage = true
			}
		}
	})
	if err != nil {
		return err
	}
	if s.tree == nil {
		if s.Store.Compacted, err = s.lastCompaction(ctx); err != nil {
			return err
		}
	}
	refs, disputed := sift(found, firsts, lasts, s.Store.Compacted)
	refs, doubtful, err := dropDeleted(ctx, s.Store, refs)
	if err != nil || len(refs) == 0 {
		return err
	}
	s.Kind, s.Store, s.gaps = Carved, s.Store.With(refs), remainingGaps(s.gaps, refs, found, s.Store.Compacted)
	s.note("%s carved from loose pages", text.Count(len(refs), "record"))
	if !slices.ContainsFunc(s.Doubts, func(l Loss) bool { return l.Code == "db-carved" }) {
		s.doubt(Loss{Code: "db-carved", Message: fmt.Sprintf("%s of %s came from loose pages, and nothing proves that they are all there were", text.Count(len(refs), "record"), s.Name())})
	}
	if len(doubtful) > 0 {
		s.doubt(Loss{Code: "keys-doubtful", Keys: doubtful, Message: text.Count(len(doubtful), "key") + " from loose pages may have been deleted or changed before the last compaction; they are kept, and listed"})
	}
	if len(disputed) > 0 {
		s.doubt(Loss{Code: "records-disputed", FirstRevision: disputed[0], LastRevision: disputed[len(disputed)-1],
			Message: "loose pages hold differing copies of " + text.Count(len(disputed), "record") + "; the most frequent is kept"})
	}
	return nil
}

func (s *salvager) lastCompaction(ctx context.Context) (revision int64, err error) {
	err = s.Log.Between(0, s.Log.Last())(ctx, wal.Kinds(wal.Compaction), func(e *wal.Entry) error {
		r, _ := e.Request() // one that does not decode compacted nothing
		revision = max(revision, r.V3.GetCompaction().GetRevision())
		return nil
	})
	return revision, err
}

// sift keeps one copy of each revision. Leaves only ever grow at the end, so a
// page that spans a revision without holding it proves that it was compacted.
func sift(found []loose, firsts, lasts []db.Revision, compacted int64) (refs []store.Ref, disputed []int64) {
	slices.SortFunc(found, func(a, b loose) int { return cmp.Or(a.Compare(b.Revision), cmp.Compare(a.Sum, b.Sum)) })
	slices.SortFunc(firsts, db.Revision.Compare)
	slices.SortFunc(lasts, db.Revision.Compare)
	for len(found) > 0 {
		revision := found[0].Revision
		var n, holding, same, mostSame int
		var best store.Ref
		for ; n < len(found) && found[n].Revision == revision; n++ {
			if n > 0 && found[n].Sum != found[n-1].Sum {
				same = 0
			}
			if same++; found[n].inWholePage {
				holding, same = holding+1, same+1
			}
			if same > mostSame {
				best, mostSame = found[n].Ref, same
			}
		}
		spanning := sort.Search(len(firsts), func(i int) bool { return firsts[i].Compare(revision) > 0 }) -
			sort.Search(len(lasts), func(i int) bool { return lasts[i].Compare(revision) >= 0 })
		if revision.Main > compacted || spanning <= holding {
			if refs = append(refs, best); found[0].Sum != found[n-1].Sum {
				disputed = append(disputed, revision.Main)
			}
		}
		found = found[n:]
	}
	return refs, disputed
}

// dropDeleted follows each carved record from before the compaction to its
// key's next record. If that creates the key anew, the carved one was deleted.
// If there is none, nothing proves it live.
func dropDeleted(ctx context.Context, s *store.Store, refs []store.Ref) (kept []store.Ref, doubtful []string, err error) {
	if len(refs) == 0 || refs[0].Main > s.Compacted {
		return refs, nil, nil
	}
	unproven := map[string]db.Revision{}
	dead := map[db.Revision]bool{}
	err = s.With(refs).Scan(ctx, func(r *db.Record) error {
		if earlier, found := unproven[string(r.Key)]; found {
			dead[earlier] = r.Version == 1 || r.Main <= s.Compacted
			delete(unproven, string(r.Key))
		}
		if _, carved := store.FindRef(refs, r.Revision); carved && r.Main <= s.Compacted && !r.Deleted && len(r.Key) > 0 {
			unproven[string(r.Key)] = r.Revision
		}
		return nil
	})
	for _, key := range slices.Sorted(maps.Keys(unproven)) {
		doubtful = append(doubtful, text.Escape(key))
	}
	return slices.DeleteFunc(refs, func(r store.Ref) bool { return dead[r.Revision] }), doubtful, err
}

// remainingGaps narrows the gaps by what was found. Above the compaction every
// revision must be there; below it, nothing shows what is missing.
func remainingGaps(gaps []db.Gap, refs []store.Ref, found []loose, compacted int64) (remaining []db.Gap) {
	for _, gap := range gaps {
		if len(refs) == 0 || !gap.Holds(refs[0].Revision) {
			remaining = append(remaining, gap)
			continue
		}
		from, previous := gap.After, gap.After
		step := func(next db.Revision) {
			if next.Main <= compacted && next != gap.Before {
				previous = next
				return
			}
			if next == (db.Revision{}) || !next.Follows(previous, compacted) || from.Main < compacted || isFrayed(found, previous, next) {
				remaining = append(remaining, db.Gap{After: from, Before: next})
			}
			from, previous = next, next
		}
		for ; len(refs) > 0 && gap.Holds(refs[0].Revision); refs = refs[1:] {
			step(refs[0].Revision)
		}
		step(gap.Before)
	}
	return remaining
}

// isFrayed reports whether a broken page may have lost the last changes of one
// revision before the first of the next, which the numbers would not show.
func isFrayed(found []loose, previous, next db.Revision) bool {
	copies := func(r db.Revision) []loose {
		from := sort.Search(len(found), func(i int) bool { return found[i].Compare(r) >= 0 })
		return found[from:sort.Search(len(found), func(i int) bool { return found[i].Compare(r) > 0 })]
	}
	onlyBroken := func(all []loose) bool {
		return len(all) > 0 && !slices.ContainsFunc(all, func(l loose) bool { return l.inWholePage })
	}
	before, after := copies(previous), copies(next)
	return next.Sub == 0 && (onlyBroken(before) || onlyBroken(after)) && !slices.ContainsFunc(before, func(a loose) bool {
		const longestKey = 18
		return slices.ContainsFunc(after, func(b loose) bool { return b.Offset > a.Offset && b.Offset <= a.Offset+int64(a.Size)+longestKey })
	})
}

// mendBuckets rebuilds what it can of damaged small buckets, and says what it cannot.
func (s *salvager) mendBuckets(ctx context.Context) error {
	lost := func(names ...string) bool { return lacks(s.tree, names...) }
	s.Store = s.Store.Clone()
	s.Store.Compacted = min(s.Store.Compacted, s.Store.Revision)
	if lost(db.LeaseBucket) {
		if err := s.advanceLeases(ctx, s.Store.Buckets, s.Log.Since(s.Index), s.Index); err != nil {
			return err
		}
		made, err := restoreLeases(ctx, s.Store)
		if err != nil {
			return err
		}
		s.doubt(Loss{Code: "leases-lost", Message: fmt.Sprintf(
			"the list of leases is damaged: those in the log are back, %d more that keys name get %d s to live, and older ones without keys are gone", made, unknownTTL)})
	}
	if lost(db.AuthBucket, db.UsersBucket, db.RolesBucket) {
		state, mode := s.Store.Buckets.State(), "SWITCHED OFF, so anyone who can connect may read and write"
		if state.AuthEnabled {
			mode = "on, but users or roles may be missing"
		}
		s.doubt(Loss{Code: "auth-lost", Message: fmt.Sprintf("the auth settings are damaged: auth comes back %s (%s and %s remain)",
			mode, text.Count(len(state.Users), "user"), text.Count(len(state.Roles), "role"))})
	}
	if s.tree != nil && lost(db.AlarmBucket, db.MetaBucket) {
		s.doubt(Loss{Code: "marks-lost", Message: "the db's alarms or its compaction mark are damaged: old revisions may read wrongly, and a write that an alarm refused may be applied"})
	}
	return nil
}
