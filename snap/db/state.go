package db

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// The keys of the buckets "meta", "cluster" and "auth".
const (
	IndexKey          = "consistent_index"
	TermKey           = "term"
	ConfStateKey      = "confState"
	StorageVersionKey = "storageVersion"
	ScheduledKey      = "scheduledCompactRev"
	FinishedKey       = "finishedCompactRev"
	ClusterVersionKey = "clusterVersion"
	AuthEnabledKey    = "authEnabled"
	AuthRevisionKey   = "authRevision"
)

// State is the small buckets, decoded.
type State struct {
	// Index is the consistent index: the last log entry that the db has
	// applied. Term is that entry's term, which 3.4 does not store.
	Index, Term uint64
	// Compacted counts a compaction that is scheduled but not finished.
	Compacted         int64
	CompactionPending bool

	StorageVersion, ClusterVersion string
	Roster                         cluster.Roster
	ConfState                      *ConfState

	Leases      []Lease
	Alarms      []Alarm
	AuthEnabled bool
	Users       []string
	Roles       []string
}

// ConfState is raft's configuration as etcd stores it from 3.5 on.
type ConfState struct {
	Voters    []uint64 `json:"voters,omitempty"`
	Learners  []uint64 `json:"learners,omitempty"`
	AutoLeave bool     `json:"auto_leave"`
}

// Lease is a lease with its time to live in seconds.
type Lease struct{ ID, TTL int64 }

// Alarm is a raised alarm: NOSPACE or CORRUPT.
type Alarm struct {
	Member cluster.ID `json:"member_id"`
	Type   string     `json:"type"`
}

// Version tells which release line wrote the db. Upgrades and newer tools
// leave mixed marks, of which the newest counts.
func (s State) Version() cluster.Version {
	v := max(cluster.ParseVersion(s.StorageVersion), cluster.ParseVersion(s.ClusterVersion))
	if s.Term != 0 {
		v = max(v, cluster.V35)
	}
	return v
}

// State decodes the buckets, passing over entries that are malformed.
func (b Buckets) State() State {
	meta := b[MetaBucket]
	scheduled, _ := parseRevision(meta[ScheduledKey])
	finished, _ := parseRevision(meta[FinishedKey])
	s := State{
		Index: number(meta[IndexKey]), Term: number(meta[TermKey]),
		Compacted: max(scheduled.Main, finished.Main), CompactionPending: scheduled.Main > finished.Main,
		StorageVersion: string(meta[StorageVersionKey]), ClusterVersion: string(b[ClusterBucket][ClusterVersionKey]),
		AuthEnabled: string(b[AuthBucket][AuthEnabledKey]) == "\x01",
		Users:       slices.Sorted(maps.Keys(b[UsersBucket])), Roles: slices.Sorted(maps.Keys(b[RolesBucket])),
	}
	if conf := new(ConfState); json.Unmarshal(meta[ConfStateKey], conf) == nil {
		s.ConfState = conf
	}
	for key, value := range b[MembersBucket] {
		if m, ok := decodeMember(key, value); ok {
			s.Roster.Members = append(s.Roster.Members, m)
		}
	}
	for key := range b[RemovedBucket] {
		if id, err := cluster.ParseID(key); err == nil {
			s.Roster.Removed = append(s.Roster.Removed, id)
		}
	}
	s.Roster = s.Roster.Sorted()
	for _, key := range slices.Sorted(maps.Keys(b[LeaseBucket])) {
		if lease, ok := decodeLease([]byte(key), b[LeaseBucket][key]); ok {
			s.Leases = append(s.Leases, lease)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(b[AlarmBucket])) {
		if alarm, ok := decodeAlarm([]byte(key)); ok {
			s.Alarms = append(s.Alarms, alarm)
		}
	}
	return s
}

func number(b []byte) uint64 {
	if len(b) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

func decodeMember(key string, value []byte) (m cluster.Member, ok bool) {
	return m, m.UnmarshalStored(value) == nil && m.ID.String() == key
}

func decodeLease(key, value []byte) (l Lease, ok bool) {
	c := wire.Fields(value)
	for c.Next() {
		switch {
		case c.IsBytes || c.Num > 3:
			return l, false
		case c.Num == 1:
			l.ID = int64(c.Int)
		case c.Num == 2:
			l.TTL = int64(c.Int)
		}
	}
	return l, c.OK() && l.ID != 0 && uint64(l.ID) == number(key)
}

func decodeAlarm(key []byte) (Alarm, bool) {
	var m etcdserverpb.AlarmMember
	ok := proto.Unmarshal(key, &m) == nil && (m.Alarm == etcdserverpb.AlarmType_NOSPACE || m.Alarm == etcdserverpb.AlarmType_CORRUPT)
	return Alarm{cluster.ID(m.MemberID), m.Alarm.String()}, ok
}

func decodesStrictly(value []byte, m proto.Message) bool {
	return proto.Unmarshal(value, m) == nil && len(m.ProtoReflect().GetUnknown()) == 0
}

// wellFormed reports whether etcd can have written this entry. Most that it
// cannot decode stop it at boot.
func wellFormed(bucket string, key, value []byte) (ok bool) {
	switch name := string(key); bucket {
	case MembersBucket:
		_, ok = decodeMember(name, value)
	case RemovedBucket:
		_, err := cluster.ParseID(name)
		ok = err == nil
	case LeaseBucket:
		_, ok = decodeLease(key, value)
	case AlarmBucket:
		_, ok = decodeAlarm(key)
	case UsersBucket:
		var user authpb.User
		ok = decodesStrictly(value, &user) && string(user.Name) == name
	case RolesBucket:
		var role authpb.Role
		ok = decodesStrictly(value, &role) && string(role.Name) == name
	case AuthBucket:
		ok = name == AuthRevisionKey && len(value) == 8 || name == AuthEnabledKey && len(value) == 1 && value[0] <= 1
	case ClusterBucket:
		ok = name == ClusterVersionKey && isRelease(value) || name != ClusterVersionKey && json.Valid(value)
	case MetaBucket:
		ok = wellFormedMeta(name, value)
	default:
		ok = true
	}
	return ok
}

func isRelease(text []byte) bool {
	return len(text) >= 5 && text[0] >= '2' && text[0] <= '3' && text[1] == '.' && string(text[len(text)-2:]) == ".0" &&
		!slices.ContainsFunc(text[2:len(text)-2], func(c byte) bool { return c < '0' || c > '9' })
}

func wellFormedMeta(key string, value []byte) bool {
	switch key {
	case IndexKey, TermKey:
		return len(value) == 8 && number(value) < 1<<62
	case ScheduledKey, FinishedKey:
		r, ok := parseRevision(value)
		return ok && r.Sub == 0 && len(value) == revisionSize
	case ConfStateKey:
		return json.Unmarshal(value, new(ConfState)) == nil
	case StorageVersionKey:
		return isRelease(value)
	}
	// A key that a later etcd adds is welcome. One that is a byte away from a
	// known key is that key, damaged.
	return !slices.ContainsFunc([]string{IndexKey, TermKey, ScheduledKey, FinishedKey, ConfStateKey, StorageVersionKey}, func(known string) bool {
		differences := 0
		for i := range min(len(known), len(key)) {
			if known[i] != key[i] {
				differences++
			}
		}
		return len(known) == len(key) && differences <= len(key)/2
	})
}
