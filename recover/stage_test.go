package recover_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

type (
	options = etcdrecover.Options
	config  = etcdrecover.Config
)

var check = fixtures.Check

// startSmall starts a cluster of one whose WAL segments are cheap to copy.
func startSmall(t *testing.T, v cluster.Version, flags ...string) *fixtures.Server {
	t.Helper()
	s := fixtures.NewServer(t, v, "a", flags...)
	s.SegmentSize = 256 << 10
	return s.Start()
}

// startRestored starts a cluster of one whose log does not hold its first writes.
func startRestored(t *testing.T, v cluster.Version) *fixtures.Server {
	t.Helper()
	earlier := startSmall(t, v)
	earlier.Put("from", "an earlier life")
	s := fixtures.NewServer(t, v, "a")
	s.SegmentSize = earlier.SegmentSize
	s.Restore(earlier.Backup())
	earlier.Kill()
	return s.Start()
}

// crashed returns a killed cluster of one, whose last writes are only in its WAL.
func crashed(t *testing.T, v cluster.Version, flags ...string) (s *fixtures.Server, want fixtures.Truth) {
	t.Helper()
	s, w := startSmall(t, v, flags...), fixtures.NewWorkload(7)
	w.Run(s, 30)
	s.Lag(func() {
		w.Run(s, 30)
		want = s.Truth()
	})
	return s, want
}

func collect(t *testing.T, c config, sources ...string) *etcdrecover.Evidence {
	t.Helper()
	evidence, err := etcdrecover.Collect(t.Context(), sources, c)
	check(t, err)
	t.Cleanup(func() { check(t, evidence.Close()) })
	return evidence
}

func plan(t *testing.T, o options, sources ...string) *etcdrecover.Plan {
	t.Helper()
	p, err := collect(t, config{}, sources...).Plan(t.Context(), o)
	check(t, err)
	return p
}

func apply(t *testing.T, p *etcdrecover.Plan) *etcdrecover.Record {
	t.Helper()
	record, err := p.Apply(t.Context(), filepath.Join(t.TempDir(), "out"))
	check(t, err)
	return record
}

func recovered(t *testing.T, o options, sources ...string) *etcdrecover.Record {
	t.Helper()
	evidence := collect(t, config{}, sources...)
	defer func() { check(t, evidence.Close()) }()
	p, err := evidence.Plan(t.Context(), o)
	check(t, err)
	return apply(t, p)
}

// serverOn returns a stopped server like old on another dir, with ports of its own.
func serverOn(t *testing.T, old *fixtures.Server, dir string, flags ...string) *fixtures.Server {
	t.Helper()
	s := fixtures.NewServer(t, old.Version, old.Name, flags...)
	s.Dir, s.RootPassword, s.SegmentSize = dir, old.RootPassword, old.SegmentSize
	return s
}

// serve starts etcd on a result, and holds it to what the plan has promised.
func serve(t *testing.T, old *fixtures.Server, record *etcdrecover.Record, flags ...string) *fixtures.Server {
	t.Helper()
	s := serverOn(t, old, record.Output, flags...)
	s.Name = record.Plan.Member.Name
	expectPromised(t, s.Start(), record.Plan)
	return s
}

// exportAndRestore starts etcd on what its own tool restores from an export.
func exportAndRestore(t *testing.T, old *fixtures.Server, o options, sources ...string) (*fixtures.Server, *etcdrecover.Plan) {
	t.Helper()
	evidence := collect(t, config{}, sources...)
	defer func() { check(t, evidence.Close()) }()
	record, err := evidence.Export(t.Context(), filepath.Join(t.TempDir(), "export.db"), o)
	check(t, err)
	s := serverOn(t, old, filepath.Join(t.TempDir(), "restored"))
	s.Restore(record.Output)
	return s.Start(), record.Plan
}

func expectPromised(t *testing.T, s *fixtures.Server, p *etcdrecover.Plan) {
	t.Helper()
	if m := s.Members(); len(m) != 1 || m[0].ID != p.Member.ID || m[0].IsLearner || !slices.Equal(m[0].PeerURLs, p.Member.PeerURLs) {
		t.Errorf("the members are %+v, and the plan has %+v", m, p.Member)
	}
	status, err := s.Client().Status(s.Context(), s.ClientURL)
	check(t, err)
	if h := status.Header; h.Revision != p.Revision || cluster.ID(h.ClusterId) != p.ClusterID || h.RaftTerm < p.Term {
		t.Errorf("etcd says %v, and the plan has revision %d, cluster %s and term %d", h, p.Revision, p.ClusterID, p.Term)
	}
}

func expectKeys(t *testing.T, s *fixtures.Server, want []string) {
	t.Helper()
	if got, _ := s.Keys(0); !slices.Equal(got, want) {
		t.Errorf("the keys are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func expectError(t *testing.T, err, kind error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("the error is %v, want %v", err, kind)
	}
	expectSaid(t, []string{err.Error()}, phrases...)
}

func expectSaid(t *testing.T, lines []string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if all := strings.Join(lines, "\n"); !strings.Contains(all, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, all)
		}
	}
}

func expectLoss(t *testing.T, err error, code string) {
	t.Helper()
	var refusal *etcdrecover.LossError
	if !errors.As(err, &refusal) || !slices.ContainsFunc(refusal.Losses, func(l etcdrecover.Loss) bool { return l.Code == code }) {
		t.Fatalf("the error is %v, want the loss %s", err, code)
	}
}

func expectNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("%s holds %q, want %q", dir, names, want)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// side runs a subtest beside its siblings.
func side(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func killAll(servers ...*fixtures.Server) {
	for _, s := range servers {
		s.Kill()
	}
}
