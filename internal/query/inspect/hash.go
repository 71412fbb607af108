package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/kvhash"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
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
// the state after the tail, as the running member would. Usually the one goes on
// from the other, and the db is read once.
func (s *Summary) addHashes(ctx context.Context, t *session.View, file *db.Tree, revision int64) (*replay.Result, error) {
	h, base := hasher{kvhash.New(revision), revision}, t.Base.Store
	h.Start(base.Compacted)
	state, err := t.StateSeeing(ctx, h.Visit)
	if err != nil {
		return nil, err
	}
	if t.Base.Tree == file && file != nil {
		s.Hash = h.of(base)
	} else if s.DBRevision > 0 {
		// A file whose tree is damaged has no hash.
		if s.Hash, err = hashAnew(ctx, store.FromTree(file, s.DBRevision, 0), revision); err != nil && !errors.Is(err, store.ErrChanged) {
			return nil, err
		}
	}
	if state.Compacted == base.Compacted {
		err = h.read(ctx, store.Empty().With(state.Added))
		s.HashWithTail = h.of(state.Store)
	} else {
		s.HashWithTail, err = hashAnew(ctx, state.Store, revision)
	}
	if err == nil && s.Hash == nil && s.HashWithTail == nil {
		err = fmt.Errorf("revision %d is %w; it holds %s", revision, session.ErrOutOfReach, text.Range("revision", max(state.Compacted, 1), state.Revision))
	}
	if s.Hash != nil && s.HashWithTail != nil && *s.Hash == *s.HashWithTail {
		s.HashWithTail = nil
	}
	return state, err
}

type hasher struct {
	*kvhash.Hasher
	revision int64
}

func (h hasher) read(ctx context.Context, content *store.Store) error {
	return content.Scan(ctx, func(r *db.Record) error {
		h.Visit(r)
		return nil
	})
}

// of returns the hash of the content that has been read, or nil if that does not hold the revision.
func (h hasher) of(content *store.Store) *Hash {
	if h.revision != 0 && (h.revision < content.Compacted || h.revision > content.Revision) {
		return nil
	}
	return &Hash{h.Sum(), cmp.Or(h.revision, content.Revision), content.Compacted}
}

func hashAnew(ctx context.Context, content *store.Store, revision int64) (*Hash, error) {
	h := hasher{kvhash.New(revision), revision}
	h.Start(content.Compacted)
	if err := h.read(ctx, content); err != nil {
		return nil, err
	}
	return h.of(content), nil
}
