package recover

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

func (w *work) disk() *disk {
	owner := w.reading.Sources[0]
	if first := w.firstDir(); first != nil {
		owner = first
	}
	return &disk{config: w.config, owner: owner.Owner()}
}

// dbRoom and logRoom are about how much space the output takes. etcd's writer
// preallocates the last segment and the next.
func (w *work) dbRoom() int64 {
	if w.copies {
		return w.content.Bytes + 1<<20
	}
	size := w.content.Bytes
	if audit := w.cut.Base.Report; audit != nil { // free pages are not written
		size -= w.cut.Base.Store.Bytes - audit.Check.UsedBytes
	}
	return size + size/4 + 1<<20
}

func (w *work) logRoom() int64 { return w.cut.Log.Bytes(w.index, w.cut.End) + 2*wal.SegmentSize }

// build writes a member folder with its WAL in walDir, syncs it and reads it back.
func (w *work) build(ctx context.Context, d *disk, member, walDir string) {
	snapDir := filepath.Join(member, "snap")
	dbPath := filepath.Join(snapDir, "db")
	var records, entries digest
	d.mkdir(member)
	d.mkdir(snapDir)
	d.do("writing the .snap file", func() error { return w.writeSnap(ctx, snapDir) })
	d.do("writing the WAL", func() (err error) {
		if entries, err = w.writeLog(ctx, walDir); err != nil {
			return err
		}
		return awaitUnlocked(walDir)
	})
	d.do("writing the db", func() (err error) {
		records, err = w.writeDB(ctx, dbPath, w.buckets())
		return err
	})
	d.do("reading the result back", func() error {
		synced := make(chan error, 1)
		go func() { synced <- syncPath(dbPath) }() // the disk works while the copy is checked
		err := w.verify(ctx, source.Source{Kind: source.DataDir, Label: "the result", WALDir: walDir, SnapDir: snapDir}, records, entries)
		return errors.Join(err, <-synced)
	})
	d.adopt(member)
	d.adopt(walDir)
	for _, dir := range []string{snapDir, walDir, member} {
		d.sync(dir)
	}
	w.recheck(ctx, d)
	if d.err == nil {
		w.config.log().InfoContext(ctx, "built and verified the new member", "records", records.count, "entries", entries.count)
	}
}

// recheck fails if the sources have changed. That is then the likely cause of an
// earlier failure too, and the one to report.
func (w *work) recheck(ctx context.Context, d *disk) {
	d.do("checking the sources again", ctx.Err)
	if err := w.checkUnchanged(); err != nil {
		d.err = err
	}
}

// verify reads the output with the readers that read the sources.
func (w *work) verify(ctx context.Context, at source.Source, records, entries digest) error {
	out, err := evidence.Open(ctx, at)
	if err != nil {
		return err
	}
	defer out.Close()
	if err := w.verifyDB(ctx, out.DB, records); err != nil {
		return err
	}
	var read digest
	if out.Log == nil || len(out.Snaps) != 1 || out.Snaps[0].Err != nil {
		return errors.New("its WAL or its .snap file is missing")
	}
	err = out.Log.Entries(ctx, w.index+1, w.index+uint64(entries.count), wal.AllKinds, func(e *wal.Entry) error {
		read.add(e.Data)
		return nil
	})
	self := w.identity.member.ID
	_, inSnap := out.Snaps[0].Roster.Find(self)
	_, inDB := out.DB.State().Roster.Find(self)
	switch {
	case err != nil:
		return err
	case len(out.Log.Damage) > 0 || read != entries || out.Log.State.Commit != w.index+uint64(entries.count):
		return errors.New("its WAL is not what was written")
	case !inSnap || !inDB || out.Identity() != wal.Metadata{MemberID: self, ClusterID: w.identity.cluster}:
		return errors.New("it does not name the member")
	}
	return nil
}

func (w *work) verifyDB(ctx context.Context, file *evidence.DB, records digest) error {
	if file == nil || file.Tree == nil {
		return errors.New("its db cannot be opened")
	}
	var read digest
	check, err := store.ScanTree(ctx, "checking the result", file.Tree, func(r *db.Record) error {
		read.Visit(r)
		return nil
	})
	if err != nil {
		return err
	}
	if damage := slices.Concat(file.Damage, file.Tree.Damage, check.Damage); len(damage) > 0 {
		return fmt.Errorf("its db is damaged: %s", damage[0].Detail)
	}
	if state := file.Tree.State; read != records || state.Index != w.index || max(1, check.Last.Main, state.Compacted) != w.content.Revision {
		return errors.New("its db is not what was written")
	}
	return nil
}
