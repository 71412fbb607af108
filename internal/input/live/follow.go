package live

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/format/walframe"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// ErrSetBack means that the member has given up entries that it had committed, or that its
// db has gone back. Raft does neither.
var ErrSetBack = errors.New("the member was set back to an earlier state")

// Follower hands out a member's entries once they are committed.
//
// A new leader may overwrite the end of the log, so entries wait here until the WAL's commit
// index passes them. etcd does not flush that index by itself, so on an idle member it stays
// behind for good. The db then shows what has been applied.
type Follower struct {
	// Identity is known after the first poll.
	Identity wal.Metadata
	// StartsAtCreation means that it reads from the first segment that the WAL ever had.
	StartsAtCreation bool
	// LeastApplied may be set to an index that the db had earlier. A lower one is ErrSetBack.
	LeastApplied uint64

	cursor *cursor
	dbPath string
	watch  watch
	// pending are the entries that are not known to be committed, in order.
	pending []repo.Entry
	// before is the last entry of the segments that are not read, and handedOut the last that has left.
	before, handedOut uint64
	// last and lastTerm are where the log ends.
	last, lastTerm uint64
	state          wal.State
	// received is a leader's snapshot. It replaces the log once the log goes on from it.
	received wal.Snapshot
	db       status
	// unlockedPolls and stuckPolls count the polls in a row that found it so.
	unlockedPolls, stuckPolls int
	// grownAt is when the log was last seen to grow beyond the entry from.
	from    uint64
	grownAt time.Time
	// isKubernetes means that the log has renewed one of its leases.
	isKubernetes bool
}

// News is what one poll has found.
type News struct {
	// Entries are committed and in order. They jump where the member never had some, or lost them.
	Entries []repo.Entry
	// Next is the first entry that a later poll can give. It may jump too.
	Next uint64
	// IsAtEnd means that the WAL holds no more for now, and IsStopped that etcd is not running on it.
	IsAtEnd, IsStopped bool
	// HasSkippedDamage means that a part of the WAL could not be read.
	HasSkippedDamage bool
	// CurrentAt is the last time at which the cluster is known to have committed nothing more.
	// After is what that time was before this poll.
	CurrentAt, After time.Time

	read, bytes int
	// saves counts those with entries, and saved their entries. late of them were committed when they came.
	saves, saved, late    int
	hasSnapshot, hasStart bool
}

// Follow starts at or before an entry, or at the oldest that is left. That entry was not
// there at the time since, which may be zero. The caller closes the result.
func Follow(at source.Source, index uint64, since time.Time) (*Follower, error) {
	c, err := openCursor(at.WALDir, index)
	if err != nil {
		return nil, err
	}
	sequence, begunAt, _ := wal.ParseName(c.name) // only such names are listed
	before := max(begunAt, 1) - 1
	return &Follower{
		StartsAtCreation: sequence == 0, cursor: c, dbPath: filepath.Join(at.SnapDir, "db"),
		watch: watch{currentAt: since, lastNewsAt: since}, before: before, last: before,
		from: index, grownAt: cmp.Or(since, time.Now()),
	}, nil
}

// Close lets go of the WAL until the next poll.
func (f *Follower) Close() { f.cursor.close() }

// Progress is how far a member has come.
type Progress struct {
	// Applied is the db's consistent index.
	Written, Committed, Applied uint64
	Term                        uint64
	// IsAlone means that its cluster has no other member.
	IsAlone bool
}

// Progress is as of the last poll.
func (f *Follower) Progress() Progress {
	return Progress{
		Written: max(f.last, f.db.index), Committed: max(f.state.Commit, f.handedOut, f.db.index), Applied: f.db.index,
		Term: max(f.lastTerm, f.state.Term, f.db.term), IsAlone: f.db.members == 1,
	}
}

// Poll reads on, for a few megabytes at most. The entries count even if there is an error.
// At the end of the WAL it closes the segment, since a recovery in place waits for that.
func (f *Follower) Poll(ctx context.Context) (news News, err error) {
	start := time.Now()
	if err := f.cursor.reopen(); err != nil {
		return news, err
	}
	// The db is read first. etcd saves an entry before it commits the db that has applied it,
	// so an entry that is still in the log afterwards is the one that was applied.
	if err := f.readDB(ctx); err != nil {
		return news, err
	}
	waitedUpTo := f.last
	err = f.readLog(ctx, &news)
	if news.IsAtEnd && news.read > 0 && f.watch.wasSilent(start) && f.db.members > 1 {
		// What ends a silence shows whether the member was cut off, so it must be seen whole.
		const burst = 30 * time.Millisecond
		time.Sleep(burst)
		news.IsAtEnd = false
		err = f.readLog(ctx, &news)
	}
	if news.IsAtEnd {
		f.takeApplied(waitedUpTo, &news)
		err = f.checkProgress(ctx, &news)
	}
	f.stamp(start, &news)
	if news.Next = f.last + 1; len(f.pending) > 0 {
		news.Next = f.pending[0].Index
	}
	if news.IsAtEnd {
		f.Close()
	}
	return news, err
}

func (f *Follower) readDB(ctx context.Context) error {
	file, info, err := readat.Open(f.dbPath) // a defragmentation puts a new file there
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	head := db.Open(file, info.Size())
	if len(head.Commits) == 0 {
		return head.Err()
	}
	wanted := statusOnly
	if f.db.term == 0 && len(f.pending) > 0 && leaseKinds.Has(AsWAL(&f.pending[0]).Kind()) {
		wanted = withLeases
	}
	commit, err := boltFile{file, head.PageSize}.readCommit(ctx, wanted)
	switch {
	case err != nil:
		return err
	case !commit.status.isKnown:
	case commit.status.index < max(f.db.index, f.LeastApplied):
		_, err := f.cursor.successor() // the whole dir may have been replaced
		return cmp.Or(err, ErrSetBack)
	default:
		f.db = commit.status
	}
	return nil
}

func (f *Follower) readLog(ctx context.Context, news *News) error {
	const mostBytes = 4 << 20
	var payload walframe.Payload
	for successor := ""; news.bytes < mostBytes; {
		kind, err := f.cursor.next(&payload)
		switch {
		case err != nil:
		case kind != 0:
			err = f.takeRecord(kind, &payload, news)
		case successor == "": // if there is one, this segment is read to its end once more
			successor, err = f.cursor.successor()
			if successor == "" {
				news.IsAtEnd = err == nil
				return err
			}
		default:
			crc := f.cursor.crc
			if err = f.cursor.enter(successor); err == nil && f.cursor.crc != crc {
				f.pending, news.HasSkippedDamage = nil, true
			}
			successor = ""
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (f *Follower) takeRecord(kind wal.RecordType, p *walframe.Payload, news *News) error {
	switch kind {
	case wal.MetadataRecord:
		f.Identity = wal.Metadata{MemberID: cluster.ID(p.Ints[1]), ClusterID: cluster.ID(p.Ints[2])}
	case wal.EntryRecord:
		return f.takeEntry(repo.Entry{Index: p.Ints[3], Term: p.Ints[2], Type: p.Ints[1], Data: bytes.Clone(p.Bytes)}, news)
	case wal.SnapshotRecord:
		if index, term := p.Ints[1], p.Ints[2]; index > max(f.state.Commit, f.handedOut, f.before) && f.termOf(index) != term {
			f.received = wal.Snapshot{Index: index, Term: term}
		}
	case wal.StateRecord:
		f.state = wal.State{Term: p.Ints[1], Commit: p.Ints[3]}
		news.countSave(f.last - min(f.last, f.state.Commit))
		f.commit(f.state.Commit, news)
	}
	return nil
}

func (f *Follower) takeEntry(e repo.Entry, news *News) error {
	if e.Index <= f.handedOut {
		return ErrSetBack
	}
	if f.received.Index != 0 && e.Index == f.received.Index+1 && e.Term >= f.received.Term {
		f.install(news)
	}
	for n := len(f.pending); n > 0 && f.pending[n-1].Index >= e.Index; n-- {
		f.pending = f.pending[:n-1]
	}
	if e.Index > f.last+1 { // what came between may have overwritten them
		f.pending = nil
	}
	f.pending, f.last, f.lastTerm = append(f.pending, e), e.Index, e.Term
	news.hasStart = news.hasStart || f.isOwnStart(&e)
	f.isKubernetes = f.isKubernetes || isRenewal(&e)
	news.read++
	news.bytes += len(e.Data) + walframe.PeekSize
	return nil
}

// termOf returns the term of a pending entry, or zero.
func (f *Follower) termOf(index uint64) uint64 {
	if len(f.pending) == 0 || index < f.pending[0].Index || index > f.last {
		return 0
	}
	return f.pending[index-f.pending[0].Index].Term
}

// install lets a received snapshot replace whatever was not yet committed.
func (f *Follower) install(news *News) {
	news.hasSnapshot, f.last, f.lastTerm = true, f.received.Index, f.received.Term
	f.pending, f.received = nil, wal.Snapshot{}
}

func (f *Follower) commit(index uint64, news *News) {
	switch {
	case f.received.Index == 0 || index < f.received.Index:
	case f.termOf(f.received.Index) == f.received.Term: // etcd died before it installed it, and got the entries instead
		f.received = wal.Snapshot{}
	default:
		f.install(news)
	}
	count := 0
	for ; count < len(f.pending) && f.pending[count].Index <= index; count++ {
		f.handedOut = f.pending[count].Index
	}
	news.Entries = append(news.Entries, f.pending[:count]...)
	f.pending = slices.Delete(f.pending, 0, count)
}

var leaseKinds = wal.Kinds(wal.LeaseGrant, wal.LeaseRevoke)

// takeApplied commits what the db has applied, of the entries that were here before it was read.
func (f *Follower) takeApplied(waitedUpTo uint64, news *News) {
	if term := f.termOf(f.db.index); term != 0 && term == cmp.Or(f.db.term, term) {
		f.commit(min(f.db.index, waitedUpTo), news)
	}
	// 3.4 does not save its index with a lease, so the lease itself must show it.
	for f.db.leases != nil && len(f.pending) > 0 && f.pending[0].Index <= waitedUpTo {
		r, _ := AsWAL(&f.pending[0]).Request() // what does not decode is neither
		grant, revoke := r.V3.GetLeaseGrant(), r.V3.GetLeaseRevoke()
		isApplied := grant != nil && f.db.leases[grant.ID] || revoke != nil && !f.db.leases[revoke.ID]
		if !isApplied {
			return
		}
		f.commit(f.pending[0].Index, news)
	}
}

// checkProgress looks for damage if the db stays ahead of all that can be read of the log.
func (f *Follower) checkProgress(ctx context.Context, news *News) (err error) {
	const pollsPerSearch = 20
	if f.stuckPolls++; news.read > 0 || f.db.index <= f.last {
		f.stuckPolls = 0
	}
	if f.stuckPolls%pollsPerSearch != 2 {
		return nil
	}
	hasSkipped, err := f.cursor.skipDamage(ctx)
	if hasSkipped {
		f.pending, news.HasSkippedDamage, news.IsAtEnd = nil, true, false
	}
	return err
}

// AsWAL returns an entry in the form that the decoders take.
func AsWAL(e *repo.Entry) *wal.Entry {
	return &wal.Entry{Index: e.Index, Term: e.Term, Type: wal.EntryType(e.Type), Data: e.Data}
}

// MarkOf returns an entry's mark.
func MarkOf(e *wal.Entry) repo.Mark { return repo.Mark{Term: e.Term, Request: request.HeaderOf(e).ID} }

// CheckFiles fails with ErrReplaced unless the WAL still has the last record that was read.
func (f *Follower) CheckFiles() error {
	f.Close()
	defer f.Close()
	return f.cursor.reopen()
}
