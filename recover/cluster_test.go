package recover_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

func TestAWholeClusterComesBackAtOnce(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		old, want := crashed(t, v)
		var servers []*fixtures.Server
		var list []string
		for _, name := range []string{"x", "y", "z"} {
			s := fixtures.NewServer(t, v, name)
			s.SegmentSize = old.SegmentSize
			servers, list = append(servers, s), append(list, name+"="+s.PeerURL)
		}
		optionsOf := func(s *fixtures.Server) options {
			return options{Name: s.Name, InitialCluster: strings.Join(list, ","), InitialClusterToken: "second life"}
		}
		// One member is built in place, one with its tail carried, and one with it applied.
		x, y, z := servers[0], servers[1], servers[2]
		x.Dir = fixtures.Copy(t, old.Dir)
		record, err := etcdrecover.Reset(t.Context(), x.Dir, optionsOf(x), config{})
		check(t, err)
		y.Dir = recovered(t, optionsOf(y), old.Dir).Output
		asK3s := optionsOf(z)
		asK3s.Distribution = "k3s"
		z.Dir = recovered(t, asK3s, old.Dir).Output

		for _, s := range servers {
			s.Launch()
		}
		for i, s := range servers {
			s.WaitReady()
			s.Expect(want)
			if planned := record.Plan.Members[i]; s.ID() != planned.ID || len(s.Members()) != 3 {
				t.Errorf("%s is %s among %+v, and the plan has %+v", s.Name, s.ID(), s.Members(), planned)
			}
		}
		x.Kill()
		y.WaitReady()
		y.Put("written", "by two of three")
	})
}

func TestOnlyTheSameDataGivesTheSameClusterID(t *testing.T) {
	t.Parallel()
	c := forge.New(t, cluster.V35, 3)
	early := c.PutMany("/k/", 30)
	c.Grant(7)
	c.Delete("/k/003", "")
	c.Compact(c.Revision())
	c.Put("/k/004", "last")
	a, b := c.Dir(forge.Files{}), c.Dir(forge.Files{Member: 1, Applied: early})
	behind := c.Dir(forge.Files{Member: 2, Applied: early, LogTo: c.Index() - 1})
	idOf := func(o options, sources ...string) cluster.ID {
		o.Name, o.InitialCluster = "x", "x=http://x:2380,y=http://y:2380"
		return plan(t, o, sources...).ClusterID
	}

	want := idOf(options{}, a)
	for name, id := range map[string]cluster.ID{
		"a rerun":                 idOf(options{}, a),
		"a peer with an older db": idOf(options{}, b),
		"more sources":            idOf(options{}, behind, b, a),
		"a backup of the end":     idOf(options{}, c.Backup(c.Index())),
		"a defragmentation":       idOf(options{Defrag: true}, a),
	} {
		if id != want {
			t.Errorf("%s gives %s, want %s", name, id, want)
		}
	}

	changed := fixtures.Copy(t, c.Backup(c.Index()))
	content := fixtures.Read(t, changed)
	content = []byte(strings.ReplaceAll(string(content[:len(content)-32]), "last", "lost"))
	check(t, os.WriteFile(changed, content, 0o600))
	c.SetAlarm(0, pb.AlarmType_NOSPACE, true)
	seen := map[cluster.ID]string{want: "the end"}
	for name, id := range map[string]cluster.ID{
		"a member that is behind": idOf(options{}, behind),
		"another value":           idOf(options{}, changed),
		"one more entry":          idOf(options{}, c.Dir(forge.Files{})),
		"a bump":                  idOf(options{BumpRevision: 1000, MarkCompacted: true}, a),
		"a compaction":            idOf(options{Compact: true}, a),
		"a token":                 idOf(options{InitialClusterToken: "t"}, a),
	} {
		if other, isTaken := seen[id]; isTaken {
			t.Errorf("%s gives the ID of %s", name, other)
		}
		seen[id] = name
	}
}

func TestAuthIsSwitchedOffOnlyAfterTheTail(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		a := startSmall(t, v)
		_, err := a.Client().UserAdd(a.Context(), "guest", "guest")
		check(t, err)
		a.EnableAuth("forgotten")
		guest, err := a.Dial("guest", "guest")
		check(t, err)
		var want []string
		a.Lag(func() {
			if _, err := guest.Put(a.Context(), "denied", "and in the log"); err == nil {
				t.Error("the guest may write")
			}
			a.Put("allowed", "value")
			want, _ = a.Keys(0)
		})
		_ = guest.Close() // its server is gone
		a.RootPassword = ""

		record := recovered(t, options{DisableAuth: true}, a.Dir)
		s := serve(t, a, record)
		expectKeys(t, s, want)
		users, err := s.Client().UserList(s.Context())
		check(t, err)
		if len(users.Users) != 2 || record.Plan.AuthEnabled {
			t.Errorf("the users are %q, and the plan is %+v", users.Users, record.Plan)
		}
		_, changeErr := s.Client().UserChangePassword(s.Context(), "root", "new")
		_, enableErr := s.Client().AuthEnable(s.Context())
		check(t, errors.Join(changeErr, enableErr))
	})
}

// k3s reads the db before etcd has applied any log.
func TestTheDBOfK3sHoldsTheTail(t *testing.T) {
	t.Parallel()
	a, w := startSmall(t, cluster.V35), fixtures.NewWorkload(3)
	w.Run(a, 30)
	var want fixtures.Truth
	a.Lag(func() {
		w.Run(a, 30)
		a.Compact(a.Put("compacted", "in the tail"))
		a.Put("/bootstrap/1a2b", "rotated")
		want = a.Truth()
	})
	out := filepath.Join(t.TempDir(), "out")
	p, err := collect(t, config{Output: out}, a.Dir).Plan(t.Context(), options{Distribution: "k3s"})
	check(t, err)
	record, err := p.Apply(t.Context(), out)
	check(t, err)

	dbAlone := fixtures.Copy(t, fixtures.DB(out))
	serve(t, a, recovered(t, options{}, dbAlone)).Expect(want)
	serve(t, a, record).Expect(want)
}
