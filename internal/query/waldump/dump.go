// Package waldump lists and sums up one source's WAL.
package waldump

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// What a line can stand for, besides the types of record.
const (
	DamageLine    = "damage"
	OverwriteLine = "overwrite"
)

// Line is a record, or something that lies between records.
type Line struct {
	// Record is a wal.RecordType's name, DamageLine or OverwriteLine.
	Record string `json:"record"`
	wal.Position
	Size  int64  `json:"size,omitempty"`
	Index uint64 `json:"index,omitempty"`
	Term  uint64 `json:"term,omitempty"`
	// Type is an entry's kind, or the kind of damage.
	Type string `json:"type,omitempty"`
	// Text is one line of plain text.
	Text        string          `json:"text"`
	User        keys.Name       `json:"user,omitempty"`
	Trust       wal.Trust       `json:"trust,omitempty"`
	Uncommitted bool            `json:"uncommitted,omitempty"`
	Overwritten bool            `json:"overwritten,omitempty"`
	Effect      *session.Effect `json:"effect,omitempty"`
	Time        clock.Time      `json:"inferred_time,omitzero"`
}

// IsEntry reports whether the line is a raft entry.
func (l *Line) IsEntry() bool { return l.Record == wal.EntryRecord.String() }

// Options steer a dump.
type Options struct {
	Filter
	// Raw gives the log as written, and not as raft sees it.
	Raw    bool
	Values bool
	// Timeline, if set, gives the times. Without it they are inferred on the way.
	Timeline *clock.Timeline
	// Effects are shown beside their entries.
	Effects []session.Effect
}

type dumper struct {
	Options
	log       *wal.Log
	matcher   matcher
	committed uint64
	clock     clock.Clock
	emit      func(*Line) error
	line      Line
	inRange   bool   // the last entry was
	marks     []Line // still to be shown, in order of position
}

// Dump calls emit for each line, in file order. The source must have a log.
func Dump(ctx context.Context, s *evidence.Source, options Options, emit func(*Line) error) error {
	d := &dumper{
		Options: options, log: s.Log, matcher: matcher{options.Filter, map[int64]bool{}}, emit: emit,
		committed: max(s.Log.State.Commit, s.DB.State().Index), inRange: options.First <= 1,
	}
	d.collectMarks()
	var err error
	if d.Raw {
		for i := 0; i < len(s.Log.Segments) && err == nil; i++ {
			err = s.Log.Segments[i].Scan(ctx, d.record, func(wal.Damage) error { return nil }) // the marks have it
		}
	} else {
		first, kinds := d.matcher.toRead()
		err = s.Log.Entries(ctx, first, d.Last, kinds, func(e *wal.Entry) error { return d.entry(e, 0) })
	}
	for i := 0; i < len(d.marks) && err == nil; i++ {
		err = emit(&d.marks[i])
	}
	return err
}

func comparePositions(a, b wal.Position) int {
	return cmp.Or(cmp.Compare(a.Segment, b.Segment), cmp.Compare(a.Offset, b.Offset))
}

func (d *dumper) collectMarks() {
	for _, damage := range damageWithin(d.log, d.Filter) {
		d.marks = append(d.marks, Line{Record: DamageLine, Position: damage.Position, Size: damage.Length, Type: string(damage.Kind), Text: describeDamage(d.log, damage)})
	}
	isShown := func(index uint64) bool { return !d.Raw && !d.isByContent() && d.First <= index && index <= d.Last }
	for _, o := range d.log.Overwrites {
		if isShown(o.First) {
			d.marks = append(d.marks, Line{
				Record: OverwriteLine, Position: o.Position, Index: o.First, Term: o.Term,
				Text: fmt.Sprintf("term %d overwrote %s of term %d; see --raw", o.NewTerm, text.Range("entry", o.First, o.Last), o.Term),
			})
		}
	}
	for _, s := range d.log.Snapshots {
		if s.Index > 0 && isShown(s.Index) {
			d.marks = append(d.marks, snapshotLine(s))
		}
	}
	slices.SortStableFunc(d.marks, func(a, b Line) int { return comparePositions(a.Position, b.Position) })
}

func snapshotLine(s wal.Snapshot) Line {
	return Line{Record: wal.SnapshotRecord.String(), Position: s.Position, Index: s.Index, Term: s.Term, Text: fmt.Sprintf("at index %d, term %d", s.Index, s.Term)}
}

// show emits d.line, after the marks that come before it.
func (d *dumper) show() error {
	for ; len(d.marks) > 0 && comparePositions(d.marks[0].Position, d.line.Position) <= 0; d.marks = d.marks[1:] {
		if err := d.emit(&d.marks[0]); err != nil {
			return err
		}
	}
	return d.emit(&d.line)
}

func (d *dumper) entry(e *wal.Entry, size int64) error {
	time := d.clock.See(e)
	if !d.matcher.matches(e) {
		return nil
	}
	if d.Timeline != nil {
		time = d.Timeline.Of(int64(e.Index)).Bound()
	}
	d.line = Line{
		Record: wal.EntryRecord.String(), Position: e.Position, Size: size, Index: e.Index, Term: e.Term, Type: e.Kind().String(),
		Text: request.Describe(e, d.Values), User: keys.Name(request.HeaderOf(e).User), Trust: e.Trust, Time: time,
		Uncommitted: e.Index > d.committed, Overwritten: d.Raw && !d.log.Holds(e.Index, e.Position),
	}
	if effect, known := session.EffectOf(d.Effects, e.Index); known && !d.line.Overwritten {
		d.line.Effect = new(effect)
	}
	return d.show()
}

// record shows those that are no entries if the entry before them is in range.
func (d *dumper) record(r *wal.Record) error {
	if r.Type == wal.EntryRecord {
		e := r.Entry()
		d.inRange = d.First <= e.Index && e.Index <= d.Last
		return d.entry(&e, r.Size)
	}
	if d.isByContent() || !d.inRange {
		return nil
	}
	d.line = Line{Record: r.Type.String(), Position: r.Position}
	switch r.Type {
	case wal.SnapshotRecord:
		d.line = snapshotLine(r.Snapshot())
	case wal.StateRecord:
		state := r.State()
		d.line.Term, d.line.Text = state.Term, fmt.Sprintf("term %d, vote %s, commit %d", state.Term, state.Vote, state.Commit)
	case wal.MetadataRecord:
		d.line.Text = fmt.Sprintf("member %s, cluster %s", r.Metadata().MemberID, r.Metadata().ClusterID)
	default:
		d.line.Text = fmt.Sprintf("%08x", r.CRC)
	}
	d.line.Size, d.line.Trust = r.Size, r.Trust
	return d.show()
}
