// Package repository reads what "etcdrescue backup" has stored. It turns the objects that a
// question needs into one more source: some bases, and a log with its times.
package repository

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

// History is one life of a cluster, as far as the names of its folders and bases tell.
type History struct {
	repo.History
	Members []*Member
}

// Member is what one member's backup has stored.
type Member struct {
	repo.Owner
	// Bases are in order of index.
	Bases []Base
	// Folders has the first index of each folder of chunks, in order.
	Folders []uint64

	store fs.FS
	// newest is the last folder, once it has been listed. Every question needs it more than once.
	newest []Chunk
}

// Base is a stored db.
type Base struct {
	repo.Base
	Size int64
}

// Chunk is a stored stretch of the log.
type Chunk struct {
	repo.Chunk
	entry fs.DirEntry
}

// Size is zero if the chunk has been removed. In a folder, it costs a system call.
func (c Chunk) Size() int64 { return sizeOf(c.entry) }

func sizeOf(entry fs.DirEntry) int64 {
	info, err := entry.Info()
	if err != nil { // it shows again if the object is read
		return 0
	}
	return info.Size()
}

// readDir takes a folder that retention has just removed for an empty one.
func readDir(store fs.FS, path string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(store, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// List returns the histories, the oldest first. It lists no chunks, so its cost hardly grows
// with the repository's age. Other files are passed over.
func List(store fs.FS) (histories []*History, err error) {
	top, err := readDir(store, ".")
	for _, entry := range top {
		name, isHistory := repo.ParseHistory(entry.Name())
		if !isHistory {
			continue
		}
		h := &History{History: name}
		if err := h.listMembers(store); err != nil {
			return nil, err
		}
		histories = append(histories, h)
	}
	slices.SortStableFunc(histories, func(a, b *History) int { return cmp.Compare(a.Number, b.Number) })
	return histories, err
}

func (h *History) listMembers(store fs.FS) error {
	entries, err := readDir(store, h.Name())
	for _, entry := range entries {
		owner, isMember := repo.ParseOwner(h.History, entry.Name())
		if !isMember {
			continue
		}
		m := &Member{Owner: owner, store: store}
		if err := m.list(); err != nil {
			return err
		}
		h.Members = append(h.Members, m)
	}
	return err
}

func (m *Member) list() error {
	entries, err := readDir(m.store, m.Path())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if first, isFolder := repo.ParseFolder(entry.Name()); isFolder {
			m.Folders = append(m.Folders, first)
		} else if b, isBase := repo.ParseBase(m.Owner, entry.Name()); isBase {
			m.Bases = append(m.Bases, Base{b, sizeOf(entry)})
		}
	}
	slices.Sort(m.Folders)
	slices.SortFunc(m.Bases, compareBases)
	return nil
}

func compareBases(a, b Base) int {
	return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Taken, b.Taken))
}

// hasExpired lists a member's folder again, and reports whether a base has left it.
func hasExpired(store fs.FS, b Base) (bool, error) {
	now := &Member{Owner: b.Owner, store: store}
	err := now.list()
	return !slices.ContainsFunc(now.Bases, func(other Base) bool { return other.Base == b.Base }), err
}

// Bases returns those of all members, in order of index.
func (h *History) Bases() (all []Base) {
	for _, m := range h.Members {
		all = append(all, m.Bases...)
	}
	slices.SortFunc(all, compareBases)
	return all
}

// Member returns nil if the member has stored nothing.
func (h *History) Member(id uint64) *Member {
	if i := slices.IndexFunc(h.Members, func(m *Member) bool { return m.Member == id }); i >= 0 {
		return h.Members[i]
	}
	return nil
}

// Folder lists one folder in order. An idle note comes after the entries before it. The
// caller must not change the result.
func (m *Member) Folder(first uint64) (chunks []Chunk, err error) {
	isNewest := first == m.Folders[len(m.Folders)-1]
	if isNewest && m.newest != nil {
		return m.newest, nil
	}
	entries, err := readDir(m.store, m.FolderPath(first))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if c, isChunk := repo.ParseChunk(m.Owner, first, entry.Name()); isChunk {
			chunks = append(chunks, Chunk{c, entry})
		}
	}
	slices.SortFunc(chunks, func(a, b Chunk) int {
		return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First), cmp.Compare(a.After, b.After))
	})
	if isNewest {
		m.newest = chunks
	}
	return chunks, nil
}

// Chunks lists those that end at or after first, in the folders up to that of last.
func (m *Member) Chunks(ctx context.Context, first, last uint64) (chunks []Chunk, err error) {
	for _, folder := range m.Folders {
		if folder < repo.FolderOf(first) || folder > last {
			continue
		}
		listed, err := m.Folder(folder)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		from := sort.Search(len(listed), func(i int) bool { return listed[i].Last >= first })
		chunks = append(chunks, listed[from:]...)
	}
	return chunks, nil
}

// FirstEntry returns the index of the oldest entry that is stored, or zero.
func (m *Member) FirstEntry() (uint64, error) {
	for _, folder := range m.Folders {
		chunks, err := m.Folder(folder)
		if err != nil {
			return 0, err
		}
		if i := slices.IndexFunc(chunks, func(c Chunk) bool { return c.Kind != repo.Idle }); i >= 0 {
			return chunks[i].First, nil
		}
	}
	return 0, nil
}

// End is where a member's backup has stopped.
type End struct {
	// Index is the last entry that it knows of.
	Index uint64
	// Since is a time at which the next entry had not come, or zero.
	Since repo.Time
	// Written is when the last entry came, and Alive the time of the last object of any kind.
	Written, Alive repo.Time
}

// End lists only the last folder with entries in it.
func (m *Member) End() (end End, err error) {
	for _, folder := range slices.Backward(m.Folders) {
		chunks, err := m.Folder(folder)
		if err != nil {
			return end, err
		}
		for _, c := range slices.Backward(chunks) {
			end.Index, end.Since = max(end.Index, c.Last), max(end.Since, c.After)
			if end.Written = c.By; c.Kind != repo.Idle {
				break
			}
		}
		if end.Written != 0 {
			break
		}
	}
	end.Alive = max(end.Since, end.Written)
	if n := len(m.Bases) - 1; n >= 0 {
		end.Alive, end.Written = max(end.Alive, m.Bases[n].Taken), cmp.Or(end.Written, m.Bases[n].Taken)
	}
	return end, nil
}

// End returns the furthest of its members' ends.
func (h *History) End() (end End, err error) {
	for _, m := range h.Members {
		one, err := m.End()
		if err != nil {
			return end, err
		}
		end = End{max(end.Index, one.Index), max(end.Since, one.Since), max(end.Written, one.Written), max(end.Alive, one.Alive)}
	}
	return end, nil
}
