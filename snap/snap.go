// Package snap reads etcd's .snap files without touching them: etcd's own
// loader renames the ones it cannot read.
//
// A .snap file is a protobuf of a CRC-32C and a raft snapshot. It holds no v3
// keys. Its data is the v2 store as JSON, which is where etcd 3.4 and 3.5 keep
// the member list. Package db reads the files that do hold keys.
package snap

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"regexp"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// MaxSize is the largest .snap file that is read. Without user v2 keys one has
// about ten kilobytes.
const MaxSize = 1 << 30

// The ways in which a .snap file can be damaged.
var (
	ErrEmpty    = errors.New("the file is empty")
	ErrChecksum = errors.New("the checksum does not match")
	ErrFormat   = errors.New("the file is not a raft snapshot")
)

// Snapshot is a decoded .snap file.
type Snapshot struct {
	Index, Term uint64
	ConfState   *raftpb.ConfState
	// Data is the v2 store as stored, and Root the same as a tree. Root is nil
	// if Data is not a v2 store.
	Data []byte
	Root *Node

	Roster         cluster.Roster
	ClusterVersion string
}

// Node is a key or a directory of the v2 store.
type Node struct {
	Path     string
	Value    string
	Children map[string]*Node // nil for a key
}

var fileName = regexp.MustCompile(`^([0-9a-f]{16})-([0-3][0-9a-f]{15})\.snap$`)

// ParseName returns the term and index in a .snap file's name.
func ParseName(name string) (term, index uint64, err error) {
	match := fileName.FindStringSubmatch(name)
	if match == nil {
		return 0, 0, fmt.Errorf("%q is not the name of a .snap file", name)
	}
	term, _ = strconv.ParseUint(match[1], 16, 64) // the pattern admits only hex
	index, _ = strconv.ParseUint(match[2], 16, 64)
	return term, index, nil
}

// Read decodes a .snap file of the given size. A damaged file gives one of the
// errors above. A failed read gives the reader's own error, of which only EIO and
// an early end are damage.
func Read(file io.ReaderAt, size int64) (*Snapshot, error) {
	if size == 0 {
		return nil, ErrEmpty
	}
	if size > MaxSize {
		return nil, fmt.Errorf("%w: it is larger than the limit of 1 GiB", ErrFormat)
	}
	const small = 1 << 20
	if size > small {
		head := make([]byte, headSize)
		if err := readFull(file, head); err != nil {
			return nil, err
		}
		if statedSize(head) != size {
			return nil, ErrFormat
		}
	}
	content := make([]byte, size)
	if err := readFull(file, content); err != nil {
		return nil, err
	}
	var crc uint64
	var body []byte
	c := wire.Fields(content)
	for c.Next() {
		switch c.Num {
		case 1:
			crc = c.Int
		case 2:
			body = c.Bytes
		}
	}
	if !c.OK() || len(body) == 0 {
		return nil, ErrFormat
	}
	if uint64(crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))) != crc {
		return nil, ErrChecksum
	}
	var raw raftpb.Snapshot
	if proto.Unmarshal(body, &raw) != nil {
		return nil, ErrFormat
	}
	meta := raw.GetMetadata()
	s := &Snapshot{Index: meta.GetIndex(), Term: meta.GetTerm(), ConfState: meta.GetConfState(), Data: raw.Data}
	var store struct{ Root *Node }
	if json.Unmarshal(s.Data, &store) == nil {
		s.Root = store.Root
	}
	return s, s.readRoster()
}

func readFull(file io.ReaderAt, p []byte) error {
	n, err := file.ReadAt(p, 0)
	if n == len(p) {
		return nil
	}
	return cmp.Or(err, io.ErrUnexpectedEOF)
}

// headSize holds the CRC and the body's length, with their tags.
const headSize = 32

// statedSize returns the size that a file's first bytes give it, so that nothing
// is allocated for a large file that is no snapshot.
func statedSize(head []byte) int64 {
	const bodyTag = 0x12
	c := wire.Fields(head)
	if head[0] != bodyTag {
		c.Next() // the CRC
	}
	rest, isBody := bytes.CutPrefix(c.Rest(), []byte{bodyTag})
	length, width := binary.Uvarint(rest)
	if !isBody || width <= 0 || length > MaxSize {
		return 0
	}
	return int64(len(head)-len(rest)+width) + int64(length)
}

func (s *Snapshot) readRoster() error {
	meta := s.Root.child("0")
	s.ClusterVersion = meta.child("version").value()
	for name, node := range meta.child("members").children() {
		id, err := cluster.ParseID(name)
		member := cluster.Member{ID: id}
		for _, half := range []string{"raftAttributes", "attributes"} {
			if text := node.child(half).value(); text != "" && err == nil {
				err = member.UnmarshalStored([]byte(text))
			}
		}
		if err != nil {
			return fmt.Errorf("%w: member %q: %w", ErrFormat, name, err)
		}
		s.Roster.Members = append(s.Roster.Members, member)
	}
	for name := range meta.child("removed_members").children() {
		id, err := cluster.ParseID(name)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrFormat, err)
		}
		s.Roster.Removed = append(s.Roster.Removed, id)
	}
	s.Roster = s.Roster.Sorted()
	return nil
}

// UserNodes returns what users put in the v2 store, in no order: keys and empty
// directories under /1, and v2 auth under /2. etcd 3.6 refuses to start on any.
func (s *Snapshot) UserNodes() (nodes []*Node) {
	var walk func(n *Node, depth int)
	walk = func(n *Node, depth int) {
		if n == nil {
			return
		}
		// etcd itself makes /1, and v2 auth's directories.
		if n.Children == nil || len(n.Children) == 0 && depth > 0 && path.Dir(n.Path) != "/2" {
			nodes = append(nodes, n)
		}
		for _, child := range n.Children {
			walk(child, depth+1)
		}
	}
	walk(s.Root.child("1"), 0)
	walk(s.Root.child("2"), 0)
	return nodes
}

func (n *Node) children() map[string]*Node {
	if n == nil {
		return nil
	}
	return n.Children
}

func (n *Node) child(name string) *Node { return n.children()[name] }

func (n *Node) value() string {
	if n == nil {
		return ""
	}
	return n.Value
}
