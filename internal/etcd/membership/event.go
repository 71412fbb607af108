// Package membership replays changes to a cluster's members. It is a pure fold:
// raft's rules come from raft's confchange, and only etcd's own refusals are
// added here.
package membership

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Op is what a change does.
type Op string

// The operations.
const (
	Add        Op = "add"
	AddLearner Op = "add-learner"
	Promote    Op = "promote"
	Update     Op = "update"
	Remove     Op = "remove"
	Joint      Op = "conf-change-v2"
	Publish    Op = "publish" // a member's name and client URLs, at each start
	SetVersion Op = "cluster-version"
	Unknown    Op = "unknown"
)

// Kinds are the kinds of entry that can be events.
var Kinds = wal.Kinds(wal.ConfChange, wal.V2, wal.Cluster)

// Event is a log entry that bears on membership.
type Event struct {
	Index  uint64
	Term   uint64
	Op     Op
	Member cluster.Member
	// Detail is the version, the joint change as text, or what is unknown.
	Detail string
	V2     *raftpb.ConfChangeV2
}

// Decode returns the event in an entry, if there is one.
func Decode(e *wal.Entry) (Event, bool) {
	event := Event{Index: e.Index, Term: e.Term, Op: Unknown}
	r, err := e.Request()
	switch {
	case err != nil:
		event.Detail = "the entry does not decode"
		return event, e.Kind() == wal.ConfChange
	case r.ConfChange != nil:
		event.readConfChange(r.ConfChange)
	case r.ConfChangeV2 != nil:
		event.Op, event.V2, event.Detail = Joint, r.ConfChangeV2, describeV2(r.ConfChangeV2)
	case r.V2 != nil:
		return event, event.readV2(r.V2)
	case r.V3.GetClusterVersionSet() != nil:
		event.Op, event.Detail = SetVersion, r.V3.ClusterVersionSet.Ver
	case r.V3.GetClusterMemberAttrSet() != nil:
		set := r.V3.ClusterMemberAttrSet
		event.Op = Publish
		event.Member = cluster.Member{ID: cluster.ID(set.Member_ID), Name: set.MemberAttributes.GetName(), ClientURLs: set.MemberAttributes.GetClientUrls()}
	default:
		return event, false
	}
	return event, true
}

func (e *Event) readConfChange(cc *raftpb.ConfChange) {
	// Other users of raft put what they like in the context.
	_ = e.Member.UnmarshalStored(cc.Context)
	e.Member.ID = cluster.ID(cc.GetNodeId())
	var context struct{ IsPromote bool }
	_ = json.Unmarshal(cc.Context, &context)
	switch t := cc.GetType(); {
	case context.IsPromote && t == raftpb.ConfChangeAddNode:
		e.Op = Promote
	case t == raftpb.ConfChangeAddNode:
		e.Op, e.Member.IsLearner = Add, false
	case t == raftpb.ConfChangeAddLearnerNode:
		e.Op, e.Member.IsLearner = AddLearner, true
	case t == raftpb.ConfChangeRemoveNode:
		e.Op = Remove
	case t == raftpb.ConfChangeUpdateNode:
		e.Op = Update
	default:
		e.Detail = fmt.Sprintf("ConfChange type %d is unknown", t)
	}
}

func (e *Event) readV2(r *wal.V2Request) bool {
	if r.Method != "PUT" {
		return false
	}
	if r.Path == "/0/version" {
		e.Op, e.Detail = SetVersion, r.Value
		return true
	}
	rest, isMember := strings.CutPrefix(r.Path, "/0/members/")
	hex, isAttributes := strings.CutSuffix(rest, "/attributes")
	id, err := cluster.ParseID(hex)
	e.Op, e.Member.ID = Publish, id
	return isMember && isAttributes && err == nil && e.Member.UnmarshalStored([]byte(r.Value)) == nil
}

func describeV2(cc *raftpb.ConfChangeV2) string {
	if cc.LeaveJoint() {
		return "leave the joint configuration"
	}
	var parts []string
	for _, c := range cc.Changes {
		parts = append(parts, strings.TrimPrefix(c.GetType().String(), "ConfChange")+" "+cluster.ID(c.GetNodeId()).String())
	}
	return strings.Join(parts, ", ")
}

// Label gives a member's name, if it has one, and its ID.
func Label(m cluster.Member) string {
	if m.Name == "" {
		return m.ID.String()
	}
	return text.Escape(m.Name) + " (" + m.ID.String() + ")"
}
