package source

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/progress"
	"github.com/etcdrescue/etcdrescue/internal/scratch"
	"github.com/etcdrescue/etcdrescue/internal/text"
)

const (
	// MaxUnpacked is the most bytes that one archive may unpack to: five members
	// with twice etcd's largest advised db fit.
	MaxUnpacked = 128 << 30
	// MaxArchiveDepth is how deep archives may lie within archives.
	MaxArchiveDepth = 4
)

// identify goes by content alone, so that a wrong or missing suffix is no matter.
func identify(ctx context.Context, stream io.Reader) (archives.Format, io.Reader, error) {
	return archives.Identify(ctx, "", stream)
}

func isArchive(head []byte) bool {
	for _, format := range []archives.Format{archives.Gz{}, archives.Zstd{}, archives.Xz{}, archives.Bz2{}, archives.Zip{}, archives.Tar{}} {
		if match, _ := format.Match(context.Background(), "", bytes.NewReader(head)); match.ByStream {
			return true
		}
	}
	return len(head) > 262 && string(head[257:262]) == "ustar" // a header that goes on past head
}

func findInArchive(ctx context.Context, arg, file string, space *scratch.Space) ([]Source, error) {
	root, err := space.Dir()
	if err != nil {
		return nil, err
	}
	u := unpacker{stage: progress.Start(ctx, "unpacking", 0)}
	defer u.stage.End()
	if err := u.unpack(ctx, file, root, 1); err != nil {
		return nil, err
	}
	found, err := search(ctx, root)
	if err != nil {
		return nil, err
	}
	sources := found.members
	for _, file := range found.files {
		if kind, _ := sniff(file); len(found.members) == 0 && kind != "" && kind != Summary {
			sources = append(sources, Source{Kind: kind, Root: root, File: file})
		}
	}
	for i := range sources {
		if sources[i].Unpacked = true; len(sources) > 1 {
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

// unpacker extracts what may be etcd's, and leaves logs and the like packed.
type unpacker struct {
	stage *progress.Stage
	files int
	bytes int64
}

var errLimit = errors.New("the archive is past a limit")

func (u *unpacker) unpack(ctx context.Context, file, into string, depth int) error {
	if depth > MaxArchiveDepth {
		return fmt.Errorf("%w: archives are nested more than %d deep", errLimit, MaxArchiveDepth)
	}
	packed, err := os.Open(file)
	if err != nil {
		return err
	}
	defer packed.Close()
	head := make([]byte, 512)
	if n, _ := packed.ReadAt(head, 0); !isArchive(head[:n]) {
		return errors.New("not a file of etcd's; " + expected)
	}
	format, stream, err := identify(ctx, packed)
	switch format := format.(type) {
	case archives.Extractor:
		err = format.Extract(ctx, stream, func(ctx context.Context, f archives.FileInfo) error {
			if u.files++; u.files > MaxFiles {
				return fmt.Errorf("%w: it holds more than %d files", errLimit, MaxFiles)
			}
			if !f.Mode().IsRegular() || f.LinkTarget != "" { // a link could lead out of the folder
				return nil
			}
			return u.extract(ctx, func() (io.ReadCloser, error) { return f.Open() }, into, f.NameInArchive, f.Size(), depth)
		})
	case archives.Decompressor:
		name := strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
		err = u.extract(ctx, func() (io.ReadCloser, error) { return format.OpenReader(stream) }, into, name, 0, depth)
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", text.Escape(filepath.Base(file)), err)
	}
	return nil
}

func (u *unpacker) extract(ctx context.Context, open func() (io.ReadCloser, error), into, name string, size int64, depth int) error {
	if size > MaxUnpacked-u.bytes {
		return errTooLarge
	}
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	buffered := bufio.NewReader(content)
	head, _ := buffered.Peek(512) // a fault shows again in the copy
	// Rooting the name first leaves no ".." to lead out of the folder.
	name = path.Clean("/" + strings.ReplaceAll(name, `\`, "/"))
	base := path.Base(name)
	isEtcds := hasBoltMagic(head) || isSegmentName(base) || isSnapDirName(base) || isSideFile(base) || strings.HasSuffix(base, ".db")
	if strings.HasPrefix(base, "._") || !isEtcds && !isArchive(head) {
		u.bytes += size
		return nil
	}
	target := filepath.Join(into, name)
	if isEtcds && !isArchive(head) {
		return u.write(ctx, target, buffered)
	}
	inner := filepath.Join(target+".packed", base)
	defer os.RemoveAll(filepath.Dir(inner))
	if err := u.write(ctx, inner, buffered); err != nil {
		return err
	}
	if err := u.unpack(ctx, inner, target, depth+1); err != nil && !strings.Contains(base, ".log") {
		return err // a rotated log that is cut short is no reason to stop
	}
	return nil
}

var errTooLarge = fmt.Errorf("%w: it unpacks to more than %s", errLimit, text.Size(MaxUnpacked))

// write keeps runs of zeros as holes: most of a WAL's last segment is one.
func (u *unpacker) write(ctx context.Context, target string, content io.Reader) (err error) {
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	sparse := &scratch.SparseWriter{File: file}
	for err == nil && ctx.Err() == nil {
		var n int64
		n, err = io.CopyN(io.MultiWriter(sparse, u.stage.Writer()), content, 4<<20)
		if u.bytes += n; u.bytes > MaxUnpacked {
			return errTooLarge
		}
	}
	if errors.Is(err, io.EOF) {
		return sparse.Finish()
	}
	return errors.Join(err, ctx.Err())
}
