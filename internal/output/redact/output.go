package redact

import (
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// archiveRoot is the one folder that an archive unpacks to.
const archiveRoot = "redacted"

const bufferSize = 256 << 10

// output is a place for the copy.
type output struct {
	path    string
	archive archives.Archiver // nil for a folder
	// isEmptyFolder means that it exists. It is filled and not replaced, since it
	// may be a mount point or someone's working directory.
	isEmptyFolder bool
}

func archiverFor(name string) (archives.Archiver, error) {
	tar := archives.Tar{NumericUIDGID: true}
	endsIn := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(strings.ToLower(name), suffix) })
	}
	switch {
	case endsIn(".tar"):
		return tar, nil
	case endsIn(".tar.gz", ".tgz"):
		return archives.CompressedArchive{Archival: tar, Compression: archives.Gz{}}, nil
	case endsIn(".tar.zst", ".tzst"):
		return archives.CompressedArchive{Archival: tar, Compression: archives.Zstd{}}, nil
	case endsIn(".zip"):
		return archives.Zip{Compression: zip.Deflate}, nil
	case endsIn(".gz", ".zst", ".xz", ".bz2", ".7z", ".rar"):
		return nil, errors.New("is not a kind of archive that is written; end the name in .tar.gz, .tar.zst, .tar or .zip")
	}
	return nil, nil
}

var errExists = errors.New("exists, and nothing is ever overwritten")

func chooseOutput(arg string, sources []*evidence.Source) (o output, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("--out %s %w", text.Escape(arg), err)
		}
	}()
	if o.path, err = source.Resolve(arg); err != nil {
		return o, fmt.Errorf("cannot be used: %w", err)
	}
	if o.archive, err = archiverFor(arg); err != nil {
		return o, err
	}
	for _, s := range sources {
		if s.File == "" && (s.Contains(o.path) || source.Within(s.Root, o.path)) {
			return o, fmt.Errorf("is inside the source %s, which is never written", s.Label)
		}
	}
	if _, err := os.Stat(filepath.Dir(o.path)); errors.Is(err, fs.ErrNotExist) {
		return o, errors.New("is in a folder that does not exist")
	}
	if info, err := os.Lstat(o.path); err == nil {
		if o.isEmptyFolder = info.IsDir() && o.archive == nil && isEmpty(o.path); !o.isEmptyFolder {
			return o, errExists
		}
	}
	return o, nil
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

// write builds the copy beside its place, and moves it there if check passes.
func (o output) write(ctx context.Context, l *layout, check func() error) (err error) {
	parent := filepath.Dir(o.path)
	if o.isEmptyFolder {
		parent = o.path
	}
	stage, err := os.MkdirTemp(parent, ".etcdrescue-tmp-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	built := filepath.Join(stage, archiveRoot)
	if err := writeTree(ctx, built, l, o.archive == nil); err != nil {
		return err
	}
	if err := check(); err != nil {
		return err
	}
	switch {
	case o.isEmptyFolder:
		return moveContent(built, o.path)
	case o.archive != nil:
		if err := o.pack(ctx, built, built+".packed"); err != nil {
			return err
		}
		built += ".packed"
	}
	return move(built, o.path)
}

func move(from, to string) error {
	if _, err := os.Lstat(to); err == nil {
		return fmt.Errorf("%s now %w", text.Escape(to), errExists)
	}
	return os.Rename(from, to)
}

func moveContent(from, to string) error {
	entries, err := os.ReadDir(from)
	for i := 0; err == nil && i < len(entries); i++ {
		if err = move(filepath.Join(from, entries[i].Name()), filepath.Join(to, entries[i].Name())); err != nil {
			for _, moved := range entries[:i] {
				err = errors.Join(err, os.RemoveAll(filepath.Join(to, moved.Name())))
			}
		}
	}
	return err
}

func writeTree(ctx context.Context, root string, l *layout, durable bool) error {
	stage := progress.Start(ctx, "redacting", l.size())
	defer stage.End()
	for _, folder := range l.folders {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o700); err != nil {
			return err
		}
	}
	for _, f := range l.files {
		err := create(filepath.Join(root, f.path), durable, func(out io.Writer) (int64, error) {
			return f.write(ctx, io.MultiWriter(out, stage.Writer()))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// create makes a private, sparse file of at least the size that write returns.
func create(path string, durable bool, write func(io.Writer) (int64, error)) (err error) {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	sparse := &scratch.SparseWriter{File: out}
	buffered := bufio.NewWriterSize(sparse, bufferSize)
	size, err := write(buffered)
	if err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	sparse.Extend(size)
	if err := sparse.Finish(); err != nil || !durable {
		return err
	}
	return out.Sync()
}

func (o output) pack(ctx context.Context, tree, path string) error {
	stage := progress.Start(ctx, "packing", 0)
	defer stage.End()
	files, err := archives.FilesFromDisk(ctx, nil, map[string]string{tree: archiveRoot})
	if err != nil {
		return err
	}
	return create(path, true, func(out io.Writer) (int64, error) {
		return 0, o.archive.Archive(ctx, io.MultiWriter(out, stage.Writer()), files)
	})
}
