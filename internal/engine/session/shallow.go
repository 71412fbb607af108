package session

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// StateSeeing is State for a Shallow timeline whose caller wants the base's
// records too: one read of the db serves both.
func (t *View) StateSeeing(ctx context.Context, see func(*db.Record)) (*replay.Result, error) {
	needs, err := replay.Survey(ctx, t.Log.Between(t.Base.Index, t.End))
	if err != nil {
		return nil, err
	}
	err = t.Base.Store.Scan(ctx, func(r *db.Record) error {
		see(r)
		return needs.Load(r)
	})
	if err != nil {
		return nil, err
	}
	return t.replay(ctx, t.Base.Store, t.Base.Index, t.End, replay.Options{Loaded: needs})
}
