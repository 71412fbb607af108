package session

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Report is what a full read of a db found, by itself and against the log.
type Report struct {
	Check        *db.Check
	HashMismatch bool
	// Rotted are records that differ from the entries that made them.
	Rotted []Rot
	// Broken are records whose version, or deletion, cannot follow from their key's
	// previous record. One of the two has changed on disk.
	Broken []Rot
	// Skipped are entries that must have written, but left nothing.
	Skipped []uint64
	// Unexplained are revisions that no entry accounts for.
	Unexplained []int64
	// WrongIndex means that the records end at another entry than the db says.
	WrongIndex bool
	// WrongBucket names a small bucket that differs from what the log makes it.
	WrongBucket string
	// Foreign is the evidence that the db is of another history.
	Foreign string
	// Paired counts the records that were found in the log.
	Paired int
	// Kubernetes and Kubeadm say whose keys these are.
	Kubernetes, Kubeadm bool

	brokenKeys []string
	// spansPuts means that the log has puts up to the db's index.
	spansPuts bool
	// unkept are records that changed what their put was to leave as it was.
	unkept []Rot
	// inLogFrom is the revision from which the log surely made every record, or zero.
	inLogFrom int64
	// unprovenFrom is the first entry that only an index past the log's end says was applied.
	unprovenFrom uint64
	// mends holds the right values for WrongBucket, if the log tells them.
	mends db.Buckets
}

// Rot is a record that has changed on disk.
type Rot struct {
	db.Revision
	Offset  int64
	entries []uint64 // that may have made it
}

// audit reads every page and record of a base's tree.
func (t *View) audit(ctx context.Context, b *Base) (*Report, error) {
	upTo := min(b.Index, t.Log.Last())
	since := t.Log.Since(upTo)
	fromBirth := t.born && since == 0
	var rough *sketch
	if b.Index == upTo {
		rough = t.newSketch(since, upTo)
	}
	r, err := t.readBoth(ctx, b, since, upTo, rough)
	if err != nil {
		return nil, err
	}
	if b.Tree.State.Index == 0 && lacks(b.Tree, db.MetaBucket) {
		return r.Report, nil // without its index, nothing in it can be held against the log
	}
	if rough != nil && !r.judgeSketch(rough, b, fromBirth) {
		if r, err = t.readBoth(ctx, b, since, upTo, nil); err != nil {
			return nil, err
		}
		rough = nil
	}
	a := r.Report
	if rough == nil {
		a.judge(r.aligned, b, upTo, fromBirth)
	}
	if err := t.auditEarlier(ctx, b, a, since, upTo); err != nil {
		return nil, err
	}
	if len(a.Check.Gaps) > 0 || slices.ContainsFunc(b.Tree.Damage, costsData) {
		return a, nil
	}
	a.noteBreaks(r.keys.breaks)
	if err := t.auditMarks(ctx, b, a, r.aligned); err != nil || since != 0 {
		return a, err
	}
	return a, t.auditByReplay(ctx, b, a)
}

// comparison is a db and a log, read side by side.
type comparison struct {
	*Report
	aligned *alignment
	keys    lineage
}

// judgeSketch reports whether neither the sketch nor the paired stretch shows a fault.
func (r *comparison) judgeSketch(rough *sketch, b *Base, fromBirth bool) bool {
	matched, clean := rough.match(r.aligned.guarded, fromBirth)
	r.judge(r.aligned, b, rough.upTo, false)
	r.Paired = matched
	first := len(rough.records) - matched
	isAmiss := r.Foreign != "" || r.WrongIndex || len(r.Rotted)+len(r.unkept)+len(r.Skipped)+len(r.Unexplained)+len(r.Check.Gaps) > 0
	return clean && !isAmiss && r.inLogFrom != 0 && !slices.ContainsFunc(r.keys.breaks, func(l lineageBreak) bool { return l.puts >= first })
}

// readBoth checks the tree while it reads the log in (since, upTo], and pairs the two.
func (t *View) readBoth(ctx context.Context, b *Base, since, upTo uint64, rough *sketch) (*comparison, error) {
	a, compacted := &Report{}, b.Tree.State.Compacted
	revision, edgeIsSound := b.Tree.LastRevision()
	// An entry makes at most one revision. The index itself may be too low.
	before := func(after uint64) int64 {
		if !edgeIsSound {
			return 0
		}
		return revision - int64(max(b.Index, b.Reach)-after)
	}
	collected := stamper{above: before(since)}
	keys := lineage{above: collected.above, compacted: compacted, latest: map[uint64]life{}}
	if rough != nil {
		collected.above = before(rough.pairedAfter)
	}
	var err error
	if b.needs, err = replay.Survey(ctx, t.Log.Between(b.Index, b.Reach)); err != nil {
		return nil, err
	}
	observer := t.options.Observer
	if t.observed != nil {
		observer = nil
	} else if observer != nil {
		t.observed = b
		observer.Start(b.Tree.State.Compacted)
	}
	var p *puts
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		p, err = t.readPuts(groupCtx, since, t.Log.Reach(upTo), b.Tree.State, rough)
		return err
	})
	group.Go(func() (err error) {
		a.Check, err = store.ScanTree(groupCtx, "checking the db", b.Tree, func(r *db.Record) error {
			a.noteKey(r.Key)
			if observer != nil {
				observer.Visit(r)
			}
			if since != upTo && len(r.Key) > 0 && keys.wants(r) {
				c := contentOf(r.Key, r.Value, r.Lease)
				if collected.add(r, c, keys.visit(r, c)); rough != nil && r.Main > keys.above && !r.Deleted {
					rough.addRecord(c, r.Main <= compacted)
				}
			}
			return b.needs.Load(r)
		})
		return err
	})
	if b.File.HasHash {
		group.Go(func() error {
			matches, err := b.File.HashMatches(groupCtx)
			a.HashMismatch = !matches
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	b.Store = store.FromTree(b.Tree, max(1, a.Check.Last.Main, b.Tree.State.Compacted), len(a.Check.Gaps))
	p.align(collected.stamps, upTo)
	a.spansPuts = len(p.all) > 0 && p.all[0].index <= upTo
	return &comparison{a, &alignment{p, collected.stamps}, keys}, nil
}

// lacks reports whether damage may have taken entries from one of the buckets.
func lacks(tree *db.Tree, buckets ...string) bool {
	return tree == nil || slices.ContainsFunc(tree.Damage, func(d db.Damage) bool { return d.Bucket == "" || slices.Contains(buckets, d.Bucket) })
}

func (t *View) auditMarks(ctx context.Context, b *Base, a *Report, aligned *alignment) error {
	if a.Foreign != "" || a.WrongIndex {
		return nil
	}
	if a.auditIndexPastLog(aligned, b, t.Log.Last()); a.WrongIndex {
		return nil
	}
	err := errors.Join(t.auditCompaction(ctx, b, a), t.auditAuthSwitch(ctx, b, a))
	from, found := aligned.lastAnchor(b.Store.Revision)
	if err != nil || !found || a.inLogFrom == 0 || from.revision < a.inLogFrom {
		return err
	}
	if err := t.auditAuthRevision(ctx, b, a, from); err != nil || a.WrongBucket != "" || len(a.Rotted)+len(a.Broken) > 0 {
		return err
	}
	return t.auditIndex(ctx, b, a, from)
}

// noteBreaks leaves out records from before the log, which an earlier recovery
// may have left so, and those that a rotted key explains.
func (a *Report) noteBreaks(breaks []lineageBreak) {
	if len(a.Rotted) > 0 {
		return
	}
	a.Broken = a.unkept
	for _, broken := range breaks {
		if a.inLogFrom != 0 && broken.Main >= a.inLogFrom {
			a.Broken, a.brokenKeys = append(a.Broken, broken.Rot), append(a.brokenKeys, text.Escape(broken.key))
		}
	}
	slices.SortFunc(a.Broken, func(x, y Rot) int { return x.Compare(y.Revision) })
}

func (a *Report) noteKey(key []byte) {
	if !a.Kubeadm && bytes.HasPrefix(key, []byte("/registry/")) {
		a.Kubernetes, a.Kubeadm = true, string(key) == "/registry/configmaps/kube-system/kubeadm-config"
	}
}
