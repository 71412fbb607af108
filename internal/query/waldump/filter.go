package waldump

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Filter chooses entries.
type Filter struct {
	First, Last uint64
	Kinds       wal.KindSet
	// Keys, if set, chooses the entries that name one of these keys, and those
	// that end a lease which the log shows one to have.
	Keys *request.Span
}

func (f Filter) isByContent() bool { return f.Kinds != wal.AllKinds || f.Keys != nil }

// matcher applies a filter to entries in order.
type matcher struct {
	Filter
	leases map[int64]bool
}

// toRead returns what must be read: with Keys, the earlier puts too, for their leases.
func (m *matcher) toRead() (first uint64, kinds wal.KindSet) {
	if m.Keys != nil && m.Kinds.Has(wal.LeaseRevoke) {
		return 0, m.Kinds | wal.Kinds(wal.Put, wal.Txn)
	}
	return m.First, m.Kinds
}

func (m *matcher) matches(e *wal.Entry) bool {
	touches := m.Keys == nil
	if !touches {
		request.Ops(e, func(op request.Op) {
			if op.Verb == request.Revoke {
				touches = m.leases[op.Lease]
			} else if len(op.Key) > 0 && m.Keys.Overlaps(request.Span{Key: op.Key, End: op.End}) {
				touches, m.leases[op.Lease] = true, op.Lease != 0
			}
		})
	}
	return touches && m.First <= e.Index && e.Index <= m.Last && m.Kinds.Has(e.Kind())
}

// KindNames lists the names that ParseKinds takes.
func KindNames() (names []string) {
	for kind := wal.Unknown; kind <= wal.Cluster; kind++ {
		names = append(names, kind.String())
	}
	return names
}

// dumpLogsNames are those of etcd-dump-logs that differ from ours by more than spelling.
var dumpLogsNames = map[string]wal.KindSet{
	"configchange":        wal.Kinds(wal.ConfChange),
	"normal":              wal.AllKinds &^ wal.Kinds(wal.ConfChange),
	"request":             wal.Kinds(wal.V2),
	"internalraftrequest": wal.AllKinds &^ wal.Kinds(wal.ConfChange, wal.V2, wal.Empty, wal.Unknown),
	"delete":              wal.Kinds(wal.DeleteRange),
}

// ParseKinds reads names of kinds, in our spelling or that of etcd-dump-logs.
// No names mean all kinds.
func ParseKinds(names []string) (kinds wal.KindSet, err error) {
	if len(names) == 0 {
		return wal.AllKinds, nil
	}
	plain := func(name string) string {
		return strings.TrimPrefix(strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name)), "irr")
	}
	for _, name := range names {
		named := dumpLogsNames[plain(name)]
		for kind, known := range KindNames() {
			if plain(known) == plain(name) {
				named = wal.Kinds(wal.Kind(kind))
			}
		}
		if named == 0 {
			return 0, fmt.Errorf("%q is no entry type; expected one of %s", name, strings.Join(KindNames(), ", "))
		}
		kinds |= named
	}
	return kinds, nil
}
