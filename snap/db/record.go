package db

import (
	"cmp"
	"encoding/binary"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Revision orders the changes to keys. Main counts requests, and Sub the
// changes within one.
type Revision struct {
	Main int64 `json:"main"`
	Sub  int64 `json:"sub"`
}

const (
	revisionSize = 17
	maxRevision  = 1<<63 - 2
)

// Compare returns -1, 0 or 1.
func (r Revision) Compare(other Revision) int {
	return cmp.Or(cmp.Compare(r.Main, other.Main), cmp.Compare(r.Sub, other.Sub))
}

// Append adds the revision as etcd stores it.
func (r Revision) Append(b []byte) []byte {
	b = append(binary.BigEndian.AppendUint64(b, uint64(r.Main)), '_')
	return binary.BigEndian.AppendUint64(b, uint64(r.Sub))
}

func parseRevision(b []byte) (Revision, bool) {
	if len(b) < revisionSize || b[8] != '_' {
		return Revision{}, false
	}
	r := Revision{int64(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[9:]))}
	return r, r.Main >= 0 && r.Main <= maxRevision && r.Sub >= 0 && r.Sub < 1<<32
}

// Record is one change to one key. Its bytes are only valid during the
// callback that receives it.
type Record struct {
	Revision
	Deleted bool
	// Key is empty in the record that marks a revision bump.
	Key, Value     []byte
	CreateRevision int64
	Version        int64
	Lease          int64
	// Stored is the element that it was decoded from.
	Stored Element
}

// Decode reads an element of the bucket "key", and reports whether etcd can
// have written it.
func (r *Record) Decode(e Element) bool {
	*r = Record{Stored: e, Deleted: len(e.Key) == revisionSize+1 && e.Key[revisionSize] == 't'}
	var ok bool
	if r.Revision, ok = parseRevision(e.Key); !ok || e.IsBucket || len(e.Key) != revisionSize && !r.Deleted {
		return false
	}
	if len(e.Value) == 0 {
		return !r.Deleted
	}
	var modified int64
	var previous int
	c := wire.Fields(e.Value)
	for c.Next() {
		if int(c.Num) <= previous || c.IsBytes != (c.Num == 1 || c.Num == 5) {
			return false
		}
		switch previous = int(c.Num); c.Num {
		case 1:
			r.Key = c.Bytes
		case 2:
			r.CreateRevision = int64(c.Int)
		case 3:
			modified = int64(c.Int)
		case 4:
			r.Version = int64(c.Int)
		case 5:
			r.Value = c.Bytes
		case 6:
			r.Lease = int64(c.Int)
		default:
			return false
		}
	}
	if !c.OK() || len(r.Key) == 0 {
		return false
	}
	if r.Deleted {
		return r.Version == 0 && r.Value == nil
	}
	return modified == r.Main && r.CreateRevision > 0 && r.CreateRevision <= r.Main &&
		r.Version > 0 && (r.Version > 1 || r.CreateRevision == r.Main)
}

// Gap is a stretch of revisions that may have held records that cannot be read.
// Both ends are outside it. A zero Before means that it runs to the end.
type Gap struct {
	After  Revision `json:"after"`
	Before Revision `json:"before"`
}

// Holds reports whether r lies in the gap.
func (g Gap) Holds(r Revision) bool {
	return r.Compare(g.After) > 0 && (g.Before == Revision{} || r.Compare(g.Before) < 0)
}

// Follows reports whether r can come right after previous in a db that is
// compacted up to the given revision. Above that, etcd leaves no gaps.
func (r Revision) Follows(previous Revision, compacted int64) bool {
	if r.Main <= compacted {
		return true
	}
	if r.Main == previous.Main {
		return r.Sub == previous.Sub+1
	}
	return r.Sub == 0 && r.Main == max(previous.Main, compacted, 1)+1
}
