package sweep

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/wal"
)

// in returns the same place in a copy of the board's dir.
func (b *board) in(dir string, p fixtures.Place) fixtures.Place {
	p.Path = dir + strings.TrimPrefix(p.Path, b.dir)
	return p
}

// holeAndRot garbles an applied entry, and changes a value that another entry
// wrote. It keeps clear of the hole and the log's start by a few logged records.
func (b *board) holeAndRot(t *testing.T, random *rand.Rand) {
	const telling, margin = 16, 9
	var values []fixtures.Place
	var entries []fixtures.LogRecord
	for _, r := range b.layout.Records {
		holds := func(e fixtures.LogRecord) bool { return bytes.Contains(e.Data, []byte(r.Value)) }
		isKept := slices.ContainsFunc(b.history, func(c change) bool { return c.value == r.Value && c.Main < r.Main })
		if i := slices.IndexFunc(b.records, holds); len(r.Value) >= telling && i >= 0 && b.records[i].Kind == wal.Put && !isKept {
			values, entries = append(values, r.Find(t, r.Value)), append(entries, b.records[i])
		}
	}
	if len(entries) < margin+3 {
		t.Skip("compaction has left too few records")
	}
	hole := margin + 2 + random.IntN(len(entries)-margin-2)
	rot := 2 + random.IntN(hole-margin+1)
	dir := b.clone(t).dir
	b.in(dir, entries[hole].Middle(9)).Garble(t)
	b.in(dir, values[rot].Middle(1)).Flip(t)
	t.Logf("%s: a hole at entry %d, and rot in the value of entry %d", b.name, entries[hole].Index, entries[rot].Index)
	o := outcomeOf(t, weigh(t, session.Chosen, dir), b.version)
	if difference := b.unreported(t, o, b.last, b.last); difference != "" {
		keep(t, dir)
		t.Errorf("not reported: %s\n%s", difference, o)
	}
}

// bothCut ends the log in its last segment, and takes the db's meta pages. Every
// record is still on disk, so none may go unreported.
func (b *board) bothCut(t *testing.T, random *rand.Rand) {
	sc := b.clone(t)
	end := b.records[len(b.records)-1-random.IntN(30)]
	sc.endLogAt(t, b.in(sc.dir, end.Part(random.Int64N(end.Size), 0)))
	fixtures.Whole(t, sc.db()).Part(0, 8192).Zero(t)
	o := outcomeOf(t, weigh(t, session.Chosen, sc.dir), b.version)
	if newest := b.layout.Records[len(b.layout.Records)-1].Main; o.revision < newest && !o.reportsRevision(newest) && !o.reportsEnd() {
		keep(t, sc.dir)
		t.Errorf("%s: revision %d, though the db holds %d\n%s", b.name, o.revision, newest, o)
	}
}
