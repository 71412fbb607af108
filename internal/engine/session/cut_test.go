package session_test

import (
	"reflect"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
)

// cutsAt returns the view at an entry that makes a revision, asked for in both ways.
func cutsAt(c oldCluster, view *session.View, index uint64) []*session.View {
	byIndex, err := view.AtIndex(c.t.Context(), index)
	fixtures.Check(c.t, err)
	byRevision, err := view.AtRevision(c.t.Context(), c.stateAt(index).revision)
	fixtures.Check(c.t, err)
	return []*session.View{byIndex, byRevision}
}

func TestACutKeepsTheLossesBeforeIt(t *testing.T) {
	onOldestAndNewest(t, func(t *testing.T, v cluster.Version) {
		c := newOldCluster(t, v, 1)
		applied := c.Index() - 10
		dir := c.dir(forge.Files{Applied: applied})
		record := c.layoutOf(dir).Record(t, "/old/020")
		record.Zero(t)
		view := viewOf(t, dir)

		for _, index := range []uint64{applied - 5, applied, applied + 5, c.Index()} {
			want := c.stateAt(index)
			delete(want.keys, record.Key)
			for _, cut := range cutsAt(c, view, index) {
				wantState(t, cut, want)
				if lost, _ := loss.Find(cut.Losses, loss.RevisionsLost); lost.FirstRevision != record.Main {
					t.Errorf("a cut at entry %d forgets revision %d: %+v", index, record.Main, cut.Losses)
				}
			}
		}
		for _, cut := range cutsAt(c, view, c.Index()) {
			if !reflect.DeepEqual(cut.Losses, view.Losses) {
				t.Errorf("a cut at the last entry changes the losses from\n%+v to\n%+v", view.Losses, cut.Losses)
			}
		}
	})
}

func TestACutBeforeAHoleInTheLogLosesNothing(t *testing.T) {
	onOldestAndNewest(t, func(t *testing.T, v cluster.Version) {
		c := newOldCluster(t, v, 1)
		dir := c.dir(forge.Files{Applied: c.purged + 5})
		hole := fixtures.EntryWith(t, dir, "/new/020")
		hole.Middle(32).Garble(t)

		view := viewOf(t, dir)
		wantState(t, view, c.stateAt(hole.Index-1))
		wantLosses(t, view, loss.EntriesLost)
		for _, index := range []uint64{hole.Index - 5, hole.Index - 1} {
			for _, cut := range cutsAt(c, view, index) {
				wantProved(t, cut, c.stateAt(index))
			}
		}
	})
}
