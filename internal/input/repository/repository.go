package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/option"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// Access is what a repository may need beside its name. The zero value reads a folder that
// is not encrypted. The clients come from the caller, so that a library user need not link them.
type Access struct {
	// OpenURL opens a location such as s3://bucket/path.
	OpenURL func(ctx context.Context, url string) (fs.FS, error)
	Decrypt repo.Decrypt
	// Flags are what a printed command needs for the same access.
	Flags []string
}

// Repository is an opened repository.
type Repository struct {
	source.Source
	Histories []*History

	// only is nil unless a history's own folder was named.
	only   *repo.History
	store  fs.FS
	access Access
	space  *scratch.Space
}

// Open lists a repository, or the one history of it that was named.
func Open(ctx context.Context, at source.Source, access Access, space *scratch.Space) (_ *Repository, err error) {
	at.Flags = access.Flags
	r := &Repository{Source: at, access: access, space: space}
	root := at.Location
	if only, isOne := repo.ParseHistory(path.Base(root)); isOne {
		r.only, root = &only, strings.TrimSuffix(root, only.Name())
	}
	switch {
	case !source.IsURL(root):
		r.store = os.DirFS(root)
	case access.OpenURL == nil:
		return nil, fmt.Errorf("%s: a URL needs Config.OpenURL", at.Label)
	default:
		r.store, err = access.OpenURL(ctx, root)
	}
	if err == nil {
		err = r.list()
	}
	if err != nil {
		return nil, r.explain(err)
	}
	return r, nil
}

func (r *Repository) list() error {
	histories, err := List(r.store)
	r.Histories = slices.DeleteFunc(histories, func(h *History) bool { return r.only != nil && h.History != *r.only || len(h.Members) == 0 })
	if err == nil && len(r.Histories) == 0 {
		return errors.New("no backup has been stored there")
	}
	return err
}

func (r *Repository) explain(err error) error {
	switch {
	case errors.Is(err, repo.ErrEncrypted):
		return option.Errorf("%s: %w; give its key with %s", r.Label, err, option.Decrypt)
	case errors.Is(err, fs.ErrPermission) && !source.IsURL(r.Location):
		return fmt.Errorf("%s: %w; a repository is private to its owner, so try sudo", r.Label, err)
	}
	return fmt.Errorf("%s: %w", r.Label, err)
}

// Revision returns the highest revision of any base.
func (r *Repository) Revision() (revision int64) {
	for _, h := range r.Histories {
		revision = max(revision, h.revision())
	}
	return revision
}

func (h *History) revision() (revision int64) {
	for _, b := range h.Bases() {
		revision = max(revision, b.Revision)
	}
	return revision
}

// readBase gives a base's content to use. It fails with fs.ErrNotExist if retention has just removed it.
func (r *Repository) readBase(ctx context.Context, reader *repo.Reader, b Base, use func(io.Reader) error) error {
	file, err := r.store.Open(b.Path())
	if err != nil {
		return err
	}
	defer io.Closer(file).Close()
	info, err := file.Stat() // a listing gives the size of a link
	if err != nil {
		return err
	}
	err = reader.Read(interruptible{ctx, file}, info.Size(), b.Path(), func(content io.Reader) error { return use(interruptible{ctx, content}) })
	if errors.Is(err, syscall.EIO) {
		return fmt.Errorf("%w: %w", repo.ErrDamaged, syscall.EIO)
	}
	return err
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func (r *Repository) newReader() *repo.Reader { return &repo.Reader{Decrypt: r.access.Decrypt} }

func firstTaken(bases []Base) repo.Time {
	return slices.MinFunc(bases, func(a, b Base) int { return cmp.Compare(a.Taken, b.Taken) }).Taken
}
