package store

import (
	"context"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Sweep drops what compaction removes: of the records up to Compacted, all but
// each key's last, and that too if it is an earlier deletion.
func (s *Store) Sweep(ctx context.Context) (*Store, error) {
	if s.Swept >= s.Compacted {
		return s, nil
	}
	last := map[string]*db.Revision{}
	err := s.UpTo(s.Compacted).Scan(ctx, func(r *db.Record) error {
		kept := last[string(r.Key)]
		switch {
		case r.Deleted && r.Main < s.Compacted:
			delete(last, string(r.Key))
		case kept != nil:
			*kept = r.Revision
		default:
			last[string(r.Key)] = new(r.Revision)
		}
		return nil
	})
	swept := s.Filter(func(r *db.Record) bool {
		// etcd keeps every deletion of the compacted revision itself, for watchers.
		if r.Main > s.Compacted || r.Main == s.Compacted && r.Deleted {
			return true
		}
		kept := last[string(r.Key)]
		return kept != nil && *kept == r.Revision
	})
	swept.Swept = s.Compacted
	return swept, err
}
