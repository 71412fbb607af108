package verify

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// A few values in the metadata buckets decide how the whole tail is applied. These
// checks compare them with a log that does not reach back to the cluster's birth.

// judgeBuckets returns a bucket that contradicts the log, and its right values if the
// log tells them.
func (c *comparison) judgeBuckets(ctx context.Context, found *findings) (wrong string, repairs db.Buckets, err error) {
	changes, isWhole := c.journal, len(c.check.Gaps) == 0
	mark, isKnown := CompactionMark(c.buckets, changes, c.check.Last.Main, c.Log.TermAt(c.index) != 0)
	switch {
	case !isWhole:
	case !isKnown:
		return db.MetaBucket, nil, nil
	case mark != c.state.Compacted:
		repairs = db.NewBuckets()
		store.SetCompacted(repairs, mark)
		return db.MetaBucket, repairs, nil
	}
	if wrong, repairs, err := c.judgeAuth(ctx); wrong != "" || err != nil {
		return wrong, repairs, err
	}
	stored := StoredAt(c.buckets, c.index, c.Version)
	hasLeaselessKeys := isWhole && len(found.leaseless) > 0
	switch {
	case c.isShort() && c.upTo > 0 && hasLeaselessKeys:
		return db.LeaseBucket, nil, nil
	case c.isShort() || c.since == c.upTo:
		return "", nil, nil
	case !changes.AgreesOnAlarms(stored):
		return db.AlarmBucket, nil, nil
	case !changes.AgreesOnLeases(stored), hasLeaselessKeys:
		return db.LeaseBucket, nil, nil
	}
	return "", nil, nil
}

// StoredAt describes the buckets of a commit for a comparison with the log.
func StoredAt(buckets db.Buckets, index uint64, version cluster.Version) journal.Stored {
	return journal.Stored{
		Index: index, MayBeAhead: !release.SavesIndexAtEachCommit(version),
		AuthEnabled: store.IsAuthEnabled(buckets), Alarms: store.Alarms(buckets),
		HasLease: func(id int64) bool { return store.HasLease(buckets, id) },
	}
}

// CompactionMark returns the revision that a db is compacted to. The db stores it twice,
// when the compaction is scheduled and when it is finished. Where the two differ, either
// one is still running or one has changed on disk. A compaction that is newer than one
// in the log would be in the log too, if that reaches the db's index.
func CompactionMark(buckets db.Buckets, changes *journal.Journal, lastRecord int64, logReachesIndex bool) (mark int64, isKnown bool) {
	scheduled, finished := markOf(buckets, db.ScheduledKey), markOf(buckets, db.FinishedKey)
	low, high := min(scheduled, finished), max(scheduled, finished)
	isAsked := func(revision int64) bool {
		return slices.ContainsFunc(changes.Compactions, func(c journal.Compaction) bool { return c.Revision == revision })
	}
	switch {
	case low == high, low == 0, isAsked(high):
		return high, true
	case isAsked(low) && logReachesIndex:
		return low, true
	case high > lastRecord && (logReachesIndex || finished > scheduled):
		return low, true
	}
	return high, scheduled > finished
}

// FinishedCompaction returns the last compaction that a db marks as finished, or zero.
func FinishedCompaction(buckets db.Buckets) int64 { return markOf(buckets, db.FinishedKey) }

func markOf(buckets db.Buckets, key string) int64 {
	value := buckets[db.MetaBucket][key]
	if len(value) < 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(value))
}

func (c *comparison) judgeAuth(ctx context.Context) (wrong string, repairs db.Buckets, err error) {
	repairs = db.NewBuckets()
	if !c.state.AuthEnabled {
		isOn, err := c.logShowsAuthOn(ctx)
		if !isOn || err != nil {
			return "", nil, err
		}
		repairs[db.AuthBucket][db.AuthEnabledKey] = []byte{1}
		return db.AuthBucket, repairs, nil
	}
	from, found := c.lastPut()
	if !found {
		return "", nil, nil
	}
	// A revision that has grown would make etcd refuse the tail's writes as stale.
	atPut, changes, err := c.authRevisionSince(ctx, from.Index)
	switch {
	case err != nil || atPut == 0 || store.AuthRevision(c.buckets) <= atPut+changes:
		return "", nil, err
	case changes > 0:
		return db.AuthBucket, nil, nil
	}
	store.SetAuthRevision(repairs, atPut)
	return db.AuthBucket, repairs, nil
}

// logShowsAuthOn looks for a login since auth was last switched off: etcd logs one
// only while auth is on.
func (c *comparison) logShowsAuthOn(ctx context.Context) (isOn bool, err error) {
	if _, isStored := c.buckets[db.AuthBucket][db.AuthEnabledKey]; !isStored {
		return false, nil
	}
	switchedOff := false
	err = c.Log.Between(c.since, c.reach)(ctx, wal.Kinds(wal.Auth, wal.AuthRead), func(e *wal.Entry) error {
		r, _ := e.Request() // one that does not decode shows nothing
		enables, disables := r.V3.GetAuthEnable() != nil, r.V3.GetAuthDisable() != nil
		switch {
		case e.Index > c.index && (disables || enables && !isOn): // later logins say nothing of the db
			return replay.Stop
		case enables:
			switchedOff = false
		case disables:
			isOn, switchedOff = false, true
		case r.V3.GetAuthenticate() != nil:
			isOn = !switchedOff
		}
		return nil
	})
	if errors.Is(err, replay.Stop) {
		return isOn, nil
	}
	return isOn, err
}

// authRevisionSince returns the auth revision of a put that succeeded, and how many
// changes the db may hold since. Each adds at most one. It returns zero if auth was
// switched on since.
func (c *comparison) authRevisionSince(ctx context.Context, put uint64) (atPut, changes uint64, err error) {
	upTo := c.index
	if !release.SavesIndexAtEachCommit(c.Version) {
		upTo = c.reach
	}
	err = c.Log.Between(put-1, put)(ctx, request.KeyWrites, func(e *wal.Entry) error {
		atPut = request.HeaderOf(e).AuthRevision
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	err = c.Log.Between(put, upTo)(ctx, wal.Kinds(wal.Auth), func(e *wal.Entry) error {
		changes++
		if r, _ := e.Request(); r.V3.GetAuthEnable() != nil {
			atPut = 0
		}
		return nil
	})
	return atPut, changes, err
}
