package request

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Precondition is the form in which Kubernetes makes every write: a transaction
// that writes only if one key was last changed at Revision, or with a Revision
// of zero, only if the key is absent.
type Precondition struct {
	Key      []byte // aliases the entry
	Revision int64
}

// PreconditionOf returns an entry's precondition, if it has that form.
func PreconditionOf(e *wal.Entry) (p Precondition, ok bool) {
	const txnField, compareField, thenField, rangeField = 6, 1, 2, 1
	if e.Kind() != wal.Txn {
		return p, false
	}
	compares := 0
	for c := wire.Fields(e.Data); c.Next(); {
		for part := wire.Fields(c.Bytes); c.Num == txnField && part.Next(); {
			op := wire.Fields(part.Bytes)
			switch {
			case part.Num == compareField:
				p, ok = readPrecondition(part.Bytes)
				compares++
			case op.Next() && (op.Num == nestedTxnField || part.Num != thenField && op.Num != rangeField):
				return p, false
			}
		}
	}
	return p, ok && compares == 1
}

const nestedTxnField = 4

func readPrecondition(compare []byte) (p Precondition, ok bool) {
	var target pb.Compare_CompareTarget
	ok = true
	for c := wire.Fields(compare); c.Next(); {
		switch c.Num {
		case 1:
			ok = ok && c.Int == uint64(pb.Compare_EQUAL)
		case 2:
			target = pb.Compare_CompareTarget(c.Int)
		case 3:
			p.Key = c.Bytes
		case 4, 5, 6:
			p.Revision = int64(c.Int)
		default: // a value, a lease or a range
			ok = false
		}
	}
	return p, ok && (target == pb.Compare_MOD || p.Revision == 0 && (target == pb.Compare_VERSION || target == pb.Compare_CREATE))
}
