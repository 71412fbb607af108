package cascade

import (
	"bytes"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

func TestAllocationsHaveTheAPIServersBits(t *testing.T) {
	stored := func(span string, bits ...byte) []byte {
		object := wire.WithField(wire.WithField(nil, 2, []byte(span)), 3, bits)
		return kubevalue.WithObject([]byte(kubevalue.ProtobufMark), object)
	}
	a := Allocations{Ports: []int{30009, 80}, IPs: []string{"10.96.0.10", "fd00::a", "192.168.0.1"}}
	for _, span := range []string{"30000-32767", "10.96.0.0/12", "fd00::/112"} {
		free, taken := stored(span, 1), stored(span, 2, 1)
		if !bytes.Equal(a.Mark(free, true), taken) || !bytes.Equal(a.Mark(taken, false), free) || a.Mark(taken, true) != nil {
			t.Errorf("%s becomes %q", span, a.Mark(free, true))
		}
	}
	if a.Mark(stored(""), true) != nil || a.Mark(nil, true) != nil {
		t.Error("a bitmap that is not in use was written")
	}
}
