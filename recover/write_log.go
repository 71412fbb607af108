package recover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	etcdmembers "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/quiet"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (w *work) confState() *raftpb.ConfState {
	return &raftpb.ConfState{Voters: []uint64{uint64(w.identity.member.ID)}, AutoLeave: new(false)}
}

// writeSnap writes the .snap file, from which etcd 3.4 and 3.5 take the members.
func (w *work) writeSnap(ctx context.Context, dir string) (err error) {
	v2 := v2store.New("/0", "/1")
	if !w.options.DropV2 {
		if v2, err = w.cut.V2Store(ctx); err != nil {
			return err
		}
	}
	for _, old := range []string{"/0/members", "/0/removed_members", "/0/version"} {
		_, _ = v2.Delete(old, true, true) // it may well be absent
	}
	set := func(path string, value []byte) {
		_, setErr := v2.Set(path, false, string(value), v2store.TTLOptionSet{})
		err = errors.Join(err, setErr)
	}
	self := w.identity.member
	raftHalf, _ := json.Marshal(etcdmembers.RaftAttributes{PeerURLs: self.PeerURLs}) // plain strings
	otherHalf, _ := json.Marshal(etcdmembers.Attributes{Name: self.Name, ClientURLs: self.ClientURLs})
	set(etcdmembers.MemberStoreKey(types.ID(self.ID))+"/raftAttributes", raftHalf)
	set(etcdmembers.MemberAttributesStorePath(types.ID(self.ID)), otherHalf)
	for _, id := range w.identity.banned {
		set(etcdmembers.RemovedMemberStoreKey(types.ID(id)), nil)
	}
	if w.clusterVersion != "" {
		set(etcdmembers.StoreClusterVersionKey(), []byte(w.clusterVersion))
	}
	data, saveErr := v2.Save()
	if err = errors.Join(err, saveErr); err != nil {
		return err
	}
	return etcdsnap.New(quiet.Logger(), dir).SaveSnap(&raftpb.Snapshot{
		Data: data, Metadata: &raftpb.SnapshotMetadata{Index: &w.index, Term: &w.term, ConfState: w.confState()},
	})
}

// carried returns what an entry of the tail becomes. Changes of members would
// bring the old ones back, and their publications make etcd panic. v2 requests
// are already in the .snap file.
func carried(e *wal.Entry) []byte {
	_, isMembership := membership.Decode(e)
	if r, err := e.Request(); err != nil || isMembership || r.V3 == nil {
		return nil
	}
	return bytes.Clone(e.Data)
}

// logWriter appends entries in batches, each of them committed.
type logWriter struct {
	log     *etcdwal.WAL
	term    uint64
	last    uint64
	batch   []*raftpb.Entry
	pending int
	written digest
}

func (l *logWriter) add(term uint64, data []byte) error {
	const batchBytes, overhead = 8 << 20, 128
	l.last++
	l.written.add(data)
	l.batch = append(l.batch, &raftpb.Entry{Type: raftpb.EntryNormal.Enum(), Term: &term, Index: new(l.last), Data: data})
	if l.pending += len(data) + overhead; l.pending < batchBytes {
		return nil
	}
	return l.flush()
}

func (l *logWriter) flush() error {
	defer func() { l.batch, l.pending = nil, 0 }()
	return l.log.Save(&raftpb.HardState{Term: &l.term, Vote: new(uint64(0)), Commit: new(l.last)}, l.batch)
}

// writeLog writes the WAL, and returns the digest of its entries.
func (w *work) writeLog(ctx context.Context, dir string) (_ digest, err error) {
	metadata, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: new(uint64(w.identity.member.ID)), ClusterID: new(uint64(w.identity.cluster))})
	if err != nil {
		return digest{}, err
	}
	l := logWriter{term: w.finalTerm, last: w.index}
	if l.log, err = etcdwal.Create(quiet.Logger(), dir, metadata); err != nil {
		return digest{}, err
	}
	defer func() { err = errors.Join(err, l.log.Close()) }()
	if err := l.log.SaveSnapshot(&walpb.Snapshot{Index: &w.index, Term: &w.term, ConfState: w.confState()}); err != nil {
		return digest{}, err
	}
	err = w.cut.Log.Between(w.index, w.cut.End)(ctx, wal.AllKinds, func(e *wal.Entry) error { return l.add(e.Term, carried(e)) })
	// Alarms are cleared after the tail, or the writes that they refused would succeed.
	for _, alarm := range w.cleared {
		m := request.AlarmMember(alarm)
		data, marshalErr := proto.Marshal(&etcdserverpb.InternalRaftRequest{
			Header: &etcdserverpb.RequestHeader{ID: l.last + 1},
			Alarm:  &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: m.MemberID, Alarm: m.Alarm},
		})
		err = errors.Join(err, marshalErr, l.add(w.finalTerm, data))
	}
	if err != nil {
		return digest{}, err
	}
	return l.written, l.flush()
}
