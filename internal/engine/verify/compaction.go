package verify

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A lost write can leave an earlier version of the same leaf, which fits its place in the
// tree. Below the compaction gaps are normal, so the revisions do not give it away. But
// compaction has two rules that such a leaf often breaks, and neither needs the log:
//
//   - Once it has finished, each key has one record up to its mark, and no earlier deletion
//     is left.
//   - It goes through the records in order. While it runs, nothing is missing after the
//     first deletion that it has not yet removed.

// maxCompactedKeys bounds the search for a key with two records. More would slow every scan of a large db.
const maxCompactedKeys = 1 << 16

// OldLeaf is the sign that a leaf is older than the tree around it.
type OldLeaf struct {
	Offset int64
	Detail string
	// Gaps lack records that a running compaction cannot have removed yet.
	Gaps []db.Gap
}

// compactionTrace follows a tree's records, and notes where they break those rules.
type compactionTrace struct {
	// A compaction is running if scheduled is above finished.
	finished, scheduled int64

	// compacted has where each key's record up to the finished mark lies.
	compacted map[uint64]int64
	leftover  *OldLeaf

	// isAhead means that the running compaction has not come this far.
	isAhead     bool
	cutShort    OldLeaf
	previous    db.Revision
	previousEnd int64
}

func newCompactionTrace(buckets db.Buckets) *compactionTrace {
	scheduled := markOf(buckets, db.ScheduledKey)
	// Only a changed byte puts the finished mark above the scheduled one.
	return &compactionTrace{finished: min(markOf(buckets, db.FinishedKey), scheduled), scheduled: scheduled, compacted: map[uint64]int64{}}
}

func (t *compactionTrace) visit(r *db.Record) {
	if t.previous.Main > t.scheduled {
		return
	}
	isMarker := len(r.Key) == 0
	if r.Main <= t.finished && !isMarker && t.leftover == nil {
		t.visitCompacted(r)
	}
	if t.isAhead && !isMarker && !r.Follows(t.previous, 0) {
		t.visitJump(r)
	}
	t.isAhead = t.isAhead || r.Deleted && t.finished <= r.Main && r.Main < t.scheduled
	t.previous = r.Revision
	t.previousEnd = r.Stored.Offset + int64(len(r.Stored.Key)+len(r.Stored.Value))
}

func (t *compactionTrace) visitCompacted(r *db.Record) {
	if r.Deleted && r.Main < t.finished {
		t.leftover = t.leftoverAt(r.Stored.Offset)
		return
	}
	if len(t.compacted) == maxCompactedKeys {
		return
	}
	key := match.KeyHash(r.Key)
	if earlier, isRepeated := t.compacted[key]; isRepeated {
		t.leftover = t.leftoverAt(earlier)
	}
	t.compacted[key] = r.Stored.Offset
}

// visitJump takes a record that does not follow the one before it.
func (t *compactionTrace) visitJump(r *db.Record) {
	if len(t.cutShort.Gaps) == 0 {
		t.cutShort.Offset = r.Stored.Offset
		t.cutShort.Detail = fmt.Sprintf("revision %d.%d follows %d.%d, where the compaction had not yet come", r.Main, r.Sub, t.previous.Main, t.previous.Sub)
	}
	t.cutShort.Gaps = append(t.cutShort.Gaps, db.Gap{After: t.previous, Before: r.Revision})
	// A jump within a leaf proves that the compaction did come here. So it is the deletion
	// that lies in an old leaf, and the gaps since are ordinary ones.
	if r.Stored.Offset == t.previousEnd {
		t.isAhead, t.cutShort.Gaps = false, nil
	}
}

func (t *compactionTrace) leftoverAt(offset int64) *OldLeaf {
	return &OldLeaf{Offset: offset, Detail: fmt.Sprintf("a leaf holds a record that the compaction of revision %d had removed", t.finished)}
}

// oldLeaf returns nil if the records keep both rules.
func (t *compactionTrace) oldLeaf() *OldLeaf {
	if len(t.cutShort.Gaps) > 0 {
		return &t.cutShort
	}
	return t.leftover
}
