package source

import "testing"

// The rest of a meta page is zeros, so its "checksum" is 0, and tar also accepts
// the sum of the bytes taken as signed. Some real dbs come to that.
func TestNoMetaPageIsTakenForATar(t *testing.T) {
	head := make([]byte, headSize)
	copy(head[16:], "\xed\xda\x0c\xed\x02")
	for sum := range 1 << 16 {
		head[72], head[73], head[74] = byte(sum), byte(sum>>8), 0x80
		if format := formatOf(head); format != nil {
			t.Fatalf("% x is taken for %s", head[:80], format.Extension())
		}
	}
}
