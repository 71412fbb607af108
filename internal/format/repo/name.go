// Package repo declares the format of a backup repository. docs/backup.md describes it
// for other programs.
//
//	history-0001-CLUSTER/            one unbroken life of a cluster
//	  MEMBER/                        what one member's backup has stored
//	    INDEX-REVISION-TIME.base     a db
//	    000000032768/                the chunks of 32,768 entries
//	      FIRST-LAST-TERM-ID-AFTER-BY.log
//
// The names alone say which objects a question needs, and where a writer must go on. So a
// writer needs no key that reads, and a reader fetches nothing in vain.
package repo

import (
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"
)

// Time is Unix time in milliseconds. Zero means that it is not known.
type Time int64

// TimeOf rounds down.
func TimeOf(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.UnixMilli())
}

// TimeAfter rounds up, as an upper bound must.
func TimeAfter(t time.Time) Time { return TimeOf(t.Add(time.Millisecond - 1)) }

// Time returns the zero time for an unknown one.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(t)).UTC()
}

// History is one life of a cluster, in which an index always means the same entry. A
// restore or a --force-new-cluster begins another, and either may keep the cluster ID.
type History struct{ Number, Cluster uint64 }

// Name is that of its folder.
func (h History) Name() string { return fmt.Sprintf("history-%04d-%016x", h.Number, h.Cluster) }

// ParseHistory reads the name of a history's folder.
func ParseHistory(name string) (h History, ok bool) {
	number, cluster, _ := strings.Cut(strings.TrimPrefix(name, "history-"), "-")
	h.Number, _ = strconv.ParseUint(number, 10, 32) // a failure shows in the comparison
	h.Cluster, _ = strconv.ParseUint(cluster, 16, 64)
	return h, h.Name() == name
}

// FindHistory returns the start of a path, up to the history's folder in which it lies.
func FindHistory(name string) (folder string, found bool) {
	for folder = path.Dir(name); folder != path.Dir(folder); folder = path.Dir(folder) {
		if _, found = ParseHistory(path.Base(folder)); found {
			return folder, true
		}
	}
	return "", false
}

// Owner is the member of a history whose backup stores an object.
type Owner struct {
	History
	Member uint64
}

// Path is that of its folder.
func (o Owner) Path() string { return fmt.Sprintf("%s/%016x", o.Name(), o.Member) }

// ParseOwner reads the name of a folder in a history.
func ParseOwner(h History, name string) (Owner, bool) {
	member, _ := strconv.ParseUint(name, 16, 64) // a failure shows in the comparison
	o := Owner{h, member}
	return o, path.Base(o.Path()) == name
}

// Base names a db.
type Base struct {
	Owner
	// Index is the last entry that it has applied.
	Index    uint64
	Revision int64
	// Taken is when its copy was finished.
	Taken Time
}

// Path is that of the object.
func (b Base) Path() string {
	return fmt.Sprintf("%s/%012d-%d-%d.base", b.Owner.Path(), b.Index, b.Revision, b.Taken)
}

// ParseBase reads the name of an object in a member's folder.
func ParseBase(o Owner, name string) (Base, bool) {
	n, ok := numbers(strings.TrimSuffix(name, ".base"), 3)
	if !ok {
		return Base{}, false
	}
	b := Base{o, n[0], int64(n[1]), Time(n[2])}
	return b, path.Base(b.Path()) == name
}

// FolderSpan is how many entries share a folder of chunks. No chunk crosses its end.
const FolderSpan = 1 << 15

// FolderOf returns the first index of the folder in which an entry lies.
func FolderOf(index uint64) uint64 { return index - index%FolderSpan }

// FolderPath returns the path of the folder in which an entry lies.
func (o Owner) FolderPath(index uint64) string {
	return fmt.Sprintf("%s/%012d", o.Path(), FolderOf(index))
}

// ParseFolder reads the name of a folder of chunks, and returns its first index.
func ParseFolder(name string) (uint64, bool) {
	n, ok := numbers(name, 1)
	if !ok {
		return 0, false
	}
	return n[0], fmt.Sprintf("%012d", FolderOf(n[0])) == name
}

// ChunkKind is the suffix of a chunk's name.
type ChunkKind string

const (
	// Continues follows the member's previous chunk. If that is missing, it was removed.
	Continues ChunkKind = "log"
	// Opens is the first chunk, or follows entries that the member never had.
	Opens ChunkKind = "first"
	// Idle holds no entry. It says that entry First had not come by the time After.
	Idle ChunkKind = "idle"
)

// Mark tells an entry from those that other histories have at the same index.
type Mark struct {
	Term uint64
	// Request is the ID that etcd gave the request, or zero. A checksum would let someone
	// who cannot decrypt an entry guess its value.
	Request uint64
}

// Agreement is how a member's log stands to a history. A restore may keep the cluster ID and
// counts its indexes again, so only the marks can tell.
type Agreement int

// The outcomes, from the weakest.
const (
	// Unknown means that they share no entry.
	Unknown Agreement = iota
	Agrees
	Differs
)

// Chunk names some committed entries. Mark, After and By are those of the last.
type Chunk struct {
	Owner
	Kind        ChunkKind
	First, Last uint64
	Mark
	After, By Time
}

func (c Chunk) name() string {
	return fmt.Sprintf("%012d-%012d-%d-%d-%d-%d.%s", c.First, c.Last, c.Term, c.Request, c.After, c.By, c.Kind)
}

// Path is that of the object.
func (c Chunk) Path() string { return c.FolderPath(c.First) + "/" + c.name() }

// ParseChunk reads the name of an object in a folder of chunks.
func ParseChunk(o Owner, folder uint64, name string) (Chunk, bool) {
	stem, kind, _ := strings.Cut(name, ".")
	n, ok := numbers(stem, 6)
	if !ok {
		return Chunk{}, false
	}
	c := Chunk{o, ChunkKind(kind), n[0], n[1], Mark{n[2], n[3]}, Time(n[4]), Time(n[5])}
	isIdle := c.Kind == Idle && c.First == c.Last+1
	hasEntries := (c.Kind == Continues || c.Kind == Opens) && c.First <= c.Last && FolderOf(c.Last) == folder
	return c, (isIdle || hasEntries) && c.First > 0 && FolderOf(c.First) == folder && c.name() == name
}

// numbers reads so many decimal numbers with hyphens between them. The first is an index,
// which must stay far from overflow.
func numbers(text string, count int) (all []uint64, ok bool) {
	const maxIndex = 1 << 61
	for field := range strings.SplitSeq(text, "-") {
		n, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return nil, false
		}
		all = append(all, n)
	}
	return all, len(all) == count && all[0] < maxIndex
}
