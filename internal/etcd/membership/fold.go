package membership

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3/confchange"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/etcdrescue/etcdrescue/cluster"
)

// State is the membership after some entry. Applying an event never changes
// the state that it is applied to.
type State struct {
	cluster.Roster
	ClusterVersion string
	// Joint is raft's configuration while it is a joint one, and else nil.
	Joint *raftpb.ConfState
}

// The reasons for which etcd rejects a change that it has logged.
var (
	ErrRemoved         = errors.New("the ID was removed before")
	ErrExists          = errors.New("the ID is already a member")
	ErrNotFound        = errors.New("no member has this ID")
	ErrNotLearner      = errors.New("the member is not a learner")
	ErrURLInUse        = errors.New("another member has this peer URL")
	ErrTooManyLearners = errors.New("too many learners")
	errCancelled       = errors.New("its ID is zero, which cancels a change")
)

// Apply returns the state after an event, or the same state and why the event
// was rejected. A learner is let in only while there are fewer than maxLearners.
func (s State) Apply(e Event, maxLearners int) (State, error) {
	if err := s.validate(e, maxLearners); err != nil {
		return s, err
	}
	next := s
	next.Roster = s.Sorted()
	at := slices.IndexFunc(next.Members, func(m cluster.Member) bool { return m.ID == e.Member.ID })
	change := e.V2
	single := func(t raftpb.ConfChangeType) {
		change = (&raftpb.ConfChange{Type: &t, NodeId: new(uint64(e.Member.ID))}).AsV2()
	}
	switch e.Op {
	case Add:
		single(raftpb.ConfChangeAddNode)
		next.Members = append(next.Members, e.Member)
	case AddLearner:
		single(raftpb.ConfChangeAddLearnerNode)
		next.Members = append(next.Members, e.Member)
	case Promote:
		single(raftpb.ConfChangeAddNode)
	case Remove:
		single(raftpb.ConfChangeRemoveNode)
		next.Removed = append(next.Removed, e.Member.ID)
	case Update:
		// Older etcd lists an updated learner as a voter. Raft does not, and raft votes.
		next.Members[at].PeerURLs = e.Member.PeerURLs
	case Publish:
		next.Members[at].Name, next.Members[at].ClientURLs = e.Member.Name, e.Member.ClientURLs
	case SetVersion:
		next.ClusterVersion = e.Detail
	}
	if change == nil {
		return next, nil
	}
	conf, err := changeConf(s.ConfState(), change)
	if err != nil {
		return s, err
	}
	return next.Following(conf), nil
}

// validate follows etcd's ValidateConfigurationChange.
func (s State) validate(e Event, maxLearners int) error {
	existing, exists := s.Find(e.Member.ID)
	urlInUse := slices.ContainsFunc(s.Members, func(m cluster.Member) bool {
		return m.ID != e.Member.ID && slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(e.Member.PeerURLs, url) })
	})
	adds := e.Op == Add || e.Op == AddLearner
	switch {
	case e.Op == Unknown:
		return errors.New(e.Detail)
	case e.Op == Joint || e.Op == SetVersion:
		return nil
	case e.Member.ID == 0:
		return errCancelled
	case slices.Contains(s.Removed, e.Member.ID):
		return ErrRemoved
	case adds && exists:
		return ErrExists
	case !adds && !exists:
		return ErrNotFound
	case e.Op == Promote && !existing.IsLearner:
		return ErrNotLearner
	case (adds || e.Op == Update) && urlInUse:
		return ErrURLInUse
	case e.Op == AddLearner && s.Learners() >= maxLearners:
		return ErrTooManyLearners
	}
	return nil
}

// Learners counts the learners.
func (s State) Learners() int { return len(s.Members) - len(s.Voters()) }

// ConfState returns raft's view of the members.
func (s State) ConfState() *raftpb.ConfState {
	if s.Joint != nil {
		return s.Joint
	}
	conf := &raftpb.ConfState{}
	for _, m := range s.Members {
		if m.IsLearner {
			conf.Learners = append(conf.Learners, uint64(m.ID))
		} else {
			conf.Voters = append(conf.Voters, uint64(m.ID))
		}
	}
	return conf
}

func changeConf(conf *raftpb.ConfState, change *raftpb.ConfChangeV2) (*raftpb.ConfState, error) {
	if _, known := raftpb.ConfChangeTransition_name[int32(change.GetTransition())]; !known {
		return nil, errors.New("its transition is unknown") // raft would panic
	}
	progress := tracker.MakeProgressTracker(1, 0)
	var err error
	if progress.Config, progress.Progress, err = confchange.Restore(confchange.Changer{Tracker: progress}, conf); err != nil {
		return nil, err
	}
	changer := confchange.Changer{Tracker: progress}
	if autoLeave, enters := change.EnterJoint(); change.LeaveJoint() {
		progress.Config, progress.Progress, err = changer.LeaveJoint()
	} else if enters {
		progress.Config, progress.Progress, err = changer.EnterJoint(autoLeave, change.Changes...)
	} else {
		progress.Config, progress.Progress, err = changer.Simple(change.Changes...)
	}
	return progress.ConfState(), err
}

// Following returns the state with exactly the members and roles of conf.
func (s State) Following(conf *raftpb.ConfState) State {
	next := State{Roster: cluster.Roster{Removed: s.Removed}, ClusterVersion: s.ClusterVersion}
	if len(conf.VotersOutgoing) > 0 {
		next.Joint = conf
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(conf.Voters, conf.VotersOutgoing, conf.Learners)))) {
		m, _ := s.Find(cluster.ID(id))
		m.ID, m.IsLearner = cluster.ID(id), slices.Contains(conf.Learners, id)
		next.Members = append(next.Members, m)
	}
	next.Roster = next.Sorted()
	return next
}

// IDs turns raft's numbers into member IDs. The result is never nil.
func IDs(numbers []uint64) []cluster.ID {
	ids := make([]cluster.ID, len(numbers))
	for i, n := range numbers {
		ids[i] = cluster.ID(n)
	}
	return ids
}
