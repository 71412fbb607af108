package journal_test

import (
	"reflect"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

type requests = []*pb.InternalRaftRequest

var (
	noSpace = db.Alarm{Member: 0xa, Type: "NOSPACE"}
	corrupt = db.Alarm{Member: 0xa, Type: "CORRUPT"}
	addUser = &pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: "ann"}}
	revoke  = &pb.InternalRaftRequest{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 1}}
)

// grant and revoke are both about the lease 1.
func grant(ttl int64) *pb.InternalRaftRequest {
	return &pb.InternalRaftRequest{LeaseGrant: &pb.LeaseGrantRequest{ID: 1, TTL: ttl}}
}

func alarmRequest(action pb.AlarmRequest_AlarmAction, a db.Alarm) *pb.InternalRaftRequest {
	return &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: action, MemberID: uint64(a.Member), Alarm: pb.AlarmType(pb.AlarmType_value[a.Type])}}
}

func raise(a db.Alarm) *pb.InternalRaftRequest  { return alarmRequest(pb.AlarmRequest_ACTIVATE, a) }
func disarm(a db.Alarm) *pb.InternalRaftRequest { return alarmRequest(pb.AlarmRequest_DEACTIVATE, a) }

// journalOf logs the requests at the indexes from 1 on.
func journalOf(t *testing.T, log requests) *journal.Journal {
	t.Helper()
	j := &journal.Journal{}
	for i, r := range log {
		r = proto.CloneOf(r)
		r.Header = &pb.RequestHeader{ID: uint64(i + 1)}
		data, err := proto.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		j.Add(&wal.Entry{Index: uint64(i + 1), Type: wal.NormalEntry, Data: data})
	}
	return j
}

func TestAlarmsAtAnotherEntry(t *testing.T) {
	type alarms = []db.Alarm
	peers := db.Alarm{Member: 0xb, Type: "NOSPACE"}
	for _, test := range []struct {
		name         string
		log          requests
		from, to     uint64
		stored, want alarms
	}{
		{"raised twice", requests{raise(noSpace), raise(noSpace)}, 0, 2, nil, alarms{noSpace}},
		{"raised and disarmed", requests{raise(noSpace), disarm(noSpace)}, 0, 2, nil, nil},
		{"not yet disarmed", requests{raise(noSpace), disarm(noSpace)}, 0, 1, nil, alarms{noSpace}},
		{"others stay", requests{disarm(noSpace)}, 0, 1, alarms{corrupt, noSpace, peers}, alarms{corrupt, peers}},
		{"listing changes nothing", requests{alarmRequest(pb.AlarmRequest_GET, noSpace)}, 0, 1, alarms{noSpace}, alarms{noSpace}},
		{"the db is past the change", requests{raise(noSpace), addUser}, 1, 2, nil, nil},
		{"back to before it was raised", requests{raise(noSpace)}, 1, 0, alarms{noSpace}, nil},
		{"back to before it was disarmed", requests{disarm(noSpace)}, 1, 0, nil, alarms{noSpace}},
		{"from an unknown time", requests{raise(noSpace), disarm(noSpace)}, journal.Anytime, 2, alarms{noSpace}, nil},
	} {
		if got := journalOf(t, test.log).Alarms(test.stored, test.from, test.to); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func TestLeasesAtAnotherEntry(t *testing.T) {
	present := func(ttl int64) journal.LeaseMoves { return journal.LeaseMoves{Present: []db.Lease{{ID: 1, TTL: ttl}}} }
	absent, older, unchanged := journal.LeaseMoves{Absent: []int64{1}}, journal.LeaseMoves{Older: []int64{1}}, journal.LeaseMoves{}
	for _, test := range []struct {
		name     string
		log      requests
		from, to uint64
		want     journal.LeaseMoves
	}{
		{"granted", requests{grant(60), revoke}, 0, 1, present(60)},
		{"revoked", requests{grant(60), revoke}, 0, 2, absent},
		{"a second grant fails", requests{grant(60), grant(90)}, 0, 2, present(60)},
		{"granted anew", requests{grant(60), revoke, grant(90)}, 0, 3, present(90)},
		{"too long a TTL is refused", requests{grant(9_000_000_001)}, 0, 1, unchanged},
		{"NOSPACE refuses a grant", requests{raise(noSpace), grant(60), disarm(noSpace)}, 0, 3, unchanged},
		{"and no longer once it is disarmed", requests{raise(noSpace), grant(60), disarm(noSpace), grant(90)}, 0, 4, present(90)},
		{"NOSPACE lets a revocation through", requests{grant(60), raise(noSpace), revoke}, 0, 3, absent},
		{"CORRUPT refuses a revocation", requests{grant(60), raise(corrupt), revoke}, 0, 3, present(60)},
		{"back to before the revocation", requests{grant(60), revoke}, 2, 1, present(60)},
		{"back to before the grant", requests{grant(60), revoke}, 2, 0, absent},
		{"back to a lease that is older than the log", requests{revoke}, 1, 0, older},
	} {
		if got := journalOf(t, test.log).Leases(nil, test.from, test.to); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
	if got := journalOf(t, requests{grant(60)}).Leases([]db.Alarm{noSpace}, 0, 1); !reflect.DeepEqual(got, unchanged) {
		t.Errorf("an alarm that is older than the log lets a grant through: %+v", got)
	}
}

func stored(index uint64, hasLease bool, alarms ...db.Alarm) journal.Stored {
	return journal.Stored{Index: index, Alarms: alarms, HasLease: func(int64) bool { return hasLease }}
}

// A sound db must never be contradicted, so whatever may have been refused proves nothing.
func TestWhetherADBAgreesWithTheJournal(t *testing.T) {
	ahead, withAuth := stored(1, false), stored(1, true)
	ahead.MayBeAhead, withAuth.AuthEnabled = true, true
	for _, test := range []struct {
		name   string
		log    requests
		db     journal.Stored
		agrees bool
	}{
		{"it has the lease", requests{grant(60), revoke}, stored(1, true), true},
		{"it lacks the lease", requests{grant(60), revoke}, stored(1, false), false},
		{"3.4 may be past the revocation", requests{grant(60), revoke}, ahead, true},
		{"it has a revoked lease", requests{revoke}, stored(1, true), false},
		{"auth may have refused the revocation", requests{revoke}, withAuth, true},
		{"an alarm may have refused the grant", requests{grant(60)}, stored(1, false, noSpace), true},
		{"it lacks the alarm", requests{raise(noSpace)}, stored(1, false), false},
		{"it has a disarmed alarm", requests{disarm(noSpace)}, stored(1, false, noSpace), false},
		{"it has not come to the alarm", requests{addUser, raise(noSpace)}, stored(1, false), true},
	} {
		j := journalOf(t, test.log)
		if agrees := j.AgreesOnLeases(test.db) && j.AgreesOnAlarms(test.db); agrees != test.agrees {
			t.Errorf("%s: got %t", test.name, agrees)
		}
	}
}

func TestHowFarADBOf34HasReallyCome(t *testing.T) {
	for _, test := range []struct {
		name       string
		log        requests
		db         journal.Stored
		isComplete bool
		want       uint64
	}{
		{"it holds a later lease", requests{addUser, grant(60), grant(60)}, stored(1, true), true, 2},
		{"it lacks that lease", requests{addUser, grant(60)}, stored(1, false), true, 1},
		{"the lease may be older than the log", requests{addUser, grant(60)}, stored(1, true), false, 1},
		{"the log has revoked the older one", requests{revoke, grant(60)}, stored(1, true), false, 2},
		{"it lacks an alarm that is disarmed later", requests{raise(noSpace), addUser, disarm(noSpace)}, stored(1, false), false, 3},
		{"it still has that alarm", requests{raise(noSpace), disarm(noSpace)}, stored(1, false, noSpace), false, 1},
	} {
		if got := journalOf(t, test.log).ProvedIndex(test.db, test.isComplete); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestWhereAuthAndAlarmsChange(t *testing.T) {
	j := journalOf(t, requests{grant(60), addUser, grant(60), disarm(noSpace), revoke})
	if !j.ChangesAuth(1, 2) || !j.ChangesAuth(2, 1) || j.ChangesAuth(2, 5) || j.ChangesAlarms(0, 3) || !j.ChangesAlarms(3, 4) {
		t.Error("want auth changed by entry 2 alone, and the alarms by entry 4")
	}
	for index, want := range []uint64{0, 0, 2, 2, 4, 4} {
		if got := j.LastGuardChange(uint64(index)); got != want {
			t.Errorf("up to entry %d: the last change is %d, want %d", index, got, want)
		}
	}
	if !j.MayRefuse(nil, 3, true) || j.MayRefuse(nil, 3, false) || j.MayRefuse(nil, 5, true) {
		t.Error("want NOSPACE to refuse only what needs space, and only until it is disarmed")
	}
}
