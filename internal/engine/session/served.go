package session

import (
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// AsServed returns the timeline as etcd would serve it. Build mends a db that
// disagrees with the log, or passes it over; etcd takes any db that it can read.
func (t *View) AsServed() *View {
	served := *t
	for _, b := range t.Bases {
		readable := b.Kind == MemberDB && b.Report != nil && len(b.Report.Check.Gaps)+len(b.Tree.Damage) == 0
		if readable && b.Index > 0 && b.Reach >= t.End {
			served.Base, served.End = b, b.Reach
		}
	}
	return &served
}

// Scratch returns the space for scratch data.
func (t *View) Scratch() *scratch.Space { return t.options.Scratch }

// Missing says what damage keeps out of an answer about the keys at a revision
// that the timeline reaches, or with zero, about the newest keys.
func (t *View) Missing(revision int64) (reasons []string) {
	for _, l := range t.Losses {
		onlyLater := l.FirstIndex > t.End
		if l.Code != loss.V2Lost && (revision == 0 || !onlyLater) {
			reasons = append(reasons, l.Message)
		}
	}
	return reasons
}
