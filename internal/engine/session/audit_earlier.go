package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Pairing walks back from the index, and ends at a hole: what the hole made could
// pair with anything. Before it, a record is judged by its neighbours. If those
// were made by one unbroken run of the log, so was it.

const (
	// maxBeforeJump is how much of a sound log is read before a jump to a leader's snapshot.
	maxBeforeJump = 16 << 20
	// pastHole is how many entries after the last hole are judged this way too,
	// since pairing needs a few to find its footing.
	pastHole = 64
)

// landmark is a record that only one put of the log can have made.
type landmark struct {
	anchor
	put int
}

// earlierRuns judges a db's records, in order, against a log with holes.
type earlierRuns struct {
	*puts
	log       *Log
	compacted int64
	makers    map[content]int  // the put that makes it, or -1 if several do
	keepers   map[uint64][]int // by key, the puts that keep a value or lease

	last   *landmark
	strays []stamp // since last, the records that no put spells out
	// unconfirmed are strays between two landmarks. The later of those may be a
	// hole's repeat of a logged put, unless a third follows it.
	unconfirmed, found []Rot
}

// auditEarlier checks the records that the log made up to since, where its last run begins.
func (t *View) auditEarlier(ctx context.Context, b *Base, a *Report, since, upTo uint64) error {
	if first := t.Log.First(); first == 0 || first > since || a.Foreign != "" || a.WrongIndex {
		return nil
	}
	after := t.Log.First() - 1
	if !slices.ContainsFunc(t.Sources, func(s *evidence.Source) bool { return s.Log != nil && len(s.Log.Damage) > 0 }) {
		for after+1 < since && t.Log.Bytes(after, since) > maxBeforeJump {
			after += (since - after) / 2
		}
	}
	p, err := t.readPuts(ctx, after, min(upTo, since+pastHole), b.Tree.State, nil)
	if err != nil || len(p.all) == 0 {
		return err
	}
	runs := newEarlierRuns(p, t.Log, b.Store.Compacted)
	if t.born && after == 0 {
		runs.last = &landmark{anchor{revision: 1}, -1}
	}
	err = b.Store.Scan(ctx, func(r *db.Record) error {
		if a.inLogFrom != 0 && r.Main > a.inLogFrom+pastHole {
			return replay.Stop
		}
		runs.visit(r)
		return nil
	})
	if err != nil && !errors.Is(err, replay.Stop) {
		return err
	}
	runs.judgeNext()
	a.addEarlier(runs.found)
	return nil
}

// addEarlier leaves alone what pairing has judged.
func (a *Report) addEarlier(found []Rot) {
	for _, rot := range found {
		switch {
		case a.inLogFrom != 0 && rot.Main >= a.inLogFrom, slices.ContainsFunc(a.Rotted, func(known Rot) bool { return known.Revision == rot.Revision }):
		case len(rot.entries) > 0:
			a.Rotted = append(a.Rotted, rot)
		default:
			a.Unexplained = append(a.Unexplained, rot.Main)
		}
	}
	slices.SortFunc(a.Rotted, func(x, y Rot) int { return x.Compare(y.Revision) })
	slices.SortFunc(a.Unexplained, cmp.Compare)
}

func newEarlierRuns(p *puts, log *Log, compacted int64) *earlierRuns {
	e := &earlierRuns{puts: p, log: log, compacted: compacted, makers: map[content]int{}, keepers: map[uint64][]int{}}
	for i, put := range p.all {
		if _, repeated := e.makers[put.content]; put.keepsValue || put.keepsLease {
			e.keepers[put.key] = append(e.keepers[put.key], i)
		} else if repeated {
			e.makers[put.content] = -1
		} else {
			e.makers[put.content] = i
		}
	}
	return e
}

func (e *earlierRuns) visit(r *db.Record) {
	const mostStrays = 64 // a longer stretch of rot breaks a page
	if r.Deleted || len(r.Key) == 0 {
		return
	}
	c := contentOf(r.Key, r.Value, r.Lease)
	i, made := e.makers[c]
	switch {
	case !made && len(e.strays) < mostStrays:
		e.strays = append(e.strays, stamp{content: c, Revision: r.Revision, offset: r.Stored.Offset})
	case made && i >= 0 && e.anchors(i) && !e.mayKeep(c, -1, len(e.all)):
		e.arrive(&landmark{anchor{r.Main, e.all[i].index}, i})
	}
}

// mayKeep reports whether a put between two others can have made c by keeping a value or lease.
func (e *earlierRuns) mayKeep(c content, after, before int) bool {
	return slices.ContainsFunc(e.keepers[c.key], func(j int) bool { return after < j && j < before && e.all[j].makes(c) })
}

// leadsTo reports whether the log can get from the last landmark to a revision
// at a put without a hole. An entry makes at most one revision.
func (e *earlierRuns) leadsTo(put int, revision int64) bool {
	index := e.all[put].index
	return e.last != nil && put > e.last.put && e.log.Covers(e.last.index, index) && revision-e.last.revision <= int64(index-e.last.index)
}

func (e *earlierRuns) arrive(next *landmark) {
	if e.leadsTo(next.put, next.revision) {
		e.found, e.unconfirmed = append(e.found, e.unconfirmed...), nil
		for _, s := range e.strays {
			if !e.mayKeep(s.content, e.last.put, next.put) {
				e.judgeBetween(s, next.put)
			}
		}
	} else {
		e.judgeNext()
		e.unconfirmed = nil
	}
	e.last, e.strays = next, e.strays[:0]
}

func (e *earlierRuns) judgeBetween(s stamp, limit int) {
	rot, sure := Rot{Revision: s.Revision, Offset: s.offset}, false
	for j := e.last.put + 1; j < limit; j++ {
		if e.all[j].resembles(s.content) {
			rot.entries, sure = append(rot.entries, e.all[j].index), sure || e.mustRemain(j)
		}
	}
	if sure {
		e.found = append(e.found, rot)
	} else {
		e.unconfirmed = append(e.unconfirmed, rot)
	}
}

// mustRemain reports whether a put after the last landmark surely has a record.
func (e *earlierRuns) mustRemain(put int) bool {
	return e.certain(put) && e.last.revision >= e.compacted && e.makers[e.all[put].content] == put
}

// judgeNext judges the record that follows a run's last landmark, if a put must have made it.
func (e *earlierRuns) judgeNext() {
	if e.last == nil || len(e.strays) == 0 || e.last.put+1 == len(e.all) {
		return
	}
	if s, next := e.strays[0], e.last.put+1; e.leadsTo(next, s.Main) && e.mustRemain(next) && e.all[next].resembles(s.content) {
		e.found = append(e.found, Rot{s.Revision, s.offset, []uint64{e.all[next].index}})
	}
}
