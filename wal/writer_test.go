package wal_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/wal"
)

func TestMain(m *testing.M) {
	etcdwal.SegmentSizeBytes = 4096
	m.Run()
}

const member = 0x8e9e05c52164694d

// writer makes a log with etcd's own writer.
type writer struct {
	t   testing.TB
	dir string
	log *etcdwal.WAL
}

func newWriter(t testing.TB, cluster uint64) *writer {
	w := &writer{t: t, dir: filepath.Join(t.TempDir(), "wal")}
	var err error
	w.log, err = etcdwal.Create(zap.NewNop(), w.dir, marshal(t, &pb.Metadata{NodeID: new(uint64(member)), ClusterID: &cluster}))
	fixtures.Check(t, err)
	w.log.SetUnsafeNoFsync()
	return w
}

func marshal(t testing.TB, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	fixtures.Check(t, err)
	return data
}

func putOf(t testing.TB, index uint64) []byte {
	return marshal(t, &pb.InternalRaftRequest{Put: &pb.PutRequest{Key: fmt.Appendf(nil, "key %d", index), Value: bytes.Repeat([]byte{'v'}, 100+int(index%8))}})
}

// puts saves entries one by one, each with the one before it committed, up to commit.
func (w *writer) puts(term, first, last, commit uint64) *writer {
	for index := first; index <= last; index++ {
		state := &raftpb.HardState{Term: &term, Vote: new(uint64(member)), Commit: new(min(index-1, commit))}
		fixtures.Check(w.t, w.log.Save(state, []*raftpb.Entry{{Term: &term, Index: &index, Data: putOf(w.t, index)}}))
	}
	return w
}

func (w *writer) snapshot(term, index uint64) *writer {
	fixtures.Check(w.t, w.log.SaveSnapshot(&walpb.Snapshot{Term: &term, Index: &index, ConfState: &raftpb.ConfState{Voters: []uint64{member}}}))
	return w
}

type file struct {
	name    string
	content []byte
}

func (w *writer) files() (files []file) {
	fixtures.Check(w.t, w.log.Close())
	paths, err := filepath.Glob(filepath.Join(w.dir, "*.wal"))
	fixtures.Check(w.t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		fixtures.Check(w.t, err)
		files = append(files, file{filepath.Base(path), content})
	}
	return files
}

func (f file) segment() wal.Segment {
	return wal.Segment{Name: f.name, Data: bytes.NewReader(f.content), Size: int64(len(f.content))}
}

func (f file) clone() file { return file{f.name, bytes.Clone(f.content)} }

// frameOf returns where an entry's frame starts and ends.
func (f file) frameOf(t testing.TB, index uint64) (start, end int) {
	fixtures.Check(t, f.segment().Scan(t.Context(), func(r *wal.Record) error {
		if r.Type == wal.EntryRecord && r.Entry().Index == index {
			start, end = int(r.Offset), int(r.Offset+r.Size)
		}
		return nil
	}, func(wal.Damage) error { return io.ErrUnexpectedEOF }))
	return start, end
}

func read(t testing.TB, files ...file) *wal.Log {
	var segments []wal.Segment
	for _, f := range files {
		segments = append(segments, f.segment())
	}
	log, err := wal.Read(t.Context(), segments)
	fixtures.Check(t, err)
	return log
}

// checkEntries fails unless each entry that the log offers is the one written.
func checkEntries(t testing.TB, log *wal.Log) (count int) {
	t.Helper()
	fixtures.Check(t, log.Entries(t.Context(), 0, 1<<62, wal.AllKinds, func(e *wal.Entry) error {
		if count++; !bytes.Equal(e.Data, putOf(t, e.Index)) {
			return fmt.Errorf("entry %d reads as %q", e.Index, e.Data)
		}
		return nil
	}))
	return count
}
