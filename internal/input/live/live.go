// Package live captures the files of a running member as they were at one moment.
// It takes no lock, so etcd never waits for it.
//
// The WAL and the snapshots are not copied. etcd only appends to them, so it is
// enough to hold them open and to fix where the WAL ends.
//
// The db is harder. With no read transaction to hold, bbolt reuses a commit's
// pages two commits later, which is a fifth of a second. But etcd only appends to
// the bucket "key", unless it is compacting. So a commit has two kinds of page:
//
//	       list of buckets           hot: the next commit may free them
//	        /          \
//	small buckets     "key"
//	                 /  |  \
//	             cold  cold  right edge (hot)
//
// Hot pages are few. They are proved by reading the meta pages before and after
// them: if those are the same, no page of that commit was overwritten. Cold pages
// are nearly all of the file. They stay as they are until the next compaction, and
// etcd commits the mark of a compaction before it deletes anything. So:
//
//  1. Wait until no compaction is running. Read the newest commit and its compaction marks.
//  2. Clone or copy the whole file, however long that takes.
//  3. Read the hot pages of the commit that is newest now, and fix the WAL's end.
//  4. Copy the pages that have become cold since step 1.
//  5. Read the marks again. If no compaction has run since step 1, every page of
//     step 3's commit is proved. Otherwise start over.
//
// The time that this takes does not depend on how fast etcd is written to.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// patience is how long new attempts are made. Kubernetes compacts every five
// minutes, so it has two chances.
const patience = 10 * time.Minute

const otherWay = "take a backup with etcdctl snapshot save, and name that"

// File is a file of the capture, under the path that it has in the member.
type File struct {
	Path string
	Data *os.File
	Size int64

	modified time.Time
}

// Capture is a member's files at one moment after Take was called.
type Capture struct {
	Files []File

	held    *heldFiles
	space   *scratch.Space
	copied  *os.File
	started time.Time
}

// Take captures a running member. The db's copy is a file in space. The caller
// closes the result.
func Take(ctx context.Context, at source.Source, space *scratch.Space) (*Capture, error) {
	c := &Capture{space: space, started: time.Now()}
	var err error
	c.held, err = hold(at)
	if err == nil {
		err = c.retry(ctx)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("capturing the running member: %w", err)
	}
	return c, nil
}

// Close lets go of the member's files. The db's copy lasts as long as the space.
func (c *Capture) Close() { c.held.Close() }

func (c *Capture) retry(ctx context.Context) error {
	for {
		err := c.attempt(ctx)
		if !errors.Is(err, errCompacted) && !errors.Is(err, errReplaced) {
			return err
		}
		if time.Since(c.started) > patience {
			return fmt.Errorf("%w; %s", err, otherWay)
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// pause keeps a loop that waits for etcd from taking its CPU.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(20 * time.Millisecond):
		return nil
	}
}

func (c *Capture) attempt(ctx context.Context) error {
	if c.held.dbPath == "" {
		return c.takeInPlace(ctx)
	}
	original := c.held.byPath[c.held.dbPath]
	copying, err := c.copyDB(ctx, original)
	if errors.Is(err, errNoCommit) {
		return c.takeInPlace(ctx)
	}
	if err != nil {
		return err
	}
	// What the commit needs must be held before a purge can take it.
	if err := c.held.catchUp(); err != nil {
		return err
	}
	copying.last, err = copying.from.readCommit(ctx, allHotPages)
	if err != nil {
		return err
	}
	dbIndex := copying.last.status.index
	log, err := c.held.readLogCovering(ctx, dbIndex)
	if err != nil {
		return err
	}
	if err := copying.copyNewCold(ctx); err != nil {
		return err
	}
	now, err := copying.checkCold(ctx)
	if err != nil {
		return err
	}
	info, err := original.Stat()
	if err != nil {
		return err
	}
	if err := c.held.checkSameDB(); err != nil {
		return err
	}
	if err := copying.finish(info.Size()); err != nil {
		return err
	}
	log.endBeforeLaterSnapshot(dbIndex, now.index)
	return c.collect(log, dbIndex, File{Path: c.held.dbPath, Data: c.copied, Size: info.Size()})
}

// copyDB does steps 1 and 2.
func (c *Capture) copyDB(ctx context.Context, original *os.File) (*dbCopy, error) {
	info, err := original.Stat()
	if err != nil {
		return nil, err
	}
	head := db.Open(original, info.Size())
	if len(head.Commits) == 0 {
		return nil, cmp.Or(head.Err(), errNoCommit)
	}
	if c.copied == nil {
		if c.copied, err = c.space.File(); err != nil {
			return nil, err
		}
	}
	copying := &dbCopy{from: boltFile{original, head.PageSize}, to: c.copied}
	if err := copying.from.waitForRest(ctx, c.started.Add(patience)); err != nil {
		return nil, err
	}
	copying.first, err = copying.from.readCommit(ctx, allHotPages)
	if err != nil {
		return nil, err
	}
	if err := c.copied.Truncate(0); err != nil { // an earlier attempt may have been of another file
		return nil, err
	}
	if clone(c.copied, original) {
		return copying, nil
	}
	if info, err = original.Stat(); err != nil { // it may have grown for that commit
		return nil, err
	}
	if err := checkRoom(c.copied, info); err != nil {
		return nil, err
	}
	return copying, copying.copyAll(ctx, info.Size(), func() error {
		if err := c.held.checkSameDB(); err != nil {
			return err
		}
		_, err := copying.checkCold(ctx)
		return err
	})
}

// takeInPlace captures a member with no commit to copy. A db that has no valid
// meta page is read where it lies, and the readers report it.
func (c *Capture) takeInPlace(ctx context.Context) error {
	log, err := c.held.readLogCovering(ctx, 0)
	if err != nil {
		return err
	}
	original := c.held.byPath[c.held.dbPath]
	if original == nil {
		return c.collect(log, 0)
	}
	info, err := original.Stat()
	if err != nil {
		return err
	}
	return c.collect(log, 0, File{Path: c.held.dbPath, Data: original, Size: info.Size()})
}

// collect puts the log and the db together with the snapshots that belong to them.
func (c *Capture) collect(log logPrefix, dbIndex uint64, dbFile ...File) error {
	if err := c.held.refresh(); err != nil {
		return err
	}
	snaps, err := c.held.withSuffix(".snap")
	if err != nil {
		return err
	}
	received, err := c.held.withSuffix(".snap.db") // these get their name when they are whole
	if err != nil {
		return err
	}
	newest := dbIndex
	for _, s := range log.snapshots {
		newest = max(newest, s.Index)
	}
	snaps = slices.DeleteFunc(snaps, func(f File) bool { return c.isTooNew(f, newest) })
	c.Files = slices.Concat(log.segments, snaps, received, dbFile)
	return nil
}

// isTooNew reports whether a .snap file came after the captured moment, or is still
// being written. A file from well before the capture is kept whatever it holds.
func (c *Capture) isTooNew(f File, newestIndex uint64) bool {
	const longestWrite = 5 * time.Second
	if f.modified.Before(c.started.Add(-longestWrite)) {
		return false
	}
	_, index, _ := snap.ParseName(filepath.Base(f.Path)) // only such names are listed
	_, err := snap.Read(f.Data, f.Size)
	return index > newestIndex || err != nil
}
