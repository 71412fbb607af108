package session

import (
	"github.com/etcdrescue/etcdrescue/wal"
)

// MaxOldRecord is the size from which etcd 3.4.10 to 3.5.8 refuse to read a record.
const MaxOldRecord = 10 << 20

// IsOversized reports whether the entry's record reaches MaxOldRecord.
func IsOversized(e *wal.Entry) bool {
	const framing = 64
	return len(e.Data)+framing >= MaxOldRecord
}
