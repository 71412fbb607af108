package sweep

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/oracle"
	"github.com/etcdrescue/etcdrescue/fixtures/scene"
)

// expectServed recovers the sources for real, and starts etcd on the result. It must
// serve the state that was judged offline.
func (tr *trial) expectServed(t *testing.T, sources []string, judged result) {
	want := judged.outcome
	rebuilder := &staged{version: tr.Version, password: scene.RootPassword}
	if len(want.Losses) > 0 {
		if server, _ := rebuilder.rebuild(t, false, sources...); server != nil {
			t.Errorf("%s: recover does not ask for consent", tr.line(judged))
		}
	}
	server, _ := rebuilder.rebuild(t, len(want.Losses) > 0, sources...)
	if server == nil {
		t.Fatalf("%s: recover refuses what the view allows", tr.line(judged))
	}
	server.Start()
	for _, revision := range []int64{want.Revision, max(want.Compacted, 1), (want.Compacted + want.Revision + 1) / 2} {
		if difference := servedDifference(server, judged, revision); difference != "" {
			t.Fatalf("%s: %s", tr.line(judged), difference)
		}
	}
	leases, err := server.Client().Leases(server.Context())
	fixtures.Check(t, err)
	if got, want := len(leases.Leases), len(strings.Fields(want.Leases)); got != want {
		t.Errorf("%s: etcd has %d leases, want %d", tr.line(judged), got, want)
	}
}

func servedDifference(server *fixtures.Server, judged result, revision int64) string {
	want := judged.outcome
	served := server.Do(clientv3.OpGet("", clientv3.WithPrefix(), clientv3.WithRev(revision))).Get()
	if served.Header.Revision != want.Revision {
		return fmt.Sprintf("etcd serves revision %d, want %d", served.Header.Revision, want.Revision)
	}
	past := oracle.Outcome{History: slices.DeleteFunc(slices.Clone(want.History), func(c scene.Change) bool { return c.Main > revision })}
	wanted := map[string]scene.Change{}
	for _, c := range past.Visible(revision) {
		wanted[c.Key] = c
	}
	for _, kv := range served.Kvs {
		got := scene.Change{Main: kv.ModRevision, Key: string(kv.Key), Value: string(kv.Value), Created: kv.CreateRevision, Version: kv.Version, Lease: kv.Lease}
		if judged.Grade == oracle.HonestLoss { // etcd counts a key's versions from the records that are left
			got.Created, got.Version = wanted[got.Key].Created, wanted[got.Key].Version
		}
		if got != wanted[got.Key] {
			return fmt.Sprintf("at revision %d etcd serves %v, want %v", revision, got, wanted[got.Key])
		}
	}
	if len(served.Kvs) != len(wanted) {
		return fmt.Sprintf("at revision %d etcd serves %d keys, want %d", revision, len(served.Kvs), len(wanted))
	}
	return ""
}
