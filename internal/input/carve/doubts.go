package carve

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// mostKeys is the most keys that a doubt names, as in a loss report.
const mostKeys = 100_000

// doubtList collects one kind of doubt about one db.
type doubtList struct {
	Doubt
	keys map[string]bool
}

func (d *doubtList) add(key []byte, revision int64) {
	d.FirstRevision = min(cmp.Or(d.FirstRevision, revision), revision)
	d.LastRevision = max(d.LastRevision, revision)
	if d.keys == nil {
		d.keys = map[string]bool{}
	}
	if len(d.keys) < mostKeys {
		d.keys[string(key)] = true
	} else if !d.keys[string(key)] {
		d.KeysCut = true
	}
}

func (d *doubtList) appendTo(doubts []Doubt, kind DoubtKind) []Doubt {
	if d.Count == 0 {
		return doubts
	}
	d.Kind = kind
	for _, key := range slices.Sorted(maps.Keys(d.keys)) {
		d.Keys = append(d.Keys, text.Escape(key))
	}
	return append(doubts, d.Doubt)
}

// valueChecks follows the values with a silent block through all of a member's db
// files. Two copies of a value that lie apart and agree are both right.
type valueChecks map[uint64]*valueCheck

type valueCheck struct {
	key         string
	revision    int64
	at          int64 // of the leaf in the image
	canConfirm  bool
	isConfirmed bool
}

func hashRecord(r *db.Record) uint64 { return hashPut(r.Stored.Key, r.Stored.Value) }

// confirm takes in a copy of a record.
func (v valueChecks) confirm(r *db.Record, at int64) {
	if check := v[hashRecord(r)]; check != nil && check.at != at && check.canConfirm {
		check.isConfirmed = true
	}
}

// open returns the check of a record, or nil if there are too many to follow.
func (v valueChecks) open(r *db.Record, at int64, canConfirm bool) *valueCheck {
	hash := hashRecord(r)
	if v[hash] == nil && len(v) < mostKeys {
		v[hash] = &valueCheck{key: string(r.Key), revision: r.Main, at: at, canConfirm: canConfirm}
	}
	return v[hash]
}
