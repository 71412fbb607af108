// Package journal is the one fold of the log over leases and alarms.
//
// Unlike a write to a key, a grant, a revocation or a change of an alarm leaves
// the same state whether or not it succeeded: after a grant the lease exists, and
// after a revocation it does not. So the last change before an entry decides the
// state there, and no replay is needed. Only an alarm or auth can refuse one.
//
// Going back is less sure. Before its first logged change, a thing is taken to
// have been in the other state.
package journal

import (
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Kinds are the entries that a journal takes in.
var Kinds = wal.Kinds(wal.LeaseGrant, wal.LeaseRevoke, wal.Alarm, wal.Auth, wal.Compaction)

// Anytime stands for the index of a state whose time is not known.
const Anytime = math.MaxUint64

// maxTTL is etcd's limit. It refuses a longer grant.
const maxTTL = 9_000_000_000

// Journal is the changes that some entries make outside the keys. Its zero value
// is empty. It answers for one unbroken run of the log.
type Journal struct {
	// AuthChanges are the entries that ask to change users, roles or the auth switch.
	AuthChanges []uint64
	Compactions []Compaction

	alarms     map[db.Alarm][]change
	alarmOrder []db.Alarm
	leases     map[int64][]change
}

// Compaction is a request to compact. etcd refuses one for a future revision.
type Compaction struct {
	Index    uint64
	Revision int64
}

// change begins or ends a lease or an alarm.
type change struct {
	index  uint64
	begins bool
	ttl    int64
	sender sender
}

// sender says whom auth would have to let through.
type sender uint8

const (
	nobody sender = iota
	root
	otherUser
)

// Add takes in the next entry.
func (j *Journal) Add(e *wal.Entry) {
	switch e.Kind() {
	case wal.Auth:
		j.AuthChanges = append(j.AuthChanges, e.Index)
	case wal.Compaction:
		r, _ := e.Request() // one that does not decode compacted nothing
		j.Compactions = append(j.Compactions, Compaction{e.Index, r.V3.GetCompaction().GetRevision()})
	case wal.Alarm:
		j.addAlarm(e)
	case wal.LeaseGrant, wal.LeaseRevoke:
		j.addLease(e)
	}
}

func (j *Journal) addAlarm(e *wal.Entry) {
	alarm, raised, ok := request.AlarmChange(e)
	if !ok {
		return
	}
	if j.alarms == nil {
		j.alarms = map[db.Alarm][]change{}
	}
	if j.alarms[alarm] == nil {
		j.alarmOrder = append(j.alarmOrder, alarm)
	}
	j.alarms[alarm] = append(j.alarms[alarm], change{index: e.Index, begins: raised})
}

func (j *Journal) addLease(e *wal.Entry) {
	if j.leases == nil {
		j.leases = map[int64][]change{}
	}
	from := nobody
	if header := request.HeaderOf(e); header.IsRoot() {
		from = root
	} else if len(header.User) > 0 {
		from = otherUser
	}
	request.Ops(e, func(op request.Op) {
		if op.Lease != 0 && op.TTL <= maxTTL {
			j.leases[op.Lease] = append(j.leases[op.Lease], change{e.Index, op.Verb == request.Grant, op.TTL, from})
		}
	})
}

// ChangesAuth reports whether an entry between two indexes, given in either order,
// asks to change auth.
func (j *Journal) ChangesAuth(from, to uint64) bool {
	return slices.ContainsFunc(j.AuthChanges, func(index uint64) bool { return liesBetween(index, from, to) })
}

// ChangesAlarms is ChangesAuth for alarms.
func (j *Journal) ChangesAlarms(from, to uint64) bool {
	return slices.ContainsFunc(j.alarmOrder, func(a db.Alarm) bool { return anyBetween(j.alarms[a], from, to) })
}

// LastGuardChange returns the last entry up to an index that changes auth or an alarm, or zero.
func (j *Journal) LastGuardChange(index uint64) (last uint64) {
	for _, changes := range j.alarms {
		if past := upTo(changes, index); len(past) > 0 {
			last = max(last, past[len(past)-1].index)
		}
	}
	if n, _ := slices.BinarySearch(j.AuthChanges, index+1); n > 0 {
		last = max(last, j.AuthChanges[n-1])
	}
	return last
}

// MayRefuse reports whether an alarm may have been up at an entry. Any alarm refuses a
// request that needs space, and CORRUPT refuses all. Stored are those of some db. A member
// raises its alarm again and again, so it may have been up before its first logged change.
func (j *Journal) MayRefuse(stored []db.Alarm, index uint64, needsSpace bool) bool {
	mayBeUp := func(alarm db.Alarm) bool {
		past := upTo(j.alarms[alarm], index)
		applies := needsSpace || alarm.Type == "CORRUPT"
		return applies && (len(past) == 0 || past[len(past)-1].begins)
	}
	return slices.ContainsFunc(stored, mayBeUp) || slices.ContainsFunc(j.alarmOrder, mayBeUp)
}

// ShowsAlarm reports whether the journal's own entries leave an alarm up after an entry.
func (j *Journal) ShowsAlarm(index uint64) bool {
	return slices.ContainsFunc(j.alarmOrder, func(alarm db.Alarm) bool {
		past := upTo(j.alarms[alarm], index)
		return len(past) > 0 && past[len(past)-1].begins
	})
}

// ShowsLease reports whether the journal's own entries leave a lease granted after an entry.
func (j *Journal) ShowsLease(id int64, index uint64) bool {
	past := upTo(j.leases[id], index)
	if len(past) == 0 {
		return false
	}
	last := past[len(past)-1]
	return last.begins && !j.ShowsAlarm(last.index)
}

func liesBetween(index, from, to uint64) bool {
	return from == Anytime || min(from, to) < index && index <= max(from, to)
}

func anyBetween(changes []change, from, to uint64) bool {
	return slices.ContainsFunc(changes, func(c change) bool { return liesBetween(c.index, from, to) })
}

// upTo returns the changes up to an entry.
func upTo(changes []change, index uint64) []change {
	return changes[:sort.Search(len(changes), func(i int) bool { return changes[i].index > index })]
}

// Alarms takes the alarms as they were after the entry at from, and returns them
// as of the entry at to, which may be earlier.
func (j *Journal) Alarms(stored []db.Alarm, from, to uint64) []db.Alarm {
	alarms := slices.Clone(stored)
	for _, alarm := range j.alarmOrder {
		changes := j.alarms[alarm]
		if !anyBetween(changes, from, to) {
			continue
		}
		isRaised := !changes[0].begins
		if past := upTo(changes, to); len(past) > 0 {
			isRaised = past[len(past)-1].begins
		}
		alarms = slices.DeleteFunc(alarms, func(a db.Alarm) bool { return a == alarm })
		if isRaised {
			alarms = append(alarms, alarm)
		}
	}
	return alarms
}

// RaisedAt returns the entry since which an alarm has been up at another, or zero if the
// journal does not show it up there.
func (j *Journal) RaisedAt(alarm db.Alarm, index uint64) uint64 {
	past := upTo(j.alarms[alarm], index)
	if len(past) == 0 || !past[len(past)-1].begins {
		return 0
	}
	return lastBeginning(past).index
}

// LeaseMoves is how the leases differ between two entries.
type LeaseMoves struct {
	// Present have the time to live that their grant asked for.
	Present []db.Lease
	Absent  []int64
	// Older were granted before the log, if ever: all it shows is a later revocation.
	Older []int64
}

// Leases says what becomes of the leases that change between the entry at from and
// the one at to, which may be earlier. Alarms are those after the entry at from.
func (j *Journal) Leases(alarms []db.Alarm, from, to uint64) (moves LeaseMoves) {
	for _, id := range slices.Sorted(maps.Keys(j.leases)) {
		changes := j.unrefused(id, alarms, from)
		if !anyBetween(changes, from, to) {
			continue
		}
		past := upTo(changes, to)
		switch {
		case len(past) > 0 && past[len(past)-1].begins:
			moves.Present = append(moves.Present, db.Lease{ID: id, TTL: lastBeginning(past).ttl})
		case len(past) > 0 || changes[0].begins:
			moves.Absent = append(moves.Absent, id)
		default:
			moves.Older = append(moves.Older, id)
		}
	}
	return moves
}

// lastBeginning returns the first of the beginnings at the end: the later ones changed nothing.
func lastBeginning(changes []change) change {
	i := len(changes) - 1
	for i > 0 && changes[i-1].begins {
		i--
	}
	return changes[i]
}

// unrefused leaves out what an alarm refused. Any alarm stops a grant, and
// CORRUPT stops a revocation too.
func (j *Journal) unrefused(id int64, alarms []db.Alarm, alarmsAt uint64) []change {
	if len(alarms)+len(j.alarms) == 0 {
		return j.leases[id]
	}
	return slices.DeleteFunc(slices.Clone(j.leases[id]), func(c change) bool {
		return slices.ContainsFunc(j.Alarms(alarms, alarmsAt, c.index), func(a db.Alarm) bool {
			return c.begins || a.Type == "CORRUPT"
		})
	})
}

// Stored is what a db says as of an entry.
type Stored struct {
	Index uint64
	// MayBeAhead means that it may hold the changes of later entries too.
	MayBeAhead  bool
	AuthEnabled bool
	Alarms      []db.Alarm
	HasLease    func(id int64) bool
}

// decisive returns the change that must show in the db, if there is one.
func (s Stored) decisive(changes []change) (change, bool) {
	past := upTo(changes, s.Index)
	if len(past) == 0 || s.MayBeAhead && len(past) < len(changes) {
		return change{}, false
	}
	return past[len(past)-1], true
}

// AgreesOnAlarms reports whether the db has the alarms that the log leaves.
func (j *Journal) AgreesOnAlarms(s Stored) bool {
	for alarm, changes := range j.alarms {
		if last, found := s.decisive(changes); found && last.begins != slices.Contains(s.Alarms, alarm) {
			return false
		}
	}
	return true
}

// AgreesOnLeases reports whether the db has the leases that the log surely leaves.
func (j *Journal) AgreesOnLeases(s Stored) bool {
	for id, changes := range j.leases {
		last, found := s.decisive(changes)
		if found && j.isSure(last, s) && last.begins != s.HasLease(id) {
			return false
		}
	}
	return true
}

// isSure reports whether neither an alarm nor auth can have refused a change.
func (j *Journal) isSure(c change, s Stored) bool {
	if j.MayRefuse(s.Alarms, c.index, c.begins) {
		return false
	}
	if j.ChangesAuth(c.index, Anytime-1) {
		return false
	}
	// A request that was on its way while auth changed is refused as stale, even root's.
	return c.begins || !s.AuthEnabled && c.sender == nobody || c.sender == root && len(j.AuthChanges) == 0
}

// ProvedIndex returns the last entry that a db which is ahead of its index must have
// applied: it holds a lease that a later entry first granted, or lacks an alarm that a
// later entry cleared. With isComplete, no lease is older than the journal.
func (j *Journal) ProvedIndex(s Stored, isComplete bool) uint64 {
	index := s.Index
	for alarm, changes := range j.alarms {
		past := upTo(changes, s.Index)
		wasRaised := len(past) > 0 && past[len(past)-1].begins
		cleared := slices.IndexFunc(changes[len(past):], func(c change) bool { return !c.begins })
		if wasRaised && cleared >= 0 && !slices.Contains(s.Alarms, alarm) {
			index = max(index, changes[len(past)+cleared].index)
		}
	}
	for id, changes := range j.leases {
		past := upTo(changes, s.Index)
		wasAbsent := len(past) > 0 && !past[len(past)-1].begins || len(past) == 0 && isComplete
		granted := slices.IndexFunc(changes[len(past):], func(c change) bool { return c.begins })
		if wasAbsent && granted >= 0 && s.HasLease(id) {
			index = max(index, changes[len(past)+granted].index)
		}
	}
	return index
}
