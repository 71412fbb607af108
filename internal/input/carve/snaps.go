package carve

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/snap"
)

// snapHead is the start of a .snap file.
type snapHead struct{ at, size int64 }

// snapLayout reads the first bytes of a .snap file: a CRC, and a raft snapshot
// whose data is the v2 store as JSON. The size is zero for anything else.
func snapLayout(b []byte) (crc uint32, bodyStart, size int64) {
	const crcTag, bodyTag, dataTag = 0x08, 0x12, 0x0a
	const largest = 64 << 20 // without user v2 keys, one has about ten kilobytes
	rest := b
	field := func(tag byte) uint64 {
		if len(rest) == 0 || rest[0] != tag {
			rest = nil
			return 0
		}
		value, width := binary.Uvarint(rest[1:])
		rest = rest[1+max(width, 0):]
		return value
	}
	sum, length := field(crcTag), field(bodyTag)
	bodyStart = int64(len(b) - len(rest))
	field(dataTag)
	if length == 0 || length > largest || !bytes.HasPrefix(rest, []byte(`{"Root":`)) {
		return 0, 0, 0
	}
	return uint32(sum), bodyStart, bodyStart + int64(length)
}

func snapSize(sector []byte) int64 {
	if sector[0] != 0x08 {
		return 0
	}
	_, _, size := snapLayout(sector)
	return size
}

// snapFile is a .snap file whose CRC holds.
type snapFile struct {
	parts []part
	crc   uint32
	ids   roster
}

// readSnaps returns the .snap files by the entry that each was taken at.
func (c *catalog) readSnaps() map[position][]snapFile {
	files := map[position][]snapFile{}
	w := &window{image: c.image}
	guesses := mostGuesses
	for _, h := range c.snaps {
		crc, bodyStart, _ := snapLayout(w.at(h.at, sectorSize))
		s := newSplicer(w, bodyStart, h.size, 0, crc)
		parts := s.inTwo(shift(h.at), nil)
		if parts == nil && h.size <= maxGuessedSize && guesses > 0 {
			guesses--
			parts = s.inTwo(shift(h.at), c.nearby(shift(h.at)))
		}
		if parts == nil {
			continue
		}
		content, err := snap.Read(bytes.NewReader(c.readParts(0, parts)), h.size)
		if err != nil {
			continue
		}
		at := position{content.Index, content.Term}
		files[at] = append(files[at], snapFile{parts: parts, crc: crc, ids: rosterOf(content.Roster)})
	}
	return files
}

// snapsOf returns the newest files that a member's log names. Where different
// files fit one record, they are of different histories, and none is taken.
func (m *member) snapsOf(files map[position][]snapFile) map[position]snapFile {
	const kept = 5 // as etcd does
	fitting := map[position]snapFile{}
	for _, p := range m.log.pieces {
		for _, at := range p.snapshots {
			ours := slices.DeleteFunc(slices.Clone(files[at]), func(f snapFile) bool { return !f.ids.admits(m.ids.MemberID) })
			if len(ours) > 0 && !slices.ContainsFunc(ours, func(f snapFile) bool { return f.crc != ours[0].crc }) {
				fitting[at] = ours[0]
			}
		}
	}
	order := slices.SortedFunc(maps.Keys(fitting), func(a, b position) int { return cmp.Compare(b.index, a.index) })
	for _, at := range order[min(len(order), kept):] {
		delete(fitting, at)
	}
	return fitting
}
