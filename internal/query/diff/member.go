package diff

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Source is one of the things compared, as far as it reaches.
type Source struct {
	Label     string     `json:"source"`
	MemberID  cluster.ID `json:"member_id,omitempty"`
	ClusterID cluster.ID `json:"cluster_id,omitempty"`
	Index     uint64     `json:"index"`
	Revision  int64      `json:"revision"`
	Compacted int64      `json:"compact_revision"`
	// Side is the same letter for sources that agree.
	Side string `json:"side"`
}

var keySeed = maphash.MakeSeed()

func hashOf(key []byte) uint64 { return maphash.Bytes(keySeed, key) }

// stamp stands for a record. It is equal for equal records.
type stamp struct {
	revision int64
	key      uint64
	value    uint32
	rest     uint32 // the version, the revision of creation and the lease
	deleted  bool
}

// member is a source with a stamp of each of its records.
type member struct {
	Source
	mended, served *session.View
	state          *replay.Result
	stamps         []stamp
}

func (m *member) Start(int64) { m.stamps = m.stamps[:0] }

func (m *member) Visit(r *db.Record) {
	if len(r.Key) > 0 {
		rest := maphash.Comparable(keySeed, [...]int64{r.Version, r.CreateRevision, r.Lease})
		m.stamps = append(m.stamps, stamp{r.Main, hashOf(r.Key), store.Sum(r.Value), uint32(rest), r.Deleted})
	}
}

func open(ctx context.Context, r *session.Session, s *evidence.Source) (m *member, err error) {
	m = &member{Source: Source{Label: s.Label, MemberID: s.Identity().MemberID, ClusterID: s.Identity().ClusterID}}
	if m.mended, err = r.View(ctx, session.Options{Observer: m}, s); err != nil {
		return nil, err
	}
	m.served = m.mended.AsServed()
	return m, nil
}

// agreedEnd leaves out uncommitted entries that another source has moved past
// without: a deposed leader's, which raft would overwrite.
func (m *member) agreedEnd(all []*member) uint64 {
	t := m.served
	end := max(t.Base.Index, min(t.End, t.Committed()))
	for ; end < t.End; end++ {
		if slices.ContainsFunc(all, func(other *member) bool {
			return other.mended.End > end && other.mended.Log.TermAt(end+1) != t.Log.TermAt(end+1)
		}) {
			break
		}
	}
	return end
}

func (m *member) load(ctx context.Context, all []*member) (err error) {
	m.served.End = m.agreedEnd(all)
	if m.state, err = m.served.State(ctx); err != nil {
		return err
	}
	m.Index, m.Revision, m.Compacted = m.served.End, m.state.Revision, m.state.Compacted
	return m.served.Observe(ctx, m.state)
}

// narrow keeps the stamps that a db at revision would hold after a compaction.
func (m *member) narrow(revision, compacted int64) {
	m.stamps = slices.DeleteFunc(m.stamps, func(s stamp) bool { return s.revision > revision })
	seen := map[uint64]struct{}{}
	for i, s := range slices.Backward(m.stamps) {
		if s.revision > compacted {
			continue
		}
		if _, replaced := seen[s.key]; replaced || s.deleted {
			m.stamps[i].revision = 0
		}
		seen[s.key] = struct{}{}
	}
	m.stamps = slices.DeleteFunc(m.stamps, func(s stamp) bool { return s.revision == 0 })
}

// live returns the last stamp of each key that exists.
func (m *member) live() map[uint64]stamp {
	live := map[uint64]stamp{}
	for _, s := range m.stamps {
		if live[s.key] = s; s.deleted {
			delete(live, s.key)
		}
	}
	return live
}

// entryOf returns the index of the entry that made a revision, or zero.
func (m *member) entryOf(ctx context.Context, revision int64) (uint64, error) {
	effects, _, err := m.mended.Effects(ctx)
	if i := slices.IndexFunc(effects, func(e session.Effect) bool { return e.Revision == revision }); i >= 0 {
		return effects[i].Index, err
	}
	return 0, err
}
