package recover

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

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
		record.madeIn, record.Output, record.File = record.Output, dir, filepath.Join(dir, recordName(n))
		return record, nil
	}
	return nil, fmt.Errorf("%w: no recovery --in-place has left an original in %s", ErrNothingToUndo, text.Escape(dir))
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
		if s.clearLeftovers(s.WALDir); !exists(s.member) {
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
		var err error
		if original.WALDir, err = at.ownWALDir(original.WALDir, record.madeIn); err != nil {
			return nil, err
		}
		s.WALDir, s.WALIncoming, s.WALKept = original.WALDir, original.WAL, fmt.Sprintf("wal.undone-%d", n)
		if kept := filepath.Join(s.WALDir, s.WALIncoming); !exists(kept) || !areNames(s.WALIncoming) {
			return nil, fmt.Errorf("%w: the original WAL, %s, is gone", ErrNothingToUndo, text.Escape(kept))
		}
	}
	record.Undone, record.NextSteps = at.beside(s.Kept), []Step{}
	return s, nil
}

// ownWALDir returns the separate WAL folder to change. A stored path is believed
// only where it was stored: in a copy of the data dir, it is the original's.
func (s site) ownWALDir(stored, storedIn string) (string, error) {
	if s.config.WALDir != "" {
		return source.Resolve(s.config.WALDir)
	}
	if storedIn != s.dir {
		return "", wrongOptions("%s was copied or moved from %s, whose WAL is in %s; name this dir's own WAL folder with --wal-dir",
			text.Escape(s.dir), text.Escape(storedIn), text.Escape(stored))
	}
	return stored, nil
}
