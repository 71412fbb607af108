package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/readable"
	"github.com/etcdrescue/etcdrescue/internal/kube/times"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// KubeOptions bring in what needs Kubernetes' own packages. With the zero value, only
// the framing of objects is checked.
type KubeOptions struct {
	readable.Options
	// SkipsDecoding means that the user has turned the decoder off.
	SkipsDecoding bool
	// Prefix is the --etcd-prefix of the only cluster to look at, or empty.
	Prefix string
}

// kubeScan is the part of the one scan that looks at Kubernetes' objects.
type kubeScan struct {
	objects       readable.Scan
	deletions     cascade.Finder
	accidents     accidentScan
	skipsDecoding bool
	prefix        string
}

func newKubeScan(o KubeOptions) kubeScan {
	if o.SkipsDecoding {
		o.Decode = nil
	}
	return kubeScan{objects: readable.Scan{Options: o.Options}, skipsDecoding: o.SkipsDecoding, prefix: o.Prefix}
}

func (k *kubeScan) start() {
	k.objects.Start()
	k.deletions, k.accidents = cascade.Finder{Prefixes: k.objects.Prefixes}, accidentScan{}
}

// observe is View.Observe. It reads the records again if the first scan has shown a prefix that it did not know.
func (k *kubeScan) observe(ctx context.Context, view *session.View, state *replay.Result) (err error) {
	k.objects.Prefixes, err = view.Prefixes(ctx)
	if err == nil && (k.prefix != "" || k.objects.Keyring != nil) { // a configuration is that of one cluster
		k.objects.Prefixes, err = k.objects.Prefixes.Choose(k.prefix)
	}
	if err != nil {
		return err
	}
	if k.objects.Prefixes.HasOwn() || k.prefix != "" {
		view.ObserveAfresh()
	}
	return view.Observe(ctx, state)
}

func (k *kubeScan) visit(r *db.Record) {
	if k.objects.Prefixes.IsKey(r.Key) {
		k.objects.Visit(r)
		k.deletions.Visit(r.Key, r.Main, k.openRoot(r.Key, r.Value), r.Deleted)
		k.accidents.visit(r.Key, r.Value, r.Deleted, &k.deletions)
	}
}

// openRoot decrypts a namespace or a CRD, if there is a key for it.
func (k *kubeScan) openRoot(key, value []byte) []byte {
	if k.objects.Keyring == nil {
		return value
	}
	if _, isRoot := (cascade.Reader{Prefixes: k.objects.Prefixes}).RootOf(key); !isRoot {
		return value
	}
	return k.objects.Keyring.Content(key, value)
}

// kubeFacts is what an API server would meet in the data.
type kubeFacts struct {
	apiServer       readable.Options
	faults          []readable.Fault
	droppedVersions []readable.DroppedVersion
	// openedAny means that the encryption configuration opens at least one value.
	openedAny bool
	// notDecoded means that only the framing of objects was checked.
	notDecoded bool
	// deleted holds the last deletion of each namespace and CRD, the newest first.
	deleted []deletedRoot
	// rangeDeletion is the log's last one of Kubernetes' keys, if the db has been compacted.
	rangeDeletion loggedRange
	// accidents are from the db or the log, whichever reaches further back.
	accidents   accidentScan
	isCompacted bool
}

// loggedRange is a request to delete a range. Its index is zero if there is none.
type loggedRange struct {
	index uint64
	from  string
}

type deletedRoot struct {
	cascade.Deletion
	// when follows "deleted", and is empty if nothing shows the time.
	when string
	// isCompacted means that the db no longer has the objects as they were before.
	isCompacted bool
}

func (k *kubeScan) facts(ctx context.Context, view *session.View, compacted int64) (kubeFacts, error) {
	facts := kubeFacts{apiServer: k.objects.Options, faults: k.objects.Faults(), openedAny: k.objects.OpenedAny()}
	if !k.objects.IsAPIServerData() {
		return facts, nil
	}
	facts.notDecoded, facts.droppedVersions = k.skipsDecoding, k.objects.DroppedVersions()
	for _, d := range k.deletions.Deletions() {
		facts.deleted = append(facts.deleted, deletedRoot{Deletion: d, isCompacted: compacted > 0 && d.Began <= compacted})
	}
	if compacted > 0 {
		logged, lastRange, err := k.deletionsInLog(ctx, view)
		if err != nil {
			return facts, err
		}
		facts.deleted, facts.rangeDeletion = withLogged(facts.deleted, logged), lastRange
	}
	facts.accidents, facts.isCompacted = k.accidents, compacted > 0 && view.Log.Last() > 0
	facts.deleted = lastOfEach(facts.deleted)
	return facts, addTimes(ctx, view, facts.deleted)
}

// deletionsInLog finds what compaction has removed from the db. Their numbers are
// raft indexes, and not revisions.
func (k *kubeScan) deletionsInLog(ctx context.Context, view *session.View) (_ []cascade.Deletion, lastRange loggedRange, err error) {
	finder, accidents := cascade.Finder{Prefixes: k.objects.Prefixes}, accidentScan{}
	entries := view.Log.Between(view.Log.Since(view.End), view.End)
	err = entries(ctx, wal.Kinds(wal.Put, wal.DeleteRange, wal.Txn), func(e *wal.Entry) error {
		request.Ops(e, func(op request.Op) {
			switch {
			case op.Verb == request.Put:
				finder.Visit(op.Key, int64(e.Index), k.openRoot(op.Key, op.Value), false)
				accidents.visit(op.Key, op.Value, false, &finder)
			case op.Verb == request.Delete && len(op.End) == 0:
				finder.Visit(op.Key, int64(e.Index), nil, true)
				accidents.visit(op.Key, nil, true, &finder)
			case op.Verb == request.Delete && k.holdsObjects(request.Span{Key: op.Key, End: op.End}):
				lastRange = loggedRange{e.Index, string(op.Key)}
			}
		})
		return nil
	})
	if !accidents.oldest.IsZero() && (k.accidents.oldest.IsZero() || accidents.oldest.Before(k.accidents.oldest)) {
		k.accidents = accidents
	}
	return finder.Deletions(), lastRange, err
}

// holdsObjects reports whether a range has other keys of Kubernetes than Events.
func (k *kubeScan) holdsObjects(span request.Span) bool {
	prefixes := k.objects.Prefixes
	path, _ := prefixes.Parse(span.Key)
	if path.IsEvent() && bytes.Equal(span.End, request.Prefix(span.Key).End) {
		return false
	}
	return prefixes.IsKey(span.Key) || slices.ContainsFunc(prefixes.Clusters(), func(prefix string) bool { return span.Holds([]byte(prefix + "/")) })
}

// withLogged adds the deletions that only the log has, and completes those whose
// beginning is compacted. The log also holds writes that failed, so the db has the
// last word on whether a deletion has ended.
func withLogged(stored []deletedRoot, logged []cascade.Deletion) []deletedRoot {
	var older []deletedRoot
	for _, d := range logged {
		i := slices.IndexFunc(stored, func(s deletedRoot) bool {
			return s.Root == d.Root && s.Cluster == d.Cluster && (s.Time.IsZero() || s.Time.Equal(d.Time))
		})
		switch {
		case i >= 0 && stored[i].isCompacted:
			stored[i].Time = d.Time
		case i < 0 && d.Ended != 0:
			older = append(older, deletedRoot{Deletion: d, isCompacted: true})
		}
	}
	return append(older, stored...)
}

// lastOfEach takes deletions from the oldest, and returns them from the newest.
func lastOfEach(all []deletedRoot) (last []deletedRoot) {
	seen := map[cascade.Deletion]bool{}
	for _, d := range slices.Backward(all) {
		root := cascade.Deletion{Root: d.Root, Cluster: d.Cluster}
		if !seen[root] {
			last = append(last, d)
		}
		seen[root] = true
	}
	return last
}

// addTimes reads the cluster's clock only for a deletion that has no time of its own,
// since that takes a second scan.
func addTimes(ctx context.Context, view *session.View, deleted []deletedRoot) error {
	var timeline *clock.Timeline
	for i, d := range deleted {
		if !d.Time.IsZero() {
			deleted[i].when = "at " + clock.Format(d.Time)
			continue
		}
		if d.isCompacted {
			continue
		}
		if timeline == nil {
			var err error
			timeline, err = times.Read(ctx, view)
			if errors.Is(err, clock.ErrNoClock) {
				continue
			}
			if err != nil {
				return err
			}
		}
		deleted[i].when = timeline.Of(cmp.Or(d.Began, d.Ended)).String()
	}
	return nil
}

// checkKubernetes reports on one source only: one on which etcd runs, or else the freshest.
// The others hold the same objects or older ones. It also gives s the cure for the objects.
func (d *Diagnosis) checkKubernetes(ctx context.Context, s *situation, views []*session.View, prefix string) error {
	if len(s.patients) == 0 {
		return nil
	}
	p := slices.MaxFunc(s.patients, func(a, b patient) int {
		return cmp.Or(cmp.Compare(oneIf(a.Live && a.keys.known), oneIf(b.Live && b.keys.known)), cmp.Compare(a.keys.revision, b.keys.revision))
	})
	trails, err := s.followObjects(ctx, p, views)
	if err != nil {
		return err
	}
	run := kubeCommands{
		etcdrescue: s.commands.with, repairs: map[string]repair{},
		hasBackup: slices.ContainsFunc(s.patients, func(other patient) bool { return other.Kind == source.Backup && other.facts != p.facts }),
	}
	if prefix != "" {
		run.choice = []string{"--etcd-prefix", prefix}
	}
	for _, fault := range p.kube.faults {
		if fault.IsCertain {
			run.repairs[fault.Key] = s.repairOf(p, fault, trails[fault.Key])
		}
	}
	s.objectCures = objectCure(s.targetOf(s.clusterID(), s.patients), p.kube.faults, run.repairs)
	for _, f := range p.kube.findings(run) {
		f.Source, f.File = p.Label, p.Rel(p.dbPath)
		d.Findings = append(d.Findings, f)
	}
	return nil
}

// kubeCommands makes the lines that the findings print.
type kubeCommands struct {
	// hasBackup means that an older backup is among the sources.
	hasBackup bool
	// choice are the flags with which the user has chosen a cluster.
	choice []string
	// repairs has one for each fault that is certain.
	repairs map[string]repair
	// etcdrescue runs a command on all sources.
	etcdrescue func(command string, args ...string) string
}

func (k kubeFacts) findings(run kubeCommands) (all []Finding) {
	all = append(all, k.misconfigured(run)...)
	for _, fault := range k.faults {
		if fault.Cause != readable.Misconfigured {
			all = append(all, k.unreadable(fault, run))
		}
	}
	for _, d := range k.droppedVersions {
		all = append(all, droppedVersion(d))
	}
	for _, d := range k.deleted {
		all = append(all, d.finding(run, len(k.apiServer.Prefixes.Clusters()) > 1))
	}
	all = append(all, k.accidentFindings(run)...)
	if k.notDecoded {
		all = append(all, Finding{
			Code: ObjectsNotDecoded, Severity: Info, Next: run.etcdrescue("doctor"),
			Message: "with --decode=false, the Kubernetes objects got only a quick check",
			Impact:  "damage deep inside an object is not seen. If the API server does not become ready, have every object decoded",
		})
	}
	return all
}

// finding is only a note, since most deletions are meant.
func (d deletedRoot) finding(run kubeCommands, isOneOfSeveral bool) Finding {
	command, flags := "undelete", []string{"--" + string(d.Kind), d.Name}
	advice := "undelete shows what can come back, and with --endpoints puts it back"
	if d.Remade {
		command, advice = "revert", "revert lists it, and puts the old objects in the place of the new ones, which undelete leaves alone"
	}
	if d.Remade && d.Kind == cascade.CRD {
		flags = nil
	}
	if isOneOfSeveral {
		flags = append(flags, "--etcd-prefix", d.Cluster)
	}
	f := Finding{Code: NamespaceDeleted, Severity: Info, Next: run.etcdrescue(command, flags...)}
	f.Message = "the namespace " + text.Escape(d.Name) + " was deleted"
	if d.Kind == cascade.CRD {
		f.Code, f.Message = CRDDeleted, "the CRD "+text.Escape(d.Name)+" was deleted"
	}
	if d.when != "" {
		f.Message += " " + d.when
	}
	if d.Objects > 0 && !d.isCompacted { // the log also holds deletions that failed
		f.Message += ", with " + text.Count(d.Objects, "object")
	}
	switch {
	case d.Ended == 0:
		f.Message += "; it is still Terminating"
	case d.Remade:
		f.Message += "; one of that name has been made since"
	}
	f.Impact = "if that was an accident, " + advice
	if d.isCompacted && !run.hasBackup {
		f.Impact += ". The db has been compacted since, so name a backup from before as a source too"
	}
	return f
}
