// Package cluster holds the values that name an etcd cluster's parts: IDs,
// members and release lines. Every other package shares them.
package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ID is a member or cluster ID. As text it is hex, as etcdctl prints it.
type ID uint64

// ParseID reads a hex ID in either case, with or without "0x".
func ParseID(text string) (ID, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an ID of up to 16 hex digits", text)
	}
	return ID(n), nil
}

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// Member is one member of a cluster. Name is empty until it first starts.
type Member struct {
	ID         ID       `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls,omitempty"`
	IsLearner  bool     `json:"is_learner"`
}

// storedMember is the JSON that etcd writes to its db, v2 store and log.
type storedMember struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	IsLearner  bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// UnmarshalStored sets the fields that etcd's own JSON form holds, and keeps
// the others: etcd stores a member's two halves apart in the v2 store.
func (m *Member) UnmarshalStored(data []byte) error {
	s := storedMember{uint64(m.ID), slices.Clone(m.PeerURLs), m.IsLearner, m.Name, slices.Clone(m.ClientURLs)}
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	*m = Member{ID(s.ID), s.Name, s.PeerURLs, s.ClientURLs, s.IsLearner}
	return nil
}

// MarshalStored returns etcd's own JSON form.
func (m Member) MarshalStored() []byte {
	data, _ := json.Marshal(storedMember{uint64(m.ID), m.PeerURLs, m.IsLearner, m.Name, m.ClientURLs}) // plain fields cannot fail
	return data
}

// Roster is a cluster's members and the IDs that it has banned, both by ID.
type Roster struct {
	Members []Member `json:"members"`
	Removed []ID     `json:"removed"`
}

// Find returns the member with this ID.
func (r Roster) Find(id ID) (Member, bool) {
	if i := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return r.Members[i], true
	}
	return Member{}, false
}

// Knows reports whether id is or once was a member.
func (r Roster) Knows(id ID) bool {
	_, found := r.Find(id)
	return found || slices.Contains(r.Removed, id)
}

// Voters returns the members that are not learners.
func (r Roster) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.IsLearner })
}

// Sorted returns a copy in order of ID, with no nil lists.
func (r Roster) Sorted() Roster {
	sorted := Roster{append([]Member{}, r.Members...), append([]ID{}, r.Removed...)}
	slices.SortFunc(sorted.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	slices.Sort(sorted.Removed)
	return sorted
}

// Version is the minor number of an etcd 3.x release line. Zero is unknown.
// The patch level is not stored on disk.
type Version int

// The supported release lines.
const (
	V34 Version = 4
	V35 Version = 5
	V36 Version = 6
	V37 Version = 7
)

// ParseVersion reads "3.5" or "3.5.0". Anything else is unknown.
func ParseVersion(text string) Version {
	parts := strings.Split(text, ".")
	if len(parts) < 2 || parts[0] != "3" {
		return 0
	}
	minor, err := strconv.ParseUint(parts[1], 10, 8)
	if err != nil {
		return 0
	}
	return Version(minor)
}

func (v Version) String() string {
	if v == 0 {
		return "unknown"
	}
	return "3." + strconv.Itoa(int(v))
}

// MarshalText implements encoding.TextMarshaler.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Version) UnmarshalText(text []byte) error {
	*v = ParseVersion(string(text))
	return nil
}
