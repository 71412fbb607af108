package store

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// AuthBuckets hold the auth switch, the users and the roles.
var AuthBuckets = []string{db.AuthBucket, db.UsersBucket, db.RolesBucket}

func number(value []byte) uint64 {
	if len(value) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// Index returns the consistent index.
func (s *Store) Index() uint64 { return number(s.Buckets[db.MetaBucket][db.IndexKey]) }

// SetIndex stores the consistent index. A zero term is not stored: in a 3.4 db
// it would be taken for the mark of 3.5.
func SetIndex(b db.Buckets, index, term uint64) {
	b[db.MetaBucket][db.IndexKey] = binary.BigEndian.AppendUint64(nil, index)
	if term != 0 {
		b[db.MetaBucket][db.TermKey] = binary.BigEndian.AppendUint64(nil, term)
	}
}

// SetCompacted stores a finished compaction, or with zero, none.
func SetCompacted(b db.Buckets, revision int64) {
	for _, key := range []string{db.ScheduledKey, db.FinishedKey} {
		delete(b[db.MetaBucket], key)
		if revision > 0 {
			b[db.MetaBucket][key] = db.Revision{Main: revision}.Append(nil)
		}
	}
}

// SetAlarms replaces the alarms.
func SetAlarms(b db.Buckets, alarms []db.Alarm) error {
	b[db.AlarmBucket] = db.Bucket{}
	for _, alarm := range alarms {
		key, err := proto.Marshal(request.AlarmMember(alarm))
		if err != nil {
			return fmt.Errorf("encoding an alarm: %w", err)
		}
		b[db.AlarmBucket][string(key)] = []byte{}
	}
	return nil
}

// Alarms returns the alarms, without decoding the other buckets.
func Alarms(b db.Buckets) []db.Alarm {
	return db.Buckets{db.AlarmBucket: b[db.AlarmBucket]}.State().Alarms
}

// LeaseKey is a lease's key in its bucket.
func LeaseKey(id int64) string { return string(binary.BigEndian.AppendUint64(nil, uint64(id))) }

// HasLease reports whether a lease is stored.
func HasLease(b db.Buckets, id int64) bool {
	_, stored := b[db.LeaseBucket][LeaseKey(id)]
	return stored
}

// PutLease stores a lease.
func PutLease(b db.Buckets, l db.Lease) {
	value := binary.AppendUvarint([]byte{1 << 3}, uint64(l.ID))
	b[db.LeaseBucket][LeaseKey(l.ID)] = binary.AppendUvarint(append(value, 2<<3), uint64(l.TTL))
}

// AuthRevision returns the auth revision, which each change to users and roles raises.
func AuthRevision(b db.Buckets) uint64 { return number(b[db.AuthBucket][db.AuthRevisionKey]) }

// SetAuthRevision stores the auth revision.
func SetAuthRevision(b db.Buckets, revision uint64) {
	b[db.AuthBucket][db.AuthRevisionKey] = binary.BigEndian.AppendUint64(nil, revision)
}

// EverHadAuth also sees users and roles that are all deleted, since the auth
// revision starts at 1.
func EverHadAuth(b db.Buckets) bool {
	return len(b[db.UsersBucket])+len(b[db.RolesBucket]) > 0 || AuthRevision(b) > 1
}

// IsAuthEnabled reads the auth switch.
func IsAuthEnabled(b db.Buckets) bool { return string(b[db.AuthBucket][db.AuthEnabledKey]) == "\x01" }
