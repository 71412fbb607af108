package redact

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
)

// scope is a JSON object or list that is being read.
type scope struct {
	// field is the last one named in it.
	field string
	// isListing marks a v2 directory's children, whose names are not fields.
	isListing bool
	// path is the v2 key that it describes.
	path string
}

// eachString lets hide change every string of a JSON document, names included,
// without moving anything. It blanks what is not JSON.
func (m *masker) eachString(doc []byte, hide func(in *scope, isName bool, text []byte)) {
	if !json.Valid(doc) {
		m.unknown(doc)
		return
	}
	scopes := []scope{{}}
	for i := 0; i < len(doc); i++ {
		switch in := &scopes[len(scopes)-1]; doc[i] {
		case '{':
			scopes = append(scopes, scope{isListing: in.field == "Children" && !in.isListing, path: in.path})
		case '[':
			scopes = append(scopes, *in)
		case '}', ']':
			scopes = scopes[:len(scopes)-1]
		case '"':
			literal := literalAt(doc[i:])
			i += len(literal) - 1
			var original string
			_ = json.Unmarshal(literal, &original) // the document is valid
			isName := bytes.HasPrefix(bytes.TrimLeft(doc[i+1:], " \t\r\n"), []byte(":"))
			if isName {
				in.field = original
			}
			text := []byte(original)
			if hide(in, isName, text); string(text) != original {
				respell(literal, string(text))
			}
		}
	}
}

func literalAt(valid []byte) []byte {
	end := 1
	for ; valid[end] != '"'; end++ {
		if valid[end] == '\\' {
			end++
		}
	}
	return valid[:end+1]
}

// respell fills a literal's place with another. Spaces make up for the escapes
// that it no longer needs.
func respell(literal []byte, text string) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	spelt := bytes.TrimSpace(encoded.Bytes())
	if len(spelt) > len(literal) { // it was not UTF-8
		spelt = []byte(`"` + strings.Repeat("x", len(literal)-2) + `"`)
	}
	fill(literal, ' ')
	copy(literal, spelt)
}

var identifier = regexp.MustCompile(`^[A-Za-z_-]{1,32}$`)

// clusterJSON hides what etcd stores as JSON about the cluster: a member, a
// ConfState or a downgrade.
func (m *masker) clusterJSON(doc []byte) {
	m.eachString(doc, func(in *scope, isName bool, text []byte) {
		switch {
		case isName && identifier.Match(text):
		case in.field == "name":
			m.name(text)
		case in.field == "peerURLs", in.field == "clientURLs":
			m.url(text)
		default:
			m.version(text)
		}
	})
}
