package report

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// burstChart is what people have changed in Kubernetes, as revert lists it.
type burstChart struct {
	Timeline lane
	Rows     []burstRow
	// Omitted counts the bursts that have a mark but no row.
	Omitted int
}

type burstRow struct{ When, Counts, Resources, Namespaces, Managers, Flags string }

// chartBursts returns nil for data that is not that of one Kubernetes cluster.
func chartBursts(ctx context.Context, view *session.View) (*burstChart, error) {
	prefixes, err := view.Prefixes(ctx)
	if err != nil || len(prefixes.Clusters()) > 1 {
		return nil, err
	}
	found, err := revert.FindBursts(ctx, view, revert.Query{})
	if errors.Is(err, revert.ErrNoObjects) {
		return nil, nil
	} else if err != nil || len(found.List) == 0 {
		return nil, err
	}
	const mostRows = 30
	chart := &burstChart{Timeline: timelineOf(found.List), Omitted: max(len(found.List)-mostRows, 0)}
	for _, b := range found.Likeliest(mostRows) {
		chart.Rows = append(chart.Rows, burstRow{
			b.When(), b.Counts(), revert.ListTallies(b.Resources), revert.ListTallies(b.Namespaces), revert.ListTallies(b.Managers), text.Command(b.Flags()...),
		})
	}
	return chart, nil
}

func timelineOf(bursts []revert.Burst) lane {
	bursts = slices.DeleteFunc(slices.Clone(bursts), func(b revert.Burst) bool { return b.From.IsZero() })
	if len(bursts) == 0 {
		return lane{}
	}
	first, last := bursts[0].From, bursts[len(bursts)-1].To
	seconds := axis{0, uint64(math.Abs(last.Sub(first).Seconds()))}
	timeline := lane{Name: "Time", Note: clock.Format(first) + " to " + clock.Format(last)}
	for _, b := range bursts {
		class := "log"
		if b.Deleted+b.Remade > 0 {
			class = "deletion"
		}
		from, to := uint64(max(b.From.Sub(first).Seconds(), 0)), uint64(max(b.To.Sub(first).Seconds(), 0))
		timeline.Marks = append(timeline.Marks, seconds.mark(from, max(from, to), class, "", b.When()+": "+b.Counts()))
	}
	return timeline
}
