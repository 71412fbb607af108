// Package session opens the sources, and drives the rest of the engine over them. Its
// result is a View: one log, the base and tail that reach furthest, the members, and what
// is lost. Every command reads a View, so none disagrees with another.
//
// The session does the I/O and keeps the results. It decides nothing: package verify judges
// each db, package salvage rebuilds damaged ones, and package plan chooses.
package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/deltas"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/engine/verify"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Depth says how much of the dbs is read.
type Depth int

const (
	// Chosen checks candidates in full until one can be used.
	Chosen Depth = iota
	// Every checks every db in full.
	Every
	// Shallow trusts a db whose metadata buckets are sound, and whose last record is the
	// log's last applied write. Otherwise it is Chosen.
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
	// KeepsIndex is for a caller of Records, which then need not read the db again.
	KeepsIndex bool
	// EtcdVersion, if set, replaces what the sources say.
	EtcdVersion  cluster.Version
	DecodeObject verify.ObjectDecoder
	// Deltas are Gardener's. They continue the state where the log ends.
	Deltas []deltas.File
}

// View is the sources as one history, up to some entry. Its methods leave it as it is,
// and a cut returns a new one.
type View struct {
	Sources []*evidence.Source
	Log     *raftlog.Log
	Version cluster.Version
	Members *membership.History
	// Bases are all candidates. Base is the chosen one, or nil if none can be used.
	Bases []*Base
	Base  *Base
	// End is the last entry of the tail.
	End uint64
	// Deltas follow that entry. It is nil if the sources have none.
	Deltas *deltas.Tail
	// LastKnownIndex is the last entry that the sources are known to have once held.
	LastKnownIndex uint64
	Losses         []loss.Loss
	Warnings       []string

	*examiner
	facts plan.Facts
	// remarks are the warnings that no cut changes.
	remarks []string
}

// ErrNoBase means that no source holds a db, nor the whole log.
var ErrNoBase = errors.New("no db can be read, and the log does not reach back to the cluster's first write")

// Build weighs the sources. It fails with raftlog.ErrMixed if they are not one history.
func Build(ctx context.Context, sources []*evidence.Source, options Options) (*View, error) {
	x, err := newExaminer(ctx, sources, options)
	if err != nil {
		return nil, err
	}
	v := &View{Sources: sources, Log: x.log, examiner: x}
	chosen, err := x.choose(ctx)
	if err != nil {
		return nil, err
	}
	v.Bases, v.Base, v.LastKnownIndex = chosen.bases, chosen.best, chosen.lastKnownIndex
	v.Version = x.versionWith(v.Base)
	v.Members = membership.Replay(v.Version, x.seeds(v.Version, v.Base, v.Bases), x.events.members, x.log.Covers)
	if v.Base == nil {
		v.Losses = []loss.Loss{{Code: loss.NoBase, Message: ErrNoBase.Error(), LastIndex: v.LastKnownIndex}}
		return v, nil
	}
	v.End = v.Base.Reach
	if v.facts, v.remarks, err = v.gatherFacts(ctx, chosen.leftBehind); err != nil {
		return nil, err
	}
	if v, err = v.endAt(ctx, v.Base, v.End, plan.NoCut); err != nil {
		return nil, err
	}
	tail, err := v.DeltasAfter(ctx, v.Base)
	if err != nil {
		return nil, err
	}
	return v.continuedBy(tail), nil
}

// Committed returns the last entry that is certainly committed.
func (v *View) Committed() uint64 { return committed(v.Log, v.Bases) }

// IsRestored reports whether the log shows that a restore began the cluster.
func (v *View) IsRestored() bool { return v.origin.RestoredAt > 0 }

// Scratch returns the space for scratch data.
func (v *View) Scratch() *scratch.Space { return v.options.Scratch }

// Alarms returns the alarms that are raised after the tail.
func (v *View) Alarms() []db.Alarm {
	if v.Base == nil {
		return nil
	}
	return v.events.alarms.Alarms(store.Alarms(v.Base.Store.Buckets), v.Base.Index, v.End)
}

// Unsupported returns why nothing may be written from these sources, or nil.
func (v *View) Unsupported() error {
	if release.IsTooNew(v.Version) {
		return fmt.Errorf("etcd %s wrote this, and releases after 3.7 are not supported", v.Version)
	}
	return nil
}

// AsServed returns the view as etcd would serve it. Build repairs a db that disagrees
// with the log, or passes it over. etcd takes any db that it can read.
func (v *View) AsServed() *View {
	served := *v
	for _, b := range v.Bases {
		isReadable := b.Kind == plan.MemberDB && b.Report != nil && len(b.Report.Check.Gaps)+len(b.Tree.Damage) == 0
		if isReadable && b.Index > 0 && b.Reach >= v.End {
			served.Base, served.End, served.Deltas = b, b.Reach, nil
		}
	}
	return &served
}

// Missing sums up what damage keeps out of an answer about the keys at a revision that
// the view reaches, or with zero, about the newest keys.
func (v *View) Missing(revision int64) (reasons []string) {
	const mostReasons = 3
	relevant := slices.DeleteFunc(slices.Clone(v.Losses), func(l loss.Loss) bool {
		return l.Code == loss.V2Lost || revision != 0 && l.LiesAfter(loss.Point{Index: v.End, Revision: revision})
	})
	for _, l := range relevant[:min(len(relevant), mostReasons)] {
		reasons = append(reasons, l.Message)
	}
	if more := len(relevant) - mostReasons; more > 0 {
		reasons = append(reasons, fmt.Sprintf(`there are %d more doubts, which "etcdrescue recover --dry-run" lists`, more))
	}
	return reasons
}
