package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func dbPathOf(s *evidence.Source) string {
	if s.DB != nil {
		return s.DB.Path
	}
	return cmp.Or(s.File, filepath.Join(s.SnapDir, "db"))
}

func (e *exam) dbPath() string { return dbPathOf(e.s) }

func (e *exam) checkDBs() {
	for _, file := range e.s.DBs() {
		before := len(e.findings)
		if file.Size > 0 || !e.isDataDir() {
			e.checkPages(file)
		}
		if e.checkAgainstLog(file); e.s.Kind == source.Backup {
			e.checkHash(file, len(e.findings) > before)
		}
		if file != e.s.DB && file != e.boot.db {
			for i := before; i < len(e.findings); i++ {
				f := &e.findings[i]
				f.Severity, f.start, f.Impact, f.EtcdSays = Warning, Yes, "etcd does not use this file", nil
			}
		}
	}
	if e.isDataDir() {
		e.checkPresence()
	}
}

func (e *exam) checkPresence() {
	file, snapshot := e.boot.db, e.boot.snapshot
	f := Finding{start: No, Impact: fmt.Sprintf("etcd needs a db as of its snapshot at entry %d", snapshot)}
	switch {
	case file != e.s.DB:
		e.add(file.Path, Finding{
			Code: SnapDBPending, Severity: Warning, Message: "this db came from the leader, and was never moved into place",
			Impact: "it is the real db, and member/snap/db is stale; etcd and recover both take it, so do not delete it",
		})
		return
	case file == nil:
		f.Code, f.Message = DBMissing, "there is no db"
	case file.Size == 0:
		f.Code, f.Message = DBEmpty, "the db is empty"
	case file.Tree != nil && len(file.Tree.Damage) == 0 && e.boot.applied < snapshot && e.auditOf(file).Foreign == "":
		f.Code, f.Message = DBBehindSnapshot, fmt.Sprintf("the db has applied only entry %d", e.boot.applied)
	default:
		return
	}
	if snapshot == 0 {
		f.start, f.Impact = Lossy, "etcd starts with an empty db, without the data that is not in the log"
		if e.t.Base != nil && e.t.Base.Kind == session.WholeLog && len(e.t.Losses) == 0 {
			f.Severity, f.start, f.Impact = Warning, Yes, "the log holds every write, so etcd makes the db anew"
		}
		f.EtcdSays = []string{}
	}
	e.addDamage(e.dbPath(), 0, f)
}

// pageFindings says what each kind of damage does to etcd, which on Linux walks
// every page when it opens the db.
var pageFindings = map[db.DamageKind]Finding{
	db.Empty:       {Code: DBEmpty, start: No, Impact: "it holds nothing", EtcdSays: []string{noHash}},
	db.BadMeta:     {Code: DBMetaInvalid, start: No, Impact: "etcd cannot open the db, though the keys may all be there"},
	db.Truncated:   {Code: DBTruncated, start: No, Impact: "etcd crashes on the missing pages"},
	db.Unreadable:  {Code: DBUnreadable, start: No, Impact: "etcd crashes on the page; copy the dir to a sound disk"},
	db.BadPage:     {Code: DBPageDamaged, start: No, Impact: "etcd panics on the page, or misreads it"},
	db.SharedPage:  {Code: DBPageShared, start: No, Impact: "etcd panics or hangs when it opens the db"},
	db.Misordered:  {Code: DBMisordered, start: Maybe, Impact: "etcd panics, or fails to find some keys"},
	db.BadRecord:   {Code: DBRecordDamaged, start: Maybe, Impact: "etcd exits on the record, or serves it wrongly"},
	db.MissingRevs: {Code: DBRevisionsMissing, start: Lossy, Impact: "etcd starts, and serves older values or deleted keys"},
	db.BadFreelist: {Code: DBFreelistDamaged, start: Maybe, Impact: "no key is harmed yet, but etcd may panic or write over live pages"},
}

func (e *exam) checkPages(file *evidence.DB) {
	damage := slices.Clone(file.Damage)
	if file.Tree != nil {
		damage = slices.Concat(damage, file.Tree.Damage, e.auditOf(file).Check.Damage)
	}
	for i, d := range damage {
		same := func(other db.Damage) bool { return other.Kind == d.Kind }
		if slices.ContainsFunc(damage[:i], same) {
			continue
		}
		f, more := pageFindings[d.Kind], count(damage[i+1:], same)
		if f.Offset, f.Message = d.Offset, d.Detail; strings.HasPrefix(d.Detail, "page ") {
			f.Message = "the db's " + d.Detail
		}
		switch {
		case d.Kind == db.Truncated && e.s.Kind == source.Backup:
			f.Code, f.Impact = BackupTruncated, "the backup is cut short, and a restore fails"
		case d.Kind == db.BadMeta && file.Tree != nil:
			f.Severity, f.start, f.EtcdSays = Warning, Yes, []string{}
			f.Impact = "etcd opens the db at the commit of the other one, which may be the older"
		case d.Kind == db.BadMeta:
			f.Message, more = "neither of the db's meta pages is valid", 0
		case d.Bucket != "" && d.Kind != db.BadRecord && d.Kind != db.MissingRevs:
			f.Message += fmt.Sprintf(", in the bucket %q", d.Bucket)
		}
		e.addDamage(file.Path, more, f)
	}
}

func (e *exam) checkHash(file *evidence.DB, hasOtherDamage bool) {
	switch {
	case e.auditOf(file).HashMismatch:
		e.addDamage(file.Path, 0, Finding{
			Code: BackupHashMismatch, Offset: file.Size, Message: "the backup does not match the hash at its end", start: No,
			Impact: "some byte in it has changed since it was saved, and a restore refuses it",
		})
	case file.HasHash || file.Tree == nil || hasOtherDamage:
	case file.Size%file.PageSize != 0 || file.Tree.Extent()/file.PageSize < int64(file.Tree.Commit.Pages):
		e.addDamage(file.Path, 0, Finding{
			Code: BackupTruncated, Offset: file.Size, Message: "the file is cut short, though only in its hash or in free pages", start: No,
			Impact: "a restore refuses it",
		})
	default:
		e.add(file.Path, Finding{
			Code: BackupNoHash, Severity: Warning, Message: "the file has no hash at its end: it is a copy of a db, and not a saved snapshot", start: Maybe,
			Impact: "a restore needs --skip-hash-check, and misses any write that was only in the member's WAL",
		})
	}
}
