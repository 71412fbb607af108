package session

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A few numbers in the small buckets decide how the whole tail is applied: the
// index, the compaction, and the auth switch and revision. These checks hold
// them against a log that does not reach back to the cluster's birth.

// maxAuditScan is the largest db that is read again only to check its index.
const maxAuditScan = 128 << 20

// mend records that an entry of a small bucket is wrong, and its right value.
func (a *Report) mend(bucket, key string, value []byte) {
	if a.WrongBucket = bucket; a.mends == nil {
		a.mends = db.NewBuckets()
	}
	a.mends[bucket][key] = value
}

// auditCompaction settles the two compaction marks where they differ. A newer
// compaction than one that the log holds would be in the log too.
func (t *View) auditCompaction(ctx context.Context, b *Base, a *Report) error {
	meta := b.Tree.Buckets[db.MetaBucket]
	scheduled, finished := meta[db.ScheduledKey], meta[db.FinishedKey]
	if slices.Equal(scheduled, finished) || finished == nil || scheduled == nil {
		return nil
	}
	marks := [][]byte{scheduled, finished}
	slices.SortFunc(marks, slices.Compare)
	var asked [2]bool
	err := t.Log.Between(t.Log.Since(b.Index), b.Reach)(ctx, wal.Kinds(wal.Compaction), func(e *wal.Entry) error {
		r, _ := e.Request() // one that does not decode compacted nothing
		if i := slices.IndexFunc(marks, func(mark []byte) bool {
			return int64(binary.BigEndian.Uint64(mark)) == r.V3.GetCompaction().GetRevision()
		}); i >= 0 {
			asked[i] = true
		}
		return nil
	})
	switch finishedIsAhead := slices.Equal(marks[1], finished); {
	case asked[1]:
	case asked[0] && t.Log.TermAt(b.Index) != 0, b.Store.Compacted > a.Check.Last.Main: // or it is past the last record
		a.mend(db.MetaBucket, db.ScheduledKey, marks[0])
		a.mend(db.MetaBucket, db.FinishedKey, marks[0])
	case finishedIsAhead:
		a.WrongBucket = db.MetaBucket
	}
	return err
}

// auditAuthSwitch notices auth that is stored as off although someone logged in
// since it was last switched: etcd logs a login only while auth is on.
func (t *View) auditAuthSwitch(ctx context.Context, b *Base, a *Report) error {
	if _, stored := b.Tree.Buckets[db.AuthBucket][db.AuthEnabledKey]; !stored || b.Tree.State.AuthEnabled {
		return nil
	}
	isOn, switchedOff := false, false
	err := t.Log.Between(t.Log.Since(b.Index), b.Reach)(ctx, wal.Kinds(wal.Auth, wal.AuthRead), func(e *wal.Entry) error {
		switch r, _ := e.Request(); {
		case r.V3.GetAuthEnable() != nil:
			if switchedOff = false; e.Index > b.Index && !isOn {
				return replay.Stop
			}
		case r.V3.GetAuthDisable() != nil:
			if e.Index > b.Index {
				return replay.Stop
			}
			isOn, switchedOff = false, true
		case r.V3.GetAuthenticate() != nil:
			isOn = !switchedOff
		}
		return nil
	})
	if isOn {
		a.mend(db.AuthBucket, db.AuthEnabledKey, []byte{1})
	}
	if errors.Is(err, replay.Stop) {
		return nil
	}
	return err
}

// auditAuthRevision notices an auth revision that has grown, by which etcd would
// refuse the tail's writes as stale. A put that succeeded shows how high it was,
// and each change to auth since then adds at most one.
func (t *View) auditAuthRevision(ctx context.Context, b *Base, a *Report, from anchor) error {
	stored := b.Tree.Buckets[db.AuthBucket][db.AuthRevisionKey]
	if !b.Tree.State.AuthEnabled || stored == nil {
		return nil
	}
	upTo := b.Index
	if t.Version < cluster.V35 { // its small buckets can be ahead of its index
		upTo = b.Reach
	}
	var atPut, changes uint64
	err := t.Log.Between(from.index-1, upTo)(ctx, wal.Kinds(wal.Put, wal.Txn, wal.Auth), func(e *wal.Entry) error {
		if e.Index != from.index && e.Kind() != wal.Auth {
			return nil
		}
		if r, _ := e.Request(); e.Index == from.index {
			atPut = r.V3.GetHeader().GetAuthRevision()
		} else if changes++; r.V3.GetAuthEnable() != nil {
			atPut = 0
		}
		return nil
	})
	switch {
	case atPut == 0 || binary.BigEndian.Uint64(stored) <= atPut+changes:
	case changes == 0:
		a.mend(db.AuthBucket, db.AuthRevisionKey, binary.BigEndian.AppendUint64(nil, atPut))
	default:
		a.WrongBucket = db.AuthBucket
	}
	return err
}

// auditIndexPastLog tells a wrong index from one whose entries were lost: the db
// should then hold all that the log still has.
func (a *Report) auditIndexPastLog(al *alignment, b *Base, last uint64) {
	const implausible = 1 << 32 // entries lost
	if b.Index <= last || last == 0 || !al.endsInLog(b.Store.Revision) {
		return
	}
	top := al.all[al.stamps[len(al.stamps)-1].put].index
	if a.WrongIndex = b.Index-last > implausible; !a.WrongIndex && al.all[len(al.all)-1].index > top {
		a.unprovenFrom = top + 1
	}
}

// auditIndex replays from the last record whose entry is known, and notices an
// index by which deletions, transactions or leases would be skipped or repeated.
func (t *View) auditIndex(ctx context.Context, b *Base, a *Report, from anchor) error {
	upTo := min(b.Index, t.Log.Last())
	if from.index == upTo && from.revision == b.Store.Revision || from.revision <= b.Store.Compacted || b.Tree.Extent() > maxAuditScan {
		return nil
	}
	// --force-new-cluster can drop an entry that the db has applied.
	if slices.ContainsFunc(t.Log.Suppliers(from.index, upTo), func(s *evidence.Source) bool {
		return slices.ContainsFunc(s.Log.Overwrites, func(o wal.Overwrite) bool { return o.First > from.index && o.First <= upTo })
	}) {
		return nil
	}
	// What users and alarms were before a change cannot be told from what they are now.
	if changed, err := t.hasAny(ctx, from.index-1, upTo, wal.Kinds(wal.Auth, wal.Alarm)); changed || err != nil {
		return err
	}
	if guessed, err := t.guessedLeases(ctx, from.index-1, upTo); len(guessed) > 0 || err != nil {
		return err
	}
	made, err := t.rewindAndReplay(ctx, b.Store, from, upTo, nil)
	if err != nil || len(made.Caveats) > 0 {
		return err
	}
	if b.Index > upTo { // a db may well be ahead of a log that was cut
		differing, _, err := differences(ctx, b.Store, made.Added, from.revision-1)
		a.WrongIndex = len(differing) == 0 && made.Revision > b.Store.Revision
		return err
	}
	have, want := b.Store.Buckets[db.LeaseBucket], made.Buckets[db.LeaseBucket]
	sameLeases := maps.EqualFunc(have, want, func(_, _ []byte) bool { return true })
	a.WrongIndex = made.Revision != b.Store.Revision || !sameLeases && t.Version >= cluster.V35
	return nil
}
