package session

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// rewindAuthRevision takes the auth revision back to that of a request that
// succeeded. With a later one, it and all that follow would be refused as stale.
func (t *View) rewindAuthRevision(ctx context.Context, buckets db.Buckets, succeeded uint64) error {
	return t.Log.Between(succeeded-1, succeeded)(ctx, wal.AllKinds, func(e *wal.Entry) error {
		r, _ := e.Request() // one that does not decode has no header
		if revision := r.V3.GetHeader().GetAuthRevision(); revision != 0 {
			buckets[db.AuthBucket][db.AuthRevisionKey] = binary.BigEndian.AppendUint64(nil, revision)
		}
		return nil
	})
}

// unknownTTL is given to a lease whose grant is older than the log: long enough
// for its owner to come back and renew it.
const unknownTTL = 3600

// rewindBuckets takes the leases and alarms of back, which is whole cut at a
// revision, from the entry at upTo to an earlier one. What was first granted or
// raised was not there before, and what was first cleared was. A revocation may
// have failed, so a lease that is older than the log must be named by a record.
func (t *View) rewindBuckets(ctx context.Context, back, whole *store.Store, after, upTo uint64) error {
	buckets, unproven := back.Buckets, map[int64]bool{}
	alarms := buckets.State().Alarms
	for _, c := range slices.Backward(t.alarmChanges) {
		if c.index > after && c.index <= upTo {
			if alarms = slices.DeleteFunc(alarms, func(a db.Alarm) bool { return a == c.Alarm }); !c.raised {
				alarms = append(alarms, c.Alarm)
			}
		}
	}
	// The log before them is the better witness: an alarm can be raised twice.
	for _, c := range t.alarmChanges {
		if c.index <= after && c.index > t.Log.Since(after) {
			if alarms = slices.DeleteFunc(alarms, func(a db.Alarm) bool { return a == c.Alarm }); c.raised {
				alarms = append(alarms, c.Alarm)
			}
		}
	}
	since := t.Log.Since(after)
	granted, revoked, seen := map[int64]int64{}, map[int64]bool{}, map[int64]bool{}
	err := t.Log.Between(since, upTo)(ctx, wal.Kinds(wal.LeaseGrant, wal.LeaseRevoke), func(e *wal.Entry) error {
		request.Ops(e, func(op *request.Op) {
			ttl, wasLive := granted[op.Lease]
			switch {
			case e.Index <= after && op.Verb == request.Revoke:
				delete(granted, op.Lease)
				revoked[op.Lease] = true
			case e.Index <= after && !wasLive:
				granted[op.Lease] = op.TTL
			case e.Index <= after || seen[op.Lease]:
			case wasLive:
				store.PutLease(buckets, db.Lease{ID: op.Lease, TTL: ttl})
			case op.Verb == request.Grant || revoked[op.Lease]:
				delete(buckets[db.LeaseBucket], store.LeaseKey(op.Lease))
			default:
				unproven[op.Lease] = true
			}
			seen[op.Lease] = seen[op.Lease] || e.Index > after
		})
		return nil
	})
	if err == nil && len(unproven) > 0 {
		err = restoreNamed(ctx, back, whole, unproven)
	}
	if err != nil {
		return err
	}
	return store.SetAlarms(buckets, alarms)
}

// restoreNamed gives back those of the leases that one of its keys has, or that a
// later record of whole names.
func restoreNamed(ctx context.Context, back, whole *store.Store, leases map[int64]bool) error {
	leased, named := map[string]int64{}, map[int64]bool{}
	err := whole.Scan(ctx, func(r *db.Record) error {
		switch {
		case r.Main > back.Revision:
			named[r.Lease] = true
		case leases[r.Lease]:
			leased[string(r.Key)] = r.Lease
		default:
			delete(leased, string(r.Key))
		}
		return nil
	})
	for _, id := range leased {
		named[id] = true
	}
	for id := range leases {
		if named[id] {
			store.PutLease(back.Buckets, db.Lease{ID: id, TTL: unknownTTL})
		}
	}
	return err
}

// guessedLeases returns the leases that a put in (after, upTo] names, and for which
// rewindBuckets has to guess: the grant or revocation that follows may have failed.
func (t *View) guessedLeases(ctx context.Context, after, upTo uint64) (guessed []int64, err error) {
	known, named := map[int64]bool{}, map[int64]bool{}
	err = t.Log.Between(t.Log.Since(after), upTo)(ctx, wal.Kinds(wal.Put, wal.Txn, wal.LeaseGrant, wal.LeaseRevoke), func(e *wal.Entry) error {
		request.Ops(e, func(op *request.Op) {
			if op.Verb == request.Grant || op.Verb == request.Revoke {
				if named[op.Lease] && !known[op.Lease] {
					guessed = append(guessed, op.Lease)
				}
				known[op.Lease] = true
			} else if op.Verb == request.Put && op.Lease != 0 && e.Index > after {
				named[op.Lease] = true
			}
		})
		return nil
	})
	return guessed, err
}

// advanceLeases applies the grants and revocations in (after, upTo].
func (t *View) advanceLeases(ctx context.Context, buckets db.Buckets, after, upTo uint64) error {
	return t.Log.Between(after, upTo)(ctx, wal.Kinds(wal.LeaseGrant, wal.LeaseRevoke), func(e *wal.Entry) error {
		request.Ops(e, func(op *request.Op) {
			if _, exists := buckets[db.LeaseBucket][store.LeaseKey(op.Lease)]; op.Verb == request.Revoke {
				delete(buckets[db.LeaseBucket], store.LeaseKey(op.Lease))
			} else if !exists {
				store.PutLease(buckets, db.Lease{ID: op.Lease, TTL: op.TTL})
			}
		})
		return nil
	})
}

// restoreLeases gives a lease to each live key whose own is missing, and returns
// how many it made. Without one, the key would never expire.
func restoreLeases(ctx context.Context, s *store.Store) (made int, err error) {
	leased := map[string]int64{}
	err = s.Scan(ctx, func(r *db.Record) error {
		if r.Lease != 0 {
			leased[string(r.Key)] = r.Lease
		} else {
			delete(leased, string(r.Key))
		}
		return nil
	})
	for _, id := range leased {
		if _, exists := s.Buckets[db.LeaseBucket][store.LeaseKey(id)]; !exists {
			store.PutLease(s.Buckets, db.Lease{ID: id, TTL: unknownTTL})
			made++
		}
	}
	return made, err
}
