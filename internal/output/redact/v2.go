package redact

import (
	"bytes"
	"path"
	"regexp"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

var (
	// v2Words are the parts of a path that etcd knows by name.
	v2Words = []string{"", ".", "..", "0", "1", "2", "users", "roles", "enabled", rootName, "guest"}
	// etcd names an in-order key after the store's index when it applies the request.
	inOrderKey  = regexp.MustCompile(`^0{8}\d{12}$`)
	clusterPath = regexp.MustCompile(`^/0(/version|/(removed_)?members(/[0-9a-f]{1,16}(/attributes|/raftAttributes)?)?)?$`)
	v2Method    = regexp.MustCompile(`^(PUT|POST|DELETE|QGET|GET|HEAD|SYNC|)$`)
)

func (m *masker) v2Path(b []byte) {
	if !clusterPath.Match(b) {
		for part := range bytes.SplitSeq(b, []byte("/")) {
			m.v2Name(part)
		}
	}
}

func (m *masker) v2Name(b []byte) {
	if !slices.Contains(v2Words, string(b)) && !inOrderKey.Match(b) {
		m.name(b)
	}
}

// v2Value also covers v2 auth, whose users are values with a hash inside.
func (m *masker) v2Value(key string, b []byte) {
	switch {
	case len(b) == 0, key == "/2/enabled" && (string(b) == "true" || string(b) == "false"):
	case key == "/0/version":
		m.version(b)
	case clusterPath.MatchString(key):
		m.clusterJSON(b)
	default:
		m.counts.Values++
		m.substitute.text(b)
	}
}

// v2Request goes by field number, since etcd 3.7 no longer exports the type.
func (m *masker) v2Request(b []byte, mayBeWrapped bool) {
	const method, key, value, previousValue, lastField = 2, 3, 4, 6, 17
	var keyPath string
	c := wire.Fields(b)
	for previous := 0; c.Next() && int(c.Num) > previous; previous = int(c.Num) {
		switch {
		case !c.IsBytes && c.Num <= lastField:
		case c.Num == method && mayBeWrapped && len(c.Bytes) > 0 && c.Bytes[0] < ' ':
			m.v2Request(c.Bytes, false)
		case c.Num == method && v2Method.Match(c.Bytes):
		case c.Num == key:
			keyPath = string(c.Bytes)
			m.v2Path(c.Bytes)
		case c.Num == value, c.Num == previousValue:
			m.v2Value(keyPath, c.Bytes)
		case c.IsBytes && mayBeWrapped && int(c.Num) == int(requestSchema.Fields().ByName("header").Number()):
			m.message(c.Bytes, requestSchema.Fields().ByName("header").Message())
		case c.IsBytes && c.Num == method:
			m.substitute.text(c.Bytes)
		default:
			m.unknown(b)
			return
		}
		if len(c.Rest()) == 0 {
			return
		}
	}
	m.unknown(b)
}

// v2Store hides a snapshot's tree, and its history of the last 1000 events.
func (m *masker) v2Store(doc []byte) {
	m.eachString(doc, func(in *scope, isName bool, text []byte) {
		switch {
		case isName && in.isListing:
			if !clusterPath.MatchString(path.Join(in.path, string(text))) {
				m.v2Name(text)
			}
		case isName && identifier.Match(text):
		case in.field == "Path", in.field == "key":
			in.path = string(text)
			m.v2Path(text)
		case in.field == "Value", in.field == "value":
			m.v2Value(in.path, text)
		case !v2Bookkeeping.Match(text):
			m.substitute.text(text)
		}
	})
}

var v2Bookkeeping = regexp.MustCompile(`^(get|create|set|update|delete|compareAndSwap|compareAndDelete|expire|\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+))$`)
