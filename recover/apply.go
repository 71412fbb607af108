package recover

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// CheckOutput finds at once, before any source is read, what would keep
// [Plan.Apply] from writing to dir.
func CheckOutput(dir string, sources []string) error {
	out, err := resolveOutput(dir, sources)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(out)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return wrongOutput(dir, "must be an empty folder, or absent: %v", err)
	}
	killed := exists(filepath.Join(out, buildingName))
	for _, e := range entries {
		ours := strings.HasPrefix(e.Name(), tempPrefix) || killed && (e.Name() == source.NameFile || e.Name() == recordName(1))
		if !ours && e.Name() != "lost+found" {
			return wrongOutput(dir, "is not empty (it holds %s), and nothing is ever overwritten", text.Escape(e.Name()))
		}
	}
	return nil
}

func resolveOutput(path string, sources []string) (string, error) {
	if path == "" {
		return "", wrongOutput(`""`, "is not a path")
	}
	out, err := source.Resolve(path)
	if err != nil {
		return "", wrongOutput(path, "cannot be reached: %v", err)
	}
	for _, s := range sources {
		if root, err := source.Resolve(s); err == nil && s != "" && source.Within(root, out) {
			return "", wrongOutput(path, "is inside the source %s, which is never written", text.Escape(s))
		}
	}
	return out, nil
}

func (e *Evidence) resolveOutput(path string) (string, error) {
	var named []string
	for _, s := range e.reading.Sources {
		named = append(named, s.Arg, s.Dir, s.Member, s.WALDir, s.SnapDir)
	}
	return resolveOutput(path, named)
}

// Check returns the error that [Plan.Apply] would give before writing anything.
func (p *Plan) Check(dir string) error {
	if err := p.Refusal(); err != nil {
		return err
	}
	out, err := p.work.resolveOutput(dir)
	if err != nil {
		return err
	}
	if err := CheckOutput(out, nil); err != nil {
		return err
	}
	w := p.work
	needed := w.dbRoom() + w.logRoom()
	if !w.copies || checkRoom(out, needed) != nil {
		w.early.drop() // its space is free again
	}
	return checkRoom(out, needed)
}

// Apply writes the new data dir to dir, which must be absent or empty. If it
// fails, dir is as it was.
func (p *Plan) Apply(ctx context.Context, dir string) (*Record, error) {
	if err := p.Check(dir); err != nil {
		return nil, err
	}
	w := p.work
	out, err := w.resolveOutput(dir)
	if err != nil {
		return nil, err
	}
	record := p.newRecord(out)
	record.File, record.NextSteps = filepath.Join(out, recordName(1)), p.NextSteps(out, false)
	existed := nearestExisting(out)
	var made []string
	_, err = run(ctx, w.config, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, w.writeOut(ctx, record, &made)
	})
	if err != nil {
		for _, path := range made {
			err = errors.Join(err, os.RemoveAll(path))
		}
		for ; out != existed; out = filepath.Dir(out) {
			_ = os.Remove(out) // it is absent, or not ours alone
		}
		return nil, err
	}
	w.config.log().InfoContext(ctx, "wrote the data dir", "dir", out, "revision", p.Revision)
	return record, nil
}

func (p *Plan) newRecord(output string) *Record {
	return &Record{Format: RecordFormat, Time: time.Now().UTC().Truncate(time.Second), Output: output, Plan: p}
}

// writeOut builds inside the output folder, which may be a mount point. Made
// lists what to remove if it fails.
func (w *work) writeOut(ctx context.Context, record *Record, made *[]string) error {
	d, out := w.disk(), record.Output
	var lock *os.File
	d.do("making the output folder", func() (err error) {
		if err = os.MkdirAll(filepath.Dir(out), 0o755); err == nil && !exists(out) {
			err = os.Mkdir(out, 0o700)
		}
		if err == nil {
			lock, err = lockDir(out)
		}
		if err == nil {
			err = CheckOutput(out, nil)
		}
		return err
	})
	defer unlock(lock)
	if d.err != nil {
		return d.err
	}
	building, member, nameFile := filepath.Join(out, buildingName), filepath.Join(out, "member"), filepath.Join(out, source.NameFile)
	*made = []string{member, nameFile, record.File, building}
	d.remove(nameFile)
	d.remove(record.File)
	d.removeLeftovers(out)
	w.build(ctx, d, building, filepath.Join(building, "wal"))
	if w.distro.IsRancher() {
		d.write(nameFile, []byte(w.identity.member.Name))
	}
	d.writeRecord(record)
	d.sync(out)
	d.do("setting modes", func() error { return d.adoptOne(out, true) })
	d.rename(building, member) // last, so that a member folder means a whole output
	d.sync(out)
	d.sync(filepath.Dir(out))
	return d.err
}

// removeLeftovers clears what a killed run left in a folder that is now locked.
func (d *disk) removeLeftovers(dir string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed fails the next step
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), tempPrefix) {
			d.remove(filepath.Join(dir, e.Name()))
		}
	}
}
