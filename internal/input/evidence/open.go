package evidence

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Open reads a source from its files. It returns ErrRunning if etcd holds it.
func Open(ctx context.Context, at source.Source) (*Source, error) { return OpenNoting(ctx, at, nil) }

// OpenNoting is Open, and keeps notes on the log's entries.
func OpenNoting(ctx context.Context, at source.Source, note Noter) (*Source, error) {
	s := &Source{Source: at}
	files, err := s.openStopped()
	if err == nil {
		err = s.read(ctx, files, note)
	}
	if err != nil {
		return nil, s.abandon(err)
	}
	return s, nil
}

// abandon closes a source that could not be opened, and returns the reason.
func (s *Source) abandon(err error) error {
	s.Close()
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; etcd's files are private to their owner, so try sudo", err)
	}
	return fmt.Errorf("%s: %w", s.Label, err)
}

func (s *Source) openStopped() (files []File, err error) {
	paths, err := Files(s.Source)
	if err != nil {
		return nil, err
	}
	if err := CheckStopped(paths); err != nil {
		return nil, err
	}
	s.onDisk = []fs.FileInfo{}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() { // opening a pipe would hang
			return nil, fmt.Errorf("%s is not a regular file", text.Escape(path))
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		s.opened = append(s.opened, file)
		s.onDisk = append(s.onDisk, info)
		s.owner = info
		files = append(files, File{Path: path, Data: file, Size: info.Size()})
	}
	return files, nil
}

// Files lists the files of a source that etcd would read.
func Files(at source.Source) (paths []string, err error) {
	if at.File != "" {
		return []string{at.File}, nil
	}
	list := func(dir string, wanted func(name string) bool) {
		entries, listErr := os.ReadDir(dir)
		if listErr != nil && !errors.Is(listErr, fs.ErrNotExist) {
			err = listErr
		}
		for _, e := range entries {
			if wanted(e.Name()) {
				paths = append(paths, filepath.Join(dir, e.Name()))
			}
		}
	}
	list(at.WALDir, func(name string) bool {
		_, _, err := wal.ParseName(name)
		return err == nil
	})
	list(at.SnapDir, func(name string) bool {
		_, _, err := snap.ParseName(name)
		return err == nil || name == "db" || strings.HasSuffix(name, ".snap.db") && !strings.HasPrefix(name, ".")
	})
	return paths, err
}

// Close closes the files. They were only read, so no error matters.
func (s *Source) Close() {
	for _, file := range s.opened {
		_ = file.Close()
	}
}
