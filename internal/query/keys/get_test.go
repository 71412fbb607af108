package keys

import (
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
)

func TestALimitKeepsFewKeysAndStillFindsTheFirst(t *testing.T) {
	s := fixtures.Start(t, cluster.V37)
	var puts []clientv3.Op
	for i := range 100 {
		puts = append(puts, clientv3.OpPut(fmt.Sprintf("%02d", i*37%100), "value"))
	}
	full := s.Do(clientv3.OpTxn(nil, puts, nil)).Txn().Header.Revision
	s.Delete("00", clientv3.WithRange("50"))
	r, err := session.Open(t.Context(), []string{s.Backup()}, session.Config{})
	fixtures.Check(t, err)
	defer func() { fixtures.Check(t, r.Close()) }()

	for _, c := range []struct {
		revision        int64
		descending      bool
		first           []string
		count, mostKept int
	}{
		{full, false, []string{"00", "01"}, 100, 12},
		{full, true, []string{"99", "98"}, 100, 12},
		{0, false, []string{"50", "51"}, 50, 50},
	} {
		found := Query{Selection: Selection{Span: request.Prefix(nil)}, Revision: c.revision, Wanted: 2, Descending: c.descending}.Range()
		found.spare = 3
		line, err := r.View(t.Context(), session.Options{Observer: found})
		fixtures.Check(t, err)
		_, err = found.Finish(t.Context(), line)
		fixtures.Check(t, err)
		if !slices.Equal(found.Keys(), c.first) || found.Count() != c.count || len(found.first) > c.mostKept || !found.Has([]byte("99")) {
			t.Errorf("at revision %d: %q of %d keys, with %d kept", c.revision, found.Keys(), found.Count(), len(found.first))
		}
	}
}
