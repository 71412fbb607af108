package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/format/gardener"
	"github.com/etcdrescue/etcdrescue/internal/input/realign"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/option"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// headSize holds a tar's first header with its extensions, and a db's second meta page.
const headSize = 8 << 10

// packing is an [archives.Extractor] or a compression.
type packing interface{ Extension() string }

type compression interface {
	packing
	archives.Decompressor
}

// formatOf goes by content alone, so that a wrong or missing suffix is no
// matter. It returns nil for what is not packed.
func formatOf(head []byte) packing {
	formats := []archives.Format{archives.Gz{}, archives.Zstd{}, archives.Xz{}, archives.Bz2{}, archives.Zip{}}
	// A tar header is known only by its checksum. Blank, that matches one db in some hundreds.
	const tarSum, tarSumEnd = 148, 156
	if len(head) >= tarSumEnd && bytes.ContainsAny(head[tarSum:tarSumEnd], "1234567") {
		formats = append(formats, archives.Tar{})
	}
	for _, format := range formats {
		if match, _ := format.Match(context.Background(), "", bytes.NewReader(head)); match.ByStream {
			return format
		}
	}
	// Gardener's zlib and LZW have no sure mark, so they count only around a db.
	if format := gardener.CompressionOf(head); format != "" && inflatesToDB(format, head) {
		return format
	}
	return nil
}

func inflatesToDB(format compression, head []byte) bool {
	inflater, err := format.OpenReader(bytes.NewReader(head))
	if err != nil {
		return false
	}
	defer inflater.Close()
	content, _ := io.ReadAll(io.LimitReader(inflater, headSize)) // the head breaks off in the middle
	return hasBoltMagic(content)
}

func findInArchive(ctx context.Context, arg, file string, space *scratch.Space) ([]Source, error) {
	u, err := unpackAll(ctx, file, space)
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return nil, option.Errorf("%w; choose a larger place with %s", err, option.TmpDir)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%w: the archive is cut short; copy it again, or unpack what there is and name the folder", err)
	case err != nil:
		return nil, err
	}
	found, err := search(ctx, u.root)
	if err != nil {
		return nil, err
	}
	sources := slices.Concat(found.members, found.repositories)
	if len(sources) == 0 {
		sources = loneFiles(u.root, found.files)
	}
	// A bucket's full snapshots are picked from, as in a folder. Each has its own deltas.
	isBucket := slices.ContainsFunc(sources, func(s Source) bool { return s.Kind == Delta })
	for i := range sources {
		if isBucket && sources[i].Kind == Backup {
			sources[i].Folder = u.root
		}
		sources[i].Unpacked = true
		sources[i].ArchivedOwner = u.ownerOf(sources[i])
		if len(sources) > 1 {
			sources[i].Label = text.Escape(filepath.Clean(arg) + ":" + sources[i].Rel(sources[i].folder()))
		}
	}
	switch {
	case len(sources) > 0:
		return sources, nil
	case found.sqlite:
		return nil, ErrSQLite
	}
	return nil, errors.New("the archive holds no etcd data; " + expected)
}

func unpackAll(ctx context.Context, file string, space *scratch.Space) (*unpacker, error) {
	packed, info, err := readat.Open(file)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	root, err := space.Dir()
	if err != nil {
		return nil, err
	}
	u := &unpacker{
		root: root, stage: progress.Start(ctx, "unpacking", 0), owners: map[string]disk.Owner{},
		maxPassed: PassedAllowance + PassedRatio*info.Size(),
	}
	defer u.stage.End()
	if err := u.unpack(ctx, packed, place{root, "/" + filepath.Base(file)}, root, 1); err != nil {
		return nil, err
	}
	return u, u.makeLinks()
}

// ownerOf prefers the member folder's owner. A tar need not list folders, and then
// the first file answers: that is of the WAL, which nobody replaces by hand.
func (u *unpacker) ownerOf(s Source) disk.Owner {
	files, _ := s.Files() // a fault shows again when they are opened
	for _, path := range append([]string{s.Member}, files...) {
		if owner, recorded := u.owners[path]; recorded {
			return owner
		}
	}
	return disk.Owner{}
}

// loneFiles passes over files that are a db in name only, such as Thumbs.db,
// unless there is nothing else.
func loneFiles(root string, files []string) (sources []Source) {
	for _, file := range files {
		if kind, _ := sniff(file); kind != "" && kind != Summary { // SQLite is no source
			sources = append(sources, Source{Kind: kind, Root: root, File: file})
		}
	}
	if likely := slices.DeleteFunc(slices.Clone(sources), func(s Source) bool { return s.Kind == Backup && !hasPages(s.File) }); len(likely) > 0 {
		return likely
	}
	return sources
}

func hasPages(path string) bool {
	file, info, err := readat.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return db.Open(file, info.Size()).PageSize != 0 || realign.HasPages(file, info.Size())
}
