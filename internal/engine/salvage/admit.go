package salvage

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// Members can diverge, and a restore uses revisions again. So a file is pooled only if
// the records that it shares with the first one agree.

// forksTolerated is how many shared revisions may name different keys. One can be a
// changed byte. A member that skipped a write differs in every later revision.
const forksTolerated = 1

// overlap compares one file with the first.
type overlap struct{ same, forked int }

// gatherAll pools the files that agree with the first.
func gatherAll(ctx context.Context, files []File) (p *pool, leftOut []File, err error) {
	p, err = newPool(ctx, files)
	if err != nil || len(files) == 1 {
		return p, nil, err
	}
	overlaps := p.overlaps()
	var agreeing []File
	for i, f := range files {
		if overlaps[i].forked > forksTolerated {
			leftOut = append(leftOut, f)
			continue
		}
		f.IsUnproven = f.IsUnproven && overlaps[i].same == 0
		p.files[i].File = f
		agreeing = append(agreeing, f)
	}
	if len(leftOut) > 0 {
		p, err = newPool(ctx, agreeing)
	}
	return p, leftOut, err
}

func newPool(ctx context.Context, files []File) (*pool, error) {
	p := emptyPool()
	for _, f := range files {
		var err error
		stage := progress.Start(ctx, "searching the db's pages", f.DB.Size)
		if f.Early != nil {
			p, err = f.Early.take(f, stage)
		} else {
			err = p.gather(ctx, f, stage.Add)
		}
		stage.End()
		if err != nil {
			return nil, err
		}
	}
	for i, f := range p.files {
		p.readCommits(f)
		p.datePages(f)
		f.lostPages = p.addLostChildren(f, i)
	}
	for _, f := range p.files[1:] {
		f.isBehind = f.HasHash || slices.ContainsFunc(p.files, func(other *file) bool { return other.scheduled > f.scheduled })
	}
	return p, nil
}

// overlaps counts only leaves under a branch: a freed page may be from before a restore.
func (p *pool) overlaps() []overlap {
	overlaps := make([]overlap, len(p.files))
	counts := func(i int32) bool {
		l := &p.leaves[p.copies[i].leaf]
		return !p.copies[i].is(isUnreadable) && (l.hasParent || l.isReachable)
	}
	_ = p.eachGroup(func(copies []int32) error { // the visit cannot fail
		first := slices.IndexFunc(copies, counts)
		if first < 0 || p.leaves[p.copies[copies[first]].leaf].file != 0 {
			return nil
		}
		ours := &p.copies[copies[first]]
		for _, i := range copies[first+1:] {
			theirs := &p.copies[i]
			file := p.leaves[theirs.leaf].file
			switch {
			case file == 0 || !counts(i):
			case theirs.sum == ours.sum:
				overlaps[file].same++
			case theirs.key != ours.key || theirs.size != ours.size:
				overlaps[file].forked++
			}
		}
		return nil
	})
	return overlaps
}
