package redact

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/wal"
)

func through(hide func([]byte), s string) string {
	b := []byte(s)
	hide(b)
	return string(b)
}

func expectOneToOne(t *testing.T, hide func([]byte), inputs []string) {
	t.Helper()
	originals, unchanged := map[string]string{}, 0
	for _, s := range inputs {
		image := through(hide, s)
		if other, taken := originals[image]; taken && other != s || image != through(hide, s) {
			t.Fatalf("%q becomes %q, which %q does too, or not always", s, image, other)
		}
		if originals[image] = s; image == s {
			unchanged++
		}
	}
	if unchanged > 20 {
		t.Errorf("%d of %d strings are unchanged", unchanged, len(inputs))
	}
}

// neighbours are all strings of one and two bytes, and longer ones a bit apart.
func neighbours() (all []string) {
	for i := range 1 << 16 {
		all = append(all, string([]byte{byte(i >> 8), byte(i)}), string([]byte{byte(i)}))
	}
	for size := 3; size < 40; size++ {
		for bit := range 8 * size {
			b := make([]byte, size)
			b[bit/8] = 1 << (bit % 8)
			all = append(all, string(b))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func TestValuesStayEqualOrDifferent(t *testing.T) {
	t.Parallel()
	expectOneToOne(t, newSubstitute().bytes, neighbours())
	if first, second := newSubstitute(), newSubstitute(); through(first.bytes, "a password") == through(second.bytes, "a password") {
		t.Error("two runs share a key")
	}
}

func TestComparedValuesKeepTheirOrderAndCollideWithNoOther(t *testing.T) {
	t.Parallel()
	c, s := &compared{ordering: newValueOrdering()}, newSubstitute()
	ordered := []string{"\x00", "1", "10", "11", "2", "20", "9", "99", "\xff"}
	for _, value := range ordered {
		c.addValue([]byte(value))
	}
	c.settle()
	hide := func(b []byte) { c.replaceAny(b, s) }
	expectOneToOne(t, hide, neighbours())
	if !slices.IsSortedFunc(ordered, func(a, b string) int { return strings.Compare(through(hide, a), through(hide, b)) }) {
		t.Error("the order is lost")
	}
	c = &compared{ordering: newValueOrdering()}
	c.addValue(make([]byte, maxCompared+1))
	if c.settle(); len((&masker{compared: c}).warnings(nil)) != 1 {
		t.Error("nothing says that the order is lost")
	}
}

func TestTextStaysPlainText(t *testing.T) {
	t.Parallel()
	var inputs []string
	for _, c := range plain {
		inputs = append(inputs, string(c), string(c)+"é", strings.Repeat(string(c)+"\"\n", 9))
	}
	s := newSubstitute()
	expectOneToOne(t, s.text, inputs)
	for _, input := range inputs {
		if image := through(s.text, input); strings.Trim(image, plain) != "" {
			t.Errorf("%q becomes %q", input, image)
		}
	}
}

func settled(o *ordering, names []string) func(string) string {
	for _, name := range names {
		o.add([]byte(name))
	}
	o.settle()
	return func(name string) string { return through(func(b []byte) { o.replace(b) }, name) }
}

func TestKeysKeepWhatRangesMatch(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	const alphabet = "\x00\x01-./0az\xfe\xff"
	keys := []string{"", "\x00"}
	for i := range 256 {
		key := make([]byte, 1+random.IntN(4))
		for j := range key {
			key[j] = alphabet[random.IntN(len(alphabet))]
		}
		keys = append(keys, string(key), clientv3.GetPrefixRangeEnd(string(key)), "all"+string([]byte{byte(i)}), "high"+string([]byte{byte(i) | 0x80}))
	}
	image := settled(newKeyOrdering(), keys)
	for _, a := range keys {
		for _, b := range keys {
			if x, y := image(a), image(b); strings.Compare(a, b) != strings.Compare(x, y) || strings.HasPrefix(a, b) != strings.HasPrefix(x, y) {
				t.Fatalf("%q and %q become %q and %q", a, b, x, y)
			}
		}
	}
	if image("\x00") != "\x00" {
		t.Error("a range without an end has got one")
	}
}

func TestOnlyTheShapeOfNamesIsLeft(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ordering    *ordering
		names, want string
	}{
		{newKeyOrdering(), "/pods/web /pods/ /pods0 /secrets/tls", "/aaaa/aaa /aaaa/ /aaaa0 /baaaaaa/aaa"},
		{newAccountOrdering(), "alice bob root root2 zoë", "paaaa qaa root roota saaa"},
	} {
		names := strings.Fields(c.names)
		image := settled(c.ordering, names)
		for i, want := range strings.Fields(c.want) {
			if got := image(names[i]); got != want {
				t.Errorf("%q becomes %q, want %q", names[i], got, want)
			}
		}
	}
}

func TestAMemberKeepsItsFormAndLosesItsNames(t *testing.T) {
	t.Parallel()
	const member = `{"id":18446744073709551615,"peerURLs":["https://me:hunter22@db.corp.example:2380","http://127.0.0.1:2380"],"isLearner":true,` +
		`"name":"node\u003c1\u003e","clientURLs":["https://[2001:db8::1]:2379","unix://secret.sock:0"],"later":"hunter23"}`
	m := newMasker()
	if got := through(m.clusterJSON, member); strings.Contains(got, "hunter") || !strings.Contains(got, "@db.corp.example:2380") {
		t.Errorf("got %s", got)
	}
	m.keys = newKeyOrdering()
	got := through(m.clusterJSON, member)
	for _, gone := range []string{"hunter", "corp.", "2001", "secret", "node\\"} {
		if strings.Contains(got, gone) {
			t.Errorf("%q is left in %s", gone, got)
		}
	}
	for _, kept := range []string{`"id":18446744073709551615`, `:2380","http://127.0.0.1:2380"],"isLearner":true`, `"unix://`} {
		if !strings.Contains(got, kept) || !json.Valid([]byte(got)) {
			t.Errorf("%q is missing from %s", kept, got)
		}
	}
}

func TestAURLLosesItsUserPartAndQuery(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"https://hunter1:hunter2@a.example:2380":        `^https://x{15}@a\.example:2380$`,
		"https://hunter@[::1]:2380?token=hunter&b=me@x": `^https://x{6}@\[::1\]:2380\?[a-z]{19}$`,
		"http://a.example:2379#hunter":                  `^http://a\.example:2379#[a-z]{6}$`,
		"unix:///run/etcd.sock?hunter":                  `^unix:///run/etcd\.sock\?[a-z]{6}$`,
		"https://me:hunter?2@a.example:2380":            `^[a-z]+$`, // no URL, so nothing is kept
	} {
		if got := through(newMasker().url, url); !regexp.MustCompile(want).MatchString(got) || strings.Contains(got, "hunter") {
			t.Errorf("%s becomes %s", url, got)
		}
	}
}

func TestV2AuthIsHiddenAlikeInTheLogAndTheStore(t *testing.T) {
	t.Parallel()
	const path, user = "/2/users/mallory", `{"user":"mallory","password":"$2a$10$hunter22","roles":["root"]}`
	m := newMasker()
	m.keys = newKeyOrdering()
	store := v2store.New("/0", "/1")
	for key, value := range map[string]string{path: user, "/2/enabled": "true"} {
		_, err := store.Set(key, false, value, v2store.TTLOptionSet{})
		fixtures.Check(t, err)
	}
	saved, err := store.Save()
	fixtures.Check(t, err)
	m.v2Store(saved)
	copied := v2store.New()
	fixtures.Check(t, copied.Recovery(saved))

	bare := "\x08\x01" + field(2, "PUT") + field(3, path) + field(4, user)
	for _, data := range []string{bare, field(2, bare)} {
		data = through(func(b []byte) { m.v2Request(b, true) }, data)
		if both := data + string(saved); strings.Contains(both, "mallory") || strings.Contains(both, "hunter") {
			t.Errorf("got %q", both)
		}
		r, err := (&wal.Entry{Data: []byte(data)}).Request()
		fixtures.Check(t, err)
		for key, want := range map[string]string{r.V2.Path: r.V2.Value, "/2/enabled": "true"} {
			got, err := copied.Get(key, false, false)
			if fixtures.Check(t, err); *got.Node.Value != want {
				t.Errorf("%s is %q in the store, want %q", key, *got.Node.Value, want)
			}
		}
	}
}

func field(num protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, num, protowire.BytesType), content))
}

func TestWhatIsNotInTheSchemaIsBlanked(t *testing.T) {
	t.Parallel()
	const secret = "hunter22"
	deep := field(2, secret)
	for range 3000 {
		deep = field(2, field(4, deep))
	}
	for name, request := range map[string]string{
		"a later request":   field(77, secret),
		"a later field":     field(4, field(1, "key")+field(30, secret)),
		"a later number":    field(4, field(1, "key")+"\x78\xe8\xf5\xee\xf4\xe5\xf2\xb2\x32"),
		"text that parses":  "huhuhuhuh2",
		"a cut request":     field(4, field(2, secret+secret))[:14],
		"very deep nesting": field(6, deep),
	} {
		got := []byte(request)
		if newMasker().message(got, requestSchema); strings.HasPrefix(name, "a later") && !fits(got, requestSchema, 1) {
			t.Errorf("%s no longer parses: %q", name, got)
		}
		for i := range got { // a varint has seven bits to the byte
			got[i] &= 0x7f
		}
		if bytes.Contains(got, []byte("hunt")) || bytes.Contains(got, []byte("huhu")) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
