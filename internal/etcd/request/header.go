package request

import (
	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Header says where a request came from.
type Header struct {
	ID   uint64
	User []byte // aliases the entry; empty unless auth was on
	// AuthRevision is the one at which the user was checked.
	AuthRevision uint64
}

// IsRoot reports whether the user root sent it, whom no permission stops.
func (h Header) IsRoot() bool { return string(h.User) == "root" }

// HeaderOf reads a normal entry's header.
func HeaderOf(e *wal.Entry) (h Header) {
	for c := wire.Fields(e.Data); e.Type == wal.NormalEntry && c.Next(); {
		if c.Num == 1 {
			h.ID = c.Int
		}
		for inner := wire.Fields(c.Bytes); c.Num == 100 && inner.Next(); {
			switch inner.Num {
			case 1:
				h.ID = inner.Int
			case 2:
				h.User = inner.Bytes
			case 3:
				h.AuthRevision = inner.Int
			}
		}
	}
	return h
}

// AlarmChange returns the alarm that an entry raises or clears, if it does.
func AlarmChange(e *wal.Entry) (alarm db.Alarm, raised, ok bool) {
	r, _ := e.Request() // an entry that does not decode changes no alarm
	a := r.V3.GetAlarm()
	ok = a.GetAction() != etcdserverpb.AlarmRequest_GET && a.GetAlarm() != etcdserverpb.AlarmType_NONE
	return db.Alarm{Member: cluster.ID(a.GetMemberID()), Type: a.GetAlarm().String()}, a.GetAction() == etcdserverpb.AlarmRequest_ACTIVATE, ok
}

// AlarmMember is the alarm in etcd's own form.
func AlarmMember(a db.Alarm) *etcdserverpb.AlarmMember {
	return &etcdserverpb.AlarmMember{MemberID: uint64(a.Member), Alarm: etcdserverpb.AlarmType(etcdserverpb.AlarmType_value[a.Type])}
}
