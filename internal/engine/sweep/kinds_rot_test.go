package sweep

import (
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/fixtures/scene"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// The faults in this file change bytes at any place, as a bad disk or a person does.

// spot is a byte in a file of a dir.
type spot struct {
	dir    *scene.Dir
	name   string
	file   []byte
	offset int
}

const dbName = "db"

// stopForRot adds one dir. One in four is young: its WAL holds the cluster's whole life.
func (tr *trial) stopForRot() *scene.Dir {
	tr.Rot = true
	return tr.stopOne(tr.oldMoment(), pick(tr, tr.keptSegments(), tr.keptSegments(), tr.keptSegments(), scene.AllSegments))
}

// aim picks a spot in the part of a file that is in use, with a liking for the parts that matter most.
func (tr *trial) aim(dir *scene.Dir) spot {
	switch n := tr.random.IntN(20); {
	case n < 1:
		name := pick(tr, slices.Sorted(maps.Keys(dir.Snaps))...)
		return spot{dir, name, dir.Snaps[name], tr.random.IntN(len(dir.Snaps[name]))}
	case n < 4: // the tail has no second copy
		last := dir.Log[len(dir.Log)-1]
		frame := pick(tr, last.Frames[max(len(last.Frames)-8, 0):]...)
		return spot{dir, last.Name, dir.WAL[last.Name], frame.Start + tr.random.IntN(frame.End-frame.Start)}
	case n < 9:
		segment := pick(tr, dir.Log...)
		frame := pick(tr, segment.Frames...)
		return spot{dir, segment.Name, dir.WAL[segment.Name], frame.Start + tr.random.IntN(frame.End-frame.Start)}
	}
	return spot{dir, dbName, dir.DB, tr.aimAtDB(scene.ReadTree(dir.DB))}
}

func (tr *trial) aimAtDB(tree *scene.Tree) (offset int) {
	within := func(block, size int) int { return block*scene.BlockSize + tr.random.IntN(size) }
	inElement := func(bucket string, size int) int {
		e := pick(tr, tree.Buckets[bucket]...)
		return e.Offset + tr.random.IntN(min(size, len(e.Key)+len(e.Value)))
	}
	const all = 1 << 30
	return pick(tr,
		tr.random.IntN(tree.Used*scene.BlockSize), tr.random.IntN(tree.Used*scene.BlockSize),
		inElement(db.KeyBucket, all), inElement(db.KeyBucket, 70), within(pick(tr, tree.Leaves...), 100),
		within(tree.Meta, 80), within(tree.Metadata[0], 1200), within(pick(tr, tree.Branches...), 200),
		inElement(db.MetaBucket, all), inElement(db.AuthBucket, all), inElement(db.LeaseBucket, all),
	)
}

// isCovered reports whether another file surely holds all that so many bytes at the spot do.
func (s spot) isCovered(size int) bool {
	if strings.HasSuffix(s.name, ".snap") {
		return true
	}
	tree := scene.ReadTree(s.dir.Member.DBAt(s.dir.Moment))
	if s.name == dbName {
		// An index past the log's end looks the same as a log that has lost its end.
		hitsIndex := slices.ContainsFunc(tree.Buckets[db.MetaBucket], func(e scene.Element) bool {
			return string(e.Key) == db.IndexKey && e.Offset <= s.offset && s.offset < e.Offset+len(e.Key)+len(e.Value)
		})
		return s.dir.Log[0].FirstIndex() == 0 && !hitsIndex
	}
	i := slices.IndexFunc(s.dir.Log, func(segment scene.Segment) bool { return segment.Name == s.name })
	// The entry right after damage cannot be verified, so the db must have applied that too.
	const margin = 2
	return i < len(s.dir.Log)-1 && !slices.ContainsFunc(s.dir.Log[i].Frames, func(f scene.Frame) bool {
		return f.Start < s.offset+size && f.Index+margin >= tree.Index
	})
}

func changedByte(tr *trial) {
	at := tr.aim(tr.stopForRot())
	isFlip := tr.random.IntN(3) > 0
	mask := byte(1 + tr.random.IntN(255))
	if isFlip {
		mask = 1 << tr.random.IntN(8)
	}
	at.file[at.offset] ^= mask
	tr.tell("byte %d of %s is changed by %#x", at.offset, at.name, mask)
	tr.isHarmless = at.isCovered(1) || isFlip && strings.HasSuffix(at.name, ".wal")
}

func zeroedStretch(tr *trial) {
	at := tr.aim(tr.stopForRot())
	size := 1 + tr.random.IntN(600)
	if tr.random.IntN(2) == 0 {
		size = pick(tr, 512, 4096, 4096, 16384)
		at.offset -= at.offset % size
	}
	clear(at.file[at.offset:min(at.offset+size, len(at.file))])
	tr.tell("%d bytes from %d of %s are zeroed", size, at.offset, at.name)
	tr.isHarmless = at.isCovered(size)
}

func cutFile(tr *trial) {
	at := tr.aim(tr.stopForRot())
	isDeleted := tr.random.IntN(4) == 0
	tr.isHarmless = at.isCovered(len(at.file))
	if isDeleted {
		at.remove()
		tr.tell("%s is deleted", at.name)
		return
	}
	at.cut()
	tr.tell("%s is cut at %d", at.name, at.offset)
}

func (s spot) cut() {
	switch {
	case s.name == dbName:
		s.dir.DB = s.file[:s.offset]
	case strings.HasSuffix(s.name, ".wal"):
		s.dir.WAL[s.name] = s.file[:s.offset]
	default:
		s.dir.Snaps[s.name] = s.file[:s.offset]
	}
}

func (s spot) remove() {
	if s.name == dbName {
		s.dir.DB = nil
	}
	delete(s.dir.WAL, s.name)
	delete(s.dir.Snaps, s.name)
}

func twoFaults(tr *trial) {
	dir := tr.stopForRot()
	if tr.random.IntN(2) == 0 {
		tr.holeAndChangedValue(dir)
		return
	}
	last := dir.Log[len(dir.Log)-1]
	at := spot{dir, last.Name, dir.WAL[last.Name], tr.random.IntN(len(last.Data))}
	at.cut()
	clear(dir.DB[:2*scene.BlockSize])
	tr.tell("%s is cut at %d, and both meta pages are zeroed", at.name, at.offset)
}

// holeAndChangedValue garbles an entry, and changes a value that is no older than the WAL.
func (tr *trial) holeAndChangedValue(dir *scene.Dir) {
	segment := pick(tr, dir.Log...)
	entries := slices.DeleteFunc(slices.Clone(segment.Frames), func(f scene.Frame) bool { return f.Type != wal.EntryRecord })
	hole := pick(tr, entries...)
	for i := range 9 {
		dir.WAL[segment.Name][(hole.Start+hole.End)/2+i] ^= byte(i*37)&0x7f | 0x89
	}
	tr.tell("entry %d is garbled", hole.Index)

	const shortest = 100 // the middle of such a record lies in its value
	records := slices.DeleteFunc(scene.ReadTree(dir.DB).Buckets[db.KeyBucket], func(e scene.Element) bool {
		main, _, _ := e.Revision()
		return len(e.Value) < 2*shortest || tr.IndexOf(main) < dir.Log[0].FirstIndex()
	})
	if len(records) == 0 {
		return
	}
	e := pick(tr, records...)
	dir.DB[e.Offset+len(e.Key)+len(e.Value)/2] ^= 1
	main, _, _ := e.Revision()
	tr.tell("a value of revision %d, from entry %d, is changed", main, tr.IndexOf(main))
}
