package redact

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

const (
	// From longEnough bytes on, a keyed digest has room to be unique: 75 bits.
	longEnough = 16
	tagSize    = 24

	letters = "abcdefghijklmnopqrstuvwxyz"
	// plain is what needs no escape in JSON and means nothing in a path.
	plain = letters + "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 !#$%&'()*+,-:;<=>?@[]^`{|}~"
)

// substitute replaces strings in place, one to one, under a key that exists
// only in its memory.
type substitute struct {
	mac   hash.Hash
	block cipher.Block
	sum   []byte
	// texts holds the short texts' replacements, and taken the same as a set.
	texts map[string]string
	taken map[string]bool
}

// newSubstitute returns one that gives no text a reserved word.
func newSubstitute(reserved ...string) *substitute {
	block, _ := aes.NewCipher(random(32)) // the size is right
	s := &substitute{mac: hmac.New(sha256.New, random(32)), block: block, texts: map[string]string{}, taken: map[string]bool{}}
	for _, word := range reserved {
		s.taken[word] = true
	}
	return s
}

func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b) // documented never to fail
	return b
}

// bytes replaces any string.
func (s *substitute) bytes(b []byte) {
	if len(b) < longEnough {
		s.permute(b)
		return
	}
	s.tag(b, b, 0, letters)
}

// tag spells a digest of from into to. The rest is padding and not noise, so
// that an archive of the copy is small enough to attach.
func (s *substitute) tag(to, from []byte, attempt uint16, alphabet string) {
	s.mac.Reset()
	s.mac.Write(binary.BigEndian.AppendUint16(s.sum[:0], attempt))
	s.mac.Write(from)
	s.sum = s.mac.Sum(s.sum[:0])
	fill(to, 'x')
	for i := range min(len(to), tagSize) {
		to[i] = alphabet[int(s.sum[i])%len(alphabet)]
	}
}

// permute is a Feistel network over the high and the low nibbles, and so a
// permutation of the strings of each length.
func (s *substitute) permute(b []byte) {
	const rounds = 12
	var left, right uint64
	for _, c := range b {
		left, right = left<<4|uint64(c>>4), right<<4|uint64(c&15)
	}
	block := make([]byte, aes.BlockSize)
	for round := range uint64(rounds) {
		binary.BigEndian.PutUint64(block, right)
		binary.BigEndian.PutUint64(block[8:], round<<8|uint64(len(b)))
		s.block.Encrypt(block, block)
		left, right = right, left^binary.BigEndian.Uint64(block)&(1<<(4*len(b))-1)
	}
	for i := len(b) - 1; i >= 0; i-- {
		b[i], left, right = byte(left&15<<4|right&15), left>>4, right>>4
	}
}

// text replaces a string that must stay text. There are fewer such strings than
// strings of bytes, so short ones are drawn until a free one is found.
func (s *substitute) text(b []byte) {
	if len(b) >= longEnough || len(b) == 0 {
		s.tag(b, b, 0, letters)
		return
	}
	const withLetters, attempts = 64, 4096
	original := bytes.Clone(b)
	if known, found := s.texts[string(original)]; found {
		copy(b, known)
		return
	}
	for attempt := range uint16(attempts) {
		alphabet := letters
		if attempt >= withLetters {
			alphabet = plain
		}
		if s.tag(b, original, attempt, alphabet); !s.taken[string(b)] {
			break
		}
	}
	s.texts[string(original)], s.taken[string(b)] = string(b), true
}

// filler stands for bytes that are not understood. It is not zero, which etcd
// takes for a torn write, and it parses as nothing.
const filler = 0xee

func fill(b []byte, c byte) {
	if len(b) > 0 {
		b[0] = c
	}
	for done := 1; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// blank keeps of b only where it was wiped: runs of eight zeros or more, and a
// run at its end.
func blank(b []byte) {
	const wiped = 8
	for len(b) > 0 {
		zeros := len(b) - len(bytes.TrimLeft(b, "\x00"))
		if zeros >= wiped || zeros == len(b) {
			b = b[zeros:]
			continue
		}
		end := len(b)
		if next := bytes.IndexByte(b[zeros:], 0); next >= 0 {
			end = zeros + next
		}
		fill(b[:end], filler)
		b = b[end:]
	}
}
