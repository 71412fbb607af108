// Package request looks into log entries: which keys they touch, who sent them
// and how to describe them.
package request

import (
	"bytes"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/wal"
)

// KeyWrites are the kinds of entry that can make a revision.
var KeyWrites = wal.Kinds(wal.Put, wal.DeleteRange, wal.Txn, wal.LeaseRevoke)

// StateChanges are the kinds of entry that can change the db, members aside.
var StateChanges = KeyWrites | wal.Kinds(wal.Compaction, wal.LeaseGrant, wal.LeaseCheckpoint, wal.Alarm, wal.Auth)

// Verb says what an operation does.
type Verb uint8

// The verbs.
const (
	Get Verb = iota + 1
	Put
	Delete
	Compare
	Grant
	Revoke
	Checkpoint
)

// Guard says what an operation's taking effect depends on.
type Guard uint8

// The guards, from the weakest.
const (
	Always Guard = iota
	// IfUnchanged is a compare with a key's last revision. It holds at most once.
	IfUnchanged
	IfOther
)

// Op is one operation of a request, or of either branch of a transaction. Its
// bytes alias the entry.
type Op struct {
	Verb            Verb
	Guard           Guard
	Key, End, Value []byte
	Lease, TTL      int64
	KeepsValue      bool // a put with ignore_value
	KeepsLease      bool
	ComparesValue   bool
	ComparesOrder   bool // with < or >
	// Branch is the same for the operations of an entry that take effect together.
	Branch int
}

// Covers reports whether the operation's key or range holds key.
func (o Op) Covers(key []byte) bool { return Span{o.Key, o.End}.Holds(key) }

// Ops calls visit for each operation of the entry, and reports whether it was
// well formed. It reads the wire format in place: decoding every entry of a log
// in full would cost more than reading it. An Op is passed by value, so that
// nothing is allocated.
func Ops(e *wal.Entry, visit func(Op)) bool {
	if e.Type != wal.NormalEntry || e.Kind() == wal.V2 {
		return true
	}
	w := walker{visit: visit, ok: true}
	c := wire.Fields(e.Data)
	for c.Next() {
		switch c.Num {
		case 3, 4, 5, 6: // in the same order as in a transaction
			w.request(int(c.Num)-2, c.Bytes, Always, 0)
		case 8:
			w.lease(Grant, c.Bytes)
		case 9:
			w.lease(Revoke, c.Bytes)
		case 11:
			for each := wire.Fields(c.Bytes); each.Next(); {
				w.lease(Checkpoint, each.Bytes)
			}
		}
	}
	return w.ok && c.OK()
}

type walker struct {
	visit func(Op)
	// branch is the one being walked, and branches counts those seen so far.
	branch, branches int
	ok               bool
}

func (w *walker) request(field int, body []byte, guard Guard, depth int) {
	if field == nestedTxnField {
		w.txn(body, guard, depth+2)
		return
	}
	if field > nestedTxnField {
		w.ok = false
		return
	}
	op := Op{Verb: Verb(field), Guard: guard, Branch: w.branch}
	isPut := op.Verb == Put
	c := wire.Fields(body)
	for c.Next() {
		switch {
		case c.Num == 1:
			op.Key = c.Bytes
		case c.Num == 2 && isPut:
			op.Value = c.Bytes
		case c.Num == 2:
			op.End = c.Bytes
		case c.Num == 3 && isPut:
			op.Lease = int64(c.Int)
		case c.Num == 5 && isPut:
			op.KeepsValue = c.Int != 0
		case c.Num == 6 && isPut:
			op.KeepsLease = c.Int != 0
		}
	}
	w.ok = w.ok && c.OK()
	w.visit(op)
}

func (w *walker) txn(body []byte, guard Guard, depth int) {
	if depth > wal.MaxNesting {
		w.ok = false
		return
	}
	onSuccess := guard
	then, otherwise := w.branches+1, w.branches+2
	w.branches += 2
	c := wire.Fields(body)
	for c.Next() {
		if c.Num == 1 {
			onSuccess = max(onSuccess, w.compare(c.Bytes))
			continue
		}
		branch, branchGuard := otherwise, IfOther
		if c.Num == 2 {
			branch, branchGuard = then, onSuccess
		}
		op := wire.Fields(c.Bytes)
		for op.Next() {
			w.branch = branch
			w.request(int(op.Num), op.Bytes, branchGuard, depth)
		}
		w.ok = w.ok && op.OK()
	}
	w.ok = w.ok && c.OK()
}

func (w *walker) compare(body []byte) Guard {
	const greater, less, valueTarget = 1, 2, 3
	op := Op{Verb: Compare}
	var result, modified uint64
	c := wire.Fields(body)
	for c.Next() {
		switch c.Num {
		case 1:
			result = c.Int
		case 2:
			op.ComparesValue = c.Int == valueTarget
		case 3:
			op.Key = c.Bytes
		case 6:
			modified = c.Int
		case 7:
			op.Value = c.Bytes
		case 64:
			op.End = c.Bytes
		}
	}
	op.ComparesOrder, w.ok = result == greater || result == less, w.ok && c.OK()
	w.visit(op)
	if result == 0 && modified > 0 {
		return IfUnchanged
	}
	return IfOther
}

func (w *walker) lease(verb Verb, body []byte) {
	op := Op{Verb: verb}
	for c := wire.Fields(body); c.Next(); {
		switch {
		case c.Num == 1 && verb == Grant:
			op.TTL = int64(c.Int)
		case c.Num == 1, c.Num == 2 && verb == Grant:
			op.Lease = int64(c.Int)
		}
	}
	w.visit(op)
}

// Span is a key, or a range of keys as etcd's API writes it: an End of "\x00"
// means all keys from Key on.
type Span struct{ Key, End []byte }

// Prefix returns the span of all keys that start with prefix.
func Prefix(prefix []byte) Span {
	end := bytes.Clone(prefix)
	for i := len(end) - 1; i >= 0; i-- {
		if end[i]++; end[i] != 0 {
			return Span{prefix, end[:i+1]}
		}
	}
	return Span{prefix, []byte{0}}
}

// IsOpen reports whether the span has no upper end.
func (s Span) IsOpen() bool { return len(s.End) == 1 && s.End[0] == 0 }

// Holds reports whether key is in the span.
func (s Span) Holds(key []byte) bool {
	if len(s.End) == 0 {
		return bytes.Equal(s.Key, key)
	}
	return bytes.Compare(key, s.Key) >= 0 && (s.IsOpen() || bytes.Compare(key, s.End) < 0)
}

// Overlaps reports whether some key is in both spans.
func (s Span) Overlaps(other Span) bool { return s.Holds(other.Key) || other.Holds(s.Key) }

// Clone returns a span that may be kept.
func (s Span) Clone() Span { return Span{bytes.Clone(s.Key), bytes.Clone(s.End)} }
