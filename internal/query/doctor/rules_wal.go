package doctor

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (e *exam) isDataDir() bool { return e.s.Kind == source.DataDir }

func (e *exam) lastSegment() string {
	return e.s.SegmentPath(e.s.Log.Segments[len(e.s.Log.Segments)-1].Name)
}

func (e *exam) checkWAL() {
	log := e.s.Log
	if log == nil {
		if e.isDataDir() {
			e.addDamage(e.s.WALDir, 0, Finding{
				Code: WALMissing, Message: "there is no WAL; if etcd ran with --wal-dir, give the same flag here", start: Lossy,
				Impact: "etcd takes the dir for a new member's, and writes that the db had not yet stored are gone",
			})
		}
		return
	}
	// Damage of one kind in one segment has one cause.
	for i, d := range log.Damage {
		same := func(other wal.Damage) bool { return other.Segment == d.Segment && other.Kind == d.Kind }
		if !slices.ContainsFunc(log.Damage[:i], same) {
			f := e.describeWALDamage(d)
			f.Offset = d.Offset
			e.addDamage(e.s.SegmentPath(d.Segment), count(log.Damage[i+1:], same), f)
		}
	}
	e.checkEntries()
	if e.isDataDir() && len(log.Trailing) == 0 {
		e.checkLogEnd()
	}
	for _, name := range e.brokenCopies {
		e.add(filepath.Join(e.s.WALDir, name), Finding{
			Code: WALOnceRepaired, Severity: Info, Message: "etcd once cut a segment short at a bad record, and kept this copy of it",
			Impact: "usually a torn write; whatever followed it is only in the copy, so keep that",
		})
	}
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

func (e *exam) describeWALDamage(d wal.Damage) Finding {
	f := Finding{start: No, Impact: "etcd stops at it"}
	where := fmt.Sprintf("after entry %d", d.After)
	if d.After == 0 {
		where = "before the first entry"
	}
	switch d.Kind {
	case wal.TornTail:
		return e.describeTornTail(d)
	case wal.CRCMismatch:
		f.Code, f.Message = WALCRCMismatch, "a WAL record "+where+" does not match its checksum"
	case wal.Zeroed:
		f.Code, f.Message = WALZeroed, fmt.Sprintf("the WAL is zeroed %s, and data follows", where)
	case wal.BadRecord:
		f.Code, f.Message, f.start = WALBadRecord, "a WAL record "+where+" is not of the type that it states", Maybe
		f.Impact = "etcd stops at it, or reads it as something else"
	case wal.Unreadable:
		f.Code, f.Message = WALUnreadable, fmt.Sprintf("the disk would not return %s of the WAL %s", text.Size(d.Length), where)
	case wal.Cut:
		f.Code, f.Message = WALCut, "a WAL segment is cut short "+where
	case wal.MissingSegment:
		f.Code, f.Message = WALSegmentMissing, "a WAL segment is missing, before "+d.Segment
	case wal.Foreign:
		f.Code, f.Message = WALSegmentForeign, "a WAL segment is of another member or cluster"
	default:
		f.Code, f.Message = WALBadFrame, fmt.Sprintf("%s of the WAL %s are not a record", text.Size(d.Length), where)
	}
	if torn, isFirstInLast := e.looksTorn[d.Position]; isFirstInLast && (torn || d.Kind == wal.Zeroed || d.Kind == wal.Cut) {
		f.start, f.Impact = Lossy, "etcd takes it for the end of the log and ERASES all that follows, so do not start etcd on this dir"
		if d.Kind == wal.BadFrame || d.Kind == wal.Cut {
			f.start, f.Impact = Maybe, "some etcd releases stop at it, and others ERASE all that follows, so do not start etcd on this dir"
		}
	}
	if d.Kind == wal.Zeroed && e.self() == 0 {
		f.start, f.Impact, f.EtcdSays = No, "the record with the member's ID is gone, and etcd panics", []string{"cannot use none as id", "nil pointer dereference"}
	}
	if d.Repaired {
		f.Message += "; its checksum shows what it was"
	}
	return f
}

func (e *exam) describeTornTail(d wal.Damage) Finding {
	last, _ := e.s.Log.Last()
	if reached := max(e.boot.applied, e.s.Log.State.Commit); reached > last {
		return Finding{
			Code: WALCut, Message: fmt.Sprintf("the log breaks off after entry %d, but the member had reached entry %d", last, reached), start: Lossy,
			Impact: fmt.Sprintf("etcd drops the broken record, and then skips new writes up to entry %d", reached),
		}
	}
	f := Finding{
		Code: WALTornTail, Severity: Warning, Message: fmt.Sprintf("the last record, after entry %d, was never written in full", last),
		Impact: "it was never acknowledged, and etcd drops it by itself",
	}
	if !e.looksTorn[d.Position] {
		f.Severity, f.start, f.EtcdSays = Error, No, []string{crcMismatch, "proto:"}
		f.Impact = "it was never acknowledged, but etcd repairs only a record with a whole sector of zeros, and stops at this one"
	}
	return f
}

// checkLogEnd finds a log that is whole as far as it goes, and too short.
func (e *exam) checkLogEnd() {
	log := e.s.Log
	switch last, _ := log.Last(); {
	case log.State.Commit > last:
		e.addDamage(e.lastSegment(), 0, Finding{
			Code: WALCommitOutOfRange, Message: fmt.Sprintf("the log ends at entry %d, but says that entry %d is committed", last, log.State.Commit),
			Impact: "committed entries are missing from it", start: No,
		})
	case e.boot.applied > last && e.isOwnDB():
		e.addDamage(e.lastSegment(), 0, Finding{
			Code: DBAheadOfWAL, Message: fmt.Sprintf("the log ends at entry %d, but the db has applied entry %d", last, e.boot.applied), start: Lossy,
			Impact: fmt.Sprintf("the end of the log is lost; etcd skips new writes up to entry %d, or never becomes ready", e.boot.applied),
		})
	case log.Full:
		e.addDamage(e.lastSegment(), 0, Finding{
			Code: WALSegmentMissing, Severity: Warning, Message: "the last segment is full, so a later one is probably missing", start: Maybe,
			Impact: "etcd starts without whatever that held", EtcdSays: []string{lostLog},
		})
	}
}

func (e *exam) checkEntries() {
	if i := slices.IndexFunc(e.s.Log.Overwrites, func(o wal.Overwrite) bool { return o.Committed }); i >= 0 {
		o := e.s.Log.Overwrites[i]
		e.add(e.s.SegmentPath(o.Segment), Finding{
			Code: WALOverwritten, Severity: Error, Offset: o.Offset, start: Lossy,
			Message: fmt.Sprintf("term %d overwrote %s, though they were committed", o.NewTerm, text.Range("entry", o.First, o.Last)),
			Impact:  "raft never does that, so this log joins two histories; the later one counts",
		})
	}
	if big := e.oversized; big != nil {
		f := Finding{
			Code: WALEntryTooLarge, Offset: big.Offset, Message: fmt.Sprintf("entry %d is larger than 10 MiB", big.index), start: No,
			Impact: "etcd 3.4.10 to 3.5.8 write such an entry, but refuse to read it back",
		}
		if e.t.Version == cluster.V35 {
			f.Severity, f.start = Warning, Maybe
		}
		e.addDamage(e.s.SegmentPath(big.Segment), 0, f)
	}
	if l, found := loss.Find(e.t.Losses, loss.EntryUndecodable); found {
		e.add(e.lastSegment(), Finding{
			Code: WALEntryUndecodable, Severity: Error, Message: fmt.Sprintf("entry %d passes its checksum, but is no request that etcd knows", l.FirstIndex),
			Impact: "etcd panics when it applies it; recover can only leave it out", start: No,
		})
	}
}
