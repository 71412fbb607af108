package wal

import (
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// MaxNesting is the deepest nesting of messages that is decoded. A nested
// transaction takes two levels, and etcd allows 128 of them by default.
const MaxNesting = 2048

// Request is a decoded entry. One field is set, or none for an empty entry.
type Request struct {
	V3           *etcdserverpb.InternalRaftRequest
	V2           *V2Request
	ConfChange   *raftpb.ConfChange
	ConfChangeV2 *raftpb.ConfChangeV2
}

// V2Request is a request to the v2 store. etcd 3.7 no longer exports the type.
type V2Request struct {
	ID         uint64
	Method     string // PUT, POST, DELETE, QGET or SYNC
	Path       string
	Value      string
	Dir        bool
	PrevValue  string
	PrevIndex  uint64
	PrevExist  *bool
	Expiration int64 // Unix nanoseconds
	Recursive  bool
	Time       int64 // of a SYNC, in Unix nanoseconds
	Refresh    bool
}

// Request decodes the entry. The result may be kept.
func (e *Entry) Request() (Request, error) {
	var r Request
	var message proto.Message
	switch kind := e.Kind(); {
	case kind == Empty:
		return r, nil
	case kind == Unknown:
		return r, fmt.Errorf("entry %d is of an unknown kind", e.Index)
	case kind == V2:
		v2, err := decodeV2(e.Data, true)
		return Request{V2: v2}, err
	case e.Type == ConfChangeEntry:
		r.ConfChange = &raftpb.ConfChange{}
		message = r.ConfChange
	case e.Type == ConfChangeV2Entry:
		r.ConfChangeV2 = &raftpb.ConfChangeV2{}
		message = r.ConfChangeV2
	default:
		r.V3 = &etcdserverpb.InternalRaftRequest{}
		message = r.V3
	}
	if err := (proto.UnmarshalOptions{RecursionLimit: MaxNesting}).Unmarshal(e.Data, message); err != nil {
		return Request{}, fmt.Errorf("entry %d: %w", e.Index, err)
	}
	return r, nil
}

func decodeV2(data []byte, mayBeWrapped bool) (*V2Request, error) {
	var r V2Request
	c := wire.Fields(data)
	for c.Next() {
		switch c.Num {
		case 1:
			r.ID = c.Int
		case 2:
			if mayBeWrapped && len(c.Bytes) > 0 && c.Bytes[0] < ' ' { // a tag, where a method has a letter
				return decodeV2(c.Bytes, false)
			}
			r.Method = string(c.Bytes)
		case 3:
			r.Path = string(c.Bytes)
		case 4:
			r.Value = string(c.Bytes)
		case 5:
			r.Dir = c.Int != 0
		case 6:
			r.PrevValue = string(c.Bytes)
		case 7:
			r.PrevIndex = c.Int
		case 8:
			r.PrevExist = new(c.Int != 0)
		case 9:
			r.Expiration = int64(c.Int)
		case 12:
			r.Recursive = c.Int != 0
		case 15:
			r.Time = int64(c.Int)
		case 17:
			r.Refresh = c.Int != 0
		}
	}
	if !c.OK() {
		return nil, errors.New("malformed v2 request")
	}
	return &r, nil
}
