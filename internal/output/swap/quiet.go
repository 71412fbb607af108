package swap

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

const stopAndRerun = "stop etcd, keep it from restarting, and run the command again"

type fileStamp struct {
	Name     string `json:"name"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
}

// listFiles lists etcd's files of the member whose folder now lies at member.
func (s *swap) listFiles(member string) (paths []string, stamps []fileStamp, err error) {
	at := source.Source{WALDir: filepath.Join(member, "wal"), SnapDir: filepath.Join(member, "snap")}
	if s.WALDir != "" {
		at.WALDir = s.WALDir
	}
	paths, err = evidence.Files(at)
	if err != nil {
		return nil, nil, err
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, nil, err
		}
		stamps = append(stamps, fileStamp{filepath.Base(path), info.Size(), info.ModTime().UnixNano()})
	}
	return paths, stamps, nil
}

// stampOutgoing notes the outgoing files as they are, for checkQuiet.
func (s *swap) stampOutgoing() (err error) {
	_, s.Before, err = s.listFiles(s.member)
	return err
}

// checkQuiet fails if another process has the old files open, or has written them.
func (s *swap) checkQuiet(member string) error {
	paths, stamps, err := s.listFiles(member)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if err := s.checkNotOpen(path); err != nil {
			return err
		}
	}
	if !slices.Equal(stamps, s.Before) {
		return fmt.Errorf("%s: %w (%w); %s", text.Escape(s.dir), evidence.ErrRunning, evidence.ErrChanged, stopAndRerun)
	}
	return nil
}

func (s *swap) checkNotOpen(path string) error {
	// Our own lock on the db would count as another's, so that descriptor does the asking.
	file := s.dbLock
	if file == nil || filepath.Base(path) != "db" {
		opened, err := os.Open(path)
		if err != nil {
			return err
		}
		defer opened.Close()
		file = opened
	}
	// A child that the host is forking holds our own closed files until it execs.
	const tries, pause = 16, 20 * time.Millisecond
	for range tries {
		if !isOpenElsewhere(file) {
			return nil
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("%s: %w (another process has %s open); %s", text.Escape(s.dir), evidence.ErrRunning, filepath.Base(path), stopAndRerun)
}

// hasRunSince reports whether the member was written after a barricade was. A
// request to reset it is then a new one, and not a rerun.
func (s *swap) hasRunSince(barricade string) bool {
	info, err := os.Stat(barricade)
	if err != nil {
		return true
	}
	_, stamps, err := s.listFiles(s.member)
	isLater := func(f fileStamp) bool { return f.Modified > info.ModTime().UnixNano() }
	return err != nil || slices.ContainsFunc(stamps, isLater)
}
