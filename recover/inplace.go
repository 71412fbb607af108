package recover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/scratch"
	"github.com/etcdrescue/etcdrescue/internal/source"
	"github.com/etcdrescue/etcdrescue/internal/text"
)

// Everything that one recovery leaves has the same number.
func recordName(n int) string { return fmt.Sprintf("etcdrescue-recovery-%d.json", n) }

var numbered = regexp.MustCompile(`^(?:etcdrescue-recovery|member\.before|member\.undone|wal\.before|wal\.undone)-(\d{1,9})\b`)

// lastNumber returns the highest number in use in the folders.
func lastNumber(dirs ...string) (last int) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // no folder, no numbers
		for _, e := range entries {
			if match := numbered.FindStringSubmatch(e.Name()); match != nil {
				n, _ := strconv.Atoi(match[1])
				last = max(last, n)
			}
		}
	}
	return last
}

// DataDir returns the dir that [Plan.ApplyInPlace] would change, or the error that
// it would give before writing anything.
func (p *Plan) DataDir() (string, error) {
	if err := p.Refusal(); err != nil {
		return "", err
	}
	w := p.work
	first := w.firstDir()
	if first == nil || first.Unpacked || first.Dir == "" {
		return "", wrongOptions("--in-place needs a data dir with a member folder, not an archive or a lone file; use --out")
	}
	for _, part := range []string{"wal", "snap"} {
		if isMountPoint(filepath.Join(first.Member, part)) {
			return "", wrongOutput(filepath.Join(first.Member, part), "is a mount point, which would cover the new files after a reboot; use --out")
		}
	}
	if first.SeparateWAL {
		return first.Dir, errors.Join(checkRoom(first.Member, w.dbRoom()), checkRoom(first.WALDir, w.logRoom()))
	}
	return first.Dir, checkRoom(first.Member, w.dbRoom()+w.logRoom())
}

func isMountPoint(path string) bool {
	var self, parent syscall.Stat_t
	return syscall.Lstat(path, &self) == nil && syscall.Lstat(filepath.Dir(path), &parent) == nil && self.Dev != parent.Dev
}

// ApplyInPlace swaps the member folder of the first data dir for the new one, and
// keeps the old one beside it. It closes the plan's Evidence. It needs Linux.
func (p *Plan) ApplyInPlace(ctx context.Context) (*Record, error) {
	dir, err := p.DataDir()
	if err != nil {
		return nil, err
	}
	w := p.work
	return run(ctx, w.config, func(ctx context.Context) (*Record, error) {
		at, err := enter(dir, w.disk())
		if err != nil {
			return nil, err
		}
		defer at.leave()
		s := p.planSwap(at)
		s.clearLeftovers()
		if _, s.Before, err = s.outgoing(s.member); err != nil {
			return nil, err
		}
		walDir := filepath.Join(s.beside(s.Incoming), "wal")
		if s.WALDir != "" {
			walDir = filepath.Join(s.WALDir, s.WALIncoming)
		}
		defer func() { // also after a panic
			if !source.IsBarricade(s.member) && !source.IsBarricade(s.beside(s.Incoming)) {
				_, _ = os.RemoveAll(s.beside(s.Incoming)), os.RemoveAll(walDir) // the next run clears what remains
			}
		}()
		w.build(ctx, s.disk, s.beside(s.Incoming), walDir)
		s.do("closing the sources", w.Close)
		if err := s.run(); err != nil {
			return nil, err
		}
		w.config.log().InfoContext(ctx, "reset the data dir", "dir", dir, "kept", s.Kept, "revision", p.Revision)
		return s.Record, nil
	})
}

func (p *Plan) planSwap(at site) *swap {
	w, first := p.work, p.work.firstDir()
	n := lastNumber(at.dir, at.beside(""), first.WALDir) + 1
	s := &swap{site: at, Incoming: tempPrefix + "member", Kept: fmt.Sprintf("member.before-%d", n), Record: p.newRecord(at.dir)}
	if first.SeparateWAL {
		s.WALDir, s.WALIncoming, s.WALKept = first.WALDir, tempPrefix+"wal", fmt.Sprintf("wal.before-%d", n)
	}
	s.Record.File, s.Record.NextSteps = filepath.Join(at.dir, recordName(n)), p.NextSteps(at.dir, true)
	s.Record.Original = &Original{Member: s.Kept, WALDir: s.WALDir, WAL: s.WALKept}
	if w.distro.IsRancher() {
		// With a tombstone, k3s would move the dir away and try to rejoin.
		s.Files = &SideFiles{Name: []byte(w.identity.member.Name)}
		s.Record.Original.Files = &SideFiles{at.readSide(source.NameFile), at.readSide(source.TombstoneFile)}
	}
	return s
}

func (s site) readSide(name string) []byte {
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.err = errors.Join(s.err, err)
	}
	return content
}

// clearLeftovers removes what runs that never reached their barricade have left.
func (s *swap) clearLeftovers() {
	for _, dir := range []string{s.dir, s.beside(""), s.WALDir} {
		if dir != "" {
			s.removeLeftovers(dir)
		}
	}
	for _, path := range s.strayBarricades() {
		s.remove(path)
	}
}

func (s site) strayBarricades() (paths []string) {
	entries, _ := os.ReadDir(s.beside("")) // a folder that cannot be listed fails the next step
	for _, e := range entries {
		if path := s.beside(e.Name()); path != s.member && source.IsBarricade(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// findDataDir takes any path that a source may be, even in the middle of a swap.
func findDataDir(ctx context.Context, path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() && !source.IsBarricade(path) {
		return "", wrongOptions("%s is a file, and not a data dir", text.Escape(path))
	}
	if dir, err := source.Resolve(path); err == nil && path != "" && lastNumber(dir) > 0 {
		return dir, nil
	}
	found, err := source.Find(ctx, []string{path}, "", &scratch.Space{})
	if interrupted := (*source.InterruptedError)(nil); errors.As(err, &interrupted) {
		return interrupted.Dir, nil
	}
	if err != nil {
		return "", err
	}
	if found[0].Dir == "" {
		return "", wrongOptions("%s is not a data dir with a member folder", text.Escape(path))
	}
	return found[0].Dir, nil
}

// Finish completes an in-place recovery or an undo that was interrupted, and
// returns its record. It returns nil if there was none, or if it was taken back
// because etcd had run on the old files meanwhile.
func Finish(ctx context.Context, dataDir string, config Config) (*Record, error) {
	return run(ctx, config, func(ctx context.Context) (*Record, error) {
		dir, err := findDataDir(ctx, dataDir)
		if err != nil {
			return nil, nil //nolint:nilerr // no swap is pending there; reading it will say what is wrong
		}
		owner, _ := os.Stat(filepath.Join(dir, "member"))
		at, err := enter(dir, &disk{config: config, owner: owner})
		if err != nil {
			return nil, err
		}
		defer at.leave()
		if source.IsBarricade(at.member) {
			return finishAt(at)
		}
		for _, path := range at.strayBarricades() {
			if s, err := readSwap(path); err == nil && at.beside(s.Incoming) == path { // only its removal was left
				at.remove(path)
				return s.Record, at.err
			}
		}
		return nil, nil
	})
}

func finishAt(at site) (*Record, error) {
	s, err := readSwap(at.member)
	if err != nil {
		return nil, err
	}
	s.site = at
	if err := s.finish(); errors.Is(err, ErrChanged) && !errors.Is(err, ErrUnfinished) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s.Record, nil
}

// LastRecovery returns the record of the recovery that [Undo] would take back.
func LastRecovery(ctx context.Context, dataDir string) (*Record, error) {
	dir, err := findDataDir(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	member, err := source.Resolve(filepath.Join(dir, "member"))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var numbers []int
	for _, e := range entries {
		var n int
		if _, err := fmt.Sscanf(e.Name(), "etcdrescue-recovery-%d.json", &n); err == nil && e.Name() == recordName(n) {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	for _, n := range slices.Backward(numbers) {
		record, err := ReadRecord(filepath.Join(dir, recordName(n)))
		if err != nil {
			return nil, err
		}
		if record.Original == nil || record.Undone != "" {
			continue
		}
		kept := filepath.Join(filepath.Dir(member), record.Original.Member)
		if info, err := os.Stat(kept); err != nil || !info.IsDir() || !areNames(record.Original.Member) {
			return nil, fmt.Errorf("%w: the original, %s, is gone", ErrNothingToUndo, text.Escape(kept))
		}
		record.Output, record.File = dir, filepath.Join(dir, recordName(n))
		return record, nil
	}
	return nil, fmt.Errorf("%w: no recovery --in-place has left an original in %s", ErrNothingToUndo, text.Escape(dir))
}

// ReadRecord reads the record that a recovery has left.
func ReadRecord(path string) (*Record, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var record Record
	if err := json.Unmarshal(content, &record); err != nil {
		return nil, fmt.Errorf("%s is not a recovery record: %w", text.Escape(path), err)
	}
	if record.Format != RecordFormat || record.Plan == nil {
		return nil, fmt.Errorf("%s has format %d, and this release reads format %d", text.Escape(path), record.Format, RecordFormat)
	}
	return &record, nil
}

// Undo puts back what the last in-place recovery replaced, and keeps the
// recovered member beside it. If an earlier call was interrupted, it finishes
// that one instead.
func Undo(ctx context.Context, dataDir string, config Config) (*Record, error) {
	if finished, err := Finish(ctx, dataDir, config); err != nil || finished != nil && finished.Undone != "" {
		return finished, err
	}
	return run(ctx, config, func(ctx context.Context) (*Record, error) {
		record, err := LastRecovery(ctx, dataDir)
		if err != nil {
			return nil, err
		}
		owner, _ := os.Stat(record.File)
		at, err := enter(record.Output, &disk{config: config, owner: owner})
		if err != nil {
			return nil, err
		}
		defer at.leave()
		s, err := planUndo(at, record)
		if err != nil {
			return nil, err
		}
		if s.clearLeftovers(); !exists(s.member) {
			s.mkdir(s.member)
		}
		if _, s.Before, err = s.outgoing(s.member); err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = s.run()
		}
		if err != nil {
			return nil, err
		}
		config.log().InfoContext(ctx, "put the original back", "dir", s.dir, "kept", s.Kept)
		return record, nil
	})
}

func planUndo(at site, record *Record) (*swap, error) {
	original := record.Original
	n, _ := strconv.Atoi(numbered.FindStringSubmatch(filepath.Base(record.File))[1]) // LastRecovery named it
	s := &swap{site: at, Incoming: original.Member, Kept: fmt.Sprintf("member.undone-%d", n), Files: original.Files, Record: record}
	if kept := at.beside(s.Kept); exists(kept) && !source.IsBarricade(kept) {
		return nil, wrongOutput(kept, "is in the way; move it aside")
	}
	if original.WALDir != "" {
		s.WALDir, s.WALIncoming, s.WALKept = original.WALDir, original.WAL, fmt.Sprintf("wal.undone-%d", n)
		if kept := filepath.Join(s.WALDir, s.WALIncoming); !exists(kept) || !areNames(s.WALIncoming) {
			return nil, fmt.Errorf("%w: the original WAL, %s, is gone", ErrNothingToUndo, text.Escape(kept))
		}
	}
	record.Undone, record.NextSteps = at.beside(s.Kept), []Step{}
	return s, nil
}
