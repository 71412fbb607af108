package recover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// A swap replaces the member folder while a crash-looping etcd may start at any
// moment. Holding etcd's lock is not enough: it opens the db and then waits, and
// would go on with the old db and the new WAL. So:
//
//  1. The member folder is exchanged for a plain file, the barricade. No etcd
//     can open anything below it now, nor take it for an empty dir.
//  2. If some process had opened the old files, or has written them, the
//     exchange is taken back.
//  3. The record is written, and from then on the swap only goes forward. A
//     separate WAL folder and k3s's files are brought up to date.
//  4. The barricade is exchanged for the incoming folder.
//
// The barricade holds the swap as JSON, and each step can be repeated, so a
// rerun finishes what a crash has cut short.
type swap struct {
	Format int    `json:"etcdrescue_swap"` // first: see source.BarricadeMark
	Notice string `json:"notice"`
	// Incoming and Kept are names beside the member folder, and the WAL ones are
	// names inside WALDir.
	Incoming    string     `json:"incoming"`
	Kept        string     `json:"kept"`
	WALDir      string     `json:"wal_dir,omitempty"`
	WALIncoming string     `json:"wal_incoming,omitempty"`
	WALKept     string     `json:"wal_kept,omitempty"`
	Files       *SideFiles `json:"files,omitempty"`
	// Before is the outgoing files as they were checked.
	Before []fileStamp `json:"before"`
	Record *Record     `json:"record"`

	site
}

const swapFormat = 1

type fileStamp struct {
	Name     string `json:"name"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
}

// site is a data dir that is locked against etcd and against a second etcdrescue.
type site struct {
	*disk   `json:"-"`
	dir     string
	member  string // with links resolved
	dirLock *os.File
	dbLock  *os.File // nil if there is no db
}

func enter(dir string, d *disk) (s site, err error) {
	s = site{disk: d, dir: dir}
	if s.member, err = source.Resolve(filepath.Join(dir, "member")); err != nil {
		return s, err
	}
	if s.dirLock, err = lockDir(dir); err != nil {
		return s, err
	}
	if s.dbLock, err = os.Open(filepath.Join(s.member, "snap", "db")); err != nil {
		return s, nil //nolint:nilerr // without a db, step 2 alone keeps etcd out
	}
	// An etcd that starts now waits here, and does not touch the original.
	if errors.Is(unix.Flock(int(s.dbLock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		s.leave()
		return s, fmt.Errorf("%s: %w (its db is locked); stop etcd first, and keep it from restarting", text.Escape(dir), ErrRunning)
	}
	return s, nil
}

func (s site) leave() {
	unlock(s.dbLock)
	unlock(s.dirLock)
}

func (s site) beside(name string) string { return filepath.Join(filepath.Dir(s.member), name) }

// outgoing lists etcd's files of the old member, which now lies at member.
func (s *swap) outgoing(member string) (paths []string, stamps []fileStamp, err error) {
	at := source.Source{WALDir: filepath.Join(member, "wal"), SnapDir: filepath.Join(member, "snap")}
	if s.WALDir != "" {
		at.WALDir = s.WALDir
	}
	paths, err = evidence.Files(at)
	for _, path := range paths {
		info, statErr := os.Stat(path)
		if statErr != nil {
			return nil, nil, statErr
		}
		stamps = append(stamps, fileStamp{filepath.Base(path), info.Size(), info.ModTime().UnixNano()})
	}
	return paths, stamps, err
}

// checkQuiet fails if another process has the old files open, or has written them.
func (s *swap) checkQuiet(member string) error {
	paths, stamps, err := s.outgoing(member)
	if err != nil {
		return err
	}
	for _, path := range paths {
		file := s.dbLock
		if file == nil || filepath.Base(path) != "db" {
			if file, err = os.Open(path); err != nil {
				return err
			}
			defer file.Close()
		}
		// A child that the host is forking holds our own closed files for a moment.
		for tries := 0; isOpenElsewhere(file); tries++ {
			if time.Sleep(20 * time.Millisecond); tries == 15 {
				return fmt.Errorf("%s: %w (another process has %s open); stop etcd, keep it from restarting, and run the command again", text.Escape(s.dir), ErrRunning, filepath.Base(path))
			}
		}
	}
	if !slices.Equal(stamps, s.Before) {
		return fmt.Errorf("%s: %w (%w); stop etcd, keep it from restarting, and run the command again", text.Escape(s.dir), ErrRunning, ErrChanged)
	}
	return nil
}

// run does the whole swap. If it fails with anything but ErrUnfinished, the
// member folder is the old one.
func (s *swap) run() error {
	s.Format, s.Notice = swapFormat, "etcdrescue is swapping this member folder. If it was interrupted, run the same command again. Do not delete this file."
	kept := s.beside(s.Kept)
	s.do("checking that etcd is stopped", func() error { return s.checkQuiet(s.member) })
	barricade, err := json.Marshal(s)
	s.err = errors.Join(s.err, err)
	s.write(kept, barricade)
	s.sync(filepath.Dir(kept))
	s.do("putting up the barricade", func() error {
		if err := exchange(s.member, kept); err != nil {
			return wrongOutput(s.member, "cannot be swapped safely (%v): that takes Linux, a local file system, and a member folder that is not itself a mount point. Use --out", err)
		}
		return nil
	})
	if s.err != nil {
		if source.IsBarricade(kept) {
			return errors.Join(s.err, os.Remove(kept))
		}
		return s.err
	}
	return s.finish()
}

// finish does steps 2 to 4.
func (s *swap) finish() error {
	kept, incoming := s.beside(s.Kept), s.beside(s.Incoming)
	s.Record.Output, s.Record.File = s.dir, filepath.Join(s.dir, filepath.Base(s.Record.File))
	if written, err := ReadRecord(s.Record.File); err != nil || written.Undone != s.Record.Undone {
		if s.do("checking that etcd stayed out", func() error { return s.checkQuiet(kept) }); errors.Is(s.err, ErrRunning) {
			return s.takeBack()
		}
	}
	s.sync(filepath.Dir(kept))
	s.writeRecord(s.Record)
	s.sync(s.dir)
	if s.WALDir != "" {
		s.swapWAL()
	}
	if s.Files != nil {
		s.setFile(source.NameFile, s.Files.Name)
		s.setFile(source.TombstoneFile, s.Files.Tombstone)
	}
	s.sync(s.dir)
	s.do("taking down the barricade", func() error { return exchange(s.member, incoming) })
	s.sync(filepath.Dir(kept))
	s.remove(incoming)
	if s.err != nil {
		return fmt.Errorf("%w: %w", ErrUnfinished, s.err)
	}
	return nil
}

// hasRunSince reports whether the member was written after a barricade was. A
// request to reset it is then a new one, and not a rerun.
func (s *swap) hasRunSince(barricade string) bool {
	info, err := os.Stat(barricade)
	_, stamps, listErr := s.outgoing(s.member)
	return err != nil || listErr != nil || slices.ContainsFunc(stamps, func(f fileStamp) bool { return f.Modified > info.ModTime().UnixNano() })
}

func (s *swap) takeBack() error {
	cause, kept := s.err, s.beside(s.Kept)
	s.err = nil
	if s.do("taking the barricade back", func() error { return exchange(s.member, kept) }); s.err != nil {
		return fmt.Errorf("%w: %w", ErrUnfinished, errors.Join(cause, s.err))
	}
	s.sync(filepath.Dir(kept))
	s.remove(kept)
	return errors.Join(cause, s.err)
}

// swapWAL moves files, not the folder, which is often a mount point. Renaming
// the incoming folder marks that all old files are out.
func (s *swap) swapWAL() {
	kept, incoming := filepath.Join(s.WALDir, s.WALKept), filepath.Join(s.WALDir, s.WALIncoming)
	arriving := kept + ".arriving"
	if exists(incoming) {
		if !exists(kept) {
			s.mkdir(kept)
		}
		s.moveFiles(s.WALDir, kept)
		s.rename(incoming, arriving)
		s.sync(s.WALDir)
	}
	if exists(arriving) {
		s.moveFiles(arriving, s.WALDir)
		s.remove(arriving)
	}
	s.sync(s.WALDir)
}

func (s *swap) moveFiles(from, to string) {
	var entries []fs.DirEntry
	s.do("listing the WAL", func() (err error) {
		entries, err = os.ReadDir(from)
		return err
	})
	for _, e := range entries {
		if !e.IsDir() {
			s.rename(filepath.Join(from, e.Name()), filepath.Join(to, e.Name()))
		}
	}
	s.sync(to)
	s.sync(from)
}

func (s *swap) setFile(name string, content []byte) {
	if path := filepath.Join(s.dir, name); content == nil {
		s.remove(path)
	} else {
		s.write(path, content)
	}
}

// readSwap reads a barricade. Its names come from a file, so they are checked.
func readSwap(path string) (*swap, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var s swap
	if err := json.Unmarshal(content, &s); err != nil {
		return nil, fmt.Errorf("%s: %w", text.Escape(path), err)
	}
	if s.Format != swapFormat || s.Record == nil || !areNames(s.Incoming, s.Kept) || s.WALDir != "" && !areNames(s.WALIncoming, s.WALKept) {
		return nil, fmt.Errorf("%s is a swap of format %d that this release cannot finish", text.Escape(path), s.Format)
	}
	return &s, nil
}

func areNames(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return name != filepath.Base(name) || !filepath.IsLocal(name) || name == "." })
}
