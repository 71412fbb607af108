package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// A db that cannot say how far it got may be the only place that holds the last
// writes, so its pages are searched even if another base serves without a doubt.

// isUnbounded reports whether the file may hold more than its index says.
func (b *Base) isUnbounded() bool {
	if b.File == nil || b.Tree != b.File.Tree || b.Report != nil && b.Report.Foreign != "" {
		return false
	}
	return lacks(b.Tree, db.MetaBucket) || !b.Tree.HasRoot || len(b.File.Damage) > 0 || !b.isBelieved()
}

// searchUnbounded takes such a db if it holds newer records and all else too,
// and otherwise notes the loss.
func (t *View) searchUnbounded(ctx context.Context, b *Base) error {
	if t.Base == nil || t.Base.File == b.File && t.Base.Kind == Carved && len(t.Base.Doubts) > 0 {
		return nil
	}
	loss, err := t.newerIn(ctx, b)
	if err != nil || loss == nil {
		return err
	}
	if b.RejectReason != "" {
		salvaged, err := t.salvage(ctx, b)
		if err != nil && !errors.Is(err, ErrMixed) { // loose pages are too weak a proof of a fork
			return err
		}
		if salvaged != nil && salvaged.Reach > t.End && salvaged.isWholeUpTo(loss.LastRevision) {
			t.Bases, t.LastKnownIndex = append(t.Bases, salvaged), max(t.LastKnownIndex, salvaged.Reach)
			t.consider(salvaged)
			return nil
		}
	}
	t.leftBehind = append(t.leftBehind, *loss)
	return nil
}

func (b *Base) isWholeUpTo(revision int64) bool {
	return b.Store.Revision >= revision && !slices.ContainsFunc(b.Doubts, func(l Loss) bool {
		return l.Code.Spreads() && l.FirstRevision < revision
	})
}

// newerIn returns the records of a file that lie beyond the base and its tail, or
// nil. Those of a commit that never finished do not: the log has them.
func (t *View) newerIn(ctx context.Context, b *Base) (*Loss, error) {
	newest := map[string]int64{}
	err := (&salvager{Base: b}).loosePages(ctx, func(p *db.Page, _ bool) {
		var r db.Record
		for _, e := range p.Elements {
			if !p.IsBranch && r.Decode(e) && len(r.Key) > 0 && r.Main > max(t.Base.Store.Revision, newest[string(r.Key)]) {
				newest[string(r.Key)] = r.Main
			}
		}
	})
	if err != nil || len(newest) == 0 {
		return nil, err
	}
	kept, err := t.replay(ctx, t.Base.Store, t.Base.Index, t.End, replay.Options{Preview: true})
	if err != nil {
		return nil, err
	}
	loss := &Loss{Code: "db-newer", FirstIndex: t.End + 1, FirstRevision: kept.Revision + 1}
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		if newest[key] > kept.Revision {
			loss.Keys, loss.LastRevision = append(loss.Keys, text.Escape(key)), max(loss.LastRevision, newest[key])
		}
	}
	if len(loss.Keys) == 0 {
		return nil, nil
	}
	loss.Message = fmt.Sprintf("the pages of %s hold writes up to revision %d, but it is too damaged to serve, and all else ends at revision %d; name that file alone to see what is left in it",
		b.Name(), loss.LastRevision, kept.Revision)
	return loss, nil
}
