package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/quiet"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// LogReserve is the space that a WAL takes beyond its entries. etcd's writer
// preallocates the last segment and the next.
const LogReserve = 2 * wal.SegmentSize

// writeLog writes the WAL, and returns the digest of its entries.
func (m Member) writeLog(ctx context.Context, dir string) (_ Digest, err error) {
	metadata, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: new(uint64(m.ID)), ClusterID: new(uint64(m.ClusterID))})
	if err != nil {
		return Digest{}, err
	}
	log, err := etcdwal.Create(quiet.Logger(), dir, metadata)
	if err != nil {
		return Digest{}, err
	}
	defer func() { err = errors.Join(err, log.Close(), awaitUnlocked(dir)) }()
	if err := log.SaveSnapshot(&walpb.Snapshot{Index: &m.Index, Term: &m.Term, ConfState: m.confState()}); err != nil {
		return Digest{}, err
	}

	w := &logWriter{log: log, currentTerm: m.CurrentTerm, last: m.Index}
	if m.Tail != nil {
		if err := m.Tail(ctx, wal.AllKinds, w.carry); err != nil {
			return Digest{}, err
		}
	}
	for _, alarm := range m.ClearAlarms {
		if err := w.clear(alarm); err != nil {
			return Digest{}, err
		}
	}
	return w.written, w.flush()
}

// logWriter appends entries in batches, each of them committed.
type logWriter struct {
	log         *etcdwal.WAL
	currentTerm uint64
	last        uint64
	batch       []*raftpb.Entry
	batchBytes  int
	written     Digest
}

// carry appends an entry of the tail. Some become no-ops: changes of members would
// bring the old ones back, their publications make etcd panic, and v2 requests are
// already in the .snap file.
func (w *logWriter) carry(e *wal.Entry) error {
	if e.Index != w.last+1 {
		return fmt.Errorf("the tail goes from entry %d to entry %d", w.last, e.Index)
	}
	r, err := request.Decode(e)
	if err != nil || r.V3 == nil || isMembership(e) {
		return w.add(e.Term, nil)
	}
	return w.add(e.Term, e.Data)
}

func isMembership(e *wal.Entry) bool {
	if request.KeyWrites.Has(e.Kind()) { // decoding it again would copy its values
		return false
	}
	_, isEvent := membership.Decode(e)
	return isEvent
}

func (w *logWriter) clear(alarm db.Alarm) error {
	raised := request.AlarmMember(alarm)
	data, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{
		Header: &etcdserverpb.RequestHeader{ID: w.last + 1},
		Alarm:  &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: raised.MemberID, Alarm: raised.Alarm},
	})
	if err != nil {
		return err
	}
	return w.add(w.currentTerm, data)
}

// add does not keep data.
func (w *logWriter) add(term uint64, data []byte) error {
	const overhead = 128 // about what an entry takes in memory beside its data
	w.last++
	w.written.add(term, data)
	entry := &raftpb.Entry{Type: raftpb.EntryNormal.Enum(), Term: &term, Index: new(w.last), Data: data}
	w.batch = append(w.batch, entry)
	w.batchBytes += len(data) + overhead
	if w.batchBytes >= chunkSize {
		return w.flush()
	}
	entry.Data = bytes.Clone(data)
	return nil
}

func (w *logWriter) flush() error {
	batch := w.batch
	w.batch, w.batchBytes = nil, 0
	return w.log.Save(&raftpb.HardState{Term: &w.currentTerm, Vote: new(uint64(0)), Commit: new(w.last)}, batch)
}

// awaitUnlocked waits for the locks that etcd's WAL writer took to go. It only
// closes its files, and a child that the host is forking shares them until it execs.
func awaitUnlocked(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		file, err := os.Open(filepath.Join(dir, e.Name()))
		if err != nil {
			return err
		}
		_ = unix.FcntlFlock(file.Fd(), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK}) // no child inherits this kind
		if err := file.Close(); err != nil {
			return err
		}
	}
	return nil
}
