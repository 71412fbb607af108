package session

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/salvage"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Base is a db at a known raft index, or a candidate for one.
type Base struct {
	plan.Candidate
	Source *evidence.Source // nil for the whole log
	File   *evidence.DB
	// Tree is nil if the file has no valid commit, or if Store is no longer just
	// the tree and must be written anew.
	Tree  *db.Tree
	Store *store.Store
	// Report is nil unless a tree has been read in full.
	Report *verify.Report
	// VersionConflict says how its version marks contradict the log, or is empty.
	VersionConflict string
	// IsOutvoted means that a majority of the sources holds other keys.
	IsOutvoted bool
	// Orphans are only looked for at the depth Every.
	Orphans verify.Orphans
	// Notes say what was done to it.
	Notes []string

	isExamined bool
	// undecodable are its live Kubernetes objects that are cut short or overwritten.
	undecodable []verify.Fault
	// atIndex is zero unless its records go on past its index.
	atIndex salvage.AtIndex
	// hasGuessedLeases matters only if the tail is cut: it revokes them.
	hasGuessedLeases bool
	version          cluster.Version
	// needs are what the tail needs of its records, and signs what those say of Kubernetes.
	needs *replay.Needs
	signs kube.Signs
}

// Name says which file it is.
func (b *Base) Name() string {
	if b.File == nil {
		return "an empty db"
	}
	return nameOf(b.Source, b.File)
}

func nameOf(s *evidence.Source, file *evidence.DB) string {
	if s.File != "" {
		return s.Label
	}
	return text.Escape(s.Rel(file.Path)) + " of " + s.Label
}

// isOwn reports whether the base is the db that lies beside a WAL.
func (b *Base) isOwn() bool {
	return b.Source != nil && b.File == b.Source.DB && b.Source.Log != nil && b.Source.Kind != source.Repository
}

// isNewestCommit reports whether the base is a file as etcd would open it.
func (b *Base) isNewestCommit() bool {
	return b.Kind == plan.MemberDB || b.Kind == plan.ReceivedDB || b.Kind == plan.BackupDB
}

func (b *Base) isSalvaged() bool {
	return b != nil && (b.Kind == plan.Refilled || b.Kind == plan.Carved)
}

func (b *Base) isForeign() bool { return b.Report != nil && b.Report.Foreign != "" }

// isBelieved reports whether the base's index is evidence about this log.
func (b *Base) isBelieved() bool { return b.Report == nil || !b.Report.IsForeignOrMisplaced() }

// hasMembers reports whether the base's list of members is whole, and of this cluster.
func (b *Base) hasMembers() bool {
	if b == nil || b.File == nil || b.Store == nil || !b.isBelieved() {
		return false
	}
	return b.Tree == nil || !slices.ContainsFunc(b.Tree.Damage, func(d db.Damage) bool { return d.Bucket == db.MembersBucket })
}

func (b *Base) knowsAny(ids []cluster.ID) bool {
	roster := db.Buckets{db.MembersBucket: b.Store.Buckets[db.MembersBucket], db.RemovedBucket: b.Store.Buckets[db.RemovedBucket]}.State().Roster
	return slices.ContainsFunc(ids, roster.Knows)
}

// committed returns the last entry that is certainly committed.
func committed(log *raftlog.Log, bases []*Base) uint64 {
	index := log.Commit
	for _, b := range bases {
		if b.isBelieved() {
			index = max(index, b.Index)
		}
	}
	return index
}
