package torn_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/etcd/torn"
)

func TestIsTorn(t *testing.T) {
	const offset, length, padding = 496, 1027, 5 // the record's pieces end at 512, 1024 and 1536
	for _, c := range []struct {
		name             string
		zeroFrom, zeroTo int
		size             int
		want             bool
	}{
		{"no zeros", 0, 0, 2048, false},
		{"the short first piece", 504, 512, 2048, true},
		{"a whole sector", 512, 1024, 2048, true},
		{"512 zeros across two sectors", 600, 1112, 2048, false},
		{"zeros after the record", 1536, 2048, 2048, false},
		{"the file ends in the padding", 0, 0, 1535, true},
		{"the file ends in the length word", 0, 0, 500, true},
	} {
		segment := bytes.Repeat([]byte{1}, 2048)
		binary.LittleEndian.PutUint64(segment[offset:], length|(0x80|padding)<<56)
		clear(segment[c.zeroFrom:c.zeroTo])
		got, err := torn.IsTorn(bytes.NewReader(segment[:c.size]), int64(c.size), offset)
		if got != c.want || err != nil {
			t.Errorf("%s: %t, %v", c.name, got, err)
		}
	}
}
