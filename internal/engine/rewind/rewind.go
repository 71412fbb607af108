// Package rewind moves the metadata buckets along the log, and takes a store back
// to an earlier point.
//
// Keys have a history, so going back only drops records. Leases and alarms follow
// from the log. Users and roles cannot be undone.
package rewind

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// UnknownTTL is given to a lease whose grant is older than the log: long enough
// for its owner to come back and renew it.
const UnknownTTL = 3600

// Buckets takes the buckets as they were after the entry at from, and returns them
// with the leases and alarms of the entry at to. Older are the leases that may have
// existed then: the log shows only a later revocation, which may have failed.
func Buckets(stored db.Buckets, j *journal.Journal, from, to uint64) (moved db.Buckets, older []int64, err error) {
	moved = stored.Clone()
	alarms := store.Alarms(stored)
	moves := j.Leases(alarms, from, to)
	for _, lease := range moves.Present {
		if !store.HasLease(moved, lease.ID) {
			store.PutLease(moved, lease)
		}
	}
	for _, id := range moves.Absent {
		delete(moved[db.LeaseBucket], store.LeaseKey(id))
	}
	for _, id := range moves.Older {
		if !store.HasLease(moved, id) {
			older = append(older, id)
		}
	}
	return moved, older, store.SetAlarms(moved, j.Alarms(alarms, from, to))
}

// OlderLeases were granted before the log, if ever, and revoked after the point.
type OlderLeases struct {
	// Named by a record, these are back with UnknownTTL. The Unproved are left out.
	Named, Unproved []int64
}

// Store takes a store whose buckets are as of the entry at from back to a point.
func Store(ctx context.Context, whole *store.Store, j *journal.Journal, from uint64, to match.Point) (back *store.Store, leases OlderLeases, err error) {
	back = whole.UpTo(to.Revision)
	var older []int64
	back.Buckets, older, err = Buckets(whole.Buckets, j, from, to.Index)
	if err != nil || len(older) == 0 {
		return back, leases, err
	}
	named, err := namedLeases(ctx, whole, to.Revision)
	for _, id := range older {
		if named[id] {
			store.PutLease(back.Buckets, db.Lease{ID: id, TTL: UnknownTTL})
			leases.Named = append(leases.Named, id)
		} else {
			leases.Unproved = append(leases.Unproved, id)
		}
	}
	return back, leases, err
}

// namedLeases returns the leases that a key has at a revision, or that a later record names.
func namedLeases(ctx context.Context, s *store.Store, revision int64) (map[int64]bool, error) {
	leased, named := map[string]int64{}, map[int64]bool{}
	err := s.Scan(ctx, func(r *db.Record) error {
		switch {
		case r.Main > revision:
			named[r.Lease] = true
		case r.Lease != 0:
			leased[string(r.Key)] = r.Lease
		default:
			delete(leased, string(r.Key))
		}
		return nil
	})
	for _, id := range leased {
		named[id] = true
	}
	delete(named, 0)
	return named, err
}

// AddNamedLeases gives a lease to each live key whose own is missing, and returns
// how many it made. Without one, the key would never expire.
func AddNamedLeases(ctx context.Context, s *store.Store) (made int, err error) {
	named, err := namedLeases(ctx, s, s.Revision)
	for id := range named {
		if !store.HasLease(s.Buckets, id) {
			store.PutLease(s.Buckets, db.Lease{ID: id, TTL: UnknownTTL})
			made++
		}
	}
	return made, err
}

// Auth takes the auth switch and revision back to those of an entry that succeeded,
// for a replay from there. With later ones, etcd would refuse what follows as stale
// or as anonymous. Users and roles stay as they are.
func Auth(ctx context.Context, buckets db.Buckets, log *raftlog.Log, succeeded uint64) error {
	return log.Between(succeeded-1, succeeded)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		header := request.HeaderOf(e)
		if header.AuthRevision != 0 {
			store.SetAuthRevision(buckets, header.AuthRevision)
		}
		if len(header.User) == 0 {
			buckets[db.AuthBucket][db.AuthEnabledKey] = []byte{0}
		}
		return nil
	})
}
