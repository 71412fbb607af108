package carve

import (
	"encoding/json"
	"fmt"
	"os"
)

// RecordName is the file in a carved member folder that says what is proved.
const RecordName = "carved.json"

// RecordVersion is the version of that file's format.
const RecordVersion = 1

// Record says what the files of a carved dir cannot show by themselves. Damage
// that a reader can see, such as a zeroed page or a hole in the log, needs no record.
type Record struct {
	Version int    `json:"etcdrescue_carved"`
	Image   string `json:"image"`
	// OpenEnd says why the member may have logged more than the WAL holds.
	// It is empty if the end is proved.
	OpenEnd string `json:"open_end,omitempty"`
	// LastIndex is the last entry that the files hold.
	LastIndex uint64     `json:"last_index"`
	DBs       []DBRecord `json:"dbs"`
}

// DBRecord is about one db file in member/snap.
type DBRecord struct {
	Name string `json:"name"`
	// Index is its consistent index, or zero if its list of buckets is lost.
	Index uint64 `json:"index"`
	// Pages counts the pages that were found, and LostPages those that the tree
	// names and that are missing or broken.
	Pages     int     `json:"pages"`
	LostPages int     `json:"lost_pages"`
	Doubts    []Doubt `json:"doubts,omitempty"`
}

// DoubtKind says why a well-formed part of a db may be wrong.
type DoubtKind string

// The kinds of doubt.
const (
	// UncheckedValues fill a disk block that has no number or checksum, and have no second copy.
	UncheckedValues DoubtKind = "unchecked-values"
	// UnprovedLeaves fit the tree, but may be from an older copy of the db.
	UnprovedLeaves DoubtKind = "unproved-leaves"
	// UnprovedLeases and UnprovedAuth are the same for the pages of leases, and of users and roles.
	UnprovedLeases DoubtKind = "unproved-leases"
	UnprovedAuth   DoubtKind = "unproved-auth"
	// UnprovedBuckets is the same for the list of buckets, and for any other bucket.
	UnprovedBuckets DoubtKind = "unproved-buckets"
)

// Doubt is all that is in doubt for one reason.
type Doubt struct {
	Kind DoubtKind `json:"kind"`
	// Count is the number of values, or of pages.
	Count         int   `json:"count"`
	FirstRevision int64 `json:"first_revision,omitempty"`
	LastRevision  int64 `json:"last_revision,omitempty"`
	// Keys are escaped for a terminal. KeysCut means that there are more.
	Keys    []string `json:"keys,omitempty"`
	KeysCut bool     `json:"keys_cut,omitempty"`
}

// ReadRecord reads a record of any version up to this release's.
func ReadRecord(path string) (*Record, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	const largest = 1 << 30 // far above the most keys that a record names
	if !info.Mode().IsRegular() || info.Size() > largest {
		return nil, fmt.Errorf("%s is not a file that carve wrote", RecordName)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseRecord(content)
}

func parseRecord(content []byte) (*Record, error) {
	var record Record
	if err := json.Unmarshal(content, &record); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", RecordName, err)
	}
	if record.Version < 1 || record.Version > RecordVersion {
		return nil, fmt.Errorf("%s has version %d, and this release reads version %d", RecordName, record.Version, RecordVersion)
	}
	return &record, nil
}
