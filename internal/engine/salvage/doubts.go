package salvage

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// rangesShown and neighboursShown keep a message to a few lines.
const rangesShown, neighboursShown = 3, 4

// doubtRecords says what is not proved of the records up to the anchor. Each kind of doubt
// gives one loss, however many places it has.
func (s *salvager) doubtRecords(ctx context.Context, a *anchored, result *Result) error {
	kinds := a.classify(s, 0, a.point.Revision)
	for _, doubt := range []func() (*loss.Loss, error){
		a.lostRevisions,
		func() (*loss.Loss, error) {
			return a.aboutRecords(loss.DBCarved, kinds.contested, "%s in freed pages are left out as deleted long ago, on the word of one page; undelete can bring them back")
		},
		func() (*loss.Loss, error) {
			return a.aboutRecords(loss.KeysDoubtful, kinds.doubtful, "%s from old pages may have been deleted before the last compaction; they are kept, and listed")
		},
		func() (*loss.Loss, error) {
			return a.aboutRecords(loss.RefillUncertain, a.keptAmong(s.unconfirmed), "%s seemed to have changed on disk, and came back from the log, which does not prove that the put had succeeded")
		},
		func() (*loss.Loss, error) {
			return a.aboutRecords(loss.RecordRotted, s.flaggedBelowMark(a), "the log or a later version contradicts %s, which cannot be made again")
		},
	} {
		l, err := doubt()
		if err != nil {
			return err
		}
		if l != nil {
			result.Doubts = append(result.Doubts, *l)
		}
	}
	if err := s.doubtValues(a, kinds, result); err != nil {
		return err
	}
	if keys := a.remade.doubtful; len(keys) > 0 {
		result.Doubts = append(result.Doubts, loss.Loss{
			Code: loss.RefillUncertain, DoubtfulKeys: escapeAll(keys),
			Message: "the log has writes of " + text.Count(len(keys), "key") + " whose records are lost, but does not prove their outcome, revision or version",
		})
	}
	if a.markIsGuessed {
		result.Doubts = append(result.Doubts, loss.Loss{
			Code: loss.MarksLost, FirstRevision: firstRevision, LastRevision: a.mark,
			Message: fmt.Sprintf("the db's compaction mark is lost. It was at revision %d or later, so older revisions of a key may read wrongly", a.mark),
		})
	}
	if repaired := a.keptAmong(s.repaired); len(repaired) > 0 {
		result.Notes = append(result.Notes, text.Count(len(repaired), "record")+" that had changed on disk came back from the log")
	}
	if a.remade.records > 0 {
		result.Notes = append(result.Notes, text.Count(a.remade.records, "lost record")+" came back from the log")
	}
	return nil
}

func (s *sifted) keptAmong(revisions []db.Revision) (records []int) {
	for _, revision := range revisions {
		if record := s.find(revision); s.isKept(record) {
			records = append(records, record)
		}
	}
	return records
}

func escapeAll(keys []string) (escaped []string) {
	for _, key := range keys {
		escaped = append(escaped, text.Escape(key))
	}
	return escaped
}

// doubtValues names the keys whose record is there, but may not be as it was written.
func (s *salvager) doubtValues(a *anchored, kinds recordKinds, result *Result) error {
	disputed, err := a.aboutRecords(loss.RecordsDisputed, kinds.disputed,
		"the pages hold differing copies of %s, and nothing shows which is right; the one in the newest page is kept")
	if err != nil {
		return err
	}
	unsafe, err := a.aboutRecords(loss.RecordRotted, kinds.unsafe,
		"the end of %s lies in a page that may have been written over, so the value may have changed")
	for _, l := range []*loss.Loss{disputed, unsafe} {
		if l != nil {
			result.Doubts = append(result.Doubts, *l)
		}
	}
	return err
}

// flaggedBelowMark returns the faults of the trees that the check at the anchor cannot see. A tree
// still had the previous record, which a later compaction has made gone.
func (s *salvager) flaggedBelowMark(a *anchored) (records []int) {
	for _, f := range a.files {
		if f.Report == nil {
			continue
		}
		for _, fault := range f.Report.Broken {
			record := a.find(fault.Revision)
			if fault.Main <= a.mark && a.isKept(record) && a.refTo(a.copyOf(record)).Offset == fault.Offset {
				records = append(records, record)
			}
		}
	}
	slices.Sort(records)
	return records
}

// recordKinds are the records that are not beyond doubt.
type recordKinds struct {
	// These are kept.
	doubtful, disputed, unsafe []int
	// These are left out.
	contested []int
}

// classify sorts the records in (after, upTo].
func (a *anchored) classify(s *salvager, after, upTo int64) (kinds recordKinds) {
	for i, end := a.after(after), a.after(upTo); i < end; i++ {
		c := a.copyOf(i)
		switch {
		case a.fates[i] == contested && !c.is(isUnreadable):
			kinds.contested = append(kinds.contested, i)
		case !a.isKept(i) || c.isMarker():
		case a.isDisputed(s, c):
			kinds.disputed = append(kinds.disputed, i)
		case a.fates[i] == doubtful && !c.is(isDeletion):
			kinds.doubtful = append(kinds.doubtful, i)
		case s.isUnsafe(a, i):
			kinds.unsafe = append(kinds.unsafe, i)
		}
	}
	return kinds
}

// isDisputed leaves out the records that the check at the anchor has held against both their
// entry and their key's previous record.
func (a *anchored) isDisputed(s *salvager, c *copyOf) bool {
	if a.disputed[c.revision()] == nil {
		return false
	}
	isChecked := a.mark < c.main && c.main <= a.point.Revision && len(a.oldGaps()) == 0
	return !isChecked || !s.timeline.IsLogged(c.main)
}

// isUnsafe reports whether a record that the log does not hold may have lost its end: to
// zeros that run on into a lost page, to an overflow page that was never written or has been used
// again, or to the same lost writes that took its entry.
func (s *salvager) isUnsafe(a *anchored, record int) bool {
	c := a.copyOf(record)
	l := &a.leaves[c.leaf]
	if l.file == remadeFile || !c.is(endsInZeros|spansPages) || c.is(hasTwin) || s.timeline.IsLogged(c.main) {
		return false
	}
	f := a.files[l.file]
	lastPage := f.pageAt(l.offset + int64(c.at) + int64(c.size) - 1)
	switch {
	case f.HasHash && l.isReachable:
		return false
	case !c.is(spansPages):
		isLastOfLeaf := a.records[record].best == l.to-1
		return isLastOfLeaf && f.lostPages[lastPage+1] != 0
	}
	isFreed := a.isOutdated[c.leaf] && !l.isReachable && !l.isNewest
	for page := f.pageAt(l.offset); page <= lastPage; page++ {
		isFreed = isFreed || f.lostPages[page] >= l.date
	}
	return c.is(endsInZeros) || isFreed || c.main > a.point.Revision || s.isInLostEntry(c.main, a.point)
}

// isInLostEntry reports whether a hole in the log, or its end, may have taken the entry of a
// revision up to a point.
func (s *salvager) isInLostEntry(revision int64, upTo point) bool {
	next := s.landmarkFrom(revision)
	if next == 0 {
		return false
	}
	end := upTo.Index
	if next < len(s.landmarks) {
		end = s.landmarks[next].Index
	}
	return !s.Log.Covers(s.landmarks[next-1].Index, end)
}

// namesOf reads the keys of some records, and those that their disputed copies have.
func (h *history) namesOf(records []int) ([]string, error) {
	var copies []int32
	for _, i := range records {
		copies = append(append(copies, h.records[i].best), h.disputed[h.copyOf(i).revision()]...)
	}
	return h.namesOfCopies(copies)
}

// namesOfCopies returns each key once, escaped and in order.
func (p *pool) namesOfCopies(copies []int32) (names []string, err error) {
	for _, c := range copies {
		key, err := p.keyOf(&p.copies[c])
		if err != nil {
			return nil, err
		}
		names = append(names, text.Escape(key))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// aboutRecords returns a loss that doubts the keys of some records, or nil if there are none.
func (h *history) aboutRecords(code loss.Code, records []int, format string) (*loss.Loss, error) {
	if len(records) == 0 {
		return nil, nil
	}
	names, err := h.namesOf(records)
	l := &loss.Loss{Code: code, Message: fmt.Sprintf(format, text.Count(len(records), "record")), DoubtfulKeys: names}
	for _, record := range records {
		l.AddRevisions(h.copyOf(record).main, h.copyOf(record).main)
	}
	return l, err
}

// lostRevisions returns the loss of the gaps that stay, or nil if there are none.
func (a *anchored) lostRevisions() (_ *loss.Loss, err error) {
	gaps := a.oldGaps()
	if len(gaps) == 0 {
		return nil, nil
	}
	l := &loss.Loss{Code: loss.RevisionsLost, Unnamed: "the names of the lost keys are unknown"}
	var beside []int
	for _, g := range gaps {
		first := max(g.wholeUpTo+1, firstRevision)
		l.AddRevisions(first, max(first, min(g.resumesAt-1, a.point.Revision)))
		for _, revision := range []db.Revision{g.After, g.Before} {
			if i := a.find(revision); a.surelyLacks(g) && len(beside) < neighboursShown && revision.Main > 0 && !a.copyOf(i).isMarker() {
				beside = append(beside, i)
			}
		}
	}
	var words []string
	for _, r := range l.Revisions {
		words = append(words, text.Range("revision", r.First, r.Last))
	}
	l.Message = fmt.Sprintf("records of %s are gone with damaged pages of %s. A key that was last written there is absent or has an older value",
		text.List(words, rangesShown), a.files[0].Name)
	if !slices.ContainsFunc(gaps, a.surelyLacks) {
		l.Code = loss.DBCarved
		l.Message = fmt.Sprintf("records of %s may be gone, since the pages of %s that listed them are damaged. A key that was last written there may be absent or have an older value",
			text.List(words, rangesShown), a.files[0].Name)
	}
	if l.LastRevision > a.mark || a.finishedBy == forever {
		l.Message += ", and one that was deleted there may be back"
	}
	for _, fault := range a.report.BrokenByGaps {
		l.DoubtfulKeys = append(l.DoubtfulKeys, text.Escape(fault.Key))
	}
	l.Neighbours, err = a.namesOf(beside)
	return l, err
}

// surelyLacks reports whether a gap is a hole, or lies at a leaf of the tree that has lost records.
func (a *anchored) surelyLacks(g gap) bool {
	isInBrokenLeaf := func(revision db.Revision) bool {
		if revision.Main == 0 {
			return false
		}
		l := &a.leaves[a.copyOf(a.find(revision)).leaf]
		return l.isReachable && !l.isWhole
	}
	return g.isHole || isInBrokenLeaf(g.After) || isInBrokenLeaf(g.Before)
}

// doubtPoint says how far the place where the records meet the log is not proved.
func (s *salvager) doubtPoint(a *anchored, p point) []loss.Loss {
	name := a.files[0].Name
	switch {
	case p.tie == byNothing:
		return []loss.Loss{{
			Code: loss.IndexUnknown, FirstRevision: p.Revision + 1,
			Message: fmt.Sprintf("the records of %s are whole up to revision %d, but no entry of the log shows what came next, so later writes may be missing", name, p.Revision),
		}}
	case p.tie == byGuess:
		first := s.landmarks[len(s.landmarks)-1].Revision + 1
		return []loss.Loss{{
			Code: loss.RefillUncertain, FirstRevision: first,
			Message: fmt.Sprintf("the revisions from %d on come from the log, but compaction has removed some of the state before them, so a request may turn out otherwise than it did", first),
		}}
	case p.tie == byCommit && (!p.commit.isCurrent || p.Revision < a.lastRevision()):
		return []loss.Loss{{
			Code: loss.DBCarved, FirstRevision: p.Revision + 1,
			Message: fmt.Sprintf("%s ends at revision %d with entry %d by the word of one old page, and the log cannot confirm that, so later writes may be missing", name, p.Revision, p.Index),
		}}
	}
	return nil
}

// describeOrigin says which files and pages the result comes from.
func (s *salvager) describeOrigin(a *anchored, m metadata, result *Result) {
	supplied := make([]int, len(a.files))
	loose := 0
	for i := range a.after(result.Store.Revision) {
		l := &a.leaves[a.copyOf(i).leaf]
		if !a.isKept(i) || l.file == remadeFile {
			continue
		}
		supplied[l.file]++
		if !l.isReachable {
			loose++
		}
	}
	result.IsCarved = loose > 0 || m.from == nil || !m.from.isCurrent
	if loose > 0 {
		result.Notes = append(result.Notes, text.Count(loose, "record")+" came from pages that the tree no longer reaches")
	}
	for i, f := range a.files {
		if i > 0 && supplied[i] == 0 && (m.from == nil || m.from.file != f) {
			continue
		}
		result.Used = append(result.Used, f.DB)
		if i > 0 && supplied[i] > 0 {
			result.Notes = append(result.Notes, fmt.Sprintf("%s came from %s", text.Count(supplied[i], "record"), f.Name))
		}
		if f.IsUnproven && (i > 0 || len(s.landmarks) < 2) {
			result.Doubts = append(result.Doubts, loss.Unproven(f.Name))
		}
	}
}
