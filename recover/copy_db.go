package recover

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

const copyChunk = 8 << 20

// copyDB makes path a copy of the base's file that opens at the base's commit.
func (w *work) copyDB(ctx context.Context, path string) (err error) {
	tree := w.cut.Base.Tree
	stage := progress.Start(ctx, "copying the db", tree.Extent())
	defer stage.End()
	if w.early.takeAs(ctx, tree, path, stage) {
		return nil
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copyTree(ctx, tree, to, stage.Add), to.Close())
}

func copyTree(ctx context.Context, tree *db.Tree, to *os.File, copied func(bytes int64)) error {
	size, cloned := tree.Extent(), false
	var from io.Reader = io.NewSectionReader(tree.File.Data, 0, size)
	if file, ok := readat.OSFile(tree.File.Data); ok {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		from, cloned = file, clone(to, file)
	}
	for at := int64(0); at < size && !cloned; at += copyChunk {
		n, err := io.CopyN(to, from, min(copyChunk, size-at))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		startWriteBack(to, at, n)
		copied(n)
	}
	head, tail := tree.Bookends()
	_, headErr := to.WriteAt(head, 0)
	_, tailErr := to.WriteAt(tail, size)
	return errors.Join(headErr, tailErr, to.Truncate(size+int64(len(tail))))
}

// earlyCopy is a copy of the likely base, made while the sources are checked: the
// disk is the slower of the two. Its file has no name until a plan takes it, so
// neither a refusal nor a kill leaves anything. If it fails, the db is copied later.
type earlyCopy struct {
	tree   *db.Tree
	file   *os.File // nil if there is no copy
	cancel context.CancelFunc
	chunks chan int64 // closed once err is set
	err    error
}

func (e *Evidence) startEarlyCopy() {
	sources, c := e.reading.Sources, &e.early
	out, err := e.resolveOutput(e.config.Output)
	if err != nil || len(sources) != 1 || sources[0].DB == nil || sources[0].DB.Tree == nil {
		return
	}
	// It must not be what fills the disk.
	if c.tree = sources[0].DB.Tree; checkRoom(out, 2*c.tree.Extent()+4*wal.SegmentSize) != nil {
		return
	}
	if c.file, err = createUnnamed(nearestExisting(out)); err != nil {
		return
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	c.chunks = make(chan int64, c.tree.Extent()/copyChunk+1)
	go func() {
		defer close(c.chunks)
		c.err = copyTree(ctx, c.tree, c.file, func(n int64) { c.chunks <- n })
	}()
}

// takeAs waits for the copy and names it, if it is one of tree. It is spent either way.
func (c *earlyCopy) takeAs(ctx context.Context, tree *db.Tree, path string, stage *progress.Stage) bool {
	defer c.drop()
	if c.file == nil || c.tree != tree {
		return false
	}
	defer context.AfterFunc(ctx, c.cancel)()
	for n := range c.chunks {
		stage.Add(n)
	}
	return c.err == nil && giveName(c.file, path) == nil
}

func (c *earlyCopy) drop() {
	if c.file == nil {
		return
	}
	c.cancel()
	for range c.chunks {
	}
	_ = c.file.Close() // a copy that was taken is synced and read back by its name
	c.file = nil
}
