package plan_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
)

func oldMember(id cluster.ID, name string) cluster.Member {
	return cluster.Member{ID: id, Name: name, PeerURLs: []string{"http://" + name + ":2380"}, ClientURLs: []string{"http://" + name + ":2379"}}
}

func describeIdentity(id plan.Identity) string {
	var dropped []string
	for _, m := range id.Dropped {
		dropped = append(dropped, m.Name)
	}
	s := id.Self
	return fmt.Sprintf("%s %s %v %v in %s drops %v bans %v", s.ID, s.Name, s.PeerURLs, s.ClientURLs, id.ClusterID, dropped, id.Roster.Removed)
}

func TestTheSurvivorsIdentity(t *testing.T) {
	a, b := oldMember(0xa1, "a"), oldMember(0xb1, "b")
	pair := cluster.Roster{Members: []cluster.Member{a, b}, Removed: []cluster.ID{0xc1}}
	dir := plan.OldIdentity{MemberID: a.ID, ClusterID: 0xcc, Roster: pair, Self: a}
	removed := plan.OldIdentity{MemberID: 0xc1, ClusterID: 0xcc, Roster: pair, Self: oldMember(0xc1, "c")}
	backup := plan.OldIdentity{Roster: pair}
	oneStarted := plan.OldIdentity{Roster: cluster.Roster{Members: []cluster.Member{a, {ID: 0xd1}}}}
	type options = plan.IdentityOptions
	for _, c := range []struct {
		old     plan.OldIdentity
		options options
		want    string
	}{
		{dir, options{}, "a1 a [http://a:2380] [http://a:2379] in f2 drops [b] bans []"},
		{dir, options{Name: "z", PeerURLs: []string{" http://z:2380/"}}, "a1 z [http://z:2380] [] in f2 drops [b] bans []"},
		{dir, options{KeepClusterID: true}, "a1 a [http://a:2380] [http://a:2379] in cc drops [b] bans [c1 b1]"},
		{removed, options{}, "f1 c [http://c:2380] [http://c:2379] in f2 drops [a b] bans []"},
		{backup, options{Name: "b"}, "b1 b [http://b:2380] [http://b:2379] in f2 drops [a] bans []"},
		{backup, options{Name: "0xB1"}, "b1 b [http://b:2380] [http://b:2379] in f2 drops [a] bans []"},
		{backup, options{Name: "z"}, "f1 z [http://localhost:2380] [] in f2 drops [a b] bans []"},
		{plan.OldIdentity{Roster: pair, StoredName: "b"}, options{}, "b1 b "},
		{oneStarted, options{}, "a1 a "},
		{backup, options{}, "wrong options: no source says which member this is"},
		{backup, options{Name: "NAME"}, "wrong options: Options.Name is the placeholder NAME; give the member's real name. The members were a"},
		{backup, options{Name: "a", KeepClusterID: true}, "wrong options: Options.KeepClusterID: only a WAL"},
	} {
		id, err := plan.ChooseSurvivor(c.old, c.options, plan.FreshIDs{Member: 0xf1, Cluster: 0xf2})
		got := describeIdentity(id)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v:\n got %s\nwant %s", c.options, got, c.want)
		}
	}
}

func TestTheIDsOfAWholeClusterFollowFromItsDataAndOptions(t *testing.T) {
	const list = "a=http://a:2380,b=http://new:2380,b=http://other:2380"
	old := plan.OldIdentity{Roster: cluster.Roster{Members: []cluster.Member{oldMember(1, "a"), oldMember(2, "b"), oldMember(3, "c")}}}
	choose := func(name, list, token, data string) plan.Identity {
		id, err := plan.ChooseCluster(old, plan.IdentityOptions{Name: name, InitialCluster: list, InitialClusterToken: token}, []byte(data))
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	a := choose("a", list, "", "data")
	// The IDs are fixed here, since members that two releases have written must agree.
	if got, want := describeIdentity(a), "33df782849878351 a [http://a:2380] [http://a:2379] in 5499dd54d68dac96 drops [c] bans []"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	b := choose("b", "b=http://other:2380/, b=http://new:2380, a=http://a:2380,", "", "data")
	if b.ClusterID != a.ClusterID || fmt.Sprint(b.Roster) != fmt.Sprint(a.Roster) || b.Self.ID == a.Self.ID {
		t.Errorf("two members disagree:\n%+v\n%+v", a, b)
	}
	for _, other := range []plan.Identity{choose("a", list, "", "other data"), choose("a", list, "token", "data"), choose("", "a=http://a:2380", "", "data")} {
		if other.ClusterID == a.ClusterID || other.Self.ID == a.Self.ID {
			t.Errorf("another cluster has the same IDs: %+v", other)
		}
	}
}

func TestWrongIdentityOptionsAreNamed(t *testing.T) {
	const pair = "a=http://a:2380,b=http://b:2380"
	for says, o := range map[string]plan.IdentityOptions{
		"a name cannot hold":           {Name: "a=b"},
		"Options.PeerURLs takes URLs":  {PeerURLs: []string{"10.0.0.1:2380"}},
		"needs Options.InitialCluster": {InitialClusterToken: "t"},
		"to write: one of a, b":        {InitialCluster: pair},
		"must say which member":        {InitialCluster: pair, Name: "c"},
		"cannot go with":               {InitialCluster: pair, Name: "a", KeepClusterID: true},
		"has http://a:2380 for a":      {InitialCluster: pair, Name: "a", PeerURLs: []string{"http://b:2380"}},
		"http://a:2380 is not a name":  {InitialCluster: "http://a:2380"},
		"http://a:2380 is given twice": {InitialCluster: "a=http://a:2380,b=http://a:2380/"},
		"member a: ":                   {InitialCluster: "a=URL"},
		"names no member":              {InitialCluster: " , "},
	} {
		err := o.Validate()
		if !errors.Is(err, plan.ErrOptions) || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v: the error is %v, want %q", o, err, says)
		}
	}
}
