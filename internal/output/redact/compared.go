package redact

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/wal"
)

// maxCompared bounds the bytes of values whose order is kept.
const maxCompared = 16 << 20

// compared is the values that a transaction may test with < or >: the operands,
// and all that the tested keys have held. They alone keep their order, so that
// the transaction takes the same branch in the copy.
type compared struct {
	*ordering
	keys   map[string]bool
	ranges map[[2]string]bool
	size   int
	// originals is the inverse of the ordering.
	originals map[string]string
}

// findCompared returns nil if no transaction tests the order of a value.
func findCompared(ctx context.Context, sources []*evidence.Source) (*compared, error) {
	c := &compared{ordering: newValueOrdering(), keys: map[string]bool{}, ranges: map[[2]string]bool{}}
	for _, s := range sources {
		if s.Log == nil {
			continue
		}
		last, _ := s.Log.Last()
		err := s.Log.Entries(ctx, 0, last, wal.Kinds(wal.Txn), func(e *wal.Entry) error {
			r, _ := e.Request() // one that does not decode compares nothing
			c.addTxn(r.V3.GetTxn())
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(c.keys)+len(c.ranges) == 0 {
		return nil, nil
	}
	return c, nil
}

func (c *compared) addTxn(txn *etcdserverpb.TxnRequest) {
	for _, test := range txn.GetCompare() {
		isOrdered := test.Result == etcdserverpb.Compare_GREATER || test.Result == etcdserverpb.Compare_LESS
		if !isOrdered || test.Target != etcdserverpb.Compare_VALUE || len(test.GetValue()) == 0 {
			continue
		}
		if c.addValue(test.GetValue()); len(test.RangeEnd) == 0 {
			c.keys[string(test.Key)] = true
		} else {
			c.ranges[[2]string{string(test.Key), string(test.RangeEnd)}] = true
		}
	}
	for _, branch := range [][]*etcdserverpb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for _, op := range branch {
			c.addTxn(op.GetRequestTxn())
		}
	}
}

func (c *compared) covers(key []byte) bool {
	for r := range c.ranges {
		if string(key) >= r[0] && (r[1] == "\x00" || string(key) < r[1]) {
			return true
		}
	}
	return c.keys[string(key)]
}

func (c *compared) addValue(value []byte) {
	if !c.isTooLarge() && c.add(value) {
		c.size += len(value)
	}
}

func (c *compared) isTooLarge() bool { return c.size > maxCompared }

func (c *compared) settle() {
	if c.isTooLarge() {
		clear(c.images)
	}
	c.ordering.settle()
	c.originals = map[string]string{}
	for original, image := range c.images {
		c.originals[string(image)] = original
	}
}

// replaceAny stays one to one over all values. If another value's substitute is
// already an ordered image, it takes the one that the ordered value left unused.
func (c *compared) replaceAny(value []byte, s *substitute) {
	if c.replace(value) {
		return
	}
	for s.bytes(value); ; s.bytes(value) {
		original, taken := c.originals[string(value)]
		if !taken {
			return
		}
		copy(value, original)
	}
}
