package kvhash

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
)

func hashOf(t *testing.T, source string, revision int64) uint32 {
	t.Helper()
	r, err := session.Open(t.Context(), []string{source}, session.Config{})
	fixtures.Check(t, err)
	defer func() { fixtures.Check(t, r.Close()) }()
	hasher := New(revision)
	line, err := r.View(t.Context(), session.Options{Observer: hasher})
	fixtures.Check(t, err)
	state, err := line.State(t.Context())
	fixtures.Check(t, err)
	fixtures.Check(t, line.Observe(t.Context(), state))
	return hasher.Sum()
}

func TestHashEqualsEtcds(t *testing.T) {
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s := fixtures.Start(t, v)
		random := rand.New(rand.NewPCG(1, uint64(v)))
		churn := func() (revision int64) {
			for range 25 {
				if key := fmt.Sprint("k", random.IntN(20)); random.IntN(4) == 0 {
					s.Delete(key)
				} else {
					s.Put(key, strings.Repeat("v", random.IntN(9000)))
				}
			}
			return s.Put("last", "x")
		}
		etcds := func(revision int64) uint32 {
			reply, err := s.Client().HashKV(s.Context(), s.ClientURL, revision)
			fixtures.Check(t, err)
			return reply.Hash
		}
		compare := func(when string, revisions ...int64) {
			backup := s.Backup()
			for _, revision := range revisions {
				if got, want := hashOf(t, backup, revision), etcds(revision); got != want {
					t.Errorf("%s, at revision %d: %d, want %d", when, revision, got, want)
				}
			}
		}
		compare("never compacted", 0, churn()-5)
		deletion := s.Delete("last")
		s.Compact(deletion)
		compare("compacted at a deletion", 0)
		compare("rewritten after compaction", 0, deletion+1, churn()-10)
		s.Delete("", clientv3.WithPrefix())
		compare("with no key left", 0)

		churn()
		var want uint32
		s.Lag(func() {
			s.Compact(churn() - 10)
			churn()
			want = etcds(0)
		})
		if got := hashOf(t, s.Dir, 0); got != want {
			t.Errorf("with a compaction in the WAL's tail: %d, want %d", got, want)
		}
	})
}
