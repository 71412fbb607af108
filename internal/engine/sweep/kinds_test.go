package sweep

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/fixtures/scene"
)

// kind is one kind of fault.
type kind struct {
	name string
	// weight is its share of the trials.
	weight int
	strike func(*trial)
}

var kinds = []*kind{
	{"db lost writes", 8, dbLostWrites},
	{"WAL lost writes", 2, walLostWrites},
	{"both lost writes", 6, bothLostWrites},
	{"lost writes in a compaction", 4, lostWritesInCompaction},
	{"one lost page", 8, oneLostPage},
	{"stale meta pages", 1, staleMetaPages},
	{"slow copy", 3, slowCopy},
	{"zeroed pages", 2, zeroedPages},
	{"changed byte", 2, changedByte},
	{"zeroed stretch", 1, zeroedStretch},
	{"cut or deleted file", 1, cutFile},
	{"two faults", 2, twoFaults},
	{"no damage", 1, noDamage},
}

// rota deals the kinds out in turn, each as often as its weight says.
var rota = func() (rota []*kind) {
	for round := range slices.MaxFunc(kinds, func(a, b *kind) int { return a.weight - b.weight }).weight {
		for _, k := range kinds {
			if round < k.weight {
				rota = append(rota, k)
			}
		}
	}
	return rota
}()

// kindOf returns the kind of a trial, and how many of that kind came before it.
func kindOf(number int) (k *kind, turn int) {
	k = rota[number%len(rota)]
	turn = number / len(rota) * k.weight
	for _, earlier := range rota[:number%len(rota)] {
		if earlier == k {
			turn++
		}
	}
	return k, turn
}

func pick[T any](tr *trial, choices ...T) T { return choices[tr.random.IntN(len(choices))] }

// oldMoment picks a moment at which the dirs are old.
func (tr *trial) oldMoment() int { return tr.Aged + tr.random.IntN(len(tr.Moments)-tr.Aged) }

// keptSegments picks a length for the WAL. The shortest does not reach the last
// compaction's revision, and the longest spans two compactions.
func (tr *trial) keptSegments() int { return 3 + tr.random.IntN(5) }

// stopOne adds the dir of one member as a source.
func (tr *trial) stopOne(moment, segments int) *scene.Dir {
	return tr.stop(pick(tr, tr.Members...), moment, segments)
}

func (tr *trial) stop(m *scene.Member, moment, segments int) *scene.Dir {
	dir := tr.DirAt(m, moment, segments)
	tr.Dirs = append(tr.Dirs, dir)
	tr.tell("%s stops at entry %d, with its db at %d and its WAL from %d",
		m.Name, tr.Moments[moment].Index, m.CommitAt(moment).Index, dir.Log[0].FirstIndex())
	return dir
}

// stopSome adds all members as sources, or now and then only one. A member may be a
// few entries behind.
func (tr *trial) stopSome(moment int) []*scene.Dir {
	if tr.random.IntN(4) == 0 {
		tr.stopOne(moment, tr.keptSegments())
		return tr.Dirs
	}
	for i, m := range tr.Members {
		behind := 0
		if i > 0 {
			behind = pick(tr, 0, 0, 1, 3)
		}
		tr.stop(m, moment-behind, tr.keptSegments())
	}
	return tr.Dirs
}

func noDamage(tr *trial) {
	tr.stopSome(tr.oldMoment())
	tr.isHarmless = true
}
