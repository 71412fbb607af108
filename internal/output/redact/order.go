package redact

import (
	"maps"
	"slices"
	"strings"
)

// ordering replaces a known set of names so that their lengths, their order and
// their common prefixes stay. It sees them as a tree of bytes, and gives each
// byte its rank among its siblings: only the shape of the tree is left.
type ordering struct {
	images map[string][]byte
	// pinned names the byte, or zero, that must stay itself after a prefix.
	pinned func(prefix string) byte
	// keepsZero is for keys: as a range's end, a zero means "no end".
	keepsZero bool
}

// newKeyOrdering keeps slashes, so that keys still fall into folders.
func newKeyOrdering() *ordering {
	return &ordering{images: map[string][]byte{}, pinned: func(string) byte { return '/' }, keepsZero: true}
}

// rootName is the user and the role that etcd knows by name.
const rootName = "root"

func newAccountOrdering() *ordering {
	return &ordering{images: map[string][]byte{rootName: nil}, pinned: func(prefix string) byte {
		if len(prefix) < len(rootName) && strings.HasPrefix(rootName, prefix) {
			return rootName[len(prefix)]
		}
		return 0
	}}
}

func newValueOrdering() *ordering {
	return &ordering{images: map[string][]byte{}, pinned: func(string) byte { return 0 }}
}

// add reports whether the name is new.
func (o *ordering) add(name []byte) bool {
	_, found := o.images[string(name)]
	if !found {
		o.images[string(name)] = nil
	}
	return !found
}

// replace reports false for a name that was not added.
func (o *ordering) replace(name []byte) bool {
	image, found := o.images[string(name)]
	copy(name, image)
	return found
}

// settle gives every name its image. None may be added afterwards.
func (o *ordering) settle() {
	names := slices.Sorted(maps.Keys(o.images))
	images := make([][]byte, len(names))
	for i, name := range names {
		images[i] = make([]byte, len(name))
		o.images[name] = images[i]
	}
	// A node is the names from first to end, which share depth bytes.
	type node struct{ first, end, depth int }
	var siblings []byte
	var starts []int
	for todo := []node{{0, len(names), 0}}; len(todo) > 0; {
		n := todo[len(todo)-1]
		todo, siblings, starts = todo[:len(todo)-1], siblings[:0], starts[:0]
		for i := n.first; i < n.end; i++ {
			if len(names[i]) > n.depth && (len(siblings) == 0 || siblings[len(siblings)-1] != names[i][n.depth]) {
				siblings, starts = append(siblings, names[i][n.depth]), append(starts, i)
			}
		}
		if len(siblings) == 0 {
			continue
		}
		o.rank(siblings, o.pinned(names[n.first][:n.depth]))
		starts = append(starts, n.end)
		for s, image := range siblings {
			for i := starts[s]; i < starts[s+1]; i++ {
				images[i][n.depth] = image
			}
			todo = append(todo, node{starts[s], starts[s+1], n.depth + 1})
		}
	}
}

// rank turns ascending bytes into consecutive ones, so the end of a prefix
// range is still its prefix plus one.
func (o *ordering) rank(siblings []byte, pinned byte) {
	if o.keepsZero && siblings[0] == 0 {
		siblings = siblings[1:]
	}
	first := min('0', 256-len(siblings))
	if at := slices.Index(siblings, pinned); at >= 0 && pinned != 0 {
		first = int(pinned) - at
	} else if len(siblings) <= len(letters) {
		first = 'a'
	}
	for i := range siblings {
		siblings[i] = byte(first + i)
	}
}
