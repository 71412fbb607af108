package session

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// MemberList is the members after some entry, and the changes up to there.
type MemberList struct {
	cluster.Roster
	Index uint64 `json:"index"`
	// Self is the member that the first source belongs to, if it says.
	Self       cluster.ID     `json:"self,omitempty"`
	Joint      *JointVoters   `json:"joint,omitempty"`
	History    []MemberChange `json:"history,omitempty"`
	Notes      []string       `json:"notes,omitempty"`
	Incomplete []string       `json:"incomplete,omitempty"`
}

// JointVoters are the two sets of voters of a joint configuration.
type JointVoters struct {
	Outgoing []cluster.ID `json:"outgoing"`
	Incoming []cluster.ID `json:"incoming"`
}

// Outcome is what became of a logged change.
type Outcome string

// The outcomes.
const (
	Applied     Outcome = "applied"
	Rejected    Outcome = "rejected"
	Uncommitted Outcome = "uncommitted" // it counts, as the rest of the tail does
	Unjudged    Outcome = "unjudged"    // the members before it are not known
)

// MemberChange is one logged change.
type MemberChange struct {
	Index    uint64        `json:"index"`
	Term     uint64        `json:"term"`
	Op       membership.Op `json:"op"`
	ID       cluster.ID    `json:"id,omitempty"`
	Name     string        `json:"name,omitempty"`
	PeerURLs []string      `json:"peer_urls,omitempty"`
	Detail   string        `json:"detail,omitempty"`
	Outcome  Outcome       `json:"outcome"`
	Reason   string        `json:"reason,omitempty"`
}

// Describe says it in a line of plain text.
func (c MemberChange) Describe() string {
	words := string(c.Op)
	if c.ID != 0 {
		words += " " + membership.Label(cluster.Member{ID: c.ID, Name: c.Name})
	}
	if len(c.PeerURLs) > 0 {
		words += " at " + text.Escape(strings.Join(c.PeerURLs, ","))
	}
	if c.Detail != "" && c.Op != membership.Unknown {
		words += " " + text.Escape(c.Detail)
	}
	if c.Outcome != Applied {
		words += ": " + strings.ToUpper(string(c.Outcome))
	}
	if c.Reason != "" {
		words += ", " + c.Reason
	}
	return words
}

// MemberList lists the members after the entry at index, or at the end if that is zero.
func (v *View) MemberList(index uint64) (*MemberList, error) {
	earliest, known := v.Members.Earliest()
	last := max(v.LastKnownIndex, v.End, earliest)
	if known && index != 0 && (index < earliest || index > last) {
		return nil, fmt.Errorf("index %d is %w; the members are known for %s", index, ErrOutOfReach, text.Range("entry", max(earliest, 1), last))
	}
	list := &MemberList{Index: cmp.Or(index, last), Self: v.Sources[0].Identity().MemberID}
	point, exact := v.Members.At(list.Index)
	list.Roster = point.Sorted()
	if point.Joint != nil {
		list.Joint = &JointVoters{membership.IDs(point.Joint.VotersOutgoing), membership.IDs(point.Joint.Voters)}
	}
	switch {
	case !known:
		list.Incomplete = append(list.Incomplete, "no db or .snap file with the members can be read, and the log does not reach back to the cluster's start")
	case !exact:
		list.Incomplete = append(list.Incomplete, fmt.Sprintf("some entries before %d cannot be read, and may have changed the members", list.Index))
	}
	for _, s := range v.Sources {
		if why := v.OpenEnd(s); why != "" && index == 0 {
			list.Incomplete = append(list.Incomplete, "later changes to the members of "+s.Label+" may be lost, since "+why)
		}
	}
	for _, c := range v.MemberChanges() {
		if c.Index > list.Index {
			break
		}
		list.History = append(list.History, c)
		if c.Op == membership.Unknown {
			list.Notes = append(list.Notes, fmt.Sprintf("entry %d is passed over: %s", c.Index, c.Detail))
		} else if c.Outcome == Uncommitted && c.Op != membership.Publish && c.Op != membership.SetVersion {
			list.Notes = append(list.Notes, fmt.Sprintf("entry %d (%s) is counted, though it lies past the stored commit index", c.Index, c.Op))
		}
	}
	return list, nil
}

// MemberChanges returns every change in the log, with its outcome.
func (v *View) MemberChanges() (changes []MemberChange) {
	committed := v.Committed()
	for _, c := range v.Members.Changes {
		change := MemberChange{c.Index, c.Term, c.Op, c.Member.ID, c.Member.Name, c.Member.PeerURLs, c.Detail, Applied, c.Rejected}
		if seen, _ := v.Members.LastSeen(c.Member.ID); change.Name == "" {
			change.Name = seen.Name
		}
		switch {
		case c.Unjudged:
			change.Outcome = Unjudged
		case c.Rejected != "":
			change.Outcome = Rejected
		case c.Index > committed:
			change.Outcome = Uncommitted
		}
		changes = append(changes, change)
	}
	return changes
}

// NeverJoinedAdvice comes first where a member holds not even one entry.
const NeverJoinedAdvice = "This member never received anything from its cluster. Use another member's data dir, or a backup."
