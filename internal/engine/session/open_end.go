package session

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/wal"
)

// OpenEnd returns why a source may once have held more than can be seen, or "".
func (v *View) OpenEnd(s *evidence.Source) string {
	if s.Log == nil || s.Kind == source.Repository {
		if s.Kind == source.DataDir {
			return "it has no WAL (if etcd ran with --wal-dir, the same setting is needed here)"
		}
		return ""
	}
	last, _ := s.Log.Last()
	applied := v.appliedBy(s)
	hidden, isOnlyTorn := int64(0), true
	for _, d := range s.Log.Trailing {
		hidden += d.MaxEntries
		isOnlyTorn = isOnlyTorn && d.Kind == wal.TornTail
	}
	mayHideMore := last+uint64(hidden) > max(applied, v.End) || endsInDamage(s.Log)
	switch reached := max(applied, s.Log.State.Commit); {
	case !isOnlyTorn && mayHideMore:
		return fmt.Sprintf("the end of its WAL is damaged (%s)", s.Log.Trailing[0].Position)
	case isOnlyTorn && reached > last:
		return fmt.Sprintf("its WAL ends at entry %d, but it had reached entry %d", last, reached)
	case len(s.Log.Trailing) > 0 && v.hasCommitAfter(s, last):
		return fmt.Sprintf("its WAL is torn after entry %d, and its db has a later commit that cannot be read", last)
	case s.Log.Full && s.Kind == source.DataDir:
		return "its last WAL segment is full, so a later one is probably missing"
	}
	return ""
}

// appliedBy returns the last entry that a source's own db is known to have applied.
func (v *View) appliedBy(s *evidence.Source) (index uint64) {
	for _, b := range v.Bases {
		if b.Source == s && b.File == s.DB && b.isBelieved() && (!b.isSalvaged() || b.Index > v.Log.Last()) {
			index = max(index, b.Index)
		}
	}
	return index
}

// hasCommitAfter reports whether a source's db had applied an entry before its newest commit,
// which is damaged. Unless a compaction made that commit, it held later entries.
func (v *View) hasCommitAfter(s *evidence.Source, index uint64) bool {
	return slices.ContainsFunc(v.Bases, func(b *Base) bool {
		return b.File == s.DB && b.Kind == plan.PreviousCommit && b.Index >= index
	})
}

// endsInDamage reports whether damage runs to the very end of the last segment. With no
// unused space after it, etcd had already cut that segment, so a later one is missing.
func endsInDamage(log *wal.Log) bool {
	if len(log.Trailing) == 0 || len(log.Segments) == 0 {
		return false
	}
	d, last := log.Trailing[len(log.Trailing)-1], log.Segments[len(log.Segments)-1]
	const block = 4096 // if that was lost, the last records in it read as unused space
	return d.Kind != wal.Cut && d.Segment == last.Name && d.Offset+d.Length+block > last.Size
}

// quorumIsCovered reports whether every quorum includes another member whose log
// is whole, so that one of those holds each write that was acknowledged. A torn log is not
// whole: where one disk has lost writes that it had synced, a tear on another may hide them too.
func (v *View) quorumIsCovered(damaged *evidence.Source) bool {
	members, _ := v.Members.At(max(v.End, v.LastKnownIndex))
	whole := map[cluster.ID]bool{}
	furthest := uint64(0)
	for _, s := range v.Sources {
		id := s.Identity().MemberID
		member, isMember := members.Find(id)
		isOtherVoter := isMember && !member.IsLearner && id != damaged.Identity().MemberID
		if isOtherVoter && s.Kind == source.DataDir && v.OpenEnd(s) == "" && len(s.Log.Trailing) == 0 && !loss.Has(CarvedLosses(s, nil), loss.EndUnknown) {
			last, _ := s.Log.Last()
			whole[id], furthest = true, max(furthest, last)
		}
	}
	voters := len(members.Voters())
	// Copies that all lack a committed entry are older than the damage.
	return len(whole) > 0 && voters-len(whole) < voters/2+1 && furthest >= v.Committed()
}

// outrunsDamage reports whether the other logs go on past a source's last entry
// by at least as many bytes as the damage at its end can hide. If its db has applied more
// than that, the WAL has lost more than the damage shows.
func (v *View) outrunsDamage(ctx context.Context, s *evidence.Source) (bool, error) {
	if s.Log == nil || s.Log.Full || len(s.Log.Trailing) == 0 {
		return false, nil
	}
	hidden := int64(0)
	for _, d := range s.Log.Trailing {
		if !isBounded(s.Log, d) {
			return false, nil
		}
		hidden += d.Length
	}
	last, _ := s.Log.Last()
	applied := v.appliedBy(s)
	hasLostMore := applied > v.Log.Last()
	err := v.Log.Between(last, v.End)(ctx, wal.AllKinds, func(e *wal.Entry) error {
		const leastFraming = 20
		hasLostMore = hasLostMore || hidden <= 0 && e.Index <= applied
		hidden -= int64(len(e.Data)) + leastFraming
		return nil
	})
	return hidden <= 0 && !hasLostMore, err
}

// isBounded reports whether damage is changed bytes, with the segment's unused space after them.
func isBounded(log *wal.Log, d wal.Damage) bool {
	last := log.Segments[len(log.Segments)-1]
	mayHideAny := slices.Contains([]wal.DamageKind{wal.TornTail, wal.Cut, wal.MissingSegment, wal.Foreign}, d.Kind)
	return !mayHideAny && (d.Segment != last.Name || d.Offset+d.Length < last.Size)
}

// isBesideWAL reports whether a lone db file was named from inside a data dir.
func isBesideWAL(s *evidence.Source) bool {
	snapDir := filepath.Dir(s.File)
	if s.Kind != source.Backup || filepath.Base(snapDir) != "snap" {
		return false
	}
	entries, _ := os.ReadDir(filepath.Join(snapDir, "..", "wal")) // most have no such folder
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".wal" })
}
