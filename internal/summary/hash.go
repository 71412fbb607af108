package summary

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/kvhash"
	"github.com/etcdrescue/etcdrescue/internal/store"
	"github.com/etcdrescue/etcdrescue/internal/text"
	"github.com/etcdrescue/etcdrescue/internal/timeline"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Hash is etcd's hash of the keys and their history. Two are comparable only if
// both revisions are the same.
type Hash struct {
	Hash      uint32 `json:"hash"`
	Revision  int64  `json:"hash_revision"`
	Compacted int64  `json:"compact_revision"`
}

// addHashes hashes the db file without mending it, as "etcdutl hashkv" does, and
// the state after the tail, as the running member would.
func (s *Summary) addHashes(ctx context.Context, tree *db.Tree, state *store.Store, revision int64) (err error) {
	holds := func(content *store.Store) bool {
		return revision == 0 || content.Compacted <= revision && revision <= content.Revision
	}
	if tree != nil && s.DBRevision > 0 {
		if file := store.FromTree(tree, s.DBRevision, 0); holds(file) {
			s.Hash, err = hashOf(ctx, file, revision)
		}
	}
	switch {
	case err != nil && !errors.Is(err, store.ErrChanged): // a damaged file has no hash
		return err
	case !holds(state) && s.Hash == nil:
		return fmt.Errorf("revision %d is %w; it holds %s", revision, timeline.ErrOutOfReach, text.Range("revision", max(state.Compacted, 1), state.Revision))
	case holds(state) && (s.Hash == nil || s.Hash.Compacted != state.Compacted || revision == 0 && s.Hash.Revision != state.Revision):
		s.HashWithTail, err = hashOf(ctx, state, revision)
	}
	return err
}

func hashOf(ctx context.Context, content *store.Store, revision int64) (*Hash, error) {
	hasher := kvhash.New(revision)
	hasher.Start(content.Compacted)
	err := content.Scan(ctx, func(r *db.Record) error {
		hasher.Visit(r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if revision == 0 {
		revision = content.Revision
	}
	return &Hash{hasher.Sum(), revision, content.Compacted}, nil
}
