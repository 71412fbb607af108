package wal_test

import (
	"bytes"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Whatever two segments hold, the log offers exactly the entries of its runs.
func FuzzSegments(f *testing.F) {
	short := newWriter(f, 1).puts(2, 1, 2, 0).puts(3, 2, 2, 1).snapshot(3, 9).puts(3, 10, 10, always).files()[0]
	content := short.content[:len(bytes.TrimRight(short.content, "\x00"))+16]
	f.Add(content, []byte{})
	f.Add(content[:200], content)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		log := read(t, file{short.name, first}, file{"0000000000000001-0000000000000003.wal", second})
		var want, got, previous uint64
		for _, run := range log.Runs() {
			want += run.Last - run.First + 1
		}
		fixtures.Check(t, log.Entries(t.Context(), 0, 1<<62, wal.AllKinds, func(e *wal.Entry) error {
			if e.Index <= previous {
				t.Errorf("entry %d follows %d", e.Index, previous)
			}
			got, previous = got+1, e.Index
			return nil
		}))
		if got != want {
			t.Errorf("%d entries in the runs %v", got, log.Runs())
		}
	})
}

// Entries have a target of their own, as a CRC keeps most mutations out of a segment.
func FuzzEntry(f *testing.F) {
	for _, r := range everyRequest() {
		f.Add(uint8(wal.NormalEntry), marshal(f, r))
	}
	for _, data := range [][]byte{putOf(f, 1), nestedTxn(2), v2Put} {
		f.Add(uint8(wal.NormalEntry), data)
	}
	f.Add(uint8(wal.ConfChangeEntry), marshal(f, &raftpb.ConfChange{NodeId: new(uint64(1)), Context: []byte(`{"id":1,"peerURLs":["http://a"]}`)}))
	f.Add(uint8(wal.ConfChangeV2Entry), marshal(f, &raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{{NodeId: new(uint64(1))}}}))
	f.Fuzz(func(t *testing.T, entryType uint8, data []byte) {
		e := &wal.Entry{Index: 1, Term: 1, Type: wal.EntryType(entryType), Data: data}
		if r, err := e.Request(); err == nil && r == (wal.Request{}) && e.Kind() != wal.Empty {
			t.Error("neither a request nor an error")
		}
		request.Ops(e, func(request.Op) {})
		request.Keys(e)
		request.HeaderOf(e)
		request.AlarmChange(e)
		membership.Decode(e)
		if line := request.Describe(e, true); bytes.ContainsFunc([]byte(line), func(r rune) bool { return r < ' ' || r == 0x7f }) {
			t.Errorf("a control character in %q", line)
		}
	})
}
