package session

import (
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	v2 "github.com/etcdrescue/etcdrescue/internal/etcd/v2"
	"github.com/etcdrescue/etcdrescue/wal"
)

// MaxOldRecord is the size from which etcd 3.4.10 to 3.5.8 refuse to read a record.
const MaxOldRecord = 10 << 20

// IsOversized reports whether the entry's record reaches MaxOldRecord.
func IsOversized(e *wal.Entry) bool {
	const framing = 64
	return len(e.Data)+framing >= MaxOldRecord
}

// These are the names that other packages still use.
type (
	BaseKind  = plan.Kind
	Report    = verify.Report
	Freshness = raftlog.Freshness
)

// These are the names that other packages still use.
const (
	MemberDB       = plan.MemberDB
	ReceivedDB     = plan.ReceivedDB
	BackupDB       = plan.BackupDB
	PreviousCommit = plan.PreviousCommit
	WholeLog       = plan.WholeLog
	Refilled       = plan.Refilled
	Carved         = plan.Carved
	Rewound        = plan.Rewound
)

// These are the names that other packages still use.
var (
	ErrMixed      = raftlog.ErrMixed
	NotePuts      = match.NotePuts
	IsUserV2Write = v2.IsUserWrite
)
