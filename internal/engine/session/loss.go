package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (t *View) highWater() uint64 {
	held := max(t.Log.Last(), t.Committed())
	for _, s := range t.Sources {
		for _, snap := range s.Snaps {
			held = max(held, snap.NameIndex)
		}
	}
	return held
}

// account says what the chosen base and tail leave out.
func (t *View) account(ctx context.Context) error {
	if t.Base == nil {
		t.Losses = []Loss{{Code: "no-base", Message: ErrNoBase.Error(), LastIndex: t.LastKnownIndex}}
		return nil
	}
	t.Losses = slices.Concat(t.Base.Doubts, t.leftBehind)
	// A newer db voids what a deposed leader had logged beyond it.
	deposed := t.Base.Reach == t.Base.Index && t.Log.Covers(t.Base.Index, t.LastKnownIndex) && t.LastKnownIndex > t.Committed()
	if t.End < t.LastKnownIndex && !deposed {
		t.Losses = append(t.Losses, t.lostEntries())
	}
	for _, s := range t.Sources {
		if err := t.accountForEnd(ctx, s); err != nil {
			return err
		}
	}
	for _, b := range t.Bases {
		switch {
		case b.Report == nil || !t.isOwn(b) || b.Kind != MemberDB:
		case b.Report.Foreign != "" && b.Tree.State.Roster.Knows(b.Source.Identity().MemberID):
			t.Losses = append(t.Losses, Loss{Code: "db-left-out", Message: b.Name() + " is left out with all its keys: " + b.Report.Foreign})
		case b.Report.Foreign != "":
			t.Warnings = append(t.Warnings, b.Name()+" is of another cluster, and is left out: "+b.Report.Foreign)
		case len(b.Report.Unexplained) > 0 && !t.wasForced && (b.File == t.Base.File || len(t.Sources) == 1):
			revisions := b.Report.Unexplained
			t.Losses = append(t.Losses, Loss{
				Code: "db-diverged", FirstRevision: revisions[0], LastRevision: revisions[len(revisions)-1],
				Message: fmt.Sprintf("%s has %s that no entry of the log made, from revision %d on, so one of the two is wrong", b.Name(), text.Count(len(revisions), "record"), revisions[0]),
			})
		}
	}
	return t.accountForTail(ctx)
}

// accountForTail adds the losses that depend on where the tail ends, and lists
// the entries of all.
func (t *View) accountForTail(ctx context.Context) error {
	if _, exact := t.v2Start(); t.HasUserV2() && !exact {
		t.Losses = append(t.Losses, Loss{Code: loss.V2Lost, Message: "there are user v2 keys, and no readable .snap file leads up to the log's end without a hole, so some may be old or missing"})
	}
	if err := t.accountForWrongState(ctx); err != nil {
		return err
	}
	var undecodable []uint64
	var salvaged []string
	err := t.Log.Between(t.Base.Index, t.End)(ctx, wal.AllKinds&^wal.Kinds(wal.ConfChange), func(e *wal.Entry) error {
		if _, err := e.Request(); err != nil {
			undecodable = append(undecodable, e.Index)
		}
		if e.Trust == wal.Salvaged {
			salvaged = append(salvaged, strconv.FormatUint(e.Index, 10))
		}
		return nil
	})
	if n := len(undecodable); n > 0 {
		t.Losses = append(t.Losses, Loss{
			Code: "entry-undecodable", FirstIndex: undecodable[0], LastIndex: undecodable[n-1], Only: undecodable,
			Message: fmt.Sprintf("etcd would panic on %s of the log, the first at index %d; each becomes a no-op", text.Count(n, "entry"), undecodable[0]),
		})
	}
	if len(salvaged) > 0 {
		t.Warnings = append(t.Warnings, "entry "+text.List(salvaged, 5)+" is well formed, but follows damage that took the CRC to check it by")
	}
	for i := 0; i < len(t.Losses) && err == nil; i++ {
		err = t.listEntries(ctx, &t.Losses[i])
	}
	return err
}

// accountForWrongState says that a loss in the base spreads to the tail.
func (t *View) accountForWrongState(ctx context.Context) error {
	if !slices.ContainsFunc(t.Base.Doubts, func(l Loss) bool { return l.Code.Spreads() }) {
		return nil
	}
	changes, err := t.hasAny(ctx, t.Base.Index, t.End, request.StateChanges)
	if first := t.Base.Store.Revision + 1; changes {
		t.Losses = append(t.Losses, Loss{Code: "tail-uncertain", FirstRevision: first, Message: fmt.Sprintf(
			"%s of the log will meet that incomplete db, so a transaction or deletion may turn out otherwise than it did, and revisions from %d on may differ",
			text.Range("entry", t.Base.Index+1, t.End), first)})
	}
	return err
}

func (t *View) lostEntries() Loss {
	holeEnd := t.LastKnownIndex
	if i, _ := t.Log.find(t.End + 1); i < len(t.Log.pieces) {
		holeEnd = t.Log.pieces[i].First - 1
	}
	message := text.Range("entry", t.End+1, holeEnd) + " of the log cannot be read"
	for _, s := range t.Sources {
		if s.Log == nil {
			continue
		}
		if i := slices.IndexFunc(s.Log.Damage, func(d wal.Damage) bool { return !d.Repaired && d.After >= t.End }); i >= 0 {
			message += fmt.Sprintf(" (%s at offset %d)", text.Escape(s.Rel(s.SegmentPath(s.Log.Damage[i].Segment))), s.Log.Damage[i].Offset)
			break
		}
	}
	if message += ", and no db holds what was in it"; holeEnd < t.LastKnownIndex {
		message += ". What follows a hole cannot be applied safely, so " + text.Range("entry", holeEnd+1, t.LastKnownIndex) + " must be left out too"
	}
	return Loss{Code: "entries-lost", Message: message, FirstIndex: t.End + 1, LastIndex: t.LastKnownIndex}
}

// OpenEnd returns why a source may once have held more than can be seen, or "".
func (t *View) OpenEnd(s *evidence.Source) string {
	if s.Log == nil {
		if s.Kind == source.DataDir {
			return "it has no WAL (if etcd ran with --wal-dir, give that flag)"
		}
		return ""
	}
	last, _ := s.Log.Last()
	applied := uint64(0)
	for _, b := range t.Bases {
		if b.Source == s && b.File == s.DB && b.isBelieved() {
			applied = max(applied, b.Index)
		}
	}
	hidden, onlyTorn := int64(0), true
	for _, d := range s.Log.Trailing {
		hidden += d.MaxEntries
		onlyTorn = onlyTorn && d.Kind == wal.TornTail
	}
	switch {
	case !onlyTorn && last+uint64(hidden) > max(applied, t.End):
		return fmt.Sprintf("the end of its WAL is damaged (%s)", s.Log.Trailing[0].Position)
	case onlyTorn && max(applied, s.Log.State.Commit) > last:
		return fmt.Sprintf("its WAL ends at entry %d, but it had reached entry %d", last, max(applied, s.Log.State.Commit))
	case s.Log.Full && s.Kind == source.DataDir:
		return "its last WAL segment is full, so a later one is probably missing"
	}
	return ""
}

func (t *View) accountForEnd(ctx context.Context, s *evidence.Source) error {
	if besideWAL(s) {
		t.Warnings = append(t.Warnings, s.Label+" lies in a data dir whose WAL may hold newer writes; name the data dir to keep them")
	}
	why := t.OpenEnd(s)
	if why == "" {
		return nil
	}
	message := fmt.Sprintf("nothing proves that %s held no write after entry %d: %s", s.Label, max(t.End, t.LastKnownIndex), why)
	outrun, err := t.outrunsDamage(ctx, s)
	if outrun || t.quorumIsCovered(s) {
		t.Warnings = append(t.Warnings, message)
	} else {
		t.Losses = append(t.Losses, Loss{Code: "end-unknown", Message: message, FirstIndex: max(t.End, t.LastKnownIndex) + 1})
	}
	return err
}

// quorumIsCovered reports whether every quorum includes another member whose log
// is whole, so that one of those holds each write that was acknowledged.
func (t *View) quorumIsCovered(damaged *evidence.Source) bool {
	members, _ := t.Members.At(max(t.End, t.LastKnownIndex))
	voters, whole, furthest := members.Voters(), 0, uint64(0)
	for _, voter := range voters {
		isWhole := false
		for _, s := range t.Sources {
			if id := s.Identity().MemberID; id == voter.ID && id != damaged.Identity().MemberID && s.Kind == source.DataDir && t.OpenEnd(s) == "" {
				last, _ := s.Last()
				isWhole, furthest = true, max(furthest, last)
			}
		}
		if isWhole {
			whole++
		}
	}
	// Copies that all lack a committed entry are older than the damage.
	return len(voters)-whole < len(voters)/2+1 && whole > 0 && furthest >= t.Committed()
}

// outrunsDamage reports whether the other logs go on past a source's last entry
// by at least as many bytes as the damage at its end can hide.
func (t *View) outrunsDamage(ctx context.Context, s *evidence.Source) (bool, error) {
	if s.Log == nil || s.Log.Full || len(s.Log.Trailing) == 0 {
		return false, nil
	}
	hidden := int64(0)
	for _, d := range s.Log.Trailing {
		if hidden += d.Length; !isBounded(s.Log, d) {
			return false, nil
		}
	}
	last, _ := s.Log.Last()
	err := t.Log.Between(last, t.End)(ctx, wal.AllKinds, func(e *wal.Entry) error {
		const leastFraming = 20
		hidden -= int64(len(e.Data)) + leastFraming
		return nil
	})
	return hidden <= 0, err
}

// isBounded reports whether damage is changed bytes, with the segment's unused space after them.
func isBounded(log *wal.Log, d wal.Damage) bool {
	last := log.Segments[len(log.Segments)-1]
	return !slices.Contains([]wal.DamageKind{wal.TornTail, wal.Cut, wal.MissingSegment, wal.Foreign}, d.Kind) &&
		(d.Segment != last.Name || d.Offset+d.Length < last.Size)
}

// listEntries fills in what the log still says about a lost range: the entries
// of the given kinds, or all that change something.
func (t *View) listEntries(ctx context.Context, loss *Loss, only ...wal.Kind) error {
	if loss.FirstIndex == 0 {
		return nil
	}
	kinds := cmp.Or(wal.Kinds(only...), request.StateChanges|wal.Kinds(wal.V2, wal.Unknown))
	loss.LeftOut = nil
	keys := map[string]bool{}
	for _, key := range loss.Keys {
		keys[key] = true
	}
	err := t.Log.Between(loss.FirstIndex-1, loss.LastIndex)(ctx, kinds, func(e *wal.Entry) error {
		if _, meant := slices.BinarySearch(loss.Only, e.Index); meant || loss.Only == nil {
			loss.LeftOut = append(loss.LeftOut, lostEntry{Index: e.Index, Term: e.Term, Request: request.Describe(e, false)})
			for _, key := range request.Keys(e) {
				keys[key] = true
			}
		}
		return nil
	})
	loss.Keys = slices.Sorted(maps.Keys(keys))
	return err
}

// Loss is a loss.
type Loss = loss.Loss

type lostEntry = loss.Entry
