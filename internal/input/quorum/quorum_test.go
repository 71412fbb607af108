package quorum

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func specOf(timeout time.Duration, password string, urls ...string) *clientv3.ConfigSpec {
	spec := &clientv3.ConfigSpec{Endpoints: urls, DialTimeout: timeout, RequestTimeout: timeout}
	if password != "" {
		spec.Auth = &clientv3.AuthConfig{Username: "root", Password: password}
	}
	return spec
}

func TestAClusterFromQuorumToNone(t *testing.T) {
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		servers := fixtures.StartCluster(t, v, 2)
		a, b := servers[0], servers[1]
		revision := a.Put("key", "value")
		a.SetAlarm(pb.AlarmType_NOSPACE, true)
		closed := fixtures.FreeURL(t)

		report, err := Ask(t.Context(), specOf(fixtures.Patience, "", closed, a.ClientURL))
		fixtures.Check(t, err)
		state, answer := report.Of(0)
		want := Answer{a.ClientURL, true, answer.ClusterID, a.ID(), revision, a.Members(), []db.Alarm{{Member: a.ID(), Type: "NOSPACE"}}}
		if state != Alive || answer.ClusterID == 0 || !reflect.DeepEqual(answer, want) {
			t.Errorf("got %s and %+v, want %+v", state, answer, want)
		}
		if len(report.Failures) != 1 || !strings.Contains(report.Failures[0].Reason, "connection refused") {
			t.Errorf("the failures are %v", report.Failures)
		}

		a.EnableAuth("secret")
		if _, err := Ask(t.Context(), specOf(fixtures.Patience, "wrong", a.ClientURL)); !errors.Is(err, ErrLogin) {
			t.Errorf("a wrong password gave %v", err)
		}
		// Some releases show their members to anyone.
		if report, err := Ask(t.Context(), specOf(fixtures.Patience, "", a.ClientURL)); !errors.Is(err, ErrLogin) && !report.Answers[0].HasQuorum {
			t.Errorf("no password gave %+v", report)
		}
		report, err = Ask(t.Context(), specOf(fixtures.Patience, "secret", a.ClientURL))
		fixtures.Check(t, err)
		if !reflect.DeepEqual(report.Answers, []Answer{want}) {
			t.Errorf("root got %+v, want %+v", report.Answers, want)
		}

		b.Kill()
		a.Retry(func(context.Context) error {
			report, err := Ask(t.Context(), specOf(time.Second, "secret", a.ClientURL, b.ClientURL))
			if err != nil {
				return err
			}
			if state, _ := report.Of(want.ClusterID); state != Lost {
				return fmt.Errorf("the quorum is %s", state)
			}
			return nil
		})
	})
}

func TestSilenceIsNotALostQuorum(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	fixtures.Check(t, err)
	t.Cleanup(func() { fixtures.Check(t, silent.Close()) })
	for _, url := range []string{fixtures.FreeURL(t), silent.Addr().String()} {
		if report, err := Ask(t.Context(), specOf(200*time.Millisecond, "", url)); !errors.Is(err, ErrConnect) {
			t.Errorf("%s gave %+v and %v", url, report, err)
		}
	}
}

func TestWhichAnswerCounts(t *testing.T) {
	t.Parallel()
	alive, cutOff := Answer{URL: "alive", HasQuorum: true, ClusterID: 1}, Answer{URL: "cut-off", ClusterID: 1}
	other, locked := Answer{URL: "other", HasQuorum: true, ClusterID: 2}, Answer{URL: "locked"}
	for _, c := range []struct {
		answers []Answer
		id      cluster.ID
		state   State
		says    string
	}{
		{[]Answer{cutOff, alive}, 1, Alive, "alive has a quorum, at"},
		{[]Answer{other, cutOff}, 1, Lost, "cut-off runs, and has no leader"},
		{[]Answer{other}, 1, OtherCluster, "its cluster is 2, and these files are of cluster 1"},
		{[]Answer{cutOff}, 2, OtherCluster, "cut-off has no quorum"},
		{[]Answer{other}, 0, Alive, "other has a quorum"},
		{[]Answer{locked}, 1, Lost, "locked runs"},
	} {
		report := &Report{Answers: c.answers}
		if state, _ := report.Of(c.id); state != c.state || !strings.Contains(report.Describe(c.id), c.says) {
			t.Errorf("%+v for cluster %s: got %s and %q", c.answers, c.id, state, report.Describe(c.id))
		}
	}
}

func TestAMemberWithoutALeaderMayOnlyBeCutOff(t *testing.T) {
	t.Parallel()
	var roster cluster.Roster
	for i, name := range []string{"a", "b", "c"} {
		roster.Members = append(roster.Members, cluster.Member{ID: cluster.ID(i + 1), Name: name, ClientURLs: []string{"http://" + name}})
	}
	a, b := Answer{MemberID: 1}, Answer{MemberID: 2}
	for name, c := range map[string]struct {
		report  Report
		stopped []cluster.ID
		ends    string
	}{
		"only one was asked":      {Report{Answers: []Answer{a}}, nil, "--endpoints=http://b,http://c"},
		"it hides its ID":         {Report{Answers: []Answer{{}}}, nil, "--endpoints=http://a,http://b,http://c"},
		"two have no leader":      {Report{Answers: []Answer{a, b}}, nil, ""},
		"a second does not reply": {Report{Answers: []Answer{a}, Failures: []Failure{{}}}, nil, ""},
		"a second is stopped":     {Report{Answers: []Answer{a}}, []cluster.ID{2}, ""},
	} {
		doubt := c.report.Doubt(roster, c.stopped)
		if (doubt == "") != (c.ends == "") || !strings.HasSuffix(doubt, c.ends) {
			t.Errorf("%s: %q", name, doubt)
		}
	}
}
