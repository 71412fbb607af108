package doctor

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// auditOf returns what the check of a file's newest commit found.
func (e *exam) auditOf(file *evidence.DB) *session.Report {
	for _, b := range e.t.Bases {
		if b.File == file && b.Tree == file.Tree && b.Report != nil {
			return b.Report
		}
	}
	return &session.Report{Check: &db.Check{}}
}

// isOwnDB reports whether the db that etcd would run on goes with this log.
func (e *exam) isOwnDB() bool {
	return e.boot.db != nil && e.auditOf(e.boot.db).Foreign == "" && !e.auditOf(e.boot.db).WrongIndex
}

func (e *exam) checkAgainstLog(file *evidence.DB) {
	a := e.auditOf(file)
	add := func(more int, f Finding) {
		f.start = Lossy
		e.addDamage(file.Path, more, f)
	}
	if a.Foreign != "" {
		f := Finding{Code: DBForeign, Message: "the db is of another cluster or history: " + a.Foreign, Impact: "etcd serves the wrong keys, or panics", start: Lossy}
		if file.State().Index < e.boot.snapshot {
			f.Impact, f.EtcdSays, f.start = "it is older than the snapshot, so etcd panics", []string{noSnapshotDB}, No
		}
		e.addDamage(file.Path, 0, f)
		return
	}
	const silent = "etcd starts, and serves other data than its peers"
	if len(a.Rotted) > 0 {
		add(len(a.Rotted)-1, Finding{
			Code: DBDiffersFromWAL, Offset: a.Rotted[0].Offset, Impact: silent,
			Message: fmt.Sprintf("revision %d differs from the entry of the log that made it", a.Rotted[0].Main),
		})
	} else if loss.Has(e.t.Losses, loss.DBDiverged) && len(a.Unexplained) > 0 {
		add(len(a.Unexplained)-1, Finding{Code: DBDiffersFromWAL, Message: fmt.Sprintf("no entry of the log made revision %d", a.Unexplained[0]), Impact: silent})
	} else if len(a.Broken) > 0 {
		add(len(a.Broken)-1, Finding{
			Code: DBDiffersFromWAL, Offset: a.Broken[0].Offset, Impact: silent,
			Message: fmt.Sprintf("revision %d cannot follow from its key's previous record", a.Broken[0].Main),
		})
	} else if a.WrongBucket != "" {
		add(0, Finding{Code: DBDiffersFromWAL, Message: fmt.Sprintf("the bucket %q differs from what the log makes it", a.WrongBucket), Impact: silent})
	}
	if len(a.Skipped) > 0 {
		add(0, Finding{
			Code: DBWriteSkipped, Impact: silent,
			Message: fmt.Sprintf("the db lacks %s that the log has, the first in entry %d", text.Count(len(a.Skipped), "write"), a.Skipped[0]),
		})
	}
	if a.WrongIndex {
		add(0, Finding{
			Code: DBIndexWrong, Message: fmt.Sprintf("the db says that it has applied entry %d, but its records end elsewhere", file.State().Index),
			Impact: "etcd skips some writes or applies them twice; a crash of 3.5.0 to 3.5.2 can leave this",
		})
	}
}
