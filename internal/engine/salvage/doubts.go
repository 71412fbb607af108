package salvage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// rangesShown and neighboursShown keep a message to a few lines.
const rangesShown, neighboursShown = 3, 4

// doubtRecords says what is not proved of the records up to the anchor. Each kind of doubt
// gives one loss, however many places it has.
func (s *salvager) doubtRecords(ctx context.Context, a *anchored, result *Result) error {
	var holes, unproved []gap
	for _, g := range a.oldGaps() {
		if g.isHole {
			holes = append(holes, g)
		} else {
			unproved = append(unproved, g)
		}
	}
	kinds := a.classify(s, 0, a.point.Revision)
	for _, doubt := range []func() (*loss.Loss, error){
		func() (*loss.Loss, error) { return s.revisionsLost(ctx, a, holes) },
		func() (*loss.Loss, error) { return s.unprovedGaps(ctx, a, unproved, kinds.contested) },
		func() (*loss.Loss, error) { return s.doubtfulKeys(a, kinds.unvouched) },
		func() (*loss.Loss, error) { return s.guessedRecords(ctx, a, kinds.guessed) },
		func() (*loss.Loss, error) {
			return a.aboutRecords(loss.RevisionsLost, kinds.cutShort, "the log shows the deletion of %s, but its revision is lost, so the key is also absent from the revisions before that")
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
	if flagged := s.flaggedBelowMark(a); len(flagged) > 0 {
		result.Doubts = append(result.Doubts, loss.Loss{
			Code: loss.RecordRotted, FirstRevision: flagged[0], LastRevision: flagged[len(flagged)-1],
			Message: fmt.Sprintf("revision %d does not agree with the log or with its key's previous record, and is too old to be made again", flagged[0]),
			Unnamed: "if the name of a key has changed on disk, the true name cannot be known",
		})
	}
	if s.markIsGuessed {
		result.Doubts = append(result.Doubts, loss.Loss{
			Code: loss.MarksLost, FirstRevision: firstRevision, LastRevision: a.mark,
			Message: fmt.Sprintf("the db's compaction mark is lost. It was at revision %d or later, so older revisions of a key may read wrongly", a.mark),
		})
	}
	if s.repaired > 0 {
		result.Notes = append(result.Notes, text.Count(s.repaired, "record")+" that had changed on disk came back from the log")
	}
	if len(s.ended) > 0 {
		result.Notes = append(result.Notes, text.Count(len(s.ended), "old record")+" left out, since the log shows the deletion")
	}
	return nil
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

// flaggedBelowMark returns the faults of the trees that the check at the anchor cannot see.
func (s *salvager) flaggedBelowMark(a *anchored) (revisions []int64) {
	for _, revision := range s.flagged {
		if revision.Main <= a.mark {
			revisions = append(revisions, revision.Main)
		}
	}
	slices.Sort(revisions)
	return revisions
}

// recordKinds are the records that are not beyond doubt.
type recordKinds struct {
	// These are kept.
	unvouched, guessed, disputed, unsafe []int
	// These are left out.
	contested, cutShort []int
}

// classify sorts the records in (after, upTo].
func (a *anchored) classify(s *salvager, after, upTo int64) (kinds recordKinds) {
	for i, end := a.after(after), a.after(upTo); i < end; i++ {
		c := a.copyOf(i)
		switch {
		case a.fates[i]&(isGone|isUnlinked|isContested) == isUnlinked|isContested && !c.is(isUnreadable):
			kinds.contested = append(kinds.contested, i)
		case s.endedLate[c.revision()]:
			kinds.cutShort = append(kinds.cutShort, i)
		case !a.isKept(i) || c.isMarker():
		case s.guessed[c.revision()]:
			kinds.guessed = append(kinds.guessed, i)
		case a.disputed[c.revision()]:
			kinds.disputed = append(kinds.disputed, i)
		case c.main <= a.mark && a.fates[i]&isVouched == 0 && !c.is(isDeletion):
			kinds.unvouched = append(kinds.unvouched, i)
		case s.isUnsafe(a, i):
			kinds.unsafe = append(kinds.unsafe, i)
		}
	}
	return kinds
}

// isUnsafe reports whether a record that the log does not hold may have lost its end: to
// zeros that run on into a lost page, to a new use of a freed overflow page, or to the same
// lost writes that took its entry.
func (s *salvager) isUnsafe(a *anchored, record int) bool {
	c := a.copyOf(record)
	l := &a.leaves[c.leaf]
	if l.file == remadeFile || s.isLogged(c.main) {
		return false
	}
	f := a.files[l.file]
	isLastOfLeaf := a.records[record].best == l.to-1
	if c.is(endsInZeros) && isLastOfLeaf && f.lostPages[f.pageAt(l.offset+int64(c.at)+int64(c.size)-1)+1] {
		return true
	}
	if !c.is(spansPages) || c.is(hasTwin) {
		return false
	}
	isFreed := a.isOutdated[c.leaf] && !l.isReachable
	return isFreed || c.main > a.point.Revision || s.isInLostEntry(c.main, a.point)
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

// isLogged reports whether the entry that made a revision can be read, so that its records
// have been compared with it.
func (s *salvager) isLogged(revision int64) bool {
	next := s.landmarkFrom(revision)
	switch {
	case next == 0 || next == len(s.landmarks):
		return false
	case s.landmarks[next].Revision == revision:
		return true
	}
	return next > 1 && s.Log.Covers(s.landmarks[next-1].Index, s.landmarks[next].Index)
}

// namesOf reads the keys of some records, each once.
func (h *history) namesOf(records []int) ([]string, error) {
	var names []string
	for _, i := range records {
		key, err := h.keyOf(i)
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
	return &loss.Loss{
		Code: code, Message: fmt.Sprintf(format, text.Count(len(records), "record")), DoubtfulKeys: names,
		FirstRevision: h.copyOf(records[0]).main, LastRevision: h.copyOf(records[len(records)-1]).main,
	}, err
}

// rangeOf returns the revisions that may lack records, up to a last one.
func (g gap) rangeOf(upTo int64) (first, last int64) {
	first = max(g.wholeUpTo+1, firstRevision)
	return first, max(first, min(g.resumesAt-1, upTo))
}

// aboutGaps returns a loss that spans some gaps, and the first few in words.
func (s *salvager) aboutGaps(ctx context.Context, a *anchored, code loss.Code, gaps []gap) (l *loss.Loss, ranges string, err error) {
	l = &loss.Loss{Code: code}
	var words []string
	var lastOf map[uint64]int64
	for _, g := range gaps {
		first, last := g.rangeOf(a.point.Revision)
		l.FirstRevision, l.LastRevision = cmp.Or(l.FirstRevision, first), last
		words = append(words, text.Range("revision", first, last))
		w, isInLog := s.windowAround(g)
		if !isInLog {
			continue
		}
		if lastOf == nil {
			lastOf = a.lastOldRevisions()
		}
		suspects, err := s.suspects(ctx, a, w, lastOf)
		if err != nil {
			return nil, "", err
		}
		for _, put := range suspects {
			l.DoubtfulKeys = append(l.DoubtfulKeys, text.Escape(put.Name))
		}
	}
	if len(gaps) > 0 {
		for _, fault := range a.report.BrokenByGaps {
			l.DoubtfulKeys = append(l.DoubtfulKeys, text.Escape(fault.Key))
		}
	}
	slices.Sort(l.DoubtfulKeys)
	l.DoubtfulKeys = slices.Compact(l.DoubtfulKeys)
	ranges = text.List(words, rangesShown)
	first, last := a.looseSpan()
	if len(gaps) > 0 && first != 0 && (first < l.FirstRevision || last > l.LastRevision) {
		l.FirstRevision, l.LastRevision = min(l.FirstRevision, first), max(l.LastRevision, last)
		ranges += fmt.Sprintf(" (and perhaps of others from %d to %d)", l.FirstRevision, l.LastRevision)
	}
	return l, ranges, nil
}

// looseSpan returns the revisions around the compacted records that only pages outside the
// tree hold, or zeros. Once a gap shows that such pages do not fit together, the joins between
// the others are no proof: a branch may lead to another version of its leaf.
func (a *anchored) looseSpan() (first, last int64) {
	previous, followsLoose := int64(firstRevision), false
	for i := range a.after(a.mark) {
		if !a.isKept(i) {
			continue
		}
		c := a.copyOf(i)
		l := &a.leaves[c.leaf]
		if followsLoose {
			last = c.main
		}
		followsLoose = !l.isReachable && l.file != remadeFile
		if followsLoose {
			first, last = cmp.Or(first, previous), a.mark
		}
		previous = c.main
	}
	return first, last
}

func (s *salvager) revisionsLost(ctx context.Context, a *anchored, holes []gap) (*loss.Loss, error) {
	if len(holes) == 0 {
		return nil, nil
	}
	l, ranges, err := s.aboutGaps(ctx, a, loss.RevisionsLost, holes)
	if err != nil {
		return nil, err
	}
	l.Message = fmt.Sprintf("records of %s are gone with damaged pages of %s. A key that was last written there is absent or has an older value", ranges, a.files[0].Name)
	if l.LastRevision > a.mark || a.finishedBy == forever {
		l.Message += ", and one that was deleted there is back"
	}
	l.Unnamed = "a lost record takes the name of its key with it, so those keys cannot be named"
	var beside []int
	for _, g := range holes[:min(len(holes), neighboursShown/2)] {
		for _, revision := range []db.Revision{g.After, g.Before} {
			if i := a.find(revision); revision.Main > 0 && !a.copyOf(i).isMarker() {
				beside = append(beside, i)
			}
		}
	}
	l.Neighbours, err = a.namesOf(beside)
	return l, err
}

func (s *salvager) unprovedGaps(ctx context.Context, a *anchored, gaps []gap, contested []int) (*loss.Loss, error) {
	if len(gaps)+len(contested) == 0 {
		return nil, nil
	}
	l, ranges, err := s.aboutGaps(ctx, a, loss.DBCarved, gaps)
	if err != nil {
		return nil, err
	}
	var parts []string
	if len(gaps) > 0 {
		parts = append(parts, fmt.Sprintf("no record is known to be missing, but the pages that joined the leaves of %s are lost, so nothing proves that for %s", a.files[0].Name, ranges))
		l.Unnamed = "if a whole leaf is missing, its keys are absent and cannot be named"
	}
	if len(contested) > 0 {
		parts = append(parts, fmt.Sprintf("%s in freed pages are left out as deleted long ago, on the word of one page; undelete can bring them back", text.Count(len(contested), "record")))
	}
	l.Message = strings.Join(parts, "; ")
	names, err := a.namesOf(contested)
	l.DoubtfulKeys = append(l.DoubtfulKeys, names...)
	return l, err
}

// doubtfulKeys adds the records that were not seen after the compaction, and whose key
// the log may have deleted before it.
func (s *salvager) doubtfulKeys(a *anchored, unvouched []int) (*loss.Loss, error) {
	for _, key := range a.maybeDeleted {
		i := a.find(key.Revision)
		if key.Main <= a.mark && a.fates[i]&isSwept == 0 && s.mayPrecedeMark(key) {
			unvouched = append(unvouched, i)
		}
	}
	if len(unvouched) == 0 {
		return nil, nil
	}
	names, err := a.namesOf(unvouched)
	return &loss.Loss{
		Code: loss.KeysDoubtful, DoubtfulKeys: names,
		Message: text.Count(len(names), "key") + " from old pages may have been deleted before the last compaction; they are kept, and listed",
	}, err
}

// mayPrecedeMark reports whether compaction can have removed a key's deletion.
func (s *salvager) mayPrecedeMark(key match.Survivor) bool {
	above := s.landmarkFrom(s.bounds.mark)
	return above == len(s.landmarks) || key.EndedBy <= s.landmarks[above].Index
}

// addRefused also doubts the keys whose put a replay on a guess has refused. On the true
// state it may have succeeded.
func (s *salvager) addRefused(ctx context.Context, a *anchored, l *loss.Loss) error {
	lastOf := a.lastOldRevisions()
	for _, w := range s.replayed {
		refused, err := s.suspects(ctx, a, w, lastOf)
		if err != nil {
			return err
		}
		for _, put := range refused {
			l.DoubtfulKeys = append(l.DoubtfulKeys, text.Escape(put.Name))
		}
	}
	slices.Sort(l.DoubtfulKeys)
	l.DoubtfulKeys = slices.Compact(l.DoubtfulKeys)
	return nil
}

func (s *salvager) guessedRecords(ctx context.Context, a *anchored, guessed []int) (*loss.Loss, error) {
	l, err := a.aboutRecords(loss.RefillUncertain, guessed, "%s came back from the log, but compaction had removed the state before them, so their versions may differ from what was served")
	if l != nil && err == nil {
		err = s.addRefused(ctx, a, l)
	}
	if s.unwitnessed == nil || err != nil {
		return l, err
	}
	first := s.unwitnessed.from.Revision + 1
	open := &loss.Loss{
		Code: loss.RefillUncertain, FirstRevision: first,
		Message: fmt.Sprintf("the revisions from %d on come from the log, but compaction may have removed some of the state before them, so a request may turn out otherwise than it did", first),
	}
	if l != nil {
		open.FirstRevision, open.DoubtfulKeys = min(first, l.FirstRevision), l.DoubtfulKeys
	}
	return open, nil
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
