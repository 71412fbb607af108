package recover

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Export writes a file like that of "etcdctl snapshot save", with the tail
// applied and all alarms cleared: a restore gives every member a new ID. The
// options for identity do not apply. The file must not exist.
func (e *Evidence) Export(ctx context.Context, file string, options Options) (*Record, error) {
	return run(ctx, e.config, func(ctx context.Context) (*Record, error) {
		out, err := e.resolveOutput(file)
		if err != nil {
			return nil, err
		}
		if exists(out) {
			return nil, wrongOutput(file, "exists, and nothing is ever overwritten")
		}
		if !exists(filepath.Dir(out)) {
			return nil, wrongOutput(file, "is in a folder that does not exist")
		}
		hadV2 := e.timeline.HasUserV2()
		options.DropV2 = true
		p, err := e.planData(ctx, options, "a snapshot has no log")
		if err != nil {
			return nil, err
		}
		w := p.work
		w.copies = false // a copy would pass on deleted values in its free pages
		if err := errors.Join(p.Refusal(), checkRoom(out, w.dbRoom())); err != nil {
			return nil, err
		}
		if p.ClearedAlarms = append(p.ClearedAlarms, w.cut.Alarms()...); hadV2 {
			p.warn("a snapshot holds no v2 keys; use recover to keep them")
		}
		record := p.newRecord(out)
		record.NextSteps = []Step{{"Restore it as you would any backup, for example with one of:", []string{
			text.Command("etcdutl", "snapshot", "restore", out, "--data-dir", "DIR"),
			text.Command("k3s", "server", "--cluster-reset", "--cluster-reset-restore-path="+out),
			text.Command("talosctl", "bootstrap", "--recover-from", out),
		}}}
		if err := w.writeExport(ctx, out); err != nil {
			return nil, err
		}
		return record, nil
	})
}

func (w *work) writeExport(ctx context.Context, out string) error {
	d := &disk{config: w.config}
	temporary := filepath.Join(filepath.Dir(out), tempPrefix+filepath.Base(out))
	defer func() { _ = os.Remove(temporary) }() // it is gone if all went well
	buckets := w.dataBuckets()
	if d.err = store.SetAlarms(buckets, nil); len(buckets.State().Roster.Members) == 0 {
		// etcdutl replaces the members, but from 3.6 on it needs to find a configuration.
		members, _ := w.cut.Members.At(w.cut.End)
		if w.identity.member.ID = randomID(); len(members.Members) > 0 {
			w.identity.member = members.Members[0]
		}
		buckets = w.buckets()
		d.err = errors.Join(d.err, store.SetAlarms(buckets, nil))
	}
	var records digest
	d.remove(temporary)
	d.do("writing the snapshot", func() (err error) {
		records, err = w.writeDB(ctx, temporary, buckets)
		return err
	})
	d.do("adding its hash", func() error { return appendHash(temporary) })
	d.do("reading it back", func() error {
		written, err := evidence.Open(ctx, source.Source{Kind: source.Backup, Label: "the result", File: temporary})
		if err != nil {
			return err
		}
		defer written.Close()
		return w.verifyDB(ctx, written.DB, records)
	})
	w.recheck(ctx, d)
	d.do("naming it", func() error {
		if exists(out) {
			return wrongOutput(out, "has appeared meanwhile")
		}
		return os.Rename(temporary, out)
	})
	if d.err != nil {
		return d.err
	}
	if d.sync(filepath.Dir(out)); d.err != nil {
		return errors.Join(d.err, os.Remove(out))
	}
	return nil
}

func appendHash(path string) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if _, err := file.Write(sum.Sum(nil)); err != nil {
		return err
	}
	return file.Sync()
}
