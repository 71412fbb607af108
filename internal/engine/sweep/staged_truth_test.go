package sweep

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// change is one write or deletion of a key.
type change struct {
	db.Revision
	deleted                 bool
	key, value              string
	created, version, lease int64
}

func (c change) String() string {
	return fmt.Sprintf("%d.%d %q (deleted %t, created %d, version %d, lease %x, %d bytes)", c.Main, c.Sub, c.key, c.deleted, c.created, c.version, c.lease, len(c.value))
}

// state is all that a client could learn from a store, its keys aside.
type state struct {
	revision, compacted  int64
	leases, auth, alarms string
}

func stateOf(t *testing.T, s *store.Store, v cluster.Version) state {
	small := s.Buckets.State()
	auth := fmt.Sprintf("enabled %t, roles %q", small.AuthEnabled, s.Buckets[db.RolesBucket])
	for _, name := range small.Users {
		var user authpb.User
		fixtures.Check(t, proto.Unmarshal(s.Buckets[db.UsersBucket][name], &user))
		if v == cluster.V34 { // it salts a password anew at each replay
			user.Password = nil
		}
		auth += fmt.Sprintf(", %s %q %q", name, user.Roles, user.Password)
	}
	return state{s.Revision, max(s.Compacted, 1), fmt.Sprint(small.Leases), auth, fmt.Sprint(small.Alarms)}
}

// stateAt is the state after an entry, from the undamaged log. Live etcd cannot
// be asked for past leases and users.
func (sc *staged) stateAt(t *testing.T, index uint64) state {
	if known, ok := sc.states.Load(index); ok {
		return known.(state)
	}
	space := &scratch.Space{}
	defer func() { fixtures.Check(t, space.Close()) }()
	entries := weigh(t, session.Shallow, sc.born).Log.Between(0, index)
	result, err := replay.Run(t.Context(), store.Empty(), entries, replay.Options{Preview: true, Version: sc.version, Scratch: space})
	fixtures.Check(t, err)
	found := stateOf(t, result.Store, sc.version)
	sc.states.Store(index, found)
	return found
}

func (sc *staged) lastIndex(t *testing.T) uint64 { return fixtures.EntryWith(t, sc.born, "").Index }

// visible returns the changes that can be read between two revisions.
func visible(history []change, compacted, revision int64) map[change]bool {
	shown, oldest := map[change]bool{}, map[string]change{}
	for _, c := range history {
		if c.Main <= compacted {
			c.Sub = 0 // no client can see it any more
			oldest[c.key] = c
		} else if c.Main <= revision {
			shown[c] = true
		}
	}
	for _, c := range oldest {
		if !c.deleted {
			shown[c] = true
		}
	}
	return shown
}

// outcome is what the tool makes of a damaged dir.
type outcome struct {
	*session.View
	state
	history []change
}

func outcomeOf(t *testing.T, line *session.View, v cluster.Version) *outcome {
	result, err := line.State(t.Context())
	fixtures.Check(t, err)
	o := &outcome{View: line, state: stateOf(t, result.Store, v)}
	fixtures.Check(t, result.Scan(t.Context(), func(r *db.Record) error {
		if len(r.Key) > 0 {
			o.history = append(o.history, change{r.Revision, r.Deleted, string(r.Key), string(r.Value), r.CreateRevision, r.Version, r.Lease})
		}
		return nil
	}))
	return o
}

func (o *outcome) reports(codes ...string) bool {
	return slices.ContainsFunc(o.Losses, func(l session.Loss) bool { return slices.Contains(codes, string(l.Code)) })
}

// reportsRevision is whether a loss names the revision.
func (o *outcome) reportsRevision(revision int64) bool {
	return slices.ContainsFunc(o.Losses, func(l session.Loss) bool {
		return l.FirstRevision != 0 && l.FirstRevision <= revision && (l.LastRevision == 0 || revision <= l.LastRevision)
	})
}

func (o *outcome) reportsKey(key string) bool {
	return slices.ContainsFunc(o.Losses, func(l session.Loss) bool {
		return l.Code != "entries-lost" && slices.Contains(l.Keys, text.Escape(key))
	})
}

// reportsEnd is whether a loss names the first entry after the tail.
func (o *outcome) reportsEnd() bool {
	return slices.ContainsFunc(o.Losses, func(l session.Loss) bool {
		return (l.Code == "entries-lost" || l.Code == "end-unknown") && l.FirstIndex == o.End+1
	})
}

func (o *outcome) String() string {
	var lines []string
	if o.Base != nil {
		lines = append(lines, fmt.Sprintf("base %s at %d, tail to %d; %s", o.Base.Kind, o.Base.Index, o.End, strings.Join(o.Why(), "; ")))
	}
	for _, l := range o.Losses {
		lines = append(lines, fmt.Sprintf("%s (entries %d-%d, revisions %d-%d): %s", l.Code, l.FirstIndex, l.LastIndex, l.FirstRevision, l.LastRevision, l.Message))
	}
	return strings.Join(lines, "\n")
}

// unreported returns a way in which the outcome differs from the truth without
// saying so, or "". The log may end unannounced at mayEndAt or later.
func (sc *staged) unreported(t *testing.T, o *outcome, last, mayEndAt uint64) string {
	want := sc.stateAt(t, min(o.End, last))
	if o.End < mayEndAt && !o.reportsEnd() && want != sc.stateAt(t, last) {
		return fmt.Sprintf("the log ends at %d, not %d", o.End, last)
	}
	if o.reports("index-unknown") { // it may hold more than its index says
		want.revision = max(want.revision, o.revision)
	}
	// A tail that meets another state may decide otherwise, and the loss says so.
	diverges := o.reports("tail-uncertain")
	stale := diverges || o.reports("db-carved", "index-unknown", "bucket-differs")
	switch {
	case o.revision != want.revision && !o.reportsRevision(min(o.revision, want.revision)+1):
		return fmt.Sprintf("revision %d, want %d", o.revision, want.revision)
	case o.compacted != want.compacted && !stale && !o.reports("marks-lost") && !o.reportsRevision(want.compacted):
		return fmt.Sprintf("compacted at %d, want %d", o.compacted, want.compacted)
	case o.leases != want.leases && !stale && !o.reports("leases-lost"):
		return fmt.Sprintf("leases %s, want %s", o.leases, want.leases)
	case o.auth != want.auth && !o.reports("auth-lost", "auth-uncertain", "bucket-differs"):
		return fmt.Sprintf("auth %s, want %s", o.auth, want.auth)
	case o.alarms != want.alarms && !stale && !o.reports("marks-lost"):
		return fmt.Sprintf("alarms %s, want %s", o.alarms, want.alarms)
	}
	return sc.unreportedChange(o, max(o.compacted, want.compacted), want.revision)
}

func (sc *staged) unreportedChange(o *outcome, compacted, revision int64) string {
	want, got := visible(sc.history, compacted, revision), visible(o.history, compacted, o.revision)
	byRevision := func(a, b change) int { return a.Compare(b.Revision) }
	for _, c := range slices.SortedFunc(maps.Keys(want), byRevision) {
		if !got[c] && !o.isReplacedIn(o.history, c, compacted) && !o.reportsRevision(c.Main) && !o.reportsKey(c.key) {
			return "it lacks " + c.String()
		}
	}
	for _, c := range slices.SortedFunc(maps.Keys(got), byRevision) {
		if !want[c] && !o.isReplacedIn(sc.history, c, compacted) && !o.reportsRevision(c.Main) && !o.reportsKey(c.key) {
			return "it adds " + c.String()
		}
	}
	return ""
}

// isReplacedIn is whether a history has the change, and hides it only behind a
// reported revision. It then shows on one side and not on the other.
func (o *outcome) isReplacedIn(history []change, c change, compacted int64) bool {
	return slices.ContainsFunc(history, func(same change) bool { same.Sub = c.Sub; return same == c }) &&
		slices.ContainsFunc(history, func(later change) bool {
			return later.key == c.key && later.Main > c.Main && later.Main <= compacted && o.reportsRevision(later.Main)
		})
}

// expectServed starts etcd on a recovery, and compares it with the outcome.
func (sc *staged) expectServed(t *testing.T, s *fixtures.Server, o *outcome) {
	t.Helper()
	if s.Start(); len(o.Losses) == 0 && o.revision == sc.truth.Revision {
		s.Expect(sc.truth)
		return
	}
	got := map[change]bool{}
	served := s.Do(clientv3.OpGet("", clientv3.WithPrefix())).Get()
	for _, kv := range served.Kvs {
		got[change{db.Revision{Main: kv.ModRevision}, false, string(kv.Key), string(kv.Value), kv.CreateRevision, kv.Version, kv.Lease}] = true
	}
	if served.Header.Revision != o.revision && !o.reportsRevision(o.revision+1) {
		t.Errorf("etcd serves revision %d, but the plan was for %d", served.Header.Revision, o.revision)
	}
	planned := visible(o.history, o.revision, o.revision)
	for _, c := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(planned))) {
		// etcd counts versions from the records that are left, so it may differ in the tail.
		if got[c] != planned[c] && (!o.reports("tail-uncertain") || !slices.ContainsFunc(o.history, func(later change) bool {
			return later.key == c.key && later.Main > o.Base.Store.Revision
		}) && c.Main <= o.Base.Store.Revision) {
			t.Errorf("%s: served %t, planned %t", c, got[c], planned[c])
		}
	}
}
