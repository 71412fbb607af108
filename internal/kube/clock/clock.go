// Package clock tells when things were written. etcd stores no times, but
// Kubernetes stamps the objects that it writes, and renews its leader leases
// every two seconds.
//
// Readings collects those stamps, and makes a Timeline of the ones that agree.
// A Clock is the rough form for a stream: it gives a lower bound at once. Flag
// reads a time as people type it.
package clock

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Clue is what a time was inferred from.
type Clue string

// The clues.
const (
	// RequestID holds the time at which the proposing member last started.
	RequestID Clue = "request-id"
	// Kubernetes stamps objects as it writes them.
	Kubernetes Clue = "kubernetes"
	// Backup is when "etcdrescue backup" saw an entry come.
	Backup Clue = "backup"
)

// Time is a lower bound, by some node's clock. The zero Time is unknown.
type Time struct {
	NotBefore time.Time `json:"not_before"`
	From      Clue      `json:"from"`
}

func (t Time) String() string {
	from := "inferred from a member's start"
	switch t.From {
	case Kubernetes:
		from = "inferred from Kubernetes"
	case Backup:
		from = "seen by the backup"
	}
	return "not before " + t.NotBefore.Format(time.DateTime) + " UTC (" + from + ")"
}

// Clock follows a log. Its zero value is ready.
type Clock struct {
	// Only recent stamps count, so that a wrong one that gets in is soon forgotten.
	stamps  [16]int64
	next    int
	started int64
	leases  newestLeases
}

// see takes in a put. A stamp far ahead of another key's last renewal may be from
// a fast clock. It is left out, which keeps the time a true lower bound.
func (c *Clock) see(key, value []byte) {
	r := reading{stamp: stampOf(value)}
	if r.at == 0 {
		return
	}
	r.key = maphash.Bytes(keySeed, key)
	other := c.leases.otherThan(r.key)
	c.leases.note(r)
	if other == 0 || r.at-other <= leasePeriod {
		c.stamps[c.next] = r.seconds()
		c.next = (c.next + 1) % len(c.stamps)
	}
}

// See takes in the next entry, and returns its time.
func (c *Clock) See(e *wal.Entry) Time {
	c.started = max(c.started, startOf(request.HeaderOf(e).ID))
	request.Ops(e, func(op request.Op) {
		if op.Verb == request.Put {
			c.see(op.Key, op.Value)
		}
	})
	if stamp := slices.Max(c.stamps[:]); stamp >= c.started {
		return timeOf(stamp, Kubernetes)
	}
	return timeOf(c.started, RequestID)
}

// OfValue returns the time that a stored value gives by itself.
func OfValue(value []byte) Time { return timeOf(stampOf(value).seconds(), Kubernetes) }

func timeOf(seconds int64, from Clue) Time {
	if seconds == 0 {
		return Time{}
	}
	return Time{time.Unix(seconds, 0).UTC(), from}
}

// Times outside these years, 2013 to 2046, are not believed. etcd is no older,
// and request IDs wrap around after 34 years.
const earliest, latest = 1_356_998_400, 2_400_000_000

func believed(seconds int64) int64 {
	if seconds < earliest || seconds > latest {
		return 0
	}
	return seconds
}

// startOf reads an ID of etcd's idutil: two bytes of member ID, five of Unix
// milliseconds at start, and a counter that carries into them.
func startOf(id uint64) int64 {
	const era = 1 << 40
	millis := int64(id >> 8 % era)
	if millis == 0 {
		return 0
	}
	return max(believed((millis+era)/1000), believed((millis+2*era)/1000))
}
