package snap_test

import (
	"bytes"
	"errors"
	"hash/crc32"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap"
)

func read(content []byte) (*snap.Snapshot, error) {
	return snap.Read(bytes.NewReader(content), int64(len(content)))
}

func TestReadsWhatEtcdWrote(t *testing.T) {
	for _, v := range []cluster.Version{cluster.V34, cluster.V37} {
		s := fixtures.Start(t, v, "--snapshot-count=5")
		for range 12 {
			s.Put("key", "value")
		}
		want := s.Members()[0]
		s.Stop()
		paths := fixtures.Snaps(s.Dir)
		term, index, err := snap.ParseName(filepath.Base(paths[len(paths)-1]))
		fixtures.Check(t, err)
		got, err := read(fixtures.Read(t, paths[len(paths)-1]))
		fixtures.Check(t, err)
		m, _ := got.Roster.Find(want.ID)
		if got.Term != term || got.Index != index || m.Name != want.Name || m.PeerURLs[0] != s.PeerURL ||
			cluster.ParseVersion(got.ClusterVersion) != v || got.ConfState.GetVoters()[0] != uint64(want.ID) || len(got.UserNodes()) > 0 {
			t.Errorf("etcd %s: %+v", v, got)
		}
	}
}

const smallStore = `{"Root":{"Children":{"0":{"Children":{
"members":{"Children":{"a":{"Children":{"raftAttributes":{"Value":"{\"peerURLs\":[\"http://a\"]}"}}}}},
"removed_members":{"Children":{"b":{}}}}},
"1":{"Children":{"k":{"Path":"/1/k","Value":"v"}}}}}}`

func fileOf(t testing.TB, store string) []byte {
	body, err := proto.Marshal(&raftpb.Snapshot{Data: []byte(store), Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(9))}})
	fixtures.Check(t, err)
	crc := protowire.AppendVarint([]byte{0x08}, uint64(crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))))
	return protowire.AppendBytes(append(crc, 0x12), body)
}

func TestReadsRemovedMembersAndUserKeys(t *testing.T) {
	s, err := read(fileOf(t, smallStore))
	fixtures.Check(t, err)
	if nodes := s.UserNodes(); len(nodes) != 1 || nodes[0].Value != "v" || len(s.Roster.Removed) != 1 || s.Roster.Removed[0] != 0xb {
		t.Errorf("got %+v", s)
	}
}

func TestEveryCutAndChangedByteIsAnError(t *testing.T) {
	sound := fileOf(t, smallStore)
	for i := range sound {
		changed := bytes.Clone(sound)
		changed[i] ^= 4
		for _, content := range [][]byte{changed, sound[:i]} {
			if _, err := read(content); !errors.Is(err, snap.ErrChecksum) && !errors.Is(err, snap.ErrFormat) && !errors.Is(err, snap.ErrEmpty) {
				t.Fatalf("byte %d: %v", i, err)
			}
		}
	}
	if _, err := snap.Read(fixtures.BadSector{ReaderAt: bytes.NewReader(sound), Offset: 9}, int64(len(sound))); !errors.Is(err, syscall.EIO) {
		t.Errorf("a read error gives %v", err)
	}
}

func TestSizeAndNestingPastTheLimitsAreRefused(t *testing.T) {
	var err error
	if allocated := fixtures.Allocated(func() { _, err = snap.Read(bytes.NewReader(nil), snap.MaxSize+1) }); !errors.Is(err, snap.ErrFormat) || allocated > 1<<20 {
		t.Errorf("%v after allocating %d bytes", err, allocated)
	}
	const depth = 20_000
	s, err := read(fileOf(t, `{"Root":`+strings.Repeat(`{"Children":{"1":`, depth)+"{}"+strings.Repeat("}}", depth)+"}"))
	if err != nil || s.Root != nil {
		t.Errorf("a store nested %d deep was loaded: %v", depth, err)
	}
}

// The input is read both as a file and, to get past the CRC, as the store in one.
func FuzzSnap(f *testing.F) {
	f.Add([]byte(smallStore))
	f.Add(fileOf(f, "{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := read(data); err == nil {
			s.UserNodes()
		}
		if s, err := read(fileOf(t, string(data))); err == nil && (s.Index != 9 || !bytes.Equal(s.Data, data) || s.Root == nil && len(s.UserNodes()) > 0) {
			t.Errorf("got %+v", s)
		}
	})
}
