package session

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// maxAuditReplay is the most log that is replayed only to check a db.
const maxAuditReplay = 64 << 20

// auditByReplay rebuilds a young cluster's db from its whole log and compares
// the two. That covers what pairing cannot: versions, deletions, leases, users
// and the index itself.
func (t *View) auditByReplay(ctx context.Context, b *Base, a *Report) error {
	end := t.Log.Reach(0)
	if !t.born || t.wasForced || t.Log.Bytes(0, end) > maxAuditReplay || b.Index > end && end < t.Log.Last() {
		return nil
	}
	atIndex, err := t.replay(ctx, store.Empty(), 0, min(b.Index, end), replay.Options{Preview: true})
	if err != nil || len(atIndex.Caveats) > 0 {
		return err
	}
	made, last := atIndex.Added, b.Store.Revision
	if last > atIndex.Revision {
		later, err := t.replay(ctx, atIndex.Store, min(b.Index, end), end, replay.Options{Preview: true})
		if err != nil {
			return err
		}
		made = slices.Concat(made, later.Added)
	}
	differing, total, err := differences(ctx, b.Store, made, 0)
	if err != nil {
		return err
	}
	// The revision can also come from a compaction mark, which no record backs.
	wrongMark := last > max(1, a.Check.Last.Main) && b.Store.Compacted > atIndex.Compacted && t.Version >= cluster.V35
	switch {
	case b.Index > end && last >= atIndex.Revision: // the db is simply ahead of the log
	case wrongMark:
		a.WrongBucket = db.MetaBucket
	case len(differing) == 0 && last != atIndex.Revision:
		a.WrongIndex, a.Skipped, a.Unexplained, a.Rotted = true, nil, nil, nil
	case len(differing) == 0:
		a.Rotted, a.Broken, a.Skipped, a.Unexplained, a.WrongIndex = nil, nil, nil, nil, false
		if bucket := t.differingBucket(b.Store, atIndex.Store); bucket != "" && bucket != a.WrongBucket {
			a.WrongBucket, a.mends = bucket, nil
		}
	case last == atIndex.Revision && len(differing) <= max(2, total/4):
		a.Rotted, a.Broken, a.Skipped, a.Unexplained, a.WrongIndex, a.Foreign = differing, nil, nil, nil, false, ""
	}
	return nil
}

// differences compares the store's records above a revision with replayed ones.
func differences(ctx context.Context, s *store.Store, made []store.Ref, above int64) (differing []Rot, total int, err error) {
	err = s.Scan(ctx, func(r *db.Record) error {
		if r.Main <= above {
			return nil
		}
		total++
		if ref, found := store.FindRef(made, r.Revision); !found || ref.Deleted != r.Deleted || ref.Sum != store.Sum(r.Stored.Value) {
			differing = append(differing, Rot{Revision: r.Revision, Offset: r.Stored.Offset})
		}
		return nil
	})
	return differing, total, err
}

// differingBucket allows for 3.4, which salts passwords when it applies them
// and whose leases, alarms and compaction can be ahead of its index.
func (t *View) differingBucket(stored, made *store.Store) string {
	have, want := stored.Buckets.State(), made.Buckets.State()
	strict := t.Version >= cluster.V35
	sameUser := func(x, y []byte) bool {
		var a, b authpb.User
		return proto.Unmarshal(x, &a) == nil && proto.Unmarshal(y, &b) == nil &&
			slices.Equal(a.Roles, b.Roles) && (!strict || string(a.Password) == string(b.Password))
	}
	changedTTL := slices.ContainsFunc(have.Leases, func(l db.Lease) bool {
		_, granted := made.Buckets[db.LeaseBucket][store.LeaseKey(l.ID)]
		return granted && !slices.Contains(want.Leases, l)
	})
	switch {
	case strict && !slices.Equal(have.Leases, want.Leases), changedTTL:
		return db.LeaseBucket
	case strict && !slices.Equal(have.Alarms, want.Alarms):
		return db.AlarmBucket
	case strict && stored.Compacted != made.Compacted:
		return db.MetaBucket
	case strict && bytes.Compare(stored.Buckets[db.AuthBucket][db.AuthRevisionKey], made.Buckets[db.AuthBucket][db.AuthRevisionKey]) > 0 && have.AuthEnabled,
		have.AuthEnabled != want.AuthEnabled && (strict || want.AuthEnabled):
		return db.AuthBucket
	case !maps.EqualFunc(stored.Buckets[db.UsersBucket], made.Buckets[db.UsersBucket], sameUser):
		return db.UsersBucket
	case !maps.EqualFunc(stored.Buckets[db.RolesBucket], made.Buckets[db.RolesBucket], slices.Equal):
		return db.RolesBucket
	}
	return ""
}
