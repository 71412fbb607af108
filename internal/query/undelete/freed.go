package undelete

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// remains are the newest put and deletion of a key that pages still hold.
type remains struct {
	put       Key
	valueSum  uint32
	deletedAt int64
}

// addFreed looks in the pages that the base does not use. bbolt does not clear
// a page when it frees it, so compacted records stay until it is used again.
func (f *Found) addFreed(ctx context.Context, t *session.View, selection keys.Selection, revision int64, candidates map[keys.Name]*Key) error {
	freed := map[keys.Name]*remains{}
	searched := map[*evidence.DB]bool{nil: true}
	for _, b := range append([]*session.Base{t.Base}, t.Bases...) {
		if searched[b.File] || b.Report != nil && b.Report.Foreign != "" {
			continue
		}
		searched[b.File] = true
		err := scanFreed(ctx, b, b == t.Base, func(r *db.Record) {
			if r.Main <= revision && selection.Selects(r.Key) {
				note(freed, r, b.File.File)
			}
		})
		if err != nil {
			return err
		}
	}
	for name, r := range freed {
		if candidates[name] == nil {
			candidates[name] = &Key{Name: name}
		}
		if err := f.weigh(ctx, candidates[name], r); err != nil {
			return err
		}
	}
	return nil
}

func scanFreed(ctx context.Context, b *session.Base, isChosen bool, visit func(*db.Record)) error {
	stage := progress.Start(ctx, "searching freed pages", b.File.Size)
	defer stage.End()
	inUse := func(offset int64) bool {
		return isChosen && b.Report != nil && b.Report.Check.Uses(offset, b.File.PageSize)
	}
	var r db.Record
	return b.File.Pages(ctx, inUse, func(p *db.Page, _ bool) error {
		stage.Add(int64(len(p.Data)))
		for _, e := range p.Elements {
			if !p.IsBranch && r.Decode(e) {
				visit(&r)
			}
		}
		return nil
	})
}

func note(freed map[keys.Name]*remains, r *db.Record, file *db.File) {
	name := keys.Name(r.Key)
	if freed[name] == nil {
		freed[name] = &remains{}
	}
	switch known := freed[name]; {
	case r.Deleted:
		known.deletedAt = max(known.deletedAt, r.Main)
	case r.Main > known.put.Revision:
		known.valueSum = store.Sum(r.Value)
		known.put = Key{
			Name: name, Origin: FreedPage, Certainty: Possible, Revision: r.Main, Lease: keys.Lease(r.Lease), Size: len(r.Value),
			place: keys.Place{Record: store.RefTo(r, file)},
		}
	}
}

// weigh adds what the pages say to what is known of a key. The log's last put is
// the newer of the two; a page with the same value shows that it took effect.
func (f *Found) weigh(ctx context.Context, k *Key, r *remains) error {
	switch {
	case r.put.Origin == "":
	case k.Origin == "":
		r.put.DeletedAt, r.put.DeletedIndex, r.put.DeletedBy = k.DeletedAt, k.DeletedIndex, k.DeletedBy
		*k = r.put
	case k.Revision == 0 && k.Size == r.put.Size:
		value, err := f.history.Value(ctx, k.place)
		if err != nil {
			return err
		}
		if store.Sum(value) == r.valueSum {
			k.Revision = r.put.Revision
			if k.DeletedBy != "" {
				k.Certainty = Likely
			}
		}
	}
	if k.DeletedAt == 0 && r.deletedAt > k.Revision && (k.Revision > 0 || k.Origin == "") {
		k.DeletedAt = r.deletedAt
	}
	return nil
}
