package carve

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/wal"
)

// member is all that was found of one member in one history. It becomes one data dir.
type member struct {
	// ids are inferred, or zero, if the log has no head.
	ids wal.Metadata
	log *memberLog
	// db is the newest commit, or nil. copies are older files of the same history.
	db     *tree
	copies []*tree
	// orphans has the pages of a member of which nothing else is left.
	orphans map[extentID]bool
}

func (m *member) lastIndex() uint64 {
	if m.db == nil {
		return m.log.last.index
	}
	return max(m.log.last.index, m.db.root.index)
}

func (m *member) hasKeyPages() bool { return m.db != nil || len(m.orphans) > 0 }

func (m *member) trees() []*tree {
	if m.db == nil {
		return nil
	}
	return append([]*tree{m.db}, m.copies...)
}

func (m *member) roster() roster {
	if m.db == nil {
		return nil
	}
	return m.db.root.ids
}

// sorter hands out the commits on the disk to the logs.
type sorter struct {
	*catalog
	logs    []*memberLog
	members []*member
	// owners has the extents of each file that is taken.
	owners map[extentID]*tree
	// rosters has the members that a root in an extent names.
	rosters map[extentID]roster
	// wholeFiles and successors keep their pages from the other trees.
	wholeFiles []wholeFile
	successors []successor
}

// These bound the work on a disk with very many commits or scraps of logs.
const (
	mostTries  = 64
	mostCopies = 8
	mostLogs   = 256
	mostLoose  = 512
)

// findMembers returns the members, the furthest first.
func findMembers(ctx context.Context, c *catalog, logs []*memberLog) *sorter {
	s := &sorter{catalog: c, logs: logs, owners: map[extentID]*tree{}, rosters: map[extentID]roster{}}
	slices.SortStableFunc(c.roots, newestFirst)
	for _, r := range c.roots {
		s.rosters[r.extent] = r.ids
	}
	s.findWholeFiles(ctx)
	for i, log := range logs {
		m := &member{ids: log.metadata, log: log}
		if i < mostLogs || log.metadata != (wal.Metadata{}) {
			m.db = s.dbOf(ctx, log)
		}
		s.members = append(s.members, m)
	}
	s.mergeMembers()
	s.noteSuccessors()
	for _, r := range s.looseRoots() {
		if ctx.Err() == nil && !s.isTaken(r) {
			s.place(r)
		}
	}
	for _, m := range s.members {
		s.addFallback(ctx, m)
		s.inferIDs(m)
	}
	s.markContested()
	s.addOrphan(ctx)
	slices.SortStableFunc(s.members, func(a, b *member) int { return cmp.Compare(b.lastIndex(), a.lastIndex()) })
	return s
}

// isForeignTo tells the extents that hold a root of another cluster.
func (s *sorter) isForeignTo(ids roster) func(extentID) bool {
	return func(e extentID) bool { return !ids.overlaps(s.rosters[e]) }
}

func (s *sorter) isTakenOrForeignTo(ids roster) func(extentID) bool {
	return func(e extentID) bool {
		owner := s.owners[e]
		return owner != nil && owner.root.ids.overlaps(ids) || !ids.overlaps(s.rosters[e])
	}
}

func (s *sorter) take(t *tree) {
	for e := range t.owned {
		s.owners[e] = cmp.Or(s.owners[e], t)
	}
	isExcluded := t.isExcluded
	t.isExcluded = func(e extentID) bool { return s.owners[e] != t && isExcluded(e) }
}

// isTaken reports whether a root lies in a file that is already some member's.
func (s *sorter) isTaken(r root) bool {
	owner := s.owners[r.extent]
	return owner != nil && owner.root.ids.overlaps(r.ids)
}

// dbOf returns the newest commit that belongs to a log, or nil.
func (s *sorter) dbOf(ctx context.Context, log *memberLog) *tree {
	roots := s.rootsFor(log)
	for i, r := range roots {
		if ctx.Err() != nil {
			break
		}
		t := s.plant(r, log, s.isForeignTo(r.ids))
		if t == nil || !s.belongsToLog(t) {
			continue
		}
		if !t.endsInLog() && s.anyEndsInLog(roots[i+1:], r.index, log) {
			continue
		}
		// The records that the log confirmed may turn out to be another file's.
		t = s.growApart(t)
		if t == nil || !s.belongsToLog(t) {
			continue
		}
		t.isUnwitnessed = !t.isMadeBy(log)
		t = s.newestOfFile(t)
		s.take(t)
		return t
	}
	return nil
}

// newestOfFile goes on from a commit that belongs to a log to the newest one in the same
// file. That may be ahead of a log which has lost its end, and have no put in common with it.
func (s *sorter) newestOfFile(t *tree) *tree {
	if t.isUnwitnessed && t.log.isWholeLife() {
		return t
	}
	for _, head := range s.fileHeads {
		if !s.holds(head, t.root.extent) {
			continue
		}
		i := slices.IndexFunc(s.roots, func(r root) bool {
			return r.index > t.log.last.index && s.holds(head, r.extent) && s.names(head.newer, r)
		})
		if i < 0 || s.roots[i].index <= t.root.index || !s.roots[i].ids.overlaps(t.root.ids) {
			continue
		}
		if newest := s.freeTree(s.roots[i], t.log); newest != nil {
			newest.isUnwitnessed = t.isUnwitnessed
			return newest
		}
	}
	return t
}

// anyEndsInLog looks for a better commit at an index. Two histories can both have one there.
func (s *sorter) anyEndsInLog(roots []root, index uint64, log *memberLog) bool {
	return slices.ContainsFunc(roots, func(r root) bool {
		if r.index != index {
			return false
		}
		t := s.plant(r, log, s.isForeignTo(r.ids))
		return t != nil && t.endsInLog()
	})
}

// belongsToLog goes by the index and the members only if there are no records to compare.
func (s *sorter) belongsToLog(t *tree) bool {
	return t.isMadeBy(t.log) || t.offersNoWitness(t.log) && s.closestLog(t.root) == t.log
}

// rootsFor lists the commits to try for a log, the newest first.
func (s *sorter) rootsFor(log *memberLog) []root {
	// With copy-on-write, an old tree can borrow a young log's pages unseen, and so seem to be made by it.
	mayBeAhead := !log.isWholeLife() && (!log.isFromBirth() || !s.writesMetasApart())
	var ahead, within, strangers []root
	for _, r := range s.roots {
		switch {
		case s.isTaken(r) || r.index+1 < log.pieces[0].start():
		case !log.mayBeOf(r.ids):
			if r.term == 0 { // a restore by etcd 3.4 leaves the old cluster's members in the db
				strangers = append(strangers, r)
			}
		case r.index > log.last.index:
			if mayBeAhead {
				ahead = append(ahead, r)
			}
		default:
			within = append(within, r)
		}
	}
	const few = mostTries / 8
	if len(ahead) > 2*few { // the newest, and the nearest in case those are of another history
		ahead = slices.Delete(ahead, few, len(ahead)-few)
	}
	return slices.Concat(ahead, within[:min(len(within), mostTries)], strangers[:min(len(strangers), few)])
}

// closestLog returns the log that fits a commit and ends soonest after it, or nil.
func (s *sorter) closestLog(r root) (closest *memberLog) {
	for _, log := range s.logs { // the furthest comes first
		if log.covers(r.index) && r.term <= log.last.term && log.mayBeOf(r.ids) {
			closest = log
		}
	}
	return closest
}

// mergeMembers joins an earlier part of a log to a later one, where etcd was
// restarted in the hole between them and only the dbs show that they are one.
func (s *sorter) mergeMembers() {
	for i := 0; i < len(s.members); i++ {
		later := s.members[i]
		for j := i + 1; j < len(s.members) && later.db != nil; j++ {
			earlier := s.members[j]
			if !earlier.log.mayPrecede(later.log) || !later.roster().admits(earlier.ids.MemberID) {
				continue
			}
			if !later.db.isMadeBy(earlier.log) && (earlier.db == nil || !earlier.db.isPastOf(later.db)) {
				continue
			}
			joined := memberLog{}
			joined.append(slices.Concat(earlier.log.pieces, later.log.pieces)...)
			*later.log, later.ids = joined, joined.metadata
			if earlier.db != nil {
				earlier.db.log = later.log
				later.keep(earlier.db)
			}
			s.members = slices.Delete(s.members, j, j+1)
			j--
		}
	}
}

// keep adds an older file, if enough of it is left to be of use.
func (m *member) keep(t *tree) bool {
	isWorthIt := t.reach > 0 && t.leafCount >= t.lostCount && !t.lacksTop()
	// With copy-on-write, each past commit is still there in part. Only a real file adds anything.
	if t.isCopyOnWrite() {
		isWorthIt = isWorthIt && t.isComplete() && t.provesTop()
	}
	if isWorthIt && len(m.copies) < mostCopies {
		m.copies = append(m.copies, t)
		return true
	}
	return false
}

// looseRoots lists the commits that may be backups, older copies, or dbs that have
// lost their log: those in the longest extents, and the newest of each cluster.
func (s *sorter) looseRoots() []root {
	free := slices.DeleteFunc(slices.Clone(s.roots), s.isTaken)
	var newest, others []root
	counts := map[cluster.ID]int{}
	for _, r := range free {
		if counts[r.ids.founder()]++; counts[r.ids.founder()] <= mostCopies {
			newest = append(newest, r)
		} else {
			others = append(others, r)
		}
	}
	slices.SortStableFunc(others, func(a, b root) int { return cmp.Compare(b.lies.pages, a.lies.pages) })
	roots := slices.Concat(newest[:min(len(newest), mostLoose)], others[:min(len(others), mostTries)])
	slices.SortStableFunc(roots, newestFirst)
	return roots
}

// place makes a commit a copy in the member whose past it is, or else a member of its own.
func (s *sorter) place(r root) {
	isOvertaken := false
	for _, m := range s.members {
		if m.db == nil || !r.ids.overlaps(m.roster()) || r.index > m.db.root.index {
			continue
		}
		isOvertaken = true
		t := s.freeTree(r, m.log)
		if t == nil {
			return
		}
		if m.log.covers(r.index) && t.isMadeBy(m.log) || t.isPastOf(m.db) {
			if m.keep(t) {
				s.take(t)
			}
			return
		}
	}
	m := &member{log: &memberLog{}}
	m.db = s.freeTree(r, m.log)
	if m.db == nil {
		return
	}
	// What is left of a member's earlier commits is not worth a dir.
	isScrap := !m.db.provesTop() || m.db.leafCount < m.db.lostCount || m.db.isCopyOnWrite() && !m.db.isComplete()
	isOwnFile := s.isWholeFile(r) && m.db.reach > 0 && !m.db.isCopyOnWrite()
	if isOvertaken && isScrap && !isOwnFile {
		return
	}
	s.take(m.db)
	s.members = append(s.members, m)
}

// freeTree returns a commit with the pages that no other file has, or nil.
func (s *sorter) freeTree(r root, log *memberLog) *tree {
	t := s.plant(r, log, s.isTakenOrForeignTo(r.ids))
	if t == nil {
		return nil
	}
	return s.growApart(t)
}

// addFallback looks for an earlier commit that has all its pages, if the newest
// has not and the log leads on from there. The two may share most pages.
func (s *sorter) addFallback(ctx context.Context, m *member) {
	leadsOn := func(t *tree) bool { return t.isComplete() && m.log.runsFrom(t.root.index) }
	if m.db == nil || m.db.isComplete() || m.log.isEmpty() || slices.ContainsFunc(m.copies, leadsOn) {
		return
	}
	tries := 0
	for _, r := range s.roots {
		if r.index >= m.db.root.index || !r.ids.overlaps(m.roster()) {
			continue
		}
		if tries++; tries > mostCopies || ctx.Err() != nil || !m.log.runsFrom(r.index) {
			return
		}
		t := s.plant(r, m.log, s.isForeignTo(r.ids))
		if t == nil || !t.isNamed || !t.isMadeBy(m.log) {
			continue
		}
		t = s.growApart(t)
		if t != nil && t.isComplete() {
			m.copies = append(m.copies, t)
			return
		}
	}
}

// inferIDs names a member whose segments have all lost their heads.
func (s *sorter) inferIDs(m *member) {
	if m.ids != (wal.Metadata{}) {
		return
	}
	ids := m.roster()
	for _, h := range s.heads {
		_, proposed := m.log.lastRequests[proposer(h.MemberID)]
		if slices.Contains(ids, h.MemberID) || len(ids) == 0 && (proposed || h.MemberID == m.log.vote) {
			m.ids = h.Metadata
			return
		}
	}
	if len(ids) == 1 {
		// etcd derives a cluster's ID from those of its first members.
		sum := sha1.Sum(binary.BigEndian.AppendUint64(nil, uint64(ids[0])))
		m.ids = wal.Metadata{MemberID: ids[0], ClusterID: cluster.ID(binary.BigEndian.Uint64(sum[:]))}
	}
}

// markContested finds the extents that fit the dbs of two histories. That happens
// where both were filled in the same way, and one has lost its own extent.
func (s *sorter) markContested() {
	for _, m := range s.members {
		if m.db != nil {
			m.db.neighbours = slices.Clone(m.copies)
		}
		for _, other := range s.members {
			isPeer := m.ids.ClusterID == other.ids.ClusterID && m.ids.MemberID != other.ids.MemberID
			if m == other || isPeer {
				continue
			}
			for _, t := range m.trees() {
				t.meet(other.trees())
			}
		}
		for _, t := range m.trees() {
			s.disown(t)
		}
	}
}

// disown gives up the extents that may be another file's after all, so that
// their free pages are not written. One page can fit a tree by chance.
func (s *sorter) disown(t *tree) {
	for e := range t.owned {
		n := t.tallies[e]
		if e != t.root.extent && (n.isContested || n.isShared || n.matches == 1 && !t.isComplete()) {
			delete(t.owned, e)
			if s.owners[e] == t {
				delete(s.owners, e)
			}
		}
	}
}

// openEnd says why a member may have gone on beyond what was found, or returns "".
func (s *sorter) openEnd(m *member) string {
	if why := m.log.openEnd(); why != "" {
		return why
	}
	if m.lastIndex() > m.log.last.index {
		return fmt.Sprintf("its db is ahead of its WAL, which ends at entry %d", m.log.last.index)
	}
	for _, other := range s.members {
		if other.lastIndex() > m.lastIndex() && !other.log.isFromBirth() && m.mayBe(other) {
			return fmt.Sprintf("the disk also holds a part of a log or db with the same IDs, which reaches entry %d", other.lastIndex())
		}
	}
	return ""
}

// mayBe reports whether two finds may be of the same member.
func (m *member) mayBe(other *member) bool {
	if m.ids != (wal.Metadata{}) && other.ids != (wal.Metadata{}) {
		return m.ids == other.ids
	}
	vote := other.log.vote
	return m.roster().overlaps(other.roster()) && (vote == m.log.vote || m.roster().admits(vote))
}
