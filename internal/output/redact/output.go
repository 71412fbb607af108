package redact

import (
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// archiveRoot is the one folder that an archive unpacks to.
const archiveRoot = "redacted"

const bufferSize = 256 << 10

// output is a place for the copy.
type output struct {
	path    string
	archive archives.Archiver // nil for a folder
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
		return nil, disk.Refuse(name, "is not a kind of archive that is written; end the name in .tar.gz, .tar.zst, .tar or .zip")
	}
	return nil, nil
}

func chooseOutput(name string, sourcePaths []string) (o output, err error) {
	o.archive, err = archiverFor(name)
	switch {
	case err != nil:
	case o.archive == nil:
		o.path, err = disk.CheckNewFolder(name, sourcePaths)
	default:
		o.path, err = disk.CheckNewFile(name, sourcePaths)
	}
	return o, err
}

// write makes the copy whole or not at all.
func (o output) write(ctx context.Context, l *layout) error {
	if o.archive == nil {
		return disk.WriteFolder(o.path, func(dir string) error { return writeTree(ctx, dir, l) })
	}
	// An archive needs each file's size first, and that is known only once it is written.
	return disk.WriteFile(o.path, func(archive *os.File) (err error) {
		tree, err := os.MkdirTemp(filepath.Dir(o.path), disk.TempPrefix)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(tree)) }()
		if err := writeTree(ctx, tree, l); err != nil {
			return err
		}
		return o.pack(ctx, tree, archive)
	})
}

func writeTree(ctx context.Context, root string, l *layout) error {
	stage := progress.Start(ctx, "redacting", l.size())
	defer stage.End()
	for _, folder := range l.folders {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o700); err != nil {
			return err
		}
	}
	for _, f := range l.files {
		err := create(filepath.Join(root, f.path), func(out io.Writer) (int64, error) {
			return f.write(ctx, io.MultiWriter(out, stage.Writer()))
		})
		if err != nil {
			return err
		}
	}
	return l.err
}

// create makes a private, sparse file of at least the size that write returns.
func create(path string, write func(io.Writer) (int64, error)) (err error) {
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
	return sparse.Finish()
}

func (o output) pack(ctx context.Context, tree string, archive io.Writer) error {
	stage := progress.Start(ctx, "packing", 0)
	defer stage.End()
	files, err := archives.FilesFromDisk(ctx, nil, map[string]string{tree: archiveRoot})
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(io.MultiWriter(archive, stage.Writer()), bufferSize)
	if err := o.archive.Archive(ctx, buffered, files); err != nil {
		return err
	}
	return buffered.Flush()
}
