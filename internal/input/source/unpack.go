package source

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/format/gardener"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

const (
	// MaxUnpacked is the most bytes that one archive may unpack to: five members
	// with twice etcd's largest advised db fit.
	MaxUnpacked = 128 << 30
	// MaxArchiveDepth is how deep archives may lie within archives.
	MaxArchiveDepth = 4
	// Other files in a tar must be inflated to get past them. They may come to
	// PassedAllowance plus PassedRatio times the archive's size.
	PassedAllowance = 1 << 30
	PassedRatio     = 200
)

// CarvedRecord is the file in a carved member folder that says how it was found.
const CarvedRecord = "carved.json"

var (
	errLimit    = errors.New("the archive is past a limit")
	errTooLarge = fmt.Errorf("%w: it unpacks to more than %s", errLimit, text.Size(MaxUnpacked))
)

// unpacker extracts what may be etcd's, and leaves logs and the like packed.
type unpacker struct {
	root  string
	stage *progress.Stage
	links []link
	// owners are those that a tar records, by the path that is unpacked to.
	owners map[string]disk.Owner

	files             int
	written, inflated int64
	passed, maxPassed int64
}

// place is a name within an archive that is unpacked into a folder.
type place struct{ folder, name string }

// placeOf roots the name first, which leaves no ".." to lead out of the folder.
func placeOf(folder, name string) place {
	return place{folder, path.Clean("/" + strings.ReplaceAll(name, `\`, "/"))}
}

func (p place) path() string { return filepath.Join(p.folder, p.name) }

// unpack extracts an archive into a folder. What is only compressed takes the
// place of the packed file instead, as with gunzip.
func (u *unpacker) unpack(ctx context.Context, packed *os.File, at place, into string, depth int) error {
	if depth > MaxArchiveDepth {
		return fmt.Errorf("%w: archives are nested more than %d deep", errLimit, MaxArchiveDepth)
	}
	head := make([]byte, headSize)
	n, _ := packed.ReadAt(head, 0) // a fault shows again below
	switch format := formatOf(head[:n]).(type) {
	case archives.Extractor:
		err := format.Extract(ctx, packed, u.handler(into, depth))
		if err != nil && err.Error() == zip.ErrFormat.Error() { // a zip's index is at its end
			return fmt.Errorf("%w: %w", err, io.ErrUnexpectedEOF)
		}
		return err
	case compression:
		return u.inflate(ctx, format, packed, at, into, depth)
	}
	return errors.New("not a file of etcd's; " + expected)
}

func (u *unpacker) inflate(ctx context.Context, format compression, packed io.Reader, at place, into string, depth int) error {
	inflater, err := format.OpenReader(packed)
	if err != nil {
		return err
	}
	defer inflater.Close()
	stream := bufio.NewReaderSize(&meter{ctx, inflater, &u.inflated}, headSize)
	head, _ := stream.Peek(headSize) // a fault shows again in the next read
	if _, isTar := formatOf(head).(archives.Tar); !isTar {
		plain := place{at.folder, strings.TrimSuffix(at.name, format.Extension())}
		if _, err := os.Lstat(plain.path()); err == nil {
			plain = place{into, path.Base(plain.name)}
		}
		_, err := u.extract(ctx, stream, 0, plain, depth)
		return err
	}
	if err := (archives.Tar{}).Extract(ctx, stream, u.handler(into, depth)); err != nil {
		return err
	}
	// The checksum comes after the tar's end.
	n, err := io.Copy(io.Discard, io.LimitReader(stream, u.maxPassed-u.passed+1))
	return errors.Join(err, u.pass(n))
}

// meter lets the limit and Ctrl-C reach reads that are made inside a library.
type meter struct {
	ctx    context.Context
	reader io.Reader
	count  *int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.reader.Read(p)
	if *m.count += int64(n); *m.count > MaxUnpacked {
		return n, errTooLarge
	}
	if errors.Is(err, gzip.ErrHeader) { // after the checksum: bsdtar pads what it sends to a pipe
		err = io.EOF
	}
	return n, err
}

func (u *unpacker) pass(size int64) error {
	if size > u.maxPassed-u.passed {
		return fmt.Errorf("%w: files that are not etcd's unpack to more than %s; unpack the data dir and name it", errLimit, text.Size(u.maxPassed))
	}
	u.passed += size
	return nil
}

func (u *unpacker) handler(into string, depth int) archives.FileHandler {
	return func(ctx context.Context, f archives.FileInfo) error {
		if u.files++; u.files > MaxFiles {
			return fmt.Errorf("%w: it holds more than %d files", errLimit, MaxFiles)
		}
		at := placeOf(into, f.NameInArchive)
		if header, inTar := f.Header.(*tar.Header); inTar {
			u.owners[at.path()] = disk.Owner{UID: header.Uid, GID: header.Gid}
		}
		if f.LinkTarget != "" {
			u.links = append(u.links, linkOf(at, f))
		}
		if !f.Mode().IsRegular() || f.LinkTarget != "" || strings.HasPrefix(path.Base(at.name), "._") {
			return nil
		}
		content, err := f.Open()
		if err != nil {
			return err
		}
		defer io.Closer(content).Close()
		kept, err := u.extract(ctx, bufio.NewReaderSize(content, headSize), f.Size(), at, depth)
		if header, inTar := f.Header.(*tar.Header); err == nil && !kept && inTar && !isSparse(header) {
			return u.pass(f.Size())
		}
		return err
	}
}

func isSparse(h *tar.Header) bool {
	return h.Typeflag == tar.TypeGNUSparse || h.PAXRecords["GNU.sparse.major"] != "" || h.PAXRecords["GNU.sparse.size"] != ""
}

// extract writes a file if it may be etcd's, or hold something that is. Its size
// is zero if it is not known.
func (u *unpacker) extract(ctx context.Context, content *bufio.Reader, size int64, at place, depth int) (kept bool, err error) {
	head, err := content.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	name := path.Base(at.name)
	_, isRenamedSegment := SegmentIn(name)
	_, isGardeners := gardener.ParseDerivedName(at.name)
	_, isObject := repo.FindHistory(at.name)
	switch {
	case isObject:
		return true, u.write(ctx, at.path(), content, size)
	case isSQLite(head): // only to be recognised
		return false, u.write(ctx, at.path(), bytes.NewReader(head), 0)
	case gardener.IsDelta(name): // it is read as it is packed
		return true, u.write(ctx, at.path(), content, size)
	case formatOf(head) != nil:
		return true, u.extractNested(ctx, content, size, at, depth)
	case hasBoltMagic(head), hasShiftedMeta(head), isSegmentName(name), isSnapDirName(name), isSideFile(name), name == CarvedRecord, strings.HasSuffix(name, ".db"):
		return true, u.write(ctx, at.path(), content, size)
	case isRenamedSegment:
		return true, u.write(ctx, at.path(), content, size)
	case isGardeners, promising.MatchString(name): // only so that it can be named as not read
		return false, u.write(ctx, at.path(), bytes.NewReader(head), 0)
	}
	return false, nil
}

// promising is in the name of a packed file that must not be passed over.
var promising = regexp.MustCompile(`(?i)\.(tar|t[gx]z|tzst|zip|wal|snap)\b|\bdb\b|snapshot|backup|^Full-\d`)

func (u *unpacker) extractNested(ctx context.Context, content io.Reader, size int64, at place, depth int) error {
	packed, err := os.CreateTemp(u.root, ".packed-")
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := errors.Join(u.write(ctx, packed.Name(), content, size), os.Remove(packed.Name())); err != nil {
		return err
	}
	written, files := u.written, u.files
	err = u.unpack(ctx, packed, at, at.path(), depth+1)
	// A rotated log that is cut short is no reason to stop.
	if ctx.Err() == nil && !errors.Is(err, errLimit) && u.written == written && u.files == files && !promising.MatchString(path.Base(at.name)) {
		return nil
	}
	return err
}

// write keeps runs of zeros as holes: most of a WAL's last segment is one.
func (u *unpacker) write(ctx context.Context, target string, content io.Reader, size int64) (err error) {
	if size > MaxUnpacked-u.written {
		return errTooLarge
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	sparse := &scratch.SparseWriter{File: file}
	if _, err := io.Copy(io.MultiWriter(sparse, u.stage.Writer()), &meter{ctx, content, &u.written}); err != nil {
		return err
	}
	return sparse.Finish()
}

// link is a hard or symbolic link. Both ends lie in the archive's folder,
// whatever it says.
type link struct{ from, to place }

func linkOf(at place, f archives.FileInfo) link {
	target := f.LinkTarget
	if f.Mode()&fs.ModeSymlink != 0 && !path.IsAbs(target) {
		target = path.Dir(at.name) + "/" + target
	}
	return link{at, placeOf(at.folder, target)}
}

// makeLinks runs after the last write, so that none goes through a link. Links
// to what was not extracted are dropped.
func (u *unpacker) makeLinks() error {
	const longestChain = 4
	for range longestChain {
		u.links = slices.DeleteFunc(u.links, func(l link) bool {
			_, err := os.Stat(l.to.path())
			return err == nil && os.MkdirAll(filepath.Dir(l.from.path()), 0o700) == nil && os.Symlink(l.to.path(), l.from.path()) == nil
		})
	}
	for _, l := range u.links {
		// Nothing would show that the log's last segment is missing.
		if _, err := os.Stat(l.from.path()); err != nil && isLogSegment(path.Base(l.from.name)) {
			return fmt.Errorf("%s is a link to %s, which the archive does not hold as a WAL file; pack it again with tar -h --hard-dereference",
				text.Escape(l.from.name[1:]), text.Escape(l.to.name[1:]))
		}
	}
	return nil
}
