package datadir

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
)

// WriteBackup fills an empty file as "etcdctl snapshot save" does, and reads it
// back. It is never a copy, which would pass on deleted values in its free pages.
func WriteBackup(ctx context.Context, steps *disk.Steps, d Data, file *os.File) {
	var records Digest
	steps.Do("writing the snapshot", func() (err error) {
		records, err = d.loadDB(ctx, file)
		return err
	})
	steps.Do("adding its hash", func() error { return appendHash(file) })
	steps.Do("reading the result back", func() error {
		return whileSyncing(file.Name(), func() error { return d.readBackup(ctx, file.Name(), records) })
	})
}

func appendHash(file *os.File) error {
	sum := sha256.New()
	size, err := io.Copy(sum, io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(sum.Sum(nil), size)
	return err
}

func (d Data) readBackup(ctx context.Context, path string, records Digest) error {
	result, err := evidence.Open(ctx, source.Source{Kind: source.Backup, Label: resultLabel, File: path})
	if err != nil {
		return err
	}
	defer result.Close()
	if !result.DB.HasHash {
		return errors.New("it does not end in a hash")
	}
	return d.checkDB(ctx, result.DB, records)
}
