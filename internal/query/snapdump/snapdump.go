// Package snapdump lists and decodes one source's snapshots.
package snapdump

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/boot"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap"
)

// Status is what can be said of a file at a glance.
type Status string

// The statuses.
const (
	// Current is the snapshot from which etcd would start.
	Current Status = "current"
	Sound   Status = "sound"
	// Unrecorded files are sound, but the WAL has no committed record of them.
	Unrecorded Status = "not-in-wal"
	Damaged    Status = "damaged"
	// Missing is the WAL's last snapshot, where it has no file.
	Missing Status = "missing"
	// Received is a .snap.db: a whole db from the leader.
	Received Status = "received-db"
)

// File is a .snap or .snap.db file.
type File struct {
	File   string `json:"file"`
	Index  uint64 `json:"index"`
	Term   uint64 `json:"term"`
	Bytes  int64  `json:"bytes"`
	Status Status `json:"status"`
	Detail string `json:"detail,omitempty"`
}

// List returns the files in order of index.
func List(s *evidence.Source) []File {
	files := []File{}
	choice := s.Boot(s.Version())
	for _, one := range s.Snaps {
		file := File{File: s.Rel(one.Path), Index: one.NameIndex, Term: one.NameTerm, Bytes: one.Size, Status: Sound}
		if one.Snapshot != nil {
			file.Index, file.Term = one.Index, one.Term
		}
		switch snapshot := (boot.Snapshot{Index: file.Index, Term: file.Term}); {
		case one.Snapshot == nil:
			file.Status, file.Detail = Damaged, one.Err.Error()
		case snapshot == choice.Start:
			file.Status = Current
		case slices.Contains(choice.Valid, snapshot):
		case len(choice.Valid) > 0 && file.Index > choice.Valid[0].Index: // older records go with their segments
			file.Status = Unrecorded
		}
		files = append(files, file)
	}
	newest := choice.Newest()
	hasFile := slices.ContainsFunc(files, func(f File) bool { return f.Index == newest.Index })
	if newest.Index > 0 && s.File == "" && !hasFile {
		path := filepath.Join(s.SnapDir, newest.FileName())
		files = append(files, File{File: s.Rel(path), Index: newest.Index, Term: newest.Term, Status: Missing, Detail: "the WAL records it, but there is no such file"})
	}
	for _, d := range s.Received {
		files = append(files, receivedFile(s, d))
	}
	slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(a.Index, b.Index) })
	return files
}

func receivedFile(s *evidence.Source, d *evidence.DB) File {
	file := File{File: s.Rel(d.Path), Term: d.State().Term, Bytes: d.Size, Status: Received}
	file.Index, _ = strconv.ParseUint(strings.TrimSuffix(filepath.Base(d.Path), ".snap.db"), 16, 64) // zero for another name
	if d.Tree == nil {
		file.Status, file.Detail = Damaged, d.Damage[0].Detail
	}
	return file
}

// Faults says what is wrong with the files.
func Faults(files []File) (reasons []string) {
	for _, f := range files {
		if f.Detail != "" {
			reasons = append(reasons, text.Escape(f.File)+" cannot be read: "+f.Detail)
		}
	}
	return reasons
}

// Content is a decoded .snap file.
type Content struct {
	File           string       `json:"file"`
	Index          uint64       `json:"index"`
	Term           uint64       `json:"term"`
	ClusterVersion string       `json:"cluster_version"`
	Voters         []cluster.ID `json:"voters"`
	Learners       []cluster.ID `json:"learners"`
	cluster.Roster
	V2Keys []V2Key `json:"v2_keys"`
}

// V2Key is what a user put in the v2 store.
type V2Key struct {
	Path  keys.Name `json:"path"`
	IsDir bool      `json:"is_dir,omitempty"`
	Size  int       `json:"size"`
	// Value is quoted as in Go unless it is plain text.
	Value *string `json:"value,omitempty"`
}

// Decode returns the snapshot at an index, or with zero the newest that can be
// read, or nil. faults are about files that would have been a better answer. The
// values of v2 auth, which are password hashes, are never included.
func Decode(s *evidence.Source, index uint64, withValues bool) (content *Content, faults []string) {
	for _, one := range s.Snaps {
		if one.Snapshot != nil && (index == 0 || one.Index == index) {
			content = contentOf(s.Rel(one.Path), one.Snapshot, withValues)
		}
	}
	return content, Faults(slices.DeleteFunc(List(s), func(f File) bool {
		return index != 0 && f.Index != index || content != nil && f.Index <= content.Index || strings.HasSuffix(f.File, ".db")
	}))
}

func contentOf(file string, s *snap.Snapshot, withValues bool) *Content {
	c := &Content{
		File: file, Index: s.Index, Term: s.Term, ClusterVersion: s.ClusterVersion, Roster: s.Roster, V2Keys: []V2Key{},
		Voters: membership.IDs(s.ConfState.GetVoters()), Learners: membership.IDs(s.ConfState.GetLearners()),
	}
	for _, node := range s.UserNodes() {
		key := V2Key{Path: keys.Name(node.Path), IsDir: node.Children != nil, Size: len(node.Value)}
		if withValues && !key.IsDir && !strings.HasPrefix(node.Path, "/2/") {
			key.Value = new(text.Escape(node.Value))
		}
		c.V2Keys = append(c.V2Keys, key)
	}
	slices.SortFunc(c.V2Keys, func(a, b V2Key) int { return cmp.Compare(a.Path, b.Path) })
	return c
}
