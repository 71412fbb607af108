package match

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// LastLandmark returns the last record of a store that is known to come from some entries.
func LastLandmark(ctx context.Context, s *store.Store, entries raftlog.Entries) (last Point, found bool, err error) {
	writes, err := ReadWrites(ctx, entries, s.Buckets)
	if err != nil || len(writes.Puts) == 0 {
		return last, false, err
	}
	var records []Record
	err = s.Scan(ctx, func(r *db.Record) error {
		if IsPut(r) && writes.Fits(KeyHash(r.Key), len(r.Stored.Value)) {
			records = append(records, RecordOf(r))
		}
		return nil
	})
	landmarks := writes.Locate(records)
	if err != nil || len(landmarks) == 0 {
		return last, false, err
	}
	return landmarks[len(landmarks)-1].Point, true, nil
}
