package doctor

import "strings"

// Code names a kind of finding. Codes are stable.
type Code string

// The codes. docs/findings.md explains each.
const (
	WALMissing          Code = "wal-missing"
	WALTornTail         Code = "wal-torn-tail"
	WALCut              Code = "wal-cut"
	WALCRCMismatch      Code = "wal-crc-mismatch"
	WALBadFrame         Code = "wal-bad-frame"
	WALBadRecord        Code = "wal-bad-record"
	WALZeroed           Code = "wal-zeroed"
	WALUnreadable       Code = "wal-unreadable"
	WALSegmentMissing   Code = "wal-segment-missing"
	WALSegmentForeign   Code = "wal-segment-foreign"
	WALCommitOutOfRange Code = "wal-commit-out-of-range"
	WALOverwritten      Code = "wal-committed-overwritten"
	WALEntryTooLarge    Code = "wal-entry-too-large"
	WALEntryUndecodable Code = "wal-entry-undecodable"
	WALOnceRepaired     Code = "wal-once-repaired"

	SnapDamaged   Code = "snap-damaged"
	SnapMissing   Code = "snap-missing"
	SnapDBPending Code = "snap-db-pending"

	DBMissing          Code = "db-missing"
	DBEmpty            Code = "db-empty"
	DBShifted          Code = "db-shifted"
	DBTruncated        Code = "db-truncated"
	DBUnreadable       Code = "db-unreadable"
	DBMetaInvalid      Code = "db-meta-invalid"
	DBPageDamaged      Code = "db-page-damaged"
	DBPageShared       Code = "db-page-shared"
	DBMisordered       Code = "db-misordered"
	DBRecordDamaged    Code = "db-record-damaged"
	DBRevisionsMissing Code = "db-revisions-missing"
	DBFreelistDamaged  Code = "db-freelist-damaged"
	DBBehindSnapshot   Code = "db-behind-snapshot"
	DBAheadOfWAL       Code = "db-ahead-of-wal"
	DBDiffersFromWAL   Code = "db-differs-from-wal"
	DBWriteSkipped     Code = "db-write-skipped"
	DBIndexWrong       Code = "db-index-wrong"
	DBForeign          Code = "db-foreign"
	DBKeysInFreePages  Code = "db-keys-in-free-pages"
	DBDeletedKeysBack  Code = "db-deleted-keys-back"

	BackupHashMismatch Code = "backup-hash-mismatch"
	BackupTruncated    Code = "backup-truncated"
	BackupNoHash       Code = "backup-no-hash"
	BackupEmpty        Code = "backup-empty"
	BackupDamaged      Code = "backup-damaged"
	BackupUnrelated    Code = "backup-unrelated"
	BackupNoneGood     Code = "backup-none-good"
	BackupTooOld       Code = "backup-too-old"
	BackupTooFewKeys   Code = "backup-too-few-keys"
	RepositoryDamaged  Code = "repository-damaged"
	RepositoryGap      Code = "repository-gap"
	RepositoryStale    Code = "repository-stale"
	RepositoryDiffers  Code = "repository-replay-differs"
	DeltasFollow       Code = "deltas-follow"
	DeltaDamaged       Code = "delta-damaged"
	DeltasBroken       Code = "deltas-broken"

	DeletedWhileRunning Code = "deleted-while-running"
	FileNotAccessible   Code = "file-not-accessible"
	LeftoverFiles       Code = "leftover-files"

	NotEtcd            Code = "not-etcd"
	Etcd2WAL           Code = "etcd2-wal"
	OnlyV2Keys         Code = "only-v2-keys"
	VersionUnsupported Code = "version-unsupported"

	MemberRemoved      Code = "member-removed"
	MemberNeverJoined  Code = "member-never-joined"
	MemberNeverStarted Code = "member-never-started"
	RestoredAlone      Code = "restored-alone"
	MemberTombstone    Code = "member-tombstone"
	ConfChangeUnknown  Code = "conf-change-unknown"
	AlarmNoSpace       Code = "alarm-nospace"
	AlarmCorrupt       Code = "alarm-corrupt"

	ForceLearnerPanic  Code = "force-learner-panic"
	ForceKeepsLearner  Code = "force-keeps-learner"
	ForceRemovesVoters Code = "force-removes-all-voters"
	ForceDropsWrites   Code = "force-drops-writes"
	ForceReusesIndex   Code = "force-reuses-index"
	ForceAddsLocalhost Code = "force-adds-localhost"
	ForceMissesMember  Code = "force-misses-member"

	UpgradeMemberMismatch Code = "upgrade-member-mismatch"
	UpgradeFalseLearner   Code = "upgrade-false-learner"
	UpgradeV2Content      Code = "upgrade-v2-content"
	UpgradeV2Request      Code = "upgrade-v2-request"
	TooManyLearners       Code = "too-many-learners"

	RecoveryUnproved  Code = "recovery-unproved"
	NewerFileUnread   Code = "newer-file-unread"
	SourcesMixed      Code = "sources-mixed"
	VersionConflict   Code = "version-conflict"
	MembersDiverge    Code = "members-diverge"
	CommitsOnMinority Code = "commits-on-minority"
	MassDelete        Code = "mass-delete"
	RevisionMayGoBack Code = "revision-may-go-back"
	ManyLeases        Code = "many-leases"
	AuthEnabled       Code = "auth-enabled"
	ClusterNewborn    Code = "cluster-newborn"

	ObjectUndecodable     Code = "object-undecodable"
	ObjectKeyLost         Code = "object-key-lost"
	EncryptionConfigWrong Code = "encryption-config-wrong"
	StoredVersionDropped  Code = "stored-version-dropped"
	ObjectsNotDecoded     Code = "objects-not-decoded"
	NamespaceDeleted      Code = "namespace-deleted"
	CRDDeleted            Code = "crd-deleted"
	ObjectsDeleted        Code = "objects-deleted"
	ObjectsChanged        Code = "objects-changed"
	RevertReach           Code = "revert-reach"
	EventsFillDB          Code = "events-fill-db"
	WebhookMayBlock       Code = "webhook-may-block"
)

// Where a message of etcd's has a number in the middle, these are a part without it.
const (
	commitOutOfRange = "state.commit"
	v2InWAL          = "detected disallowed v2 WAL"
	v2InWAL37        = "unexpected non-metadata legacy v2 request"
	crcMismatch      = "walpb: crc mismatch"
	segmentMismatch  = "crc mismatch" // after "wal:" or "walpb:"
	entryTooLarge    = "max entry size limit exceeded"
	fileNotFound     = "wal: file not found"
	noSnapshotDB     = "failed to find database snapshot file"
	lostLog          = "Was the raft log corrupted, truncated, or lost?"
	badPages         = "freepages: failed to get all reachable pages"
	learnerLimit     = "too many learner members"
	noHash           = "snapshot missing hash"
)

// etcdSays is what etcd prints for a finding. Releases differ, so there may be several.
var etcdSays = map[Code][]string{
	WALMissing:          {"has already been bootstrapped", lostLog},
	WALCut:              {segmentMismatch, "unexpected EOF", lostLog},
	WALCRCMismatch:      {crcMismatch},
	WALBadFrame:         {entryTooLarge, "proto: illegal", "proto: wrong wireType", "cannot parse invalid wire-format data"},
	WALBadRecord:        {"unexpected block type", "unmarshal should never fail"},
	WALZeroed:           {segmentMismatch, lostLog},
	WALUnreadable:       {"input/output error"},
	WALSegmentMissing:   {segmentMismatch, fileNotFound},
	WALSegmentForeign:   {segmentMismatch, "wal: conflicting metadata found"},
	WALCommitOutOfRange: {commitOutOfRange},
	WALEntryTooLarge:    {entryTooLarge},
	WALEntryUndecodable: {"unmarshal should never fail"},
	SnapDamaged:         {"failed to read a snap file", fileNotFound, "slice bounds out of range"},
	SnapMissing:         {fileNotFound, "slice bounds out of range"},
	DBMissing:           {noSnapshotDB},
	DBEmpty:             {noSnapshotDB},
	DBTruncated:         {"SIGBUS", "file size too small", "invalid database"},
	DBUnreadable:        {"SIGBUS", "input/output error"},
	DBMetaInvalid:       {"invalid database", "checksum error"},
	DBPageDamaged:       {"Page expected to be", badPages, "invalid page type"},
	DBPageShared:        {badPages, "multiple references"},
	DBMisordered:        {badPages, "'put' with an unexpected smaller revision"},
	DBRecordDamaged:     {"cannot unmarshal event", "failed to unmarshal"},
	DBFreelistDamaged:   {"already freed", "invalid freelist page"},
	DBBehindSnapshot:    {noSnapshotDB},
	DBAheadOfWAL:        {"request timed out", lostLog},
	BackupHashMismatch:  {"expected sha256"},
	BackupTruncated:     {noHash},
	BackupNoHash:        {noHash},
	FileNotAccessible:   {"permission denied"},
	LeftoverFiles:       {"no space left on device"},
	MemberRemoved:       {"the member has been permanently removed from the cluster"},
	ConfChangeUnknown:   {"unknown entry type", "unknown ConfChange type"},
	AlarmNoSpace:        {"mvcc: database space exceeded"},
	AlarmCorrupt:        {"corrupt cluster"},
	ForceLearnerPanic:   {"unknown ConfChange Type", "ConfChange Type should be either"},
	ForceRemovesVoters:  {"removed all voters"},

	UpgradeFalseLearner: {learnerLimit},
	UpgradeV2Content:    {"illegal v2store content", v2InWAL, v2InWAL37},
	UpgradeV2Request:    {v2InWAL, v2InWAL37},
	TooManyLearners:     {learnerLimit},
	MemberNeverStarted:  {learnerLimit},
}

// IsDamage reports whether the code is about a file's bytes, and not about what
// a sound file says.
func (c Code) IsDamage() bool {
	switch c {
	case WALOnceRepaired, SnapDBPending, BackupNoHash, BackupEmpty, BackupUnrelated, BackupNoneGood, BackupTooOld, BackupTooFewKeys:
		return false
	}
	kind, _, _ := strings.Cut(string(c), "-")
	return kind == "wal" || kind == "snap" || kind == "db" || kind == "backup"
}
