package wal

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Kind says what an entry asks for.
type Kind int

// The kinds of entry.
const (
	Unknown    Kind = iota
	Empty           // a new leader's first entry
	ConfChange      // of either version
	V2              // a v2 request, which 3.4 and 3.5 also use to publish members
	Range
	Put
	DeleteRange
	Txn
	Compaction
	LeaseGrant
	LeaseRevoke
	LeaseCheckpoint
	Alarm
	Auth     // a change to users, roles or whether auth is on
	AuthRead // a login, or a question about users or roles
	Cluster  // the cluster version, a member's attributes or a downgrade
)

var kindNames = [...]string{
	"unknown", "empty", "conf-change", "v2", "range", "put", "delete-range", "txn", "compaction",
	"lease-grant", "lease-revoke", "lease-checkpoint", "alarm", "auth", "auth-read", "cluster",
}

func (k Kind) String() string {
	if k < 0 || int(k) >= len(kindNames) {
		k = Unknown
	}
	return kindNames[k]
}

// KindSet is a set of kinds.
type KindSet uint32

// AllKinds holds every kind.
const AllKinds = ^KindSet(0)

// Kinds makes a set.
func Kinds(kinds ...Kind) (set KindSet) {
	for _, k := range kinds {
		set |= 1 << uint(k)
	}
	return set
}

// Has reports whether k is in the set.
func (s KindSet) Has(k Kind) bool { return s&(1<<uint(k)) != 0 }

// Kind classifies the entry without decoding it.
func (e *Entry) Kind() Kind {
	switch {
	case e.Type == ConfChangeEntry || e.Type == ConfChangeV2Entry:
		return ConfChange
	case e.Type != NormalEntry:
		return Unknown
	case len(e.Data) == 0:
		return Empty
	}
	const headerField = 100
	for c := wire.Fields(e.Data); c.Next(); {
		if c.IsBytes && c.Num != headerField {
			return kindOfField(c.Num)
		}
	}
	return Unknown
}

// kindOfField maps the field numbers of etcd's InternalRaftRequest. Field 2 is
// both a wrapped v2 request and the method of a bare one.
func kindOfField(num protowire.Number) Kind {
	switch num {
	case 2, 3, 4, 5, 6, 7, 8, 9, 10, 11:
		return [...]Kind{V2, Range, Put, DeleteRange, Txn, Compaction, LeaseGrant, LeaseRevoke, Alarm, LeaseCheckpoint}[num-2]
	case 1000, 1011, 1100, 1101, 1103, 1104, 1105, 1200, 1201, 1203, 1204:
		return Auth
	case 1012, 1013, 1102, 1106, 1107, 1202:
		return AuthRead
	case 1300, 1301, 1302, 9900:
		return Cluster
	default:
		return Unknown
	}
}
