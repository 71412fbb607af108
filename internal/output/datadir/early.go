package datadir

import (
	"context"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// EarlyCopy is a copy of the likely base, made while the sources are checked: the
// disk is the slower of the two. Its file has no name until [Write] takes it, so
// neither a refusal nor a kill leaves anything. A nil one is no copy.
type EarlyCopy struct {
	tree   *db.Tree
	file   *os.File // nil once it is spent
	cancel context.CancelFunc
	chunks chan int64 // closed once err is set
	err    error
}

// StartEarlyCopy copies a tree to the file system that dir is or will be on. It
// returns nil if it cannot, and the db is then copied later.
func StartEarlyCopy(tree *db.Tree, dir string) *EarlyCopy {
	// It must not be what fills the disk, even if another base is chosen.
	if disk.CheckRoom(dir, 2*(tree.Extent()+LogReserve)) != nil {
		return nil
	}
	file, err := createUnnamed(disk.NearestExisting(dir))
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &EarlyCopy{tree: tree, file: file, cancel: cancel, chunks: make(chan int64, tree.Extent()/chunkSize+1)}
	go func() {
		defer close(c.chunks)
		c.err = panics.Catch(func() error {
			return copyTree(ctx, tree, file, func(n int64) { c.chunks <- n })
		})
	}()
	return c
}

// takeAs waits for the copy and names it, if it is one of tree. It is spent either way.
func (c *EarlyCopy) takeAs(ctx context.Context, tree *db.Tree, path string, stage *progress.Stage) bool {
	defer c.Drop()
	if c == nil || c.file == nil || c.tree != tree {
		return false
	}
	defer context.AfterFunc(ctx, c.cancel)()
	for n := range c.chunks {
		stage.Add(n)
	}
	return c.err == nil && giveName(c.file, path) == nil
}

// Drop stops the copy and frees its space, unless it was taken.
func (c *EarlyCopy) Drop() {
	if c == nil || c.file == nil {
		return
	}
	c.cancel()
	for range c.chunks {
	}
	_ = c.file.Close() // a copy that was taken is synced and read back by its name
	c.file = nil
}
