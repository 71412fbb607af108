package datadir

import (
	"encoding/json"
	"errors"

	"go.etcd.io/etcd/client/pkg/v3/types"
	etcdmembers "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcdrescue/internal/etcd/quiet"
)

func (d Data) confState() *raftpb.ConfState {
	conf := confStateOf(d.Roster)
	return &raftpb.ConfState{Voters: conf.Voters, Learners: conf.Learners, AutoLeave: new(false)}
}

// writeSnap writes the .snap file, from which etcd 3.4 and 3.5 take the members.
func (m Member) writeSnap(dir string) error {
	v2 := m.V2
	if v2 == nil {
		v2 = v2store.New("/0", "/1")
	}
	if err := m.setV2Members(v2); err != nil {
		return err
	}
	data, err := v2.Save()
	if err != nil {
		return err
	}
	metadata := &raftpb.SnapshotMetadata{Index: &m.Index, Term: &m.Term, ConfState: m.confState()}
	return etcdsnap.New(quiet.Logger(), dir).SaveSnap(&raftpb.Snapshot{Data: data, Metadata: metadata})
}

func (d Data) setV2Members(v2 v2store.Store) (err error) {
	for _, old := range []string{"/0/members", "/0/removed_members", "/0/version"} {
		_, _ = v2.Delete(old, true, true) // it may well be absent
	}
	set := func(path string, value []byte) {
		_, setErr := v2.Set(path, false, string(value), v2store.TTLOptionSet{})
		err = errors.Join(err, setErr)
	}
	for _, m := range d.Roster.Members {
		raftHalf, _ := json.Marshal(etcdmembers.RaftAttributes{PeerURLs: m.PeerURLs, IsLearner: m.IsLearner}) // plain strings
		otherHalf, _ := json.Marshal(etcdmembers.Attributes{Name: m.Name, ClientURLs: m.ClientURLs})
		set(etcdmembers.MemberStoreKey(types.ID(m.ID))+"/raftAttributes", raftHalf)
		set(etcdmembers.MemberAttributesStorePath(types.ID(m.ID)), otherHalf)
	}
	for _, id := range d.Roster.Removed {
		set(etcdmembers.RemovedMemberStoreKey(types.ID(id)), nil)
	}
	if d.ClusterVersion != "" {
		set(etcdmembers.StoreClusterVersionKey(), []byte(d.ClusterVersion))
	}
	return err
}
