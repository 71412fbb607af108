package snap_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap"
)

type largestRead struct {
	io.ReaderAt
	size int
}

func (r *largestRead) ReadAt(p []byte, offset int64) (int, error) {
	r.size = max(r.size, len(p))
	return r.ReaderAt.ReadAt(p, offset)
}

func TestALargeFileIsReadOnlyIfItStatesItsSize(t *testing.T) {
	dir, index := t.TempDir(), uint64(7)
	fixtures.Check(t, etcdsnap.New(zap.NewNop(), dir).SaveSnap(&raftpb.Snapshot{
		Data: make([]byte, 2<<20), Metadata: &raftpb.SnapshotMetadata{Index: &index, Term: &index},
	}))
	names, err := os.ReadDir(dir)
	fixtures.Check(t, err)
	content := fixtures.Read(t, filepath.Join(dir, names[0].Name()))
	if s, err := snap.Read(bytes.NewReader(content), int64(len(content))); err != nil || s.Index != index {
		t.Fatalf("a sound file: %v", err)
	}
	grown := &largestRead{ReaderAt: bytes.NewReader(content)}
	if _, err := snap.Read(grown, snap.MaxSize); !errors.Is(err, snap.ErrFormat) || grown.size > 1<<10 {
		t.Errorf("a file that has grown: %v, after a read of %d bytes", err, grown.size)
	}
}

type stale struct{}

func (stale) ReadAt([]byte, int64) (int, error) { return 0, syscall.ESTALE }

func TestAFailedReadIsNotCalledABadFormat(t *testing.T) {
	for _, size := range []int64{100, snap.MaxSize} {
		if _, err := snap.Read(stale{}, size); !errors.Is(err, syscall.ESTALE) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}
