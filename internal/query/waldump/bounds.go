package waldump

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Within narrows the options to the entries that may have been written within
// some bounds, and returns notes on what the bounds became. It fails with
// clock.ErrNoClock or a *clock.OutsideError. decrypt may be nil.
func (o *Options) Within(ctx context.Context, s *evidence.Source, bounds clock.Bounds, decrypt func(key, value []byte) []byte) (notes []string, err error) {
	readings := clock.Readings{Decrypt: decrypt}
	err = s.Log.Entries(ctx, 0, uint64(clock.Always.Last), request.KeyWrites, func(e *wal.Entry) error {
		readings.VisitEntry(e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	readings.SeenEntries(repo.Merge(s.Sightings))
	o.Timeline, err = readings.Timeline()
	if err != nil {
		return nil, err
	}
	window, err := o.Timeline.Between(bounds.Since, bounds.Until)
	if err != nil {
		return nil, err
	}
	o.First, o.Last = max(o.First, uint64(window.First)), min(o.Last, uint64(window.Last))
	return o.Timeline.Explain(bounds, "entry"), nil
}
