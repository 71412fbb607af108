package store

import (
	"context"
	"hash/maphash"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Sweep drops what compaction removes: of the records up to Compacted, all but
// each key's last, and that too if it is an earlier deletion.
func (s *Store) Sweep(ctx context.Context) (*Store, error) {
	if s.Swept >= s.Compacted {
		return s, nil
	}
	last, err := s.UpTo(s.Compacted).lastOfRepeatedKeys(ctx)
	swept := s.Filter(func(r *db.Record) bool {
		switch {
		case r.Main > s.Compacted:
			return true
		case r.Deleted: // etcd keeps every deletion of the compacted revision itself, for watchers
			return r.Main == s.Compacted
		}
		revision, isRepeated := last[string(r.Key)]
		return !isRepeated || *revision == r.Revision
	})
	swept.Swept = s.Compacted
	return swept, err
}

// lastOfRepeatedKeys returns the last revision of each key that has several records, and
// of a few others. An earlier compaction has left most keys one, and those take no room.
func (s *Store) lastOfRepeatedKeys(ctx context.Context) (map[string]*db.Revision, error) {
	const (
		smallRecord = 128      // in bytes; a filter that is too small only lets more keys through
		mostKeys    = 16 << 20 // for which the filter takes 32 MiB
	)
	seen := NewBloom(int(min(s.Bytes/smallRecord, mostKeys)))
	seed := maphash.MakeSeed()
	last := map[string]*db.Revision{}
	return last, s.Scan(ctx, func(r *db.Record) error {
		hash := maphash.Bytes(seed, r.Key)
		if !seen.MayHave(hash) {
			seen.Add(hash)
		} else if revision := last[string(r.Key)]; revision != nil {
			*revision = r.Revision
		} else {
			last[string(r.Key)] = new(r.Revision)
		}
		return nil
	})
}
