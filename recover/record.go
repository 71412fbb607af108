package recover

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// RecordFormat is the version of the JSON form of a [Record].
const RecordFormat = 1

// Plan is what a recovery will do. Its fields are for reading: changing them
// does not change what is applied.
type Plan struct {
	Options Options  `json:"options"`
	Sources []Source `json:"sources"` // the freshest first
	// Version is the etcd release line to start on the result.
	Version      cluster.Version `json:"etcd_version"`
	Distribution string          `json:"distribution,omitempty"`
	Base         Base            `json:"base"`
	Tail         Tail            `json:"tail"`

	// Revision is the one that etcd will serve, and Compacted the oldest.
	Revision    int64 `json:"revision"`
	Compacted   int64 `json:"compacted_revision"`
	Leases      int   `json:"leases"`
	Users       int   `json:"users"`
	Roles       int   `json:"roles"`
	AuthEnabled bool  `json:"auth_enabled"`
	KeepsV2     bool  `json:"keeps_v2"`

	OldClusterID cluster.ID     `json:"old_cluster_id"` // zero if unknown
	ClusterID    cluster.ID     `json:"cluster_id"`
	OldMemberID  cluster.ID     `json:"old_member_id"` // zero if unknown
	Member       cluster.Member `json:"member"`
	Term         uint64         `json:"term"`
	// Removed are the other members.
	Removed       []cluster.Member `json:"removed"`
	ClearedAlarms []db.Alarm       `json:"cleared_alarms"`

	// Advice is what to consider before recovering at all, or empty.
	Advice   string   `json:"advice,omitempty"`
	Warnings []string `json:"warnings"`
	// Losses need Options.AcceptLoss.
	Losses []Loss `json:"losses"`

	work *work
}

// Source is one source, and where its log ends.
type Source struct {
	Name      string     `json:"name"`
	Kind      string     `json:"kind"`
	MemberID  cluster.ID `json:"member_id"`
	LastIndex uint64     `json:"last_index"`
	LastTerm  uint64     `json:"last_term"`
}

// Base is the db that the result starts from.
type Base struct {
	// Kind is db, snap-db, backup, previous-commit, whole-log, refilled-db,
	// carved-db or rewound-db.
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Index    uint64 `json:"index"`
	Revision int64  `json:"revision"`
	// Why says why others were passed over, and what was mended.
	Why []string `json:"why"`
}

// Tail is the log entries after the base. It is empty if First > Last.
type Tail struct {
	First uint64   `json:"first_index"`
	Last  uint64   `json:"last_index"`
	From  []string `json:"from"`
	// Uncommitted are kept, though they lie past the stored commit index.
	Uncommitted []Entry `json:"uncommitted"`
	// AppliedOffline says why the tail is not left for etcd to apply, or is empty.
	AppliedOffline string `json:"applied_offline,omitempty"`
}

// Entry is a log entry in words, without its values.
type Entry struct {
	Index   uint64 `json:"index"`
	Term    uint64 `json:"term"`
	Request string `json:"request"`
}

// Loss is something that the sources once held and that cannot be kept, or
// damage that hides whether it can.
type Loss struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// A range is absent if it is unknown, and has no last if it is open.
	FirstIndex    uint64 `json:"first_index,omitempty"`
	LastIndex     uint64 `json:"last_index,omitempty"`
	FirstRevision int64  `json:"first_revision,omitempty"`
	LastRevision  int64  `json:"last_revision,omitempty"`
	// Keys are known to be affected. Others may be too.
	Keys []string `json:"keys,omitempty"`
	// LeftOut are the readable entries of the range, for a person to redo.
	LeftOut []Entry `json:"left_out,omitempty"`
}

// Step is something for the user to do next.
type Step struct {
	Text     string   `json:"text"`
	Commands []string `json:"commands,omitempty"`
}

// Record is what was done. A copy is left beside the member folder.
type Record struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	// Output is the data dir or the exported file, and File the record's own.
	Output    string    `json:"output"`
	File      string    `json:"record_file,omitempty"`
	Plan      *Plan     `json:"plan"`
	Original  *Original `json:"original,omitempty"`
	NextSteps []Step    `json:"next_steps"`
	// Undone is set by Undo: the folder in which the recovered member is kept.
	Undone string `json:"undone,omitempty"`

	madeIn string // Output as it was stored
}

// Original is where an in-place recovery keeps what it replaced.
type Original struct {
	// Member is the name of a folder beside the member folder.
	Member string `json:"member"`
	// WALDir is the separate WAL folder, if any, and WAL a folder inside it.
	WALDir string `json:"wal_dir,omitempty"`
	WAL    string `json:"wal,omitempty"`
	// Files are the k3s or RKE2 files as they were, if this is their dir.
	Files *SideFiles `json:"files,omitempty"`
}

// SideFiles holds the files that k3s keeps beside the member folder. A nil one
// is absent.
type SideFiles struct {
	Name      []byte `json:"name"`
	Tombstone []byte `json:"tombstone"`
}

// ReadRecord reads the record that a recovery has left.
func ReadRecord(path string) (*Record, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var record Record
	if err := json.Unmarshal(content, &record); err != nil {
		return nil, fmt.Errorf("%s is not a recovery record: %w", text.Escape(path), err)
	}
	if record.Format != RecordFormat || record.Plan == nil {
		return nil, fmt.Errorf("%s has format %d, and this release reads format %d", text.Escape(path), record.Format, RecordFormat)
	}
	return &record, nil
}
