package carve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// MaxDirs is the most data dirs that one run writes.
const MaxDirs = 32

// ErrNothingFound means that the image holds no part of a data dir.
var ErrNothingFound = errors.New("no etcd data was found")

// Result is what a run found.
type Result struct {
	// Dirs come in order of their last raft index, the highest first.
	Dirs []Dir
	// ScannedBytes leaves out the holes of a sparse image.
	ScannedBytes int64
	ScanTime     time.Duration
	Unreadable   []image.Range
	// Notes are sentences on what may be missing from the result.
	Notes []string
}

// Dir is one data dir that was written.
type Dir struct {
	// Name is that of its folder.
	Name string
	// The IDs are zero if they are unknown. IDsInferred means that no WAL segment states them.
	ClusterID, MemberID cluster.ID
	IDsInferred         bool
	Record              Record
}

// CheckPlaces refuses to write on the disk that is being read, and returns out
// resolved. scratchDir may be empty.
func CheckPlaces(m *image.Image, out, scratchDir string) (string, error) {
	for _, path := range []string{out, scratchDir} {
		if path != "" && m.Stores(path) {
			return "", disk.Refuse(path, "is on %s, and each write there can overwrite the deleted data. Choose a folder on another disk, or in /dev/shm",
				text.Escape(m.Name))
		}
	}
	return disk.CheckNewFolder(out, nil)
}

// Write searches an image, and writes a data dir for each member into a folder.
// Scratch data goes to space. If it fails, the caller removes what is in the folder.
func Write(ctx context.Context, m *image.Image, folder string, space *scratch.Space) (*Result, error) {
	return newCatalog(m, space).carve(ctx, folder)
}

// Scan does only the pass over the image that [Write] begins with, so that it can be timed.
func Scan(ctx context.Context, m *image.Image, space *scratch.Space) error {
	return scan(ctx, newCatalog(m, space))
}

func (c *catalog) carve(ctx context.Context, folder string) (*Result, error) {
	began := time.Now()
	if err := scan(ctx, c); err != nil {
		return nil, err
	}
	result := &Result{ScannedBytes: c.bytes, ScanTime: time.Since(began)}
	pieces, err := followAll(ctx, c)
	if err != nil {
		return nil, err
	}
	stage := progress.Start(ctx, "writing what was found", 0)
	defer stage.End()
	s := findMembers(ctx, c, joinPieces(pieces))
	members, leftOut := worthWriting(s.members)
	if err := cmp.Or(ctx.Err(), c.err()); err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("%w on %s: %s", ErrNothingFound, text.Escape(c.image.Name), c.whyNothing())
	}
	d := &dirWriter{sorter: s, snapFiles: c.readSnaps(), stage: stage, window: window{image: c.image}, searches: 8, rereads: 2}
	for _, m := range members {
		dir := Dir{Name: result.newName(m), ClusterID: m.ids.ClusterID, MemberID: m.ids.MemberID, IDsInferred: m.ids != m.log.metadata}
		dir.Record, err = d.writeMember(ctx, m, filepath.Join(folder, dir.Name))
		if err != nil {
			return nil, err
		}
		result.Dirs = append(result.Dirs, dir)
	}
	result.Unreadable, result.Notes = c.image.Unreadable(), c.notes(leftOut)
	return result, c.err()
}

// worthWriting drops what holds no entry and no db. Past MaxDirs, it keeps those with a db.
func worthWriting(all []*member) (members []*member, leftOut int) {
	members = slices.DeleteFunc(slices.Clone(all), func(m *member) bool {
		return !m.hasKeyPages() && !slices.ContainsFunc(m.log.pieces, func(p *piece) bool { return p.first.index != 0 })
	})
	leftOut = max(len(members)-MaxDirs, 0)
	slices.SortStableFunc(members, func(a, b *member) int { return prefer(a.hasKeyPages(), b.hasKeyPages()) })
	members = members[:len(members)-leftOut]
	slices.SortStableFunc(members, func(a, b *member) int { return cmp.Compare(b.lastIndex(), a.lastIndex()) })
	return members, leftOut
}

func (r *Result) newName(m *member) string {
	base := "member-unknown"
	if m.ids.MemberID != 0 {
		base = "member-" + m.ids.MemberID.String()
	}
	name := base
	for n := 2; slices.ContainsFunc(r.Dirs, func(d Dir) bool { return d.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

func (c *catalog) encryption() string {
	return fmt.Sprintf("there is an encrypted volume (LUKS) at offset %d. Open it with \"cryptsetup open --readonly\", and carve the device in /dev/mapper",
		c.encryptedAt[0])
}

func (c *catalog) unreadableBytes() (sum int64) {
	for _, r := range c.image.Unreadable() {
		sum += r.Length
	}
	return sum
}

// whyNothing gives the likeliest reason why nothing was found.
func (c *catalog) whyNothing() string {
	const discarded = "An SSD or a cloud volume returns zeros for blocks that were discarded (by fstrim, mkfs or the mount option discard), and nothing brings those back"
	dataBytes := c.bytes - c.zeroBytes
	switch zeroPercent := 100 - (100*dataBytes+c.image.Size-1)/c.image.Size; {
	case len(c.encryptedAt) > 0:
		return c.encryption()
	case 2*c.unreadableBytes() > c.image.Size:
		return text.Size(c.unreadableBytes()) + " of it cannot be read. Copy the disk with ddrescue, and carve the copy"
	case dataBytes == 0:
		return "it holds only zeros. " + discarded
	case c.keyPages > 0:
		return fmt.Sprintf("it has %s of etcd's keys, but no WAL and no list of buckets that says whose they are", text.Count(c.keyPages, "page"))
	case c.zeroBytes == 0 && c.bytes == c.image.Size:
		return "it has not one empty sector, so it is probably encrypted or was overwritten. If it is encrypted, open it and carve the device in /dev/mapper"
	default:
		return fmt.Sprintf("%d%% of it is zeros. %s. Otherwise the data was overwritten, was on another disk, or the file system compresses or encrypts its files",
			zeroPercent, discarded)
	}
}

func (c *catalog) notes(leftOut int) (notes []string) {
	if size := c.unreadableBytes(); size > 0 {
		notes = append(notes, text.Size(size)+" of the disk cannot be read, and counts as damage")
	}
	if len(c.encryptedAt) > 0 {
		notes = append(notes, c.encryption())
	}
	if leftOut > 0 {
		notes = append(notes, fmt.Sprintf("the limit is %d dirs, so %s with less in them were not written", MaxDirs, text.Count(leftOut, "more find")))
	}
	return notes
}
