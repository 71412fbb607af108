package backup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/format/boltpage"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// takeBase stores the db as one of its commits left it. A db that is damaged is not stored:
// the last base and the log then go on to give the right state.
func (r *run) takeBase(ctx context.Context) (base repository.Base, err error) {
	space := &scratch.Space{Parent: r.TmpDir}
	defer func() { err = errors.Join(err, space.Close()) }()
	tree, err := r.capture(ctx, space)
	if err != nil {
		return base, err
	}
	taken := time.Now()
	// The db is of this history only if the WAL beside it still is.
	if err := r.waitForAllWritten(ctx); err != nil {
		return base, err
	}
	check, err := r.verify(ctx, tree)
	if err != nil {
		return base, err
	}
	revision, _ := tree.LastRevision() // the whole tree is sound
	base.Base = repo.Base{Owner: r.Owner, Index: tree.State.Index, Revision: revision, Taken: repo.TimeAfter(taken)}
	base.Size, err = r.store(ctx, &repo.Writer{Encrypt: r.Encrypt}, base.Path(), func(to io.Writer) error { return writeSnapshot(ctx, to, tree, check) })
	return base, err
}

// capture copies the db into scratch space, and lets go of the member's files at once.
func (r *run) capture(ctx context.Context, space *scratch.Space) (*db.Tree, error) {
	capture, err := live.Take(ctx, r.Options.Member, space)
	if err != nil {
		return nil, err
	}
	defer capture.Close()
	i := slices.IndexFunc(capture.Files, func(f live.File) bool { return filepath.Base(f.Path) == "db" })
	if i < 0 {
		return nil, errors.New("the member has no db")
	}
	file := db.Open(capture.Files[i].Data, capture.Files[i].Size)
	if len(file.Commits) == 0 {
		return nil, errors.Join(db.ErrNoCommit, file.Err())
	}
	return file.Tree(file.Commits[0]), file.Err()
}

func (r *run) verify(ctx context.Context, tree *db.Tree) (*db.Check, error) {
	if !r.chain.leadsOnFrom(tree.State.Index) {
		return nil, fmt.Errorf("the db has applied only entry %d, and the log does not go on from there", tree.State.Index)
	}
	check, err := tree.Scan(ctx, func(*db.Record) error { return nil })
	if err != nil {
		return nil, err
	}
	const advice = "run etcdrescue doctor --live on the data dir"
	if damage := slices.Concat(tree.Damage, check.Damage); len(damage) > 0 {
		return nil, fmt.Errorf("the db is damaged (%s at offset %d); %s", damage[0].Kind, damage[0].Offset, advice)
	}
	if slices.Contains(tree.State.Alarms, db.Alarm{Member: cluster.ID(r.Owner.Member), Type: "CORRUPT"}) {
		return nil, errors.New("the cluster has raised a CORRUPT alarm on this member; " + advice)
	}
	return check, nil
}

// writeSnapshot writes what "etcdctl snapshot save" does: the pages, and their SHA-256. Free
// pages become zeros, so that they take no room and hold no deleted secret.
func writeSnapshot(ctx context.Context, to io.Writer, tree *db.Tree, check *db.Check) error {
	const pagesAtOnce = 64
	file, sum := tree.File, sha256.New()
	buffer := make([]byte, pagesAtOnce*file.PageSize)
	if _, err := file.Data.ReadAt(buffer[:file.PageSize], 0); err != nil {
		return err
	}
	meta, _ := boltpage.Page(buffer).Meta()          // a capture writes both meta pages
	keepsAll := meta.Freelist != boltpage.NoFreelist // the check does not say which pages that list takes
	for offset, size := int64(0), tree.Extent(); offset < size; offset += int64(len(buffer)) {
		piece := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := file.Data.ReadAt(piece, offset); err != nil {
			return err
		}
		for at := int64(0); at < int64(len(piece)) && !keepsAll; at += file.PageSize {
			if offset+at >= boltpage.MetaPages*file.PageSize && !check.Uses(offset+at, file.PageSize) {
				clear(piece[at:][:file.PageSize])
			}
		}
		if _, err := io.MultiWriter(to, sum).Write(piece); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	_, err := to.Write(sum.Sum(nil))
	return err
}
