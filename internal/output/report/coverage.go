package report

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// axis is the raft indexes that all pictures share.
type axis struct{ First, Last uint64 }

func axisOf(sources []*evidence.Source) axis {
	var indexes []uint64
	for _, s := range sources {
		for _, snap := range s.Snaps {
			indexes = append(indexes, snap.NameIndex)
		}
		for _, file := range s.DBs() {
			indexes = append(indexes, file.State().Index)
		}
		if s.Log != nil {
			indexes = append(indexes, s.Log.State.Commit)
			for _, run := range s.Log.Runs() {
				indexes = append(indexes, run.First, run.Last)
			}
		}
	}
	if indexes = slices.DeleteFunc(indexes, func(i uint64) bool { return i == 0 }); len(indexes) == 0 {
		return axis{1, 1}
	}
	first, last := slices.Min(indexes), slices.Max(indexes)
	// The margin shows that a db reaches further back than the log.
	return axis{first - min(first-1, (last-first)/12+1), last}
}

// mark is a stretch of the axis, in percent.
type mark struct {
	Left, Width        float64
	Class, Label, Hint string
}

func (a axis) percent(index uint64) float64 {
	return math.Round(float64(min(max(index, a.First), a.Last+1)-a.First)/float64(a.Last-a.First+1)*1e5) / 1e3
}

func (a axis) mark(first, last uint64, class, label, hint string) mark {
	left := a.percent(first)
	m := mark{left, math.Round((a.percent(last+1)-left)*1e3) / 1e3, class, label, hint}
	const percentPerLetter = 1.2
	if m.Width < percentPerLetter*float64(len(label)) {
		m.Label = ""
	}
	return m
}

// Ticks returns about six round indexes.
func (a axis) Ticks() (ticks []mark) {
	step := uint64(1)
	for i := 0; (a.Last-a.First)/step > 8; i++ {
		step = []uint64{step * 2, step / 2 * 5, step * 2}[i%3]
	}
	for index := (a.First + step - 1) / step * step; index <= a.Last; index += step {
		ticks = append(ticks, mark{Left: a.percent(index), Label: fmt.Sprint(index)})
	}
	return ticks
}

// lane is one row of a picture. Note says in words what the marks show.
type lane struct {
	Name, Note string
	Marks      []mark
}

// coverage is what one source's files hold.
type coverage struct {
	Source string
	Lanes  []lane
}

func (a axis) cover(s *evidence.Source, findings []doctor.Finding) coverage {
	c := coverage{Source: s.Label}
	if s.Log != nil {
		c.Lanes = append(c.Lanes, a.logLane(s.Log))
	} else if s.Kind == source.DataDir {
		c.Lanes = append(c.Lanes, lane{Name: "WAL", Note: "missing"})
	}
	if len(s.Snaps) > 0 {
		c.Lanes = append(c.Lanes, a.snapLane(s.Snaps))
	}
	if s.DB == nil && s.Kind == source.DataDir {
		c.Lanes = append(c.Lanes, lane{Name: "db", Note: "missing"})
	}
	for _, file := range s.DBs() {
		damaged := slices.ContainsFunc(findings, func(f doctor.Finding) bool {
			return f.Source == s.Label && f.File == s.Rel(file.Path) && f.Code.IsDamage()
		})
		c.Lanes = append(c.Lanes, a.dbLane(file, damaged))
	}
	return c
}

func (a axis) logLane(log *wal.Log) lane {
	runs, commit := log.Runs(), log.State.Commit
	l := lane{Name: "WAL", Note: "no entries"}
	if n := len(runs); n > 0 {
		l.Note = fmt.Sprintf("%d to %d, committed %d", runs[0].First, runs[n-1].Last, commit)
	}
	for _, run := range runs {
		hint := fmt.Sprintf("term %d: %s", run.Term, text.Range("entry", run.First, run.Last))
		l.Marks = append(l.Marks, a.mark(run.First, run.Last, "log", fmt.Sprint("term ", run.Term), hint))
		if run.Last > commit {
			l.Marks = append(l.Marks, a.mark(max(run.First, commit+1), run.Last, "uncommitted", "", "past the stored commit index"))
		}
	}
	for _, d := range log.Damage {
		last := d.After
		if next := slices.IndexFunc(runs, func(r wal.Run) bool { return r.First > d.After }); next >= 0 && !d.Repaired && !holds(runs, d.After+1) {
			last = runs[next].First - 1
		}
		l.Marks = append(l.Marks, a.mark(d.After+1, last, "damage", "", fmt.Sprintf("%s in %s", d.Kind, d.Position)))
	}
	if len(log.Damage) > 0 {
		l.Note += fmt.Sprintf(", damaged after %d", log.Damage[0].After)
	}
	return l
}

func holds(runs []wal.Run, index uint64) bool {
	return slices.ContainsFunc(runs, func(r wal.Run) bool { return r.First <= index && index <= r.Last })
}

func (a axis) snapLane(snaps []evidence.Snap) lane {
	l := lane{Name: "Snapshots", Note: fmt.Sprintf("%s, the newest at %d", text.Count(len(snaps), "file"), snaps[len(snaps)-1].NameIndex)}
	for _, snap := range snaps {
		class := "snapshot"
		if snap.Err != nil {
			class = "damage"
		}
		l.Marks = append(l.Marks, a.mark(snap.NameIndex+1, snap.NameIndex, class, "", fmt.Sprint("snapshot at entry ", snap.NameIndex)))
	}
	return l
}

func (a axis) dbLane(file *evidence.DB, damaged bool) lane {
	index, class := file.State().Index, "db"
	l := lane{Name: text.Escape(filepath.Base(file.Path)), Note: fmt.Sprintf("applied %d, %s", index, text.Size(file.Size))}
	if damaged {
		class, l.Note = "damage", l.Note+", damaged"
	}
	if index == 0 && damaged {
		index, l.Note = a.Last, "damaged; its index is unknown"
	}
	if index > 0 {
		l.Marks = []mark{a.mark(0, index, class, "", l.Note)}
	}
	return l
}
