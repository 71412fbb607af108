package repository

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
)

// Log is a member's log, as far as a comparison needs it.
type Log struct {
	Committed, Term uint64
	// MarkAt reports false for an entry that is purged or damaged.
	MarkAt func(index uint64) (repo.Mark, bool, error)
}

// Compare holds a log against the last chunk of each member that it reaches. It also returns
// the last entry at which they agree.
func (h *History) Compare(log Log) (agreement repo.Agreement, upTo uint64, err error) {
	for _, m := range h.Members {
		chunk, err := m.lastChunkUpTo(log.Committed)
		if err != nil {
			return repo.Unknown, 0, err
		}
		if chunk.Last == 0 {
			continue
		}
		switch mark, isHeld, err := log.MarkAt(chunk.Last); {
		case err != nil:
			return repo.Unknown, 0, err
		case chunk.Term > log.Term, isHeld && mark != chunk.Mark:
			return repo.Differs, 0, nil
		case isHeld:
			agreement, upTo = repo.Agrees, max(upTo, chunk.Last)
		}
	}
	return agreement, upTo, nil
}

// lastChunkUpTo returns zero if no chunk with entries ends at or before an index.
func (m *Member) lastChunkUpTo(index uint64) (Chunk, error) {
	for _, folder := range slices.Backward(m.Folders) {
		if folder > index {
			continue
		}
		chunks, err := m.Folder(folder)
		if err != nil {
			return Chunk{}, err
		}
		for _, c := range slices.Backward(chunks) {
			if c.Kind != repo.Idle && c.Last <= index {
				return c, nil
			}
		}
	}
	return Chunk{}, nil
}
