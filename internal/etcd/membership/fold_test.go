package membership

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/types"
	etcd "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/wal"
)

const (
	addNode    = raftpb.ConfChangeAddNode
	addLearner = raftpb.ConfChangeAddLearnerNode
	removeNode = raftpb.ConfChangeRemoveNode
	updateNode = raftpb.ConfChangeUpdateNode
)

func decode(t *testing.T, index uint64, kind wal.EntryType, change proto.Message) Event {
	t.Helper()
	data, err := proto.Marshal(change)
	event, ok := Decode(&wal.Entry{Index: index, Term: 2, Type: kind, Data: data})
	if err != nil || !ok {
		t.Fatalf("%v is no event: %v", change, err)
	}
	return event
}

// judge is etcd's own membership code.
type judge struct{ *etcd.RaftCluster }

func newJudge(t *testing.T, maxLearners int) judge {
	config := backend.DefaultBackendConfig(zap.NewNop())
	config.Path, config.UnsafeNoFsync = filepath.Join(t.TempDir(), "db"), true
	db := backend.New(config)
	t.Cleanup(func() { _ = db.Close() })
	c := etcd.NewCluster(zap.NewNop(), etcd.WithMaxLearners(maxLearners))
	c.SetBackend(schema.NewMembershipBackend(zap.NewNop(), db))
	return judge{c}
}

// apply makes the calls that the server makes for a committed change.
func (j judge) apply(change *raftpb.ConfChange, context etcd.ConfigChangeContext) error {
	if err := j.ValidateConfigurationChange(change, etcd.ApplyBoth); err != nil {
		return err
	}
	switch {
	case context.IsPromote:
		j.PromoteMember(context.ID, etcd.ApplyBoth)
	case change.GetType() == removeNode:
		j.RemoveMember(context.ID, etcd.ApplyBoth)
	case change.GetType() == updateNode:
		j.UpdateRaftAttributes(context.ID, context.RaftAttributes, etcd.ApplyBoth)
	default:
		j.AddMember(&context.Member, etcd.ApplyBoth)
	}
	return nil
}

const highestID = 14

func (j judge) roster() (r cluster.Roster) {
	for _, m := range j.Members() {
		r.Members = append(r.Members, cluster.Member{ID: cluster.ID(m.ID), PeerURLs: m.PeerURLs, IsLearner: m.IsLearner})
	}
	for id := range types.ID(highestID + 1) {
		if j.IsIDRemoved(id) {
			r.Removed = append(r.Removed, cluster.ID(id))
		}
	}
	return r.Sorted()
}

// randomChange never removes member 1, since raft panics without a voter.
func randomChange(random *rand.Rand, first bool) (*raftpb.ConfChange, etcd.ConfigChangeContext) {
	var context etcd.ConfigChangeContext
	context.ID, context.PeerURLs = types.ID(2+random.IntN(highestID-1)), []string{fmt.Sprintf("http://host%d:2380", random.IntN(20))}
	kind := []raftpb.ConfChangeType{addNode, addNode, addLearner, addLearner, updateNode, removeNode}[random.IntN(6)]
	if context.IsLearner = kind == addLearner; first {
		context.ID, context.IsLearner, kind = 1, false, addNode
	} else if kind == addNode && random.IntN(2) == 0 {
		context.IsPromote, context.PeerURLs = true, nil
	}
	change := &raftpb.ConfChange{Type: &kind, NodeId: new(uint64(context.ID))}
	if kind != removeNode {
		change.Context, _ = json.Marshal(context)
	}
	return change, context
}

func TestRandomHistoriesFoldAsInEtcd(t *testing.T) {
	reasons := map[error]error{
		nil: nil, ErrRemoved: etcd.ErrIDRemoved, ErrExists: etcd.ErrIDExists, ErrNotFound: etcd.ErrIDNotFound,
		ErrNotLearner: etcd.ErrMemberNotLearner, ErrURLInUse: etcd.ErrPeerURLexists, ErrTooManyLearners: etcd.ErrTooManyLearners,
	}
	unseen := maps.Clone(reasons)
	for seed := range uint64(100) {
		random, maxLearners := rand.New(rand.NewPCG(seed, 0)), 1+int(seed%3)
		j, state := newJudge(t, maxLearners), State{}
		for index := range uint64(60) {
			change, context := randomChange(random, index == 0)
			before := state.Sorted()
			next, err := state.Apply(decode(t, index+1, wal.ConfChangeEntry, change), maxLearners)
			want, known := reasons[err]
			if etcdErr := j.apply(change, context); !known || !errors.Is(etcdErr, want) || !reflect.DeepEqual(next.Sorted(), j.roster()) {
				t.Fatalf("seed %d, %v: %+v, %v; etcd has %+v, %v", seed, change, next.Roster, err, j.roster(), etcdErr)
			}
			if !reflect.DeepEqual(state.Sorted(), before) {
				t.Fatalf("seed %d: %v has changed the state that it was applied to", seed, change)
			}
			delete(unseen, err)
			state = next
		}
	}
	if len(unseen) > 0 {
		t.Errorf("no history had %v", unseen)
	}
}

func voters(ids ...cluster.ID) (s State) {
	for _, id := range ids {
		s.Members = append(s.Members, cluster.Member{ID: id, Name: "m" + id.String()})
	}
	return s
}

func describe(s State) string {
	var words []string
	for _, m := range s.Members {
		words = append(words, m.ID.String()+map[bool]string{true: "L"}[m.IsLearner])
	}
	return strings.Join(words, " ")
}

func single(kind raftpb.ConfChangeType, id uint64) *raftpb.ConfChangeSingle {
	return &raftpb.ConfChangeSingle{Type: &kind, NodeId: &id}
}

func TestAJointConfigurationIsEnteredAndLeft(t *testing.T) {
	enter := decode(t, 5, wal.ConfChangeV2Entry, &raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{single(addNode, 4), single(removeNode, 2), single(addLearner, 3)}})
	leave := decode(t, 6, wal.ConfChangeV2Entry, &raftpb.ConfChangeV2{})
	if _, err := voters(1, 2, 3).Apply(leave, 1); err == nil {
		t.Error("a configuration that is not joint was left")
	}
	joint, err := voters(1, 2, 3).Apply(enter, 1)
	if err != nil || describe(joint) != "1 2 3 4" || !slices.Equal(joint.Joint.Voters, []uint64{1, 4}) || !slices.Equal(joint.Joint.VotersOutgoing, []uint64{1, 2, 3}) {
		t.Fatalf("entering gives %+v, %v", joint, err)
	}
	for _, e := range []Event{enter, {Op: Add, Member: cluster.Member{ID: 9}}} {
		if _, err := joint.Apply(e, 1); err == nil {
			t.Errorf("%s is taken in a joint configuration", e.Op)
		}
	}
	left, err := joint.Apply(leave, 1)
	if err != nil || describe(left) != "1 3L 4" || left.Joint != nil || left.Members[1].Name != "m3" {
		t.Errorf("leaving gives %+v, %v", left, err)
	}
}

func TestWhatRaftWouldPanicOnIsRejected(t *testing.T) {
	garbage, _ := Decode(&wal.Entry{Index: 7, Type: wal.ConfChangeEntry, Data: []byte{0xff}})
	for reason, e := range map[string]Event{
		"type 9 is unknown":     decode(t, 7, wal.ConfChangeEntry, &raftpb.ConfChange{Type: raftpb.ConfChangeType(9).Enum(), NodeId: new(uint64(2))}),
		"unexpected conf type":  decode(t, 7, wal.ConfChangeV2Entry, &raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{single(9, 2)}}),
		"transition is unknown": decode(t, 7, wal.ConfChangeV2Entry, &raftpb.ConfChangeV2{Transition: raftpb.ConfChangeTransition(9).Enum()}),
		"removed all voters":    decode(t, 7, wal.ConfChangeEntry, &raftpb.ConfChange{Type: removeNode.Enum(), NodeId: new(uint64(1))}),
		"cancels a change":      decode(t, 7, wal.ConfChangeEntry, &raftpb.ConfChange{Context: []byte("not JSON")}),
		"does not decode":       garbage,
	} {
		history := Replay(cluster.V35, []Seed{{State: voters(1), Index: 6}}, []Event{e}, whole)
		if after, _ := history.At(7); describe(after.State) != "1" || history.Changes[0].Index != 7 || !strings.Contains(history.Changes[0].Rejected, reason) {
			t.Errorf("want %q, got %+v with members %s", reason, history.Changes, describe(after.State))
		}
	}
}
