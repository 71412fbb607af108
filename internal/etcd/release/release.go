// Package release is the one place that knows what differs between etcd's release
// lines. Other code asks a question here, and never compares versions itself.
//
// An unknown version is zero, and gets the answers of 3.4: that release leaves no
// mark in a db.
package release

import "github.com/etcdrescue/etcdrescue/cluster"

// Supported are the release lines that are tested, the oldest first.
var Supported = []cluster.Version{cluster.V34, cluster.V35, cluster.V36, cluster.V37}

// IsTooNew reports whether the release may store things that are not known here.
func IsTooNew(v cluster.Version) bool { return v > cluster.V37 }

// IsTooOld reports whether the release is older than all that are tested.
func IsTooOld(v cluster.Version) bool { return v != 0 && v < cluster.V34 }

// StoresTerm reports whether the db holds the term and raft's configuration.
func StoresTerm(v cluster.Version) bool { return v >= cluster.V35 }

// SavesIndexAtEachCommit reports whether every bucket of a commit is as of its
// consistent index. 3.4 saves the index only with changes to keys, so its leases,
// alarms and members can be ahead of it.
func SavesIndexAtEachCommit(v cluster.Version) bool { return v >= cluster.V35 }

// LogsPasswordHashes reports whether a user's entry holds the hash that is stored.
// 3.4 logs the password, and hashes it with a new salt when it applies the entry.
func LogsPasswordHashes(v cluster.Version) bool { return v >= cluster.V35 }

// MayRefuseLargeRecords reports whether some patch release cannot read back a WAL
// record of 10 MiB: 3.4.10 to 3.5.8.
func MayRefuseLargeRecords(v cluster.Version) bool { return v <= cluster.V35 }

// ReadsMembersFromDB reports whether the member list comes from the db, and not
// from the v2 store in the .snap file.
func ReadsMembersFromDB(v cluster.Version) bool { return v >= cluster.V36 }

// ReadsVotersFromDB reports whether raft's configuration comes from the db too.
func ReadsVotersFromDB(v cluster.Version) bool { return v >= cluster.V37 }

// NeedsSnapFile reports whether etcd starts from a .snap file, and not from the
// WAL's record of it alone.
func NeedsSnapFile(v cluster.Version) bool { return v < cluster.V37 }

// FirstToPublishThroughV3 is the first release whose members publish their names
// with a v3 request.
const FirstToPublishThroughV3 = cluster.V36

// MayGrantEmptyRanges reports whether early patch releases grant a permission on
// an empty range of keys.
func MayGrantEmptyRanges(v cluster.Version) bool { return v <= cluster.V35 }

// MayCheckTxnsLoosely reports whether some patch release accepts transactions that
// 3.7 refuses: for their nested parts, their leases, or a read at an old revision.
func MayCheckTxnsLoosely(v cluster.Version) bool { return v <= cluster.V36 }

// ChecksOnlyTopOfTxns reports whether the tested release, 3.4.13, checks nothing
// but the keys at a transaction's top level.
func ChecksOnlyTopOfTxns(v cluster.Version) bool { return v <= cluster.V34 }

// StoresStorageVersion reports whether the db names the release of its own format.
func StoresStorageVersion(v cluster.Version) bool { return v >= cluster.V36 }
