// Package session decides what the sources mean together: one log, the base
// and tail that reach furthest, the members, and what is lost. Every command
// goes through it, so none disagrees with another.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Depth says how much of the dbs is read.
type Depth int

const (
	// Chosen checks candidates in full until one serves.
	Chosen Depth = iota
	// Every checks every db in full.
	Every
	// Shallow trusts a db whose small buckets and last leaf are sound.
	Shallow
)

// Observer takes in a store's records. It is fed during the check of the db
// where it can be, which saves reading the file twice.
type Observer interface {
	// Start forgets all records so far.
	Start(compacted int64)
	Visit(*db.Record)
}

// Options steer Build.
type Options struct {
	Depth    Depth
	Scratch  *scratch.Space
	Observer Observer
	// EtcdVersion, if set, replaces what the sources say.
	EtcdVersion cluster.Version
	// PairedBytes, if set, replaces how much of a log is paired with a sound db.
	PairedBytes int64
}

// View is the sources as one history.
type View struct {
	Sources []*evidence.Source
	Log     *Log
	Version cluster.Version
	Members *membership.History
	// Bases are all candidates. Base is the chosen one, or nil if none can serve.
	Bases []*Base
	Base  *Base
	// End is the last entry of the tail.
	End uint64
	// LastKnownIndex is the last entry that the sources are known to have once held.
	LastKnownIndex uint64
	Losses         []Loss
	Warnings       []string

	options      Options
	observed     *Base
	leftBehind   []Loss // newer records in dbs that cannot serve
	events       []membership.Event
	alarmChanges []alarmChange
	knownIDs     []cluster.ID
	born         bool // the log holds the cluster's whole life
	wasForced    bool // --force-new-cluster once dropped entries from it
	logsUserV2   bool
	restoredAt   uint64 // the index at which a restore began the cluster
}

// Build weighs the sources. It fails with ErrMixed if they are not one history.
func Build(ctx context.Context, sources []*evidence.Source, options Options) (*View, error) {
	t := &View{Sources: sources, options: options}
	var err error
	if t.Log, err = mergeLogs(ctx, sources); err != nil {
		return nil, err
	}
	if err := t.readEvents(ctx); err != nil {
		return nil, err
	}
	t.readOrigin()
	t.Bases = t.candidates()
	if err := t.compareAll(); err != nil {
		return nil, err
	}
	if err := t.choose(ctx); err != nil {
		return nil, err
	}
	t.Members = membership.Replay(t.Version, t.seeds(), t.events, t.Log.Covers)
	return t, t.account(ctx)
}

func (t *View) readEvents(ctx context.Context) error {
	for _, s := range t.Sources {
		t.Version = max(t.Version, s.Version())
		if id := s.Identity().MemberID; id != 0 {
			t.knownIDs = append(t.knownIDs, id)
		}
		for _, snap := range s.Snaps {
			if snap.Snapshot != nil {
				t.knownIDs = append(t.knownIDs, snap.Roster.Removed...)
				for _, m := range snap.Roster.Members {
					t.knownIDs = append(t.knownIDs, m.ID)
				}
			}
		}
	}
	var logged cluster.Version
	err := t.Log.Between(0, t.Log.Last())(ctx, membership.Kinds|wal.Kinds(wal.Alarm), func(e *wal.Entry) error {
		if alarm, raised, ok := request.AlarmChange(e); ok {
			t.alarmChanges = append(t.alarmChanges, alarmChange{alarm, e.Index, raised})
		} else if event, ok := membership.Decode(e); ok {
			t.events = append(t.events, event)
			if event.Op == membership.SetVersion {
				logged = cluster.ParseVersion(event.Detail)
			} else if event.Member.ID != 0 && !slices.Contains(t.knownIDs, event.Member.ID) {
				t.knownIDs = append(t.knownIDs, event.Member.ID)
			}
			if e.Kind() == wal.Cluster && event.Op == membership.Publish {
				logged = max(logged, cluster.V36) // earlier releases publish through v2
			}
		} else if IsUserV2Write(e) {
			t.logsUserV2 = true
		}
		return nil
	})
	t.Version = cmp.Or(t.options.EtcdVersion, max(t.Version, logged))
	return err
}

// readOrigin tells a log that holds all the data from one that only starts at
// index 1. A restore writes a snapshot right after the first term's entries.
func (t *View) readOrigin() {
	t.born = t.Log.TermAt(1) != 0
	for _, s := range t.Sources {
		for _, snap := range s.Snaps {
			if snap.NameTerm == 1 {
				t.restoredAt = max(t.restoredAt, snap.NameIndex)
			}
		}
		if s.Log == nil {
			continue
		}
		for _, snap := range s.Log.Snapshots {
			if snap.Term == 1 {
				t.restoredAt = max(t.restoredAt, snap.Index)
			}
		}
		// With no .snap file to ask, damage there may hide that snapshot's record.
		if len(t.Sources) == 1 && slices.ContainsFunc(s.Log.Damage, func(d wal.Damage) bool {
			return !d.Repaired && t.Log.TermAt(d.After) == 1 && t.Log.TermAt(d.After+1) != 1
		}) {
			t.born = false
		}
		// Raft overwrites entries only under a new leader, and never those of a sole voter.
		for _, o := range s.Log.Overwrites {
			history := membership.Replay(t.Version, t.seeds(), t.events, t.Log.Covers)
			earliest, _ := history.Earliest()
			members, _ := history.At(max(o.First-1, earliest))
			t.wasForced = t.wasForced || o.NewTerm == o.Term || len(members.Voters()) == 1
		}
	}
	t.born = t.born && t.restoredAt == 0
}

func (t *View) seeds() (seeds []membership.Seed) {
	for _, s := range t.Sources {
		for _, snap := range s.Snaps {
			if snap.Snapshot == nil || len(snap.Roster.Members) == 0 {
				continue
			}
			state := membership.State{Roster: snap.Roster, ClusterVersion: snap.ClusterVersion}
			if len(snap.ConfState.GetVoters()) > 0 && t.Version < cluster.V37 { // raft's word on who votes
				state = state.Following(snap.ConfState)
			}
			seeds = append(seeds, membership.Seed{State: state, Index: snap.Index, File: s.Rel(snap.Path)})
		}
	}
	// The small buckets of a db with damaged keys still count.
	for _, b := range append([]*Base{t.Base}, t.Bases...) {
		if b == nil || b.File == nil || b.Store == nil || b.Report != nil && (b.Report.Foreign != "" || b.Report.WrongIndex) {
			continue
		}
		state := b.Store.Buckets.State()
		lostMembers := b.File.Tree != nil && slices.ContainsFunc(b.File.Tree.Damage, func(d db.Damage) bool { return d.Bucket == db.MembersBucket })
		if len(state.Roster.Members) > 0 && !lostMembers && (b.Index > t.restoredAt || len(seeds) == 0) {
			return append(seeds, membership.Seed{
				State: membership.State{Roster: state.Roster, ClusterVersion: state.ClusterVersion}, Index: b.Index, FromDB: true, File: b.Source.Rel(b.File.Path),
			})
		}
	}
	return seeds
}

// preference orders candidates: the furthest reach, then the shortest tail.
func preference(a, b *Base) int {
	return cmp.Or(cmp.Compare(b.Reach, a.Reach), cmp.Compare(b.Index, a.Index))
}

func (t *View) consider(b *Base) {
	best := t.Base
	if b == nil || b.RejectReason != "" {
		return
	}
	// Without a log to go by, a carved db can hold more at the same stated index.
	holdsMore := best != nil && b.Reach == b.Index && best.Reach == best.Index && b.Store.Revision > best.Store.Revision
	if best == nil || b.Reach > best.Reach || b.Reach == best.Reach && (holdsMore || len(b.Doubts) < len(best.Doubts)) {
		t.Base, t.End = b, b.Reach
	}
}

func (t *View) settled(reach uint64) bool {
	return t.Base != nil && len(t.Base.Doubts) == 0 && t.Base.Reach >= reach
}

func (t *View) choose(ctx context.Context) error {
	slices.SortStableFunc(t.Bases, preference)
	if t.options.Depth == Shallow && t.trustFirst() {
		return nil
	}
	for i := 0; i < len(t.Bases); i++ {
		b := t.Bases[i]
		// A lone file is checked even if it is not needed: it may show a fork.
		if t.options.Depth != Every && t.settled(b.Reach) && b.Kind != BackupDB && b.Tree != nil && b.Tree.HasRoot {
			continue
		}
		if err := t.examine(ctx, b); err != nil {
			return err
		}
		if t.consider(b); b.RejectReason != "" && b.Kind != PreviousCommit && len(b.File.Commits) > 1 && b.Report.isStructural() {
			t.Bases = slices.Insert(t.Bases, i+1, t.newBase(PreviousCommit, b.Source, b.File, b.File.File.Tree(b.File.Commits[1])))
		}
	}
	t.LastKnownIndex = t.highWater()
	files := slices.Clone(t.Bases)
	for _, b := range files {
		reach := t.LastKnownIndex
		if b.RejectReason == "" || b.Kind == PreviousCommit || b.Report != nil && b.Report.Foreign != "" || t.settled(reach) && t.Log.Last() >= reach && reach > 0 {
			continue
		}
		salvaged, err := t.salvage(ctx, b)
		if err != nil {
			return err
		}
		if salvaged != nil {
			t.Bases = append(t.Bases, salvaged)
			t.consider(salvaged)
		}
	}
	for _, b := range files {
		if b.isUnbounded() {
			if err := t.searchUnbounded(ctx, b); err != nil {
				return err
			}
		}
	}
	return nil
}

// isStructural reports whether the commit before may be free of the fault.
func (a *Report) isStructural() bool {
	return a.Foreign == "" && len(a.Rotted) == 0 && a.WrongBucket == ""
}

// trustFirst takes the best candidate unread if nothing speaks against it.
func (t *View) trustFirst() bool {
	if len(t.Bases) == 0 || len(t.Sources) > 1 {
		return false
	}
	b := t.Bases[0]
	if b.Tree == nil || len(b.Tree.Damage)+len(b.File.Damage) > 0 || b.Index == 0 || b.Reach < t.highWater() ||
		len(t.knownIDs) > 0 && !slices.ContainsFunc(t.knownIDs, b.Tree.State.Roster.Knows) || t.Log.Last() > 0 && b.Index > t.Log.Last() {
		return false
	}
	revision, sound := b.Tree.LastRevision()
	if sound {
		b.Store = store.FromTree(b.Tree, revision, 0)
		t.Base, t.End, t.LastKnownIndex = b, b.Reach, t.highWater()
	}
	return sound
}

// ErrNoBase means that no source holds a db, nor the whole log.
var ErrNoBase = errors.New("no db can be read, and the log does not reach back to the cluster's first write")

func (t *View) replay(ctx context.Context, base *store.Store, after, upTo uint64, options replay.Options) (*replay.Result, error) {
	options.Version, options.Scratch = t.Version, t.options.Scratch
	return replay.Run(ctx, base, t.Log.Between(after, upTo), options)
}

// State applies the tail to the base. Its users must not be written out.
func (t *View) State(ctx context.Context) (*replay.Result, error) {
	if t.Base == nil {
		return nil, ErrNoBase
	}
	return t.replay(ctx, t.Base.Store, t.Base.Index, t.End, replay.Options{Preview: true, Loaded: t.Base.needs})
}

// Observe makes sure that the Observer has seen exactly the records of state.
func (t *View) Observe(ctx context.Context, state *replay.Result) error {
	rest, observer := state.Store, t.options.Observer
	if t.observed == t.Base && state.Compacted == t.Base.Store.Compacted {
		rest = store.Empty().With(state.Added)
	} else {
		observer.Start(state.Compacted)
	}
	t.observed = &Base{} // a second call starts over
	return rest.Scan(ctx, func(r *db.Record) error {
		observer.Visit(r)
		return nil
	})
}

// Alarms returns the alarms that are raised after the tail.
func (t *View) Alarms() []db.Alarm {
	if t.Base == nil {
		return nil
	}
	return t.alarmsAfter(t.Base, t.End)
}

// Committed returns the last entry that is certainly committed.
func (t *View) Committed() uint64 {
	committed := t.Log.Commit
	for _, b := range t.Bases {
		if b.isBelieved() {
			committed = max(committed, b.Index)
		}
	}
	return committed
}

// isBelieved reports whether the base's index is evidence about this log.
func (b *Base) isBelieved() bool {
	return b.Report == nil || b.Report.Foreign == "" && !b.Report.WrongIndex
}

// Keyspace reports whether the keys are Kubernetes', and kubeadm's.
func (t *View) Keyspace(ctx context.Context) (kubernetes, kubeadm bool, err error) {
	var seen Report
	for _, b := range t.Bases {
		if b.Report != nil && b.Report.Kubernetes {
			return true, b.Report.Kubeadm, nil
		}
	}
	if t.Base != nil {
		err = t.Log.Between(t.Base.Index, t.End)(ctx, wal.Kinds(wal.Put, wal.Txn), func(e *wal.Entry) error {
			request.Ops(e, func(op *request.Op) { seen.noteKey(op.Key) })
			return nil
		})
	}
	return seen.Kubernetes, seen.Kubeadm, err
}

// Unsupported returns why nothing may be written from these sources, or nil.
func (t *View) Unsupported() error {
	if release.IsTooNew(t.Version) {
		return fmt.Errorf("etcd %s wrote this, and releases after 3.7 are not supported", t.Version)
	}
	return nil
}
