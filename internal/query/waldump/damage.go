package waldump

import (
	"fmt"
	"math"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// resumesAt returns the first entry that the log holds after an index.
func resumesAt(log *wal.Log, after uint64) (index uint64, resumes bool) {
	for _, run := range log.Runs() {
		if run.Last > after {
			return max(run.First, after+1), true
		}
	}
	return math.MaxUint64, false
}

func damageWithin(log *wal.Log, f Filter) (within []wal.Damage) {
	for _, d := range log.Damage {
		if next, _ := resumesAt(log, d.After); d.After < f.Last && (next > f.First || next == f.First && d.Repaired) {
			within = append(within, d)
		}
	}
	return within
}

// cost says which entries damage has taken, or "" if none that etcd had saved.
func cost(log *wal.Log, d wal.Damage) string {
	next, resumes := resumesAt(log, d.After)
	switch {
	case d.Repaired || d.Kind == wal.TornTail || d.MaxEntries == 0 || next == d.After+1:
		return ""
	case !resumes:
		return fmt.Sprintf("any entries after %d cannot be read", d.After)
	case d.After == 0:
		return fmt.Sprintf("any entries before %d cannot be read", next)
	}
	return text.Range("entry", d.After+1, next-1) + " cannot be read"
}

func describeDamage(log *wal.Log, d wal.Damage) string {
	lost := cost(log, d)
	switch {
	case d.Repaired:
		lost = "the record is restored"
	case d.Kind == wal.TornTail:
		lost = "a write that never finished"
	case lost == "":
		lost = "no entry is lost"
	}
	return fmt.Sprintf("%s, %s: %s", d.Kind, text.Count(d.Length, "byte"), lost)
}

// Missing says which entries in the filter's range the source has lost.
func Missing(s *evidence.Source, f Filter) (reasons []string) {
	const most = 5
	log := s.Log
	for _, d := range damageWithin(log, f) {
		if lost := cost(log, d); lost != "" {
			reasons = append(reasons, fmt.Sprintf("%s (%s at offset %d)", lost, text.Escape(s.Rel(s.SegmentPath(d.Segment))), d.Offset))
		}
	}
	if s.Kind == source.Repository {
		reasons = append(reasons, gapsWithin(log, f)...)
	}
	if len(reasons) > most {
		reasons = append(reasons[:most], text.Count(len(reasons)-most, "more place")+" in the WAL are damaged")
	}
	last, _ := log.Last()
	switch reached := max(log.State.Commit, s.DB.State().Index); {
	case f.Last <= last, s.Kind == source.Repository && last == 0: // no entry follows its newest base
	case reached > last:
		reasons = append(reasons, fmt.Sprintf("the WAL ends at entry %d, but the member had reached entry %d", last, reached))
	case log.Full && s.Kind == source.DataDir:
		reasons = append(reasons, "the last WAL segment is full, so a later one is probably missing")
	}
	return reasons
}

// gapsWithin is for a repository, whose log has no damage to show where entries are missing.
func gapsWithin(log *wal.Log, f Filter) (reasons []string) {
	runs := log.Runs()
	for i := 1; i < len(runs); i++ {
		if first, last := runs[i-1].Last+1, runs[i].First-1; max(first, f.First) <= min(last, f.Last) {
			reasons = append(reasons, "the repository lacks "+text.Range("entry", first, last))
		}
	}
	return reasons
}
