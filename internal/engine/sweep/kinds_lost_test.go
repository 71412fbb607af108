package sweep

import (
	"math/rand/v2"
	"slices"

	"github.com/etcdrescue/etcdrescue/fixtures/scene"
)

// The faults in this file take whole blocks, as a power cut or a copy does.

// since picks the moment after which writes may be lost: mostly a few commits back.
func (tr *trial) since(moment int) int {
	return moment - 1 - tr.random.IntN(pick(tr, 4, 12, 12, 40))
}

// chance picks how likely each write is to be lost.
func (tr *trial) chance() float64 { return pick(tr, 0.05, 0.2, 0.5, 0.5, 0.9) }

// loseDBWrites lets some of the blocks that were written after a moment keep one of
// their earlier contents.
func (tr *trial) loseDBWrites(dir *scene.Dir, since int) {
	m := dir.Member
	since = min(since, m.CommitAt(dir.Moment).Moment-1) // at least the last commit is in doubt
	var written, lost []int
	for block := range m.CommitAt(dir.Moment).Used {
		if m.WriteAt(block, dir.Moment).Moment > since {
			written = append(written, block)
		}
	}
	chance, surely := tr.chance(), pick(tr, written...)
	for _, block := range written {
		if tr.random.Float64() < chance || block == surely {
			last := m.WriteAt(block, dir.Moment).Moment
			dir.SetBlock(block, pick(tr, since, since+tr.random.IntN(last-since)))
			lost = append(lost, block)
		}
	}
	tr.tell("of %d db blocks written after entry %d, these are old: %v", len(written), tr.Moments[since].Index, lost)
	tr.rate(dir, since)
}

// rate takes the trial out of the rated ones, unless the writes after a moment are
// all in the WAL and none was a compaction's.
func (tr *trial) rate(dir *scene.Dir, since int) {
	isCompacting := slices.ContainsFunc(tr.Moments[since+1:dir.Moment+1], func(m scene.Moment) bool { return m.Compacting })
	isLogged := dir.Log[0].FirstIndex() <= dir.Member.CommitAt(since).Index
	tr.isRated = tr.isRated && isLogged && !isCompacting
}

// loseWALWrites does the same to the WAL. A block then ends in zeros where it was
// later filled, and a new segment may be missing altogether.
func (tr *trial) loseWALWrites(dir *scene.Dir, since int) {
	old, chance := tr.SegmentsAt(dir.Member, since), tr.chance()
	for _, segment := range dir.Log {
		kept, existed := old[segment.Name]
		file := dir.WAL[segment.Name]
		if !existed && tr.random.Float64() < chance/4 {
			delete(dir.WAL, segment.Name)
			tr.tell("%s is missing", segment.Name)
			continue
		}
		var lost []int
		for start := len(kept) / scene.BlockSize * scene.BlockSize; start < len(segment.Data); start += scene.BlockSize {
			if len(kept) < len(segment.Data) && tr.random.Float64() < chance {
				clear(file[max(start, len(kept)):min(start+scene.BlockSize, len(file))])
				lost = append(lost, start/scene.BlockSize)
			}
		}
		if len(lost) > 0 {
			tr.tell("in %s, these blocks are old: %v", segment.Name, lost)
		}
	}
}

func dbLostWrites(tr *trial) {
	moment := tr.oldMoment()
	since := tr.since(moment)
	tr.isRated = true
	for _, dir := range tr.stopSome(moment) {
		tr.loseDBWrites(dir, since)
	}
}

func walLostWrites(tr *trial) {
	moment := tr.oldMoment()
	since := tr.since(moment)
	for _, dir := range tr.stopSome(moment) {
		tr.loseWALWrites(dir, since)
	}
}

func bothLostWrites(tr *trial) {
	moment := tr.oldMoment()
	since := tr.since(moment)
	for _, dir := range tr.stopSome(moment) {
		tr.loseDBWrites(dir, since)
		tr.loseWALWrites(dir, since)
	}
}

func lostWritesInCompaction(tr *trial) {
	var compacting []int
	for moment := tr.Aged; moment < len(tr.Moments); moment++ {
		if tr.Moments[moment].Compacting {
			compacting = append(compacting, moment)
		}
	}
	moment := pick(tr, compacting...) + pick(tr, 0, 0, 2, 5)
	since, losesWAL := tr.since(moment), tr.random.IntN(4) == 0
	for _, dir := range tr.stopSome(moment) {
		tr.loseDBWrites(dir, since)
		if losesWAL {
			tr.loseWALWrites(dir, since)
		}
	}
}

// oneLostPage loses the last write to each page of a commit in turn. Then it goes on
// with another commit.
func oneLostPage(tr *trial) {
	random := rand.New(rand.NewPCG(tr.Seed, 0)) // the same for all turns
	for turn := tr.turn; ; {
		m := tr.Members[random.IntN(len(tr.Members))]
		moment := tr.Aged + random.IntN(len(tr.Moments)-tr.Aged)
		commit := m.CommitAt(moment)
		// The newest pages come first, so that a short sweep has those near the top.
		blocks := slices.Concat([]int{commit.Meta}, commit.Metadata, commit.Branches, commit.Leaves)
		slices.SortStableFunc(blocks, func(a, b int) int { return m.WriteAt(b, moment).Moment - m.WriteAt(a, moment).Moment })
		// Every other turn takes only a commit's own few pages, so that many commits are seen.
		if tr.turn%2 == 0 {
			blocks = slices.DeleteFunc(blocks, func(block int) bool { return m.WriteAt(block, moment).Moment < commit.Moment })
		}
		if turn/2 >= len(blocks) {
			turn -= 2 * len(blocks)
			continue
		}
		block := blocks[turn/2]
		dir, written := tr.stop(m, moment, tr.keptSegments()), m.WriteAt(block, moment).Moment
		dir.SetBlock(block, written-1)
		tr.tell("block %d (%s), written at entry %d, is old", block, roleOf(commit, block), tr.Moments[written].Index)
		tr.isRated = true
		tr.rate(dir, max(written-1, 0))
		return
	}
}

func roleOf(commit scene.Commit, block int) string {
	switch {
	case block < 2:
		return "a meta page"
	case block == commit.Metadata[0]:
		return "the root page"
	case slices.Contains(commit.Metadata, block):
		return "of a metadata bucket"
	case slices.Index(commit.Branches, block) == 0:
		return "the key bucket's top page"
	case slices.Contains(commit.Branches, block):
		return "a branch"
	case slices.Contains(commit.Leaves, block):
		return "of a leaf"
	}
	return "free"
}

func staleMetaPages(tr *trial) {
	dir := tr.stopOne(tr.oldMoment(), tr.keptSegments())
	since := tr.since(dir.Member.CommitAt(dir.Moment).Moment)
	dir.SetBlock(0, since)
	dir.SetBlock(1, since)
	tr.tell("both meta pages are those of entry %d", tr.Moments[since].Index)
	tr.isRated = true
	tr.rate(dir, since)
}

// slowCopy reads the db from its first block to its last while etcd writes to it.
// The WAL is copied before or after.
func slowCopy(tr *trial) {
	end := tr.oldMoment()
	start := end - 3 - tr.random.IntN(pick(tr, 10, 40))
	dir := tr.stopOne(end, tr.keptSegments())
	used := dir.Member.CommitAt(end).Used
	for block := range used {
		dir.SetBlock(block, start+(end-start)*block/(used-1))
	}
	tr.tell("the copy of the db began at entry %d", tr.Moments[start].Index)
	if tr.random.IntN(3) > 0 {
		tr.isRated = true
		tr.rate(dir, start)
		return
	}
	early := tr.DirAt(dir.Member, start, len(dir.Log))
	dir.Log, dir.WAL, dir.Snaps = early.Log, early.WAL, early.Snaps
	tr.tell("the WAL was copied first, and starts at %d", dir.Log[0].FirstIndex())
}

// zeroedPages takes pages of any age. A peer or an old backup may have their records.
func zeroedPages(tr *trial) {
	moment := tr.oldMoment()
	for _, dir := range tr.stopSome(moment) {
		commit := dir.Member.CommitAt(dir.Moment)
		var blocks []int
		switch tr.random.IntN(6) {
		case 0:
			blocks = []int{0, 1}
		case 1: // in both commits
			blocks = []int{commit.Branches[0], dir.Member.CommitAt(commit.Moment - 1).Branches[0]}
		case 2:
			blocks = []int{pick(tr, commit.Metadata...), pick(tr, commit.Branches...)}
		default:
			for range 1 + tr.random.IntN(4) {
				blocks = append(blocks, pick(tr, commit.Leaves...))
			}
		}
		for _, block := range blocks {
			clear(dir.DB[block*scene.BlockSize:][:scene.BlockSize])
			tr.tell("block %d (%s) is zeroed", block, roleOf(commit, block))
		}
	}
	if tr.random.IntN(2) == 0 {
		m := tr.Dirs[0].Member
		first := m.Commits[0].Moment
		taken := moment - tr.random.IntN(min(moment-first, 200))
		tr.Backups = append(tr.Backups, m.BackupAt(taken))
		tr.tell("a backup is from entry %d", m.CommitAt(taken).Index)
	}
	// Zeros in a value's overflow leave the tree well formed, as a changed bit does.
	tr.Rot = len(tr.Dirs)+len(tr.Backups) == 1
}
