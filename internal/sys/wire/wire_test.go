package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func TestFirstFieldIsProtowires(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	alphabet := []byte{0, 1, 2, 3, 8, 9, 0x0a, 0x12, 0x78, 0x7a, 0x7f, 0x80, 0x81, 0x82, 0xff}
	for range 100_000 {
		message := make([]byte, 1+random.IntN(140))
		for i := range min(len(message), 6) {
			message[i] = alphabet[random.IntN(len(alphabet))]
		}
		num, kind, size := protowire.ConsumeField(message)
		want := size > 0 && (kind == protowire.VarintType || kind == protowire.BytesType)
		c := Fields(message)
		if c.Next() != want {
			t.Fatalf("% x: read is not %t", message, want)
		}
		if !want {
			continue
		}
		body := message[:size]
		_, _, tagSize := protowire.ConsumeTag(body)
		number, _ := protowire.ConsumeVarint(body[tagSize:])
		content, _ := protowire.ConsumeBytes(body[tagSize:])
		if c.Num != num || len(c.Rest()) != len(message)-size || c.IsBytes && !bytes.Equal(c.Bytes, content) || !c.IsBytes && c.Int != number {
			t.Fatalf("% x: %+v", message, c.Field)
		}
	}
}
