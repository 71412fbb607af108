package membership

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
)

func whole(_, _ uint64) bool { return true }

func event(index uint64, op Op, id cluster.ID) Event {
	return Event{Index: index, Op: op, Member: cluster.Member{ID: id, IsLearner: op == AddLearner}}
}

func withLearners(s State, ids ...cluster.ID) State {
	for _, id := range ids {
		s.Members = append(s.Members, cluster.Member{ID: id, IsLearner: true})
	}
	return s
}

func TestHistoryTrustsWhatTheWritingVersionTrusts(t *testing.T) {
	from := func(first uint64) func(_, _ uint64) bool {
		return func(after, upTo uint64) bool { return after+1 >= first || after >= upTo }
	}
	snap, zombieBucket := Seed{State: voters(1), Index: 10}, Seed{State: voters(1, 9), Index: 20, FromDB: true}
	twoLearners := []Event{event(11, AddLearner, 2), event(12, AddLearner, 3)}
	for name, c := range map[string]struct {
		version cluster.Version
		seeds   []Seed
		events  []Event
		first   uint64 // of the entries that were seen
		want    string
		exact   bool
	}{
		"3.5 never reads the bucket":             {cluster.V35, []Seed{snap, zombieBucket}, nil, 11, "1", true},
		"from 3.6 the bucket rules":              {cluster.V36, []Seed{snap, zombieBucket}, nil, 11, "1 9", true},
		"the bucket bridges a hole":              {cluster.V35, []Seed{snap, zombieBucket}, nil, 15, "1 9", true},
		"a hole after the last copy is a doubt":  {cluster.V35, []Seed{snap}, nil, 15, "1", false},
		"a second learner is refused by default": {cluster.V36, []Seed{snap}, twoLearners, 11, "1 2L", true},
		"unless it is seen to start":             {cluster.V36, []Seed{snap}, append(twoLearners, event(13, Publish, 3)), 11, "1 2L 3L", true},
		"or a later copy has it":                 {cluster.V35, []Seed{snap, {State: withLearners(voters(1), 2, 3), Index: 20, FromDB: true}}, twoLearners, 11, "1 2L 3L", true},
		"a promotion that 3.5's bucket has missed": {
			cluster.V35, []Seed{{State: withLearners(voters(1), 2), Index: 10}, {State: withLearners(voters(1), 2), Index: 20, FromDB: true}},
			[]Event{event(16, Promote, 2)}, 15, "1 2", true,
		},
		"the same with no copy before it": {
			cluster.V35, []Seed{{State: withLearners(voters(1), 2), Index: 20, FromDB: true}}, []Event{event(16, Promote, 2)}, 15, "1 2", true,
		},
	} {
		point, exact := Replay(c.version, c.seeds, c.events, from(c.first)).At(30)
		if describe(point.State) != c.want || exact != c.exact {
			t.Errorf("%s: %s (exact: %v), want %s (%v)", name, describe(point.State), exact, c.want, c.exact)
		}
	}
}
