package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// FindMember returns the member in a data dir. walDir may be empty. It fails with
// source.ErrNoData until etcd has filled the dir.
func FindMember(ctx context.Context, dir, walDir, tmpDir string) (source.Source, error) {
	space := &scratch.Space{Parent: tmpDir}
	defer io.Closer(space).Close()
	found, err := source.Find(ctx, []string{dir}, walDir, space)
	switch {
	case err != nil:
		return source.Source{}, err
	case found[0].Kind != source.DataDir || found[0].Unpacked || found[0].Member == "":
		return source.Source{}, fmt.Errorf("%s is not a member's data dir", text.Escape(dir))
	case len(found[0].Deleted) > 0:
		return source.Source{}, fmt.Errorf(`files of %s were deleted while etcd runs; do not stop it, and run "etcdrescue doctor --live" on it`, text.Escape(dir))
	}
	return found[0], nil
}

// findAgain follows the member's links anew. After a recovery, one may lead to another dir.
func (o Options) findAgain(ctx context.Context) (source.Source, error) {
	return FindMember(ctx, o.Member.Arg, o.WALDir, o.TmpDir)
}

// memberLog is a member's log, as it was at one moment.
type memberLog struct {
	live.Progress
	// CheckFiles fails if the WAL has been replaced since.
	CheckFiles func() error
	at         source.Source
	// owner lacks the number of its history.
	owner repo.Owner
}

func readMemberLog(ctx context.Context, at source.Source) (memberLog, error) {
	f, err := readToEnd(ctx, at, math.MaxUint64, func(*repo.Entry) bool { return true })
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return memberLog{}, fmt.Errorf("%w; if etcd runs with --wal-dir, the same setting is needed here", err)
	case err != nil:
		return memberLog{}, err
	case f.Identity.ClusterID == 0:
		return memberLog{}, errors.New("the WAL does not say which cluster it is of; run etcdrescue doctor on the data dir")
	case f.Progress().Committed == 0: // a large snapshot may take minutes to come
		return memberLog{}, errors.New("the member has not got any data from its cluster yet")
	}
	owner := repo.Owner{History: repo.History{Cluster: uint64(f.Identity.ClusterID)}, Member: uint64(f.Identity.MemberID)}
	return memberLog{f.Progress(), f.CheckFiles, at, owner}, nil
}

// fit is how a member's log stands to a history.
type fit struct {
	repo.Agreement
	// upTo is the last entry at which they agree.
	upTo uint64
	// isBehind means that the history has entries that the log should have, or needs to be compared.
	isBehind bool
}

func (l memberLog) compare(ctx context.Context, h *repository.History) (f fit, err error) {
	markAt := func(index uint64) (repo.Mark, bool, error) {
		_, e, err := firstEntryFrom(ctx, l.at, index)
		return live.MarkOf(live.AsWAL(&e)), e.Index == index, err
	}
	if f.Agreement, f.upTo, err = h.Compare(repository.Log{Committed: l.Committed, Term: l.Term, MarkAt: markAt}); err != nil {
		return f, err
	}
	own := h.Member(l.owner.Member)
	if own == nil { // the others may be ahead of it
		end, err := h.End()
		f.isBehind = f.Agreement == repo.Unknown && end.Index > l.Written
		return f, err
	}
	if isAnew, err := l.isMadeAnew(ctx, own); isAnew || err != nil {
		return fit{Agreement: repo.Differs}, err
	}
	end, err := own.End()
	f.isBehind = end.Index > l.Written
	return f, err
}

// isMadeAnew reports whether the WAL was never purged, and yet begins after an entry that was
// stored from this member. A recovery that keeps the IDs leaves it so, and may have changed the db.
func (l memberLog) isMadeAnew(ctx context.Context, own *repository.Member) (bool, error) {
	stored, err := own.FirstEntry()
	if stored == 0 || err != nil {
		return false, err
	}
	f, first, err := firstEntryFrom(ctx, l.at, 0)
	return err == nil && f.StartsAtCreation && (first.Index == 0 || first.Index > stored), err
}

// firstEntryFrom returns the first committed entry at or after an index, or zero.
func firstEntryFrom(ctx context.Context, at source.Source, index uint64) (f *live.Follower, first repo.Entry, err error) {
	f, err = readToEnd(ctx, at, index, func(e *repo.Entry) bool {
		if e.Index >= index {
			first = *e
		}
		return first.Index == 0
	})
	return f, first, err
}

// readToEnd reads the committed entries from about an index on, until visit returns false.
// The follower is returned closed.
func readToEnd(ctx context.Context, at source.Source, index uint64, visit func(*repo.Entry) bool) (*live.Follower, error) {
	f, err := live.Follow(at, index, time.Now())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The last entries take a second poll, and damage a third.
	for endsLeft := 3; endsLeft > 0; {
		news, err := f.Poll(ctx)
		if errors.Is(err, live.ErrSetBack) { // nothing has been stored that it could overturn
			return nil, errors.New("the member's files have gone back while they were read")
		} else if err != nil {
			return nil, err
		}
		for i := range news.Entries {
			if !visit(&news.Entries[i]) {
				return f, nil
			}
		}
		if news.IsAtEnd {
			endsLeft--
		}
	}
	return f, nil
}
