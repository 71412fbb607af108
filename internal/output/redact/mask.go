package redact

import (
	"bytes"
	"encoding/base64"
	"errors"
	"net/netip"
	"regexp"
	"unicode/utf8"
)

// Password is what every user of a copy logs in with.
const Password = "redacted"

// standInHash is the bcrypt hash of Password, with a salt that says what it is.
const standInHash = "$2a$04$REDACTED.REDACTED.....ST0DWOgUisJIgoQ0dwUdL2oBW4ATuLK"

var (
	errChanged = errors.New("the source changed while it was being read")
	errNames   = errors.New("the user and role names begin with too many different characters to be hidden in order; leave out --keys")
)

// masker knows how to hide each sort of string. All its methods work in place.
type masker struct {
	substitute *substitute
	// keys and accounts are nil if names stay readable.
	keys, accounts *ordering
	compared       *compared // or nil
	lastKey        []byte
	// collecting is set during a first pass, which only fills the orderings.
	collecting bool
	counts     Counts
	err        error
}

func newMasker() *masker {
	return &masker{substitute: newSubstitute(append([]string{"localhost"}, v2Words...)...)}
}

func (m *masker) hidesNames() bool { return m.keys != nil }

// value follows the call for its key, as it follows it in every message.
func (m *masker) value(b []byte) {
	switch {
	case len(b) == 0:
		return
	case m.collecting:
		if m.compared != nil && m.compared.covers(m.lastKey) {
			m.compared.addValue(b)
		}
	case m.compared != nil:
		m.compared.replaceAny(b, m.substitute)
	default:
		m.substitute.bytes(b)
	}
	m.counts.Values++
}

func (m *masker) unknown(b []byte) {
	m.counts.BlankedBytes += int64(len(b))
	fill(b, filler)
}

// damaged is unknown for bytes whose zeros are a part of the damage.
func (m *masker) damaged(b []byte) {
	blank(b)
	m.counts.BlankedBytes += int64(bytes.Count(b, []byte{filler}))
}

func (m *masker) key(b []byte) {
	m.lastKey = b
	m.ordered(m.keys, b)
}

func (m *masker) account(b []byte) {
	if isHash(b) { // one flipped bit turns a user's password into a role
		m.password(b)
		return
	}
	wasText := utf8.Valid(b)
	if m.ordered(m.accounts, b); wasText && !utf8.Valid(b) { // etcd 3.7 would not decode it
		m.err = errNames
	}
}

func (m *masker) ordered(o *ordering, b []byte) {
	switch {
	case o == nil:
	case m.collecting:
		o.add(b)
	case !o.replace(b):
		m.err = errChanged
		fill(b, filler)
	}
}

func isHash(b []byte) bool { return len(b) == len(standInHash) && bytes.HasPrefix(b, []byte("$2")) }

// password takes a bcrypt hash, bare or in base64, or a password in clear.
func (m *masker) password(b []byte) {
	if len(b) == 0 {
		return
	}
	m.counts.Credentials++
	switch encoded := base64.StdEncoding.EncodeToString([]byte(standInHash)); {
	case isHash(b):
		copy(b, standInHash)
	case len(b) == len(encoded) && bytes.HasPrefix(b, []byte("JD")):
		copy(b, encoded)
	default:
		fill(b, 'x')
	}
}

func (m *masker) token(b []byte) {
	m.counts.Credentials++
	m.substitute.text(b)
}

// name takes a name whose order does not matter: a member's, a host's or a v2 key's.
func (m *masker) name(b []byte) {
	if m.hidesNames() {
		m.substitute.text(b)
	}
}

var urlParts = regexp.MustCompile(`^(?:https?|unixs?)://` +
	`(?:(?P<user>[^/?#]*)@)?(?P<host>\[[^\]]*\]|[^:@/?#]*)(?::\d{1,5})?(?P<path>/[^?#]*)?(?:[?#](?P<query>.*))?$`)

// url always hides the user part, the query and the fragment, where a token may
// be. It keeps the scheme and the port. A loopback host stays too: it gives nothing
// away. With names hidden, any other host becomes a bare word, so that the copy
// dials no stranger.
func (m *masker) url(b []byte) {
	parts := urlParts.FindSubmatch(b)
	if parts == nil {
		m.substitute.text(b)
		return
	}
	part := func(name string) []byte { return parts[urlParts.SubexpIndex(name)] }
	m.password(part("user"))
	if query := part("query"); len(query) > 0 {
		m.token(query)
	}
	m.name(bytes.TrimPrefix(part("path"), []byte("/")))
	host := part("host")
	address, _ := netip.ParseAddr(string(bytes.Trim(host, "[]"))) // a name is no loopback address
	if !address.IsLoopback() && string(host) != "localhost" {
		m.name(host)
	}
}

var versionText = regexp.MustCompile(`^(\d{1,2}\.\d{1,3}(\.\d{1,3})?)?$`)

func (m *masker) version(b []byte) {
	if !versionText.Match(b) {
		m.substitute.text(b)
	}
}
