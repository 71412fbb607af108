package recover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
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
	for _, part := range []string{".", "wal", "snap"} {
		if path := filepath.Join(first.Member, part); isMountPoint(path) {
			return "", wrongOutput(path, "is a mount point, so it cannot be swapped for the new one; use --out")
		}
	}
	if first.SeparateWAL {
		if source.Within(first.Member, first.WALDir) || source.Within(first.WALDir, first.Member) {
			return "", wrongOutput(first.WALDir, "and the member folder lie one inside the other, so they cannot be swapped apart; use --out")
		}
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
		at.clearLeftovers(w.separateWAL())
		s := p.planSwap(at)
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

// separateWAL returns the first data dir's WAL folder if it is a separate one.
func (e *Evidence) separateWAL() string {
	if first := e.firstDir(); first != nil && first.SeparateWAL {
		return first.WALDir
	}
	return ""
}

func (p *Plan) planSwap(at site) *swap {
	w, walDir := p.work, p.work.separateWAL()
	n := lastNumber(at.dir, at.beside(""), walDir) + 1
	s := &swap{site: at, Incoming: buildingName, Kept: fmt.Sprintf("member.before-%d", n), Record: p.newRecord(at.dir)}
	if walDir != "" {
		s.WALDir, s.WALIncoming, s.WALKept = walDir, buildingWALName, fmt.Sprintf("wal.before-%d", n)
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
func (s site) clearLeftovers(walDir string) {
	for _, dir := range []string{s.dir, s.beside(""), walDir} {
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
			return nil, nil // no swap is pending there; reading it will say what is wrong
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
				if s.site = at; s.WALDir != "" {
					if s.WALDir, err = at.ownWALDir(s.WALDir, s.Record.Output); err != nil {
						return nil, err
					}
				}
				outdated := s.hasRunSince(path)
				if at.remove(path); outdated || at.err != nil {
					return nil, at.err
				}
				return s.Record, nil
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
	if s.site = at; s.WALDir != "" {
		if s.WALDir, err = at.ownWALDir(s.WALDir, s.Record.Output); err != nil {
			return nil, err
		}
	}
	if err := s.finish(); errors.Is(err, ErrChanged) && !errors.Is(err, ErrUnfinished) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s.Record, nil
}
