package repository

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/live"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// An object store takes as long for one small object as for some dozens at once.
const parallelReads, batchChunks, batchBytes = 16, 256, 8 << 20

var errForked = errors.New("its entries differ from another member's")

// copyLog writes the entries from the first base up to lastKnown. It stays with one member
// for as long as that has the next entry, so the others' copies are not fetched.
func (f *fetch) copyLog(ctx context.Context) (err error) {
	base := f.bases[0]
	if f.log, err = newSegments(f.space, base.Owner); err != nil {
		return err
	}
	stage := progress.Start(ctx, "fetching the log", 0)
	defer stage.End()
	slices.SortStableFunc(f.chunks, func(a, b Chunk) int { return cmp.Compare(a.First, b.First) })
	c := &copier{fetch: f, ahead: slices.Clone(f.chunks), next: base.Index + 1, member: base.Member}
	for {
		batch := c.plan()
		if len(batch) == 0 {
			return nil
		}
		objects, err := f.download(ctx, batch)
		if err != nil {
			return err
		}
		for i, chunk := range batch {
			stage.Add(int64(len(objects[i])))
			f.isRead[chunk.Chunk] = true
			if err := c.copy(chunk, objects[i]); err != nil {
				if err := c.passOver(chunk, objects[i], err); err != nil {
					return err
				}
				break // the rest was planned with it
			}
		}
	}
}

// copier is how far the copy of the log has come.
type copier struct {
	*fetch
	// ahead are the chunks that may still be of use.
	ahead  []Chunk
	next   uint64
	member uint64
	// mark is that of the entry before next, or zero.
	mark repo.Mark
}

// plan returns the chunks to fetch next.
func (c *copier) plan() (batch []Chunk) {
	next, member, size := c.next, c.member, int64(0)
	for len(c.ahead) > 0 && c.ahead[0].Last+1 < next { // one that ends just before still has a mark to compare
		c.ahead = c.ahead[1:]
	}
	for rest := c.ahead; next <= c.lastKnown && len(batch) < batchChunks && size < batchBytes; {
		for len(rest) > 0 && rest[0].Last < next {
			rest = rest[1:]
		}
		if len(rest) == 0 || rest[0].First > c.lastKnown {
			break
		}
		best := rest[0] // it follows a hole if no chunk has the next entry
		for _, other := range rest {
			if other.First > next {
				break
			}
			if other.Last >= next && other.Member == member {
				best = other
				break
			}
		}
		batch, next, member, size = append(batch, best), best.Last+1, best.Member, size+best.Size()
	}
	return batch
}

// readBetterTimes reads the other members' copies of the entries that one did not see come.
func (f *fetch) readBetterTimes(ctx context.Context) error {
	wide := slices.DeleteFunc(repo.Merge(f.sightings()), func(s repo.Sighting) bool { return !s.IsWide() || s.Last <= f.bases[0].Index })
	others := slices.DeleteFunc(f.chunks, func(c Chunk) bool {
		i := sort.Search(len(wide), func(i int) bool { return wide[i].Last >= c.First })
		return f.isRead[c.Chunk] || i == len(wide) || wide[i].First > min(c.Last, f.lastKnown) || c.First > f.lastKnown
	})
	return f.eachObject(ctx, others, func(c Chunk, object []byte) error {
		seen, err := readTimes(f.reader, c, object)
		if err == nil { // the log does not need it
			f.seen[c.Owner] = append(f.seen[c.Owner], seen...)
		}
		return nil
	})
}

// eachObject fetches some chunks in batches, and visits them in order.
func (r *Repository) eachObject(ctx context.Context, chunks []Chunk, visit func(Chunk, []byte) error) error {
	for len(chunks) > 0 {
		count := 0
		for size := int64(0); count < min(len(chunks), batchChunks) && size < batchBytes; count++ {
			size += chunks[count].Size()
		}
		objects, err := r.download(ctx, chunks[:count])
		if err != nil {
			return err
		}
		for i, object := range objects {
			if err := visit(chunks[i], object); err != nil {
				return err
			}
		}
		chunks = chunks[count:]
	}
	return nil
}

func readTimes(reader *repo.Reader, c Chunk, object []byte) (seen []repo.Sighting, err error) {
	err = readChunk(reader, c, object, func(e *repo.Entry) error {
		seen = withSighting(seen, e)
		return nil
	})
	return seen, err
}

// download leaves out the objects that have been removed since they were listed.
func (r *Repository) download(ctx context.Context, chunks []Chunk) ([][]byte, error) {
	const largest = 1 << 30 // no chunk is so large, so the rest would not make it sound
	objects := make([][]byte, len(chunks))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, c := range chunks {
		group.Go(func() error {
			file, err := r.store.Open(c.Path())
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil {
				return err
			}
			defer io.Closer(file).Close()
			info, err := file.Stat()
			if err != nil {
				return err
			}
			objects[i] = make([]byte, min(info.Size(), largest))
			if _, err := io.ReadFull(interruptible{ctx, file}, objects[i]); !errors.Is(err, syscall.EIO) { // that shows as damage
				return err
			}
			return nil
		})
	}
	return objects, group.Wait()
}

// readChunk calls visit for the entries of a chunk. They count only if it returns nil.
func readChunk(reader *repo.Reader, c Chunk, object []byte, visit func(*repo.Entry) error) error {
	if object == nil {
		return fs.ErrNotExist
	}
	return reader.Read(bytes.NewReader(object), int64(len(object)), c.Path(), func(content io.Reader) error {
		return repo.ReadEntries(content, c.Chunk, visit)
	})
}

// copy adds a chunk to the log, whole or not at all.
func (c *copier) copy(chunk Chunk, object []byte) error {
	var entries []repo.Entry
	err := readChunk(c.reader, chunk, object, func(e *repo.Entry) error {
		if e.Index+1 == c.next && c.mark != (repo.Mark{}) && c.mark != live.MarkOf(live.AsWAL(e)) {
			return errForked
		}
		entries = append(entries, *e)
		entries[len(entries)-1].Data = bytes.Clone(e.Data)
		return nil
	})
	if err != nil {
		return err
	}
	if chunk.Member != c.member && c.endsOtherwise(chunk.Member) {
		return errForked
	}
	for i := range entries {
		e := &entries[i]
		c.seen[chunk.Owner] = withSighting(c.seen[chunk.Owner], e)
		if e.Index < c.next {
			continue
		}
		if err := c.log.add(e); err != nil {
			return err
		}
	}
	c.next, c.member, c.mark = chunk.Last+1, chunk.Member, chunk.Mark
	return nil
}

// endsOtherwise reports whether a member's chunk ends where the copy does, with another entry.
func (c *copier) endsOtherwise(member uint64) bool {
	return c.mark != (repo.Mark{}) && slices.ContainsFunc(c.ahead, func(other Chunk) bool {
		return other.Member == member && other.Last+1 == c.next && other.Mark != c.mark
	})
}

func withSighting(sightings []repo.Sighting, e *repo.Entry) []repo.Sighting {
	if n := len(sightings) - 1; n >= 0 && sightings[n].Last+1 == e.Index && sightings[n].After == e.After && sightings[n].By == e.By {
		sightings[n].Last = e.Index
		return sightings
	}
	return append(sightings, repo.Sighting{First: e.Index, Last: e.Index, After: e.After, By: e.By})
}

// passOver leaves out a chunk that cannot be used. It returns any other error.
func (c *copier) passOver(chunk Chunk, object []byte, err error) error {
	switch {
	case errors.Is(err, repo.ErrDamaged):
		c.damaged = append(c.damaged, chunk.Path())
		fallthrough
	case object == nil:
		c.ahead = slices.DeleteFunc(c.ahead, func(other Chunk) bool { return other.Chunk == chunk.Chunk })
	case errors.Is(err, errForked):
		c.warnings = append(c.warnings, fmt.Sprintf("in %s, the members' logs differ at entry %d, so that of %s is left out", c.Label, c.next-1, chunk.Owner.Path()))
		c.ahead = slices.DeleteFunc(c.ahead, func(other Chunk) bool { return other.Member == chunk.Member })
		c.chunks = slices.DeleteFunc(c.chunks, func(other Chunk) bool { return other.Member == chunk.Member })
		delete(c.seen, chunk.Owner)
	default:
		return err
	}
	return nil
}
