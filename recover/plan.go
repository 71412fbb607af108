package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// work is a plan in the terms in which it is carried out.
type work struct {
	*Evidence
	options  Options
	cut      *session.View
	refusal  *LossError
	identity identity
	// content goes into the db, at index. The entries after it, to cut.End, are carried.
	content     *store.Store
	index, term uint64
	finalTerm   uint64
	// copies means that the base's file can be copied as it is.
	copies         bool
	clusterVersion string
	cleared        []db.Alarm
	distro         source.Distro
	// links are the folders of the first data dir's member that are symbolic links.
	links []string
}

// Plan decides what to make of the evidence. It writes only scratch data. A plan
// with Losses is still returned, to be looked at; applying it is refused unless
// the options accept them. If nothing can be recovered it returns a [LossError].
func (e *Evidence) Plan(ctx context.Context, options Options) (*Plan, error) {
	return run(ctx, e.config, func(ctx context.Context) (*Plan, error) {
		p, err := e.planData(ctx, options, "")
		if err != nil {
			return nil, err
		}
		if err := p.planIdentity(); err != nil {
			return nil, errors.Join(p.Refusal(), err) // say both at once
		}
		return p, nil
	})
}

func (e *Evidence) cutAsAsked(ctx context.Context, o Options) (*session.View, error) {
	switch t := e.timeline; {
	case t.Base == nil:
		return nil, &LossError{Losses: publicLosses(t.Losses), Hopeless: true}
	case t.Unsupported() != nil:
		return nil, t.Unsupported()
	case o.ToRevision > 0:
		return t.AtRevision(ctx, o.ToRevision)
	case o.ToIndex > 0:
		return t.AtIndex(ctx, o.ToIndex)
	case o.DropUncommitted:
		return t.OnlyCommitted(ctx)
	default:
		return t, nil
	}
}

// planData plans the db and the log. Offline, if set, is why the tail must be applied.
func (e *Evidence) planData(ctx context.Context, o Options, offline string) (*Plan, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	t, err := e.cutAsAsked(ctx, o)
	if err != nil {
		return nil, err
	}
	w := &work{Evidence: e, options: o, cut: t, content: t.Base.Store, index: t.Base.Index}
	p := &Plan{
		Options: o, Sources: rankSources(t.Sources), Version: t.Version, Base: describeBase(t), work: w,
		Warnings: append([]string{}, t.Warnings...), KeepsV2: t.HasUserV2() && !o.DropV2,
		Removed: []cluster.Member{}, ClearedAlarms: []db.Alarm{},
	}
	if err := p.planTail(ctx, offline); err != nil {
		return nil, err
	}
	replayTail := t.State
	if p.Tail.AppliedOffline != "" {
		replayTail = t.StateToWrite
	}
	state, err := replayTail(ctx)
	if err != nil {
		return nil, err
	}
	p.planLosses(state.Revision)
	final := reshape(state.Store, o)
	if p.Tail.AppliedOffline != "" {
		w.content, w.index = final, t.End
	}
	w.copies = t.Base.Tree != nil && w.content == t.Base.Store && !o.Defrag
	w.index = max(w.index, 1) // etcd hangs on a snapshot at index 0; entry 1 only adds a member
	w.planTerms()
	members, _ := t.Members.At(t.End)
	summary := final.Buckets.State()
	w.clusterVersion = summary.ClusterVersion
	if cluster.ParseVersion(members.ClusterVersion) > cluster.ParseVersion(w.clusterVersion) || w.clusterVersion == "" {
		w.clusterVersion = members.ClusterVersion
	}
	p.Term, p.Revision, p.Compacted = w.finalTerm, final.Revision, final.Compacted
	p.Leases, p.Users, p.Roles, p.AuthEnabled = len(summary.Leases), len(summary.Users), len(summary.Roles), summary.AuthEnabled
	return p, p.planWarnings(ctx, state)
}

func (p *Plan) planLosses(revision int64) {
	w := p.work
	p.Losses = slices.DeleteFunc(publicLosses(w.cut.Losses), func(l Loss) bool { return l.Code == string(loss.V2Lost) && !p.KeepsV2 })
	for i, loss := range p.Losses {
		if loss.Code == "entries-lost" || loss.Code == "end-unknown" {
			p.Losses[i].FirstRevision = revision + 1
		}
	}
	if len(p.Losses) > 0 && !w.options.AcceptLoss {
		w.refusal = &LossError{Losses: slices.Clone(p.Losses)}
	}
}

// planTerms never lets the term go down.
func (w *work) planTerms() {
	t := w.cut
	w.finalTerm = max(t.Log.Term, t.Base.Term, 1)
	for _, s := range t.Sources {
		for _, snap := range s.Snaps {
			w.finalTerm = max(w.finalTerm, snap.NameTerm)
		}
		w.finalTerm = max(w.finalTerm, s.DB.State().Term)
	}
	w.term = cmp.Or(t.Log.TermAt(w.index), t.Log.TermAt(w.index+1), w.finalTerm)
}

// reshape bumps and compacts.
func reshape(s *store.Store, o Options) *store.Store {
	if o.BumpRevision > 0 {
		s = s.With([]store.Ref{store.Marker(db.Revision{Main: s.Revision + int64(o.BumpRevision)})})
	}
	if o.MarkCompacted || o.Compact && s.Revision > 1 {
		s = s.Clone()
		s.Compacted = s.Revision
	}
	return s
}

func (p *Plan) planTail(ctx context.Context, offline string) error {
	t, o := p.work.cut, p.work.options
	p.Tail = Tail{First: t.Base.Index + 1, Last: t.End, AppliedOffline: offline, From: []string{}, Uncommitted: []Entry{}}
	if o.BumpRevision > 0 {
		p.Tail.AppliedOffline = "a revision bump comes after it"
	} else if o.Compact {
		p.Tail.AppliedOffline = "the compaction comes after it"
	}
	for _, s := range t.Log.Suppliers(t.Base.Index, t.End) {
		p.Tail.From = append(p.Tail.From, s.Label)
	}
	committed := t.Committed()
	return t.Log.Between(t.Base.Index, t.End)(ctx, wal.AllKinds, func(e *wal.Entry) error {
		if session.IsOversized(e) && release.MayRefuseLargeRecords(t.Version) && p.Tail.AppliedOffline == "" {
			p.Tail.AppliedOffline = fmt.Sprintf("entry %d is too large for etcd %s to read back", e.Index, t.Version)
		}
		if e.Index > committed && request.StateChanges.Has(e.Kind()) {
			p.Tail.Uncommitted = append(p.Tail.Uncommitted, Entry{e.Index, e.Term, request.Describe(e, false)})
		}
		return nil
	})
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) planWarnings(ctx context.Context, state *replay.Result) error {
	w, t := p.work, p.work.cut
	if n := len(state.Caveats); n > 0 {
		consequence := "etcd decides this itself at its first start, so its revision may differ from the one stated"
		if p.Tail.AppliedOffline != "" {
			consequence = "check the keys that it writes"
		}
		p.warn("etcd releases differ on %s of the tail. Entry %d is %s; %s", text.Count(n, "entry"), state.Caveats[0].Index, state.Caveats[0].Caveat, consequence)
	}
	if release.IsTooOld(t.Version) {
		p.warn("etcd %s wrote this, and only 3.4 to 3.7 are tested; start 3.4 on the result", t.Version)
	}
	kubernetes, kubeadm, err := t.Keyspace(ctx)
	if first := w.firstDir(); first != nil {
		w.distro = first.Distro()
		w.links = slices.DeleteFunc([]string{"wal", "snap"}, func(name string) bool {
			_, err := os.Readlink(filepath.Join(first.Member, name))
			return err != nil
		})
	}
	if w.distro == "" && kubeadm {
		w.distro = source.Kubeadm
	}
	p.Distribution = string(w.distro)
	members, _ := t.Members.At(t.LastKnownIndex)
	mayGoBack := len(p.Losses) > 0 || t.End < t.LastKnownIndex || t.Base.Kind == session.Rewound || t.Log.Last() < t.End || len(members.Voters()) > 1
	if kubernetes && mayGoBack && w.options.BumpRevision == 0 {
		p.warn("these are Kubernetes' keys, and the revision may go backwards, which silences watches and leaves caches stale: add --bump-revision 1000000000 --mark-compacted")
	}
	return err
}

func (e *Evidence) firstDir() *evidence.Source { return evidence.FirstMember(e.reading.Sources) }

func (w *work) past() (p past) {
	t := w.timeline
	latest, _ := t.Members.At(max(t.LastKnownIndex, t.End))
	p.roster = latest.Roster
	for _, s := range t.Sources {
		p.ClusterID = cmp.Or(p.ClusterID, s.Identity().ClusterID)
	}
	first := w.firstDir()
	if first == nil {
		return p
	}
	p.MemberID = first.Identity().MemberID
	p.self, _ = t.Members.LastSeen(p.MemberID)
	if w.distro.IsRancher() {
		name, _ := os.ReadFile(filepath.Join(first.Dir, source.NameFile)) // k3s makes one if it is missing
		p.nameFile = strings.TrimSpace(string(name))
	}
	return p
}

func randomID() cluster.ID { return cluster.ID(rand.Uint64() | 1<<60) }

func (p *Plan) planIdentity() (err error) {
	w := p.work
	was := w.past()
	if w.identity, err = chooseIdentity(was, w.options, randomID(), randomID()); err != nil {
		return err
	}
	id := w.identity
	p.OldClusterID, p.ClusterID, p.OldMemberID, p.Member = was.ClusterID, id.cluster, id.oldID, id.member
	p.Member.PeerURLs = slices.Clone(id.member.PeerURLs)
	p.Removed, p.Warnings = append(p.Removed, id.others...), append(p.Warnings, id.warnings...)
	for _, alarm := range w.cut.Alarms() {
		if alarm.Member != id.member.ID || alarm.Type == "CORRUPT" || w.options.Compact || w.options.Defrag {
			w.cleared = append(w.cleared, alarm)
		} else {
			p.warn("this member's own NOSPACE alarm stays up, so etcd will refuse writes: add --compact --defrag to make room and clear it")
		}
	}
	p.ClearedAlarms = append(p.ClearedAlarms, w.cleared...)
	var absent, all []string
	for _, m := range id.others {
		all = append(all, membership.Label(m))
		if !m.IsLearner && !slices.ContainsFunc(p.Sources, func(s Source) bool { return s.MemberID == m.ID }) {
			absent = append(absent, membership.Label(m))
		}
	}
	if slices.ContainsFunc(id.others, func(m cluster.Member) bool { return !m.IsLearner }) {
		p.Advice = session.QuorumAdvice
	}
	if w.timeline.LastKnownIndex == 0 {
		p.Advice = session.NeverJoinedAdvice
		p.warn("the sources hold no data at all, so the result is an empty cluster")
	}
	if len(absent) > 0 {
		p.warn("%s may hold later writes; if a disk is left, name it as a source too", text.List(absent, 5))
	}
	if w.options.KeepClusterID && len(all) > 0 {
		p.warn("with --keep-cluster-id, %s will exit for good on reaching this member, even as a healthy majority", text.List(all, 9))
	}
	return nil
}

func rankSources(sources []*evidence.Source) (ranked []Source) {
	for _, s := range sources {
		index, term := s.Last()
		ranked = append(ranked, Source{s.Label, string(s.Kind), s.Identity().MemberID, index, term})
	}
	slices.SortStableFunc(ranked, func(a, b Source) int {
		return session.Freshness{Term: b.LastTerm, Index: b.LastIndex}.Compare(session.Freshness{Term: a.LastTerm, Index: a.LastIndex})
	})
	return ranked
}

func describeBase(t *session.View) Base {
	b := t.Base
	return Base{string(b.Kind), b.Name(), b.Index, b.Store.Revision, t.Why()}
}

func publicLosses(losses []loss.Loss) []Loss {
	public := []Loss{}
	for _, l := range losses {
		loss := Loss{string(l.Code), l.Message, l.FirstIndex, l.LastIndex, l.FirstRevision, l.LastRevision, l.Keys, nil}
		for _, e := range l.LeftOut {
			loss.LeftOut = append(loss.LeftOut, Entry(e))
		}
		public = append(public, loss)
	}
	return public
}

// Refusal returns the [LossError] that applying the plan would give, or nil.
func (p *Plan) Refusal() error {
	if p.work == nil {
		return wrongOptions("this plan was not made by Evidence.Plan")
	}
	if p.work.refusal != nil {
		return p.work.refusal
	}
	return nil
}
