package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
)

// Dir is a WAL folder that is open for reading.
type Dir struct {
	*Log
	files []*os.File
}

// OpenDir opens the segments in a folder such as member/wal, and reads them with
// [Read]. It fails with fs.ErrNotExist if there is none. The etcd that writes to
// the folder must be stopped. The caller closes the result.
func OpenDir(ctx context.Context, path string) (*Dir, error) {
	d := &Dir{}
	segments, err := d.open(path)
	if err == nil {
		d.Log, err = Read(ctx, segments)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Dir) open(dir string) (segments []Segment, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !segmentName.MatchString(entry.Name()) {
			continue
		}
		file, info, err := readat.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		d.files = append(d.files, file)
		segments = append(segments, Segment{Name: entry.Name(), Data: file, Size: info.Size()})
	}
	if len(segments) == 0 {
		return nil, fmt.Errorf("%q holds no WAL segment: %w", dir, fs.ErrNotExist)
	}
	return segments, nil
}

// Close closes the segments. Entries cannot be read after it.
func (d *Dir) Close() (err error) {
	for _, file := range d.files {
		err = errors.Join(err, file.Close())
	}
	d.files = nil
	return err
}
