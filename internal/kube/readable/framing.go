package readable

import (
	"bytes"
	"regexp"

	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

func hasMark(value []byte, mark string) bool {
	return len(value) >= len(mark) && string(value[:len(mark)]) == mark
}

func isJSON(value []byte) bool { return hasMark(bytes.TrimLeft(value, " \t\r\n"), "{") }

// isYAML knows a manifest that somebody has put there by hand. The API server never
// writes one, but reads it.
func isYAML(value []byte) bool {
	return hasMark(value, "apiVersion:") || hasMark(value, "kind:") || hasMark(value, "---\n")
}

func hasKnownForm(value []byte) bool {
	return hasMark(value, kube.ProtobufMark) || hasMark(value, kube.EncryptedMark) || hasMark(value, kube.CBORMark) ||
		isJSON(value) || isYAML(value)
}

// checkFraming finds a value that is cut short or partly overwritten, without
// reading most of it. It returns the reason, or "".
func checkFraming(value []byte) string {
	switch {
	case hasMark(value, kube.ProtobufMark):
		if _, ok := openEnvelope(value); !ok {
			return "its protobuf is cut short or overwritten"
		}
	case isJSON(value):
		if !bytes.HasSuffix(bytes.TrimRight(value, " \t\r\n"), []byte("}")) || bytes.IndexByte(value, 0) >= 0 {
			return "its JSON is cut short or overwritten"
		}
	case !hasKnownForm(value):
		return "what was encrypted is neither protobuf, JSON nor CBOR"
	}
	return ""
}

// The field numbers of runtime.Unknown, and of its TypeMeta.
const (
	envelopeType, envelopeObject = 1, 2
	typeAPIVersion, typeKind     = 1, 2
)

type envelope struct{ apiVersion, kind []byte }

// openEnvelope also steps through the top-level fields of the object.
func openEnvelope(value []byte) (e envelope, ok bool) {
	outer := wire.Fields(value[len(kube.ProtobufMark):])
	for outer.Next() {
		if outer.Num != envelopeType && outer.Num != envelopeObject {
			continue
		}
		inner := wire.Fields(outer.Bytes)
		for inner.Next() {
			switch {
			case outer.Num == envelopeType && inner.Num == typeAPIVersion:
				e.apiVersion = inner.Bytes
			case outer.Num == envelopeType && inner.Num == typeKind:
				e.kind = inner.Bytes
			}
		}
		if !inner.OK() {
			return e, false
		}
	}
	return e, outer.OK() && len(value) > len(kube.ProtobufMark)
}

var apiVersionForm = regexp.MustCompile(`^(?:(.+)/)?v[1-9]\d*(?:(?:alpha|beta)\d+)?$`)

// isVersionOf allows for the group "extensions", which once held Deployments and others.
func isVersionOf(group string, apiVersion []byte) bool {
	match := apiVersionForm.FindSubmatch(apiVersion)
	return match != nil && (string(match[1]) == group || string(match[1]) == "extensions")
}

// checkType finds a protobuf object of a built-in resource whose envelope names
// another type. A version that is only unknown here passes: it may be a later one.
func checkType(path kube.Path, key, value []byte) string {
	group, isBuiltIn := path.APIGroup()
	if !hasMark(value, kube.ProtobufMark) || path.Group != nil || !isBuiltIn || string(path.Root) == "openshift.io" {
		return ""
	}
	e, _ := openEnvelope(value)
	ofThatKind := kube.Selector{Resources: []string{string(e.kind)}}
	switch {
	case len(e.apiVersion) > 0 && !isVersionOf(group, e.apiVersion):
		return "its apiVersion is damaged"
	case len(e.kind) > 0 && !ofThatKind.Selects(key):
		return "its kind is not that of " + string(path.Resource)
	}
	return ""
}
