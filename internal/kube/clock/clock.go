// Package clock infers when log entries were written. The log has no clock, so
// all that can be had is a time before which an entry cannot have been made.
package clock

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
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
)

// Time is a lower bound, by some node's clock. The zero Time is unknown.
type Time struct {
	NotBefore time.Time `json:"not_before"`
	From      Clue      `json:"from"`
}

func (t Time) String() string {
	from := "a member's start"
	if t.From == Kubernetes {
		from = "Kubernetes"
	}
	return "not before " + t.NotBefore.Format(time.DateTime) + " UTC (inferred from " + from + ")"
}

// Clock follows a log. Its zero value is ready.
type Clock struct {
	// Only recent stamps count, so that one node's fast clock does not spoil the rest.
	stamps  [16]int64
	next    int
	started int64
}

// See takes in the next entry, and returns its time.
func (c *Clock) See(e *wal.Entry) Time {
	c.started = max(c.started, startOf(request.HeaderOf(e).ID))
	request.Ops(e, func(op *request.Op) {
		if stamp := stampOf(op.Value); stamp > 0 && op.Verb == request.Put {
			c.stamps[c.next], c.next = stamp, (c.next+1)%len(c.stamps)
		}
	})
	if stamp := slices.Max(c.stamps[:]); stamp >= c.started {
		return timeOf(stamp, Kubernetes)
	}
	return timeOf(c.started, RequestID)
}

// OfValue returns the time that a stored value gives by itself.
func OfValue(value []byte) Time { return timeOf(stampOf(value), Kubernetes) }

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

// stampOf returns the latest of the times in a protobuf Kubernetes object that
// are set as it is written: of its creation, its managed fields, and a Lease's renewal.
func stampOf(value []byte) int64 {
	const typeField, kindField, objectField = 1, 2, 2
	const metadataField, specField, createdField, managedField, timeField = 1, 2, 8, 17, 4
	envelope, ok := bytes.CutPrefix(value, []byte("k8s\x00"))
	if !ok {
		return 0
	}
	var stamp int64
	object := field(envelope, objectField)
	for c := wire.Fields(field(object, metadataField)); c.Next(); {
		switch c.Num {
		case createdField:
			stamp = max(stamp, secondsOf(c.Bytes))
		case managedField:
			stamp = max(stamp, secondsOf(field(c.Bytes, timeField)))
		}
	}
	if string(field(field(envelope, typeField), kindField)) == "Lease" {
		stamp = max(stamp, secondsOf(field(field(object, specField), timeField)))
	}
	return stamp
}

func field(message []byte, number protowire.Number) []byte {
	for c := wire.Fields(message); c.Next(); {
		if c.Num == number {
			return c.Bytes
		}
	}
	return nil
}

func secondsOf(timestamp []byte) int64 {
	if c := wire.Fields(timestamp); c.Next() && c.Num == 1 {
		return believed(int64(c.Int))
	}
	return 0
}
