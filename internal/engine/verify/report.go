// Package verify compares a db with the log, and says what it found in a report
// that nobody changes afterwards.
//
// A db is trusted on evidence. Its pages may all be well formed and still come from
// different commits. So its records are indexed and tied to the log's entries, and then:
//
//   - each key's story must add up (story.go, suspects.go);
//   - the records must end where the consistent index says (place.go, end.go);
//   - a running compaction must have left what it has not reached (compaction.go);
//   - leases, alarms, auth and the compaction mark must fit the log (buckets.go);
//   - a free page or another db must not hold another copy of a record (copies.go);
//   - for a young cluster, a replay settles what the stories leave open (whole.go).
//
// A check must never call a sound db damaged, so each speaks only where it is sure. None
// depends on the size of the db or of the log.
package verify

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/loose"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Report is what a full read of a db found, by itself and against the log.
type Report struct {
	// Store is the records that could be read.
	Store        *store.Store
	Check        *db.Check
	HashMismatch bool
	// Damage is the part of the file's damage that costs data.
	Damage []db.Damage
	// OldLeaf is nil unless a tree with no gap shows one.
	OldLeaf *OldLeaf

	Verdict
	// Freed is what the pages outside the tree hold.
	Freed Copies
	// Paired counts the records that were found in the log.
	Paired int
	// Belongs means that the log wrote its last records, although not up to its index.
	Belongs bool
	// SpansPuts means that the log has puts up to the db's index.
	SpansPuts bool
	// BrokenByGaps is Broken for a db with gaps, where the previous record may well be lost.
	BrokenByGaps []Fault
	// UnprovenFrom is the first entry that only an index past the log's end says was applied.
	UnprovenFrom uint64
	// UnconfirmedFrom is the first entry after the last that is known to have its record, if a hole
	// lies between that and the index. An older version of the last leaf would look the same.
	UnconfirmedFrom uint64
	// Leaseless are the records of the live keys whose lease is not stored.
	Leaseless []db.Revision
	// Undecodable are the live Kubernetes objects that are cut short or overwritten, whether or
	// not they were written so.
	Undecodable []Fault
}

// Verdict is the ways in which a db contradicts the log. Its zero value is agreement.
type Verdict struct {
	// Foreign is the evidence that the db is of another history.
	Foreign string
	// WrongIndex means that the records end at another entry than the db says.
	WrongIndex bool
	// Corrupt are records that differ from the entries that made them.
	Corrupt []Fault
	// Broken are records whose version, or deletion, cannot follow from their key's
	// previous record. One of the two has changed on disk.
	Broken []Fault
	// Unconfirmed are records that look like a damaged copy of a put. An entry that is lost
	// or purged may have made them instead.
	Unconfirmed []Fault
	// Malformed are the Undecodable that neither the log nor a checksum vouches for.
	Malformed []Fault
	// Unexplained are revisions that no entry accounts for.
	Unexplained []int64
	// Skipped are entries that must have written, but left nothing.
	Skipped []uint64
	// Missing are the keys that are absent, or older than the log leaves them.
	Missing []WrongKey
	// Resurrected are live keys that the log has deleted.
	Resurrected []WrongKey
	// WrongBucket names a metadata bucket that differs from what the log makes it.
	WrongBucket string
	// Repairs holds the right values for WrongBucket, if the log tells them.
	Repairs db.Buckets
}

// Fault is a record that has changed on disk.
type Fault struct {
	db.Revision
	Offset int64
	// Key is set where the record's own key is in question.
	Key string
	// Entries may have made it.
	Entries []uint64
	// MayBePrevious means that the key's previous record is as likely to be the changed one.
	MayBePrevious bool
}

// WrongKey is a key whose last write left no record.
type WrongKey struct {
	Name string
	// Index is the entry of that write, or zero.
	Index uint64
	// Revision and Offset are those of the record that the db has instead, if any.
	db.Revision
	Offset int64
}

// IsForeignOrMisplaced reports whether the db's index says nothing about this log.
func (v Verdict) IsForeignOrMisplaced() bool { return v.Foreign != "" || v.WrongIndex }

func (v Verdict) faultsRecords() bool {
	return len(v.Corrupt)+len(v.Broken)+len(v.Unconfirmed)+len(v.Malformed)+len(v.Unexplained)+len(v.Skipped)+len(v.Missing)+len(v.Resurrected) > 0
}

// Agrees reports whether the db contradicts the log in nothing.
func (v Verdict) Agrees() bool {
	return !v.IsForeignOrMisplaced() && !v.faultsRecords() && v.WrongBucket == ""
}

// sortFaults keeps the first fault of each record.
func sortFaults(faults []Fault) []Fault {
	slices.SortStableFunc(faults, func(a, b Fault) int { return a.Compare(b.Revision) })
	return slices.CompactFunc(faults, func(a, b Fault) bool { return a.Revision == b.Revision })
}

// CostsData leaves out damage to what a recovery writes anew.
func CostsData(d db.Damage) bool {
	isRewritten := d.Bucket == db.MembersBucket || d.Bucket == db.RemovedBucket || d.Bucket == db.ClusterBucket
	return d.Kind != db.BadFreelist && !isRewritten
}

// Lacks reports whether damage may have taken entries from one of the buckets.
func Lacks(tree *db.Tree, buckets ...string) bool {
	return tree == nil || slices.ContainsFunc(tree.Damage, func(d db.Damage) bool {
		return d.Bucket == "" || slices.Contains(buckets, d.Bucket)
	})
}

// missingBuckets notices a list of buckets that is only a part of one. A long list takes
// several pages, and a lost write can leave one of those in place of their parent.
func missingBuckets(tree *db.Tree) []db.Damage {
	listed := loose.Buckets(tree)
	has := func(name string) bool {
		_, isListed := listed[name]
		return isListed
	}
	// etcd makes these two, the first and the last by name, before it applies anything.
	hasContent := tree.State.Index > 0 || has(db.AlarmBucket)
	for _, name := range []string{db.AlarmBucket, db.MetaBucket} {
		if hasContent && !has(name) && len(tree.Damage) == 0 {
			offset := int64(tree.Commit.Root) * tree.File.PageSize
			return []db.Damage{{Kind: db.BadPage, Offset: offset, Detail: fmt.Sprintf("the list of buckets lacks %q, so it is only a part of one", name)}}
		}
	}
	return nil
}
