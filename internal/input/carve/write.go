package carve

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// dirWriter writes members as data dirs.
type dirWriter struct {
	*sorter
	snapFiles map[position][]snapFile
	stage     *progress.Stage
	window    window
	// searches is how many more members may have the whole disk searched for loose leaves.
	searches int
	// rereads is how many more may have it read a second time.
	rereads int
}

func (d *dirWriter) writeMember(ctx context.Context, m *member, dir string) (Record, error) {
	walDir, snapDir := filepath.Join(dir, "member", "wal"), filepath.Join(dir, "member", "snap")
	record := Record{Version: RecordVersion, Image: d.image.Name, OpenEnd: d.openEnd(m), LastIndex: m.lastIndex()}
	if err := errors.Join(os.MkdirAll(walDir, 0o700), os.MkdirAll(snapDir, 0o700)); err != nil {
		return record, err
	}
	if err := d.writeLog(ctx, m.log, walDir); err != nil {
		return record, err
	}
	for at, file := range m.snapsOf(d.snapFiles) {
		name := fmt.Sprintf("%016x-%016x.snap", at.term, at.index)
		if err := os.WriteFile(filepath.Join(snapDir, name), d.readParts(0, file.parts), 0o600); err != nil {
			return record, err
		}
	}
	var err error
	record.DBs, err = d.writeDBs(ctx, m, snapDir)
	if err != nil {
		return record, err
	}
	content, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return record, err
	}
	return record, os.WriteFile(filepath.Join(dir, "member", RecordName), append(content, '\n'), 0o600)
}

func createFile(path string, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// holeSize is how many zeros stand for a hole in a segment. The reader reports
// them as damage, and goes on after them.
const holeSize = 4096

// writeLog starts a segment at each head. The names were in the file system and are
// lost, so it numbers the segments anew. It skips a number where one is missing.
func (d *dirWriter) writeLog(ctx context.Context, log *memberLog, dir string) error {
	sequence := 0
	var previous *piece
	for rest := log.pieces; len(rest) > 0; {
		first := rest[0]
		count := 1 + slices.IndexFunc(rest[1:], func(p *piece) bool { return p.head != nil })
		if count == 0 {
			count = len(rest)
		}
		index := first.start()
		switch {
		case first.isBirth():
			index = 0
		case previous != nil && previous.finalCRC == first.head.seed:
			sequence, index = sequence+1, previous.last.index+1
		case previous != nil:
			sequence += 2
		default:
			sequence = 1
		}
		path := filepath.Join(dir, fmt.Sprintf("%016x-%016x.wal", sequence, index))
		if err := createFile(path, func(f *os.File) error { return d.writeSegment(ctx, rest[:count], f) }); err != nil {
			return err
		}
		previous, rest = rest[count-1], rest[count:]
	}
	return nil
}

func (d *dirWriter) writeSegment(ctx context.Context, pieces []*piece, file *os.File) error {
	out := bufio.NewWriterSize(file, len(zeros))
	for _, p := range pieces {
		stretches := p.stretches
		if p.head == nil {
			stretches = slices.Insert(slices.Clone(stretches), 0, image.Range{Offset: zerosOffset, Length: holeSize})
		}
		for _, s := range stretches {
			for done := int64(0); done < s.Length && ctx.Err() == nil; done += int64(len(zeros)) {
				data := zeros[:min(s.Length-done, int64(len(zeros)))]
				if s.Offset != zerosOffset {
					data = d.window.at(s.Offset+done, int64(len(data)))
				}
				_, _ = out.Write(data) // Flush reports it
				d.stage.Add(int64(len(data)))
			}
		}
	}
	return cmp.Or(ctx.Err(), out.Flush())
}

// dbFile is a tree, with the extents of the leaves that it has lost.
type dbFile struct {
	name  string
	tree  *tree
	loose map[extentID]bool
}

// filesOf names a member's db files. Older copies are named as etcd names a db from
// the leader, so that every command reads them with the dir.
func (d *dirWriter) filesOf(ctx context.Context, m *member) (files []dbFile) {
	add := func(t *tree, index uint64, loose map[extentID]bool) {
		name := fmt.Sprintf("%016x.snap.db", index)
		if len(files) == 0 {
			name = "db"
		}
		if !slices.ContainsFunc(files, func(f dbFile) bool { return f.name == name }) {
			files = append(files, dbFile{name, t, loose})
		}
	}
	if m.db != nil {
		// A page that only a copy has is left to salvage, which knows that it is from there.
		// With copy-on-write, though, an earlier commit shares its pages with the newest.
		if isForeign := m.db.isExcluded; !m.db.isCopyOnWrite() {
			m.db.isExcluded = func(e extentID) bool { return isForeign(e) || !m.db.owned[e] && slices.Contains(m.copies, d.owners[e]) }
		}
		var loose map[extentID]bool
		if !m.db.isComplete() {
			loose = d.findLoose(ctx, m, m.db)
		}
		add(m.db, m.db.root.index, loose)
	}
	// The newest file may have lost all its roots, so that only a backup was found.
	if m.db == nil || m.db.isComplete() && !m.log.runsFrom(m.db.root.index) {
		rootless := d.newTree(d.commonPageSize(), m.log, func(extentID) bool { return false })
		maps.Copy(rootless.owned, m.orphans)
		if loose := d.findLoose(ctx, m, rootless); len(loose)+len(m.orphans) > 0 {
			add(rootless, m.log.last.index, loose)
		}
	}
	for _, t := range m.copies {
		add(t, t.root.index, nil)
	}
	return files
}

func (d *dirWriter) findLoose(ctx context.Context, m *member, t *tree) map[extentID]bool {
	if d.searches == 0 {
		return nil
	}
	d.searches--
	before := t.isExcluded
	defer func() { t.isExcluded = before }()
	t.isExcluded = func(e extentID) bool {
		isTaken := d.owners[e] != nil && d.owners[e] != t
		return isTaken || before(e) || !t.hasRoot() && !d.rosters[e].admits(m.ids.MemberID)
	}
	loose := t.looseExtents(ctx)
	for e := range loose {
		d.owners[e] = t
	}
	return loose
}

func (d *dirWriter) writeDBs(ctx context.Context, m *member, dir string) ([]DBRecord, error) {
	files, checks := d.filesOf(ctx, m), valueChecks{}
	writers := make([]*dbWriter, len(files))
	for i, f := range files {
		err := createFile(filepath.Join(dir, f.name), func(file *os.File) error {
			writers[i] = &dbWriter{tree: f.tree, file: file, stage: d.stage, checks: checks, mayReadAgain: i == 0 && d.rereads > 0}
			return writers[i].write(ctx, f.loose)
		})
		if err != nil {
			return nil, err
		}
	}
	if len(files) > 0 && files[0].tree.strays != nil {
		d.rereads--
	}
	records := make([]DBRecord, len(files))
	for i, f := range files {
		records[i] = writers[i].record(f.name)
	}
	return records, nil
}
