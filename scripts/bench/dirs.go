package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

// dataset is a file or data dir that rows are timed on. It is made once, and kept.
type dataset struct {
	name string
	// from is the dataset that it is made of, or nil.
	from *dataset
	make func(ctx context.Context, s settings, path string) error
}

var (
	kubernetes       = filled("kubernetes", "-content=kubernetes")
	compacted        = filled("compacted", "-content=compacted")
	accident         = filled("5000-deleted", "-content=accident")
	smallKeys        = filled("small-keys", "-content=small-keys")
	heavyTail        = filled("heavy-tail", "-content=heavy-tail")
	large            = filled("large", "-content=kubernetes", "-mb=8600")
	topPageLost      = withoutTopPage("top-page-lost", kubernetes)
	largeTopPageLost = withoutTopPage("large-top-page-lost", large)
)

func (d *dataset) path(s settings) string { return filepath.Join(s.dir, d.name) }

func dbOf(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

// prepare makes the dataset, unless an earlier run has.
func (d *dataset) prepare(ctx context.Context, s settings) error {
	if _, err := os.Stat(d.path(s)); err == nil {
		return nil
	}
	if d.from != nil {
		if err := d.from.prepare(ctx, s); err != nil {
			return err
		}
	}
	log.Println("making", d.path(s))
	if err := d.make(ctx, s, d.path(s)); err != nil {
		return fmt.Errorf("making %s: %w", d.name, err)
	}
	return nil
}

func run(ctx context.Context, program string, args ...string) error {
	process := exec.CommandContext(ctx, program, args...)
	process.Stderr = os.Stderr
	return process.Run()
}

// filled is a dir that real etcd writes.
func filled(name string, flags ...string) *dataset {
	return &dataset{name: name, make: func(ctx context.Context, s settings, path string) error {
		return run(ctx, helper("fill"), append([]string{"-etcd", s.program("etcd"), "-dir", path}, flags...)...)
	}}
}

// copyOfDB is for etcdutl, which writes to the db that it reads.
func copyOfDB(of *dataset) *dataset {
	return &dataset{name: of.name + ".db", from: of, make: func(ctx context.Context, s settings, path string) error {
		if err := run(ctx, "cp", dbOf(of.path(s)), path+".partial"); err != nil {
			return err
		}
		return os.Rename(path+".partial", path)
	}}
}

// withoutTopPage is a dir in which the top page of the bucket "key" is zeroed in both
// commits, so that every record must be found among loose pages.
func withoutTopPage(name string, sound *dataset) *dataset {
	return &dataset{name: name, from: sound, make: func(ctx context.Context, s settings, path string) error {
		partial := path + ".partial"
		if err := errors.Join(os.RemoveAll(partial), run(ctx, "cp", "-R", sound.path(s), partial)); err != nil {
			return err
		}
		if err := zeroTopPages(dbOf(partial)); err != nil {
			return err
		}
		return os.Rename(partial, path)
	}}
}

// zeroTopPages hides each meta page in turn, so that bbolt opens the other commit.
func zeroTopPages(path string) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	pageSize := int64(os.Getpagesize())
	zeros, meta := make([]byte, pageSize), make([]byte, pageSize)
	var tops []int64
	for hidden := range int64(2) {
		_, readErr := file.ReadAt(meta, hidden*pageSize)
		_, hideErr := file.WriteAt(zeros, hidden*pageSize)
		top, findErr := topPage(path)
		_, restoreErr := file.WriteAt(meta, hidden*pageSize)
		if err := errors.Join(readErr, hideErr, findErr, restoreErr); err != nil {
			return err
		}
		tops = append(tops, top)
	}
	for _, top := range tops {
		if _, err := file.WriteAt(zeros, top*pageSize); err != nil {
			return err
		}
	}
	return nil
}

func topPage(path string) (page int64, err error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bolt.Tx) error {
		page = int64(tx.Bucket([]byte("key")).Root())
		return nil
	})
	return page, errors.Join(err, db.Close())
}
