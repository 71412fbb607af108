package session

import "github.com/etcdrescue/etcdrescue/wal"

// MaxOldRecord is the size from which etcd 3.4.10 to 3.5.8 refuse to read a record.
const MaxOldRecord = 10 << 20

// IsOversized reports whether the entry's record reaches MaxOldRecord.
func IsOversized(e *wal.Entry) bool {
	const framing = 64
	return len(e.Data)+framing >= MaxOldRecord
}

// IsUserV2Write reports whether the entry changes a user's v2 keys.
func IsUserV2Write(e *wal.Entry) bool {
	r, _ := e.Request() // one that does not decode changes nothing
	return r.V2 != nil && isUserWrite(r.V2)
}

// IsRestored reports whether the log shows that a restore began the cluster.
func (t *View) IsRestored() bool { return t.restoredAt > 0 }
