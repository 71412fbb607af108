package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/query/inspect"
)

func inspectJSON(t *testing.T, args ...string) inspect.Inspection {
	t.Helper()
	return decodeJSON[inspect.Inspection](execute(t, append([]string{"inspect", "-w", "json"}, args...)...).exits(exitDone))
}

func save(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	fixtures.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestInspectAndMembersAgreeWithEtcd(t *testing.T) {
	t.Parallel()
	fixtures.EachVersion(t, func(t *testing.T, v cluster.Version) {
		s := fixtures.Start(t, v)
		fixtures.NewWorkload(7).Run(s, 60)
		var truth fixtures.Truth
		var members []cluster.Member
		s.Lag(func() {
			s.Put("only", "in the WAL")
			_, err := s.Client().MemberAddAsLearner(s.Context(), []string{fixtures.FreeURL(t)})
			fixtures.Check(t, err)
			if _, err := s.Client().MemberAddAsLearner(s.Context(), []string{fixtures.FreeURL(t)}); err == nil {
				t.Fatal("etcd took a second learner")
			}
			s.Put("and", "another")
			truth, members = s.Truth(), s.Members()
		})
		fixtures.Guard(t, s.Dir)

		got := inspectJSON(t, s.Dir, "--hash").Sources[0]
		if got.Version != v || got.Name != "a" || got.Revision != truth.Revision || got.DBRevision != truth.Revision-2 || got.HashWithTail.Hash != truth.Hash {
			t.Errorf("%+v, want revision %d and hash %d", got, truth.Revision, truth.Hash)
		}
		output, err := exec.CommandContext(t.Context(), fixtures.Etcdutl(t, cluster.V37), "hashkv", fixtures.Copy(t, fixtures.DB(s.Dir))).Output()
		if want := fmt.Sprintf("%d, %d,", got.Hash.Hash, got.Hash.Revision); err != nil || !strings.HasPrefix(string(output), want) {
			t.Errorf("etcdutl hashkv says %s (%v), and inspect %s", output, err, want)
		}

		list := decodeJSON[session.MemberList](execute(t, "members", s.Dir, "-w", "json").exits(exitDone))
		if !reflect.DeepEqual(list.Members, members) {
			t.Errorf("members: %+v, want %+v", list.Members, members)
		}
		execute(t, "members", s.Dir, "--history").says("REJECTED, too many learners")
		execute(t, "members", s.Dir, "--at-index", "5").exits(exitDone).omits("learner")
		execute(t, "members", s.Dir, "--at-index", "5000").exits(exitFailed).says("out of reach", "entries 1 to")
	})
}

func TestSavedOutputStandsInForADir(t *testing.T) {
	t.Parallel()
	servers := fixtures.StartCluster(t, cluster.V35, 3)
	servers[0].Put("a", "1")
	servers[2].Kill()
	servers[0].WaitReady()
	servers[1].WaitForRevision(servers[0].Put("b", "2"))
	servers[0].Kill()
	servers[1].Kill()
	saved := execute(t, "inspect", servers[1].Dir, "-w", "json").stdout
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(saved, "\n", "\r\n"))
	fixtures.Check(t, err)
	for _, content := range []string{saved, "\ufeff" + saved, utf16, saved + saved} {
		file := save(t, "node b.json", content)
		if in := inspectJSON(t, servers[2].Dir, file); in.Freshest != servers[1].Dir+" in "+file || in.Sources[0].Revision != 3 {
			t.Errorf("%+v", in)
		}
	}
	execute(t, "recover", save(t, "b.json", saved), "--dry-run").exits(exitFailed).says("only inspect takes")
	execute(t, "inspect", save(t, "other.json", `{"members": []}`)).exits(exitFailed).says("not the output of")
	execute(t, "inspect", save(t, "later.json", `{"format": 2}`)).exits(exitFailed).says("format 2")
	if in := inspectJSON(t, servers[2].Dir, packedDir()); in.Freshest != "" || !strings.Contains(in.Why, "cannot be compared") {
		t.Errorf("two clusters: %+v", in)
	}
}

// The file must never be regenerated: every later release has to read it whole.
func TestFormat1OpensWholeAndTheLaterTermWins(t *testing.T) {
	t.Parallel()
	const file = "testdata/inspect-format-1.json"
	var want, got struct{ Sources []map[string]json.RawMessage }
	fixtures.Check(t, json.Unmarshal(fixtures.Read(t, file), &want))
	o := execute(t, "inspect", file, "-w", "json").says("its log ends in term 5, and that of /longer in " + file + " in term 4")
	got = decodeJSON[struct{ Sources []map[string]json.RawMessage }](o)
	for field, value := range want.Sources[1] {
		if bare := func(raw json.RawMessage) string { return strings.Join(strings.Fields(string(raw)), "") }; bare(got.Sources[0][field]) != bare(value) {
			t.Errorf("%s is %s, want %s", field, got.Sources[0][field], value)
		}
	}
}

func TestWithoutASourceTheUsualPlacesAreTried(t *testing.T) {
	t.Parallel()
	var stdout, stderr strings.Builder
	a := newApp(nil, &stdout, &stderr)
	dir := unpacked(t)
	a.usualPlaces = []string{t.TempDir(), dir}
	code := a.run(t.Context(), []string{"members"})
	outcome{t, nil, stdout.String(), stderr.String(), code}.exits(exitDone).says("reading "+dir, "voter, this one")
	execute(t, "members").exits(exitFailed).says("no SOURCE was named")
}

func TestALargeDBIsReadOnlyOnRequest(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V37)
	for i := range 135 {
		s.Put(fmt.Sprint(i), strings.Repeat("x", 1<<20))
	}
	var last int64
	s.Lag(func() {
		s.Delete("absent")
		last = s.Put("present", "1")
	})
	execute(t, "inspect", s.Dir).exits(exitDone).says(fmt.Sprintf("at most %d", last+1), fmt.Sprintf("the db alone has %d", last-1))
	if got := inspectJSON(t, s.Dir, "--hash").Sources[0]; got.Revision != last || got.Unreplayed != 0 {
		t.Errorf("with --hash: %+v, want revision %d", got, last)
	}
}
