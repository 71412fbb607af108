package intent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Fields is a set of fields.
type Fields map[Field]bool

// With returns a set that has one more field.
func (set Fields) With(f Field) Fields {
	larger := Fields{f: true}
	maps.Copy(larger, set)
	return larger
}

// HasTies reports whether the finalizers or the owners are among them.
func (set Fields) HasTies() bool { return set[finalizers] || set[Owners] }

func (set Fields) has(f Field) bool { return set[f] || set[All] && f.isIntent() }

// parts are an object's fields with their bytes.
type parts map[Field][]byte

func (o object) parts() parts {
	all := parts{}
	o.walk(func(f Field, raw []byte) { all[f] = append(all[f], raw...) })
	return all
}

// version is the apiVersion, with the form. Fields mean the same only within one.
func (o object) version() string {
	if o.isProtobuf() {
		return kubevalue.ProtobufMark + string(o.protobuf.APIVersion)
	}
	return o.json.Get("apiVersion").Str
}

// Changed returns the fields that a person's write has changed. Those include the finalizers and
// the owners, which are otherwise the controllers'. It returns All if the values cannot be compared field by field.
func Changed(before, after []byte) Fields {
	a, isA := open(before)
	b, isB := open(after)
	if !isA || !isB || a.version() != b.version() {
		return Fields{All: true}
	}
	return differences(a.parts(), b.parts())
}

func differences(a, b parts) Fields {
	changed := Fields{}
	for _, side := range []parts{a, b} {
		for f := range side {
			if (f.isIntent() || f.isTie()) && !bytes.Equal(a[f], b[f]) {
				changed[f] = true
			}
		}
	}
	return changed
}

// LosesField reports whether a custom resource lacks a field, at any depth, that people had written in it before.
func LosesField(before, after []byte) bool {
	a, isA := open(before)
	b, isB := open(after)
	if !isA || !isB || a.isProtobuf() || a.version() != b.version() {
		return false
	}
	had, has := a.parts(), b.parts()
	for f := range differences(had, has) {
		if f.Section != metadata && lacksPart(gjson.ParseBytes(had[f]), gjson.ParseBytes(has[f])) {
			return true
		}
	}
	return false
}

// lacksPart compares lists only if they are equally long, since a schema removes no item.
func lacksPart(before, after gjson.Result) bool {
	switch {
	case !after.Exists():
		return before.Exists()
	case before.IsObject():
		members := after.Map()
		for name, member := range before.ForEach {
			if lacksPart(member, members[name.Str]) {
				return true
			}
		}
	case before.IsArray():
		had, has := before.Array(), after.Array()
		return len(had) == len(has) && !slices.EqualFunc(had, has, func(a, b gjson.Result) bool { return !lacksPart(a, b) })
	}
	return false
}

// PutBack returns the present value with some fields as they are in an old one. The status
// stays, and a change outside the metadata raises the generation, so that controllers act on it.
// The fields get their old managers too, since a server-side apply fails on a field that another
// manager holds.
//
// It returns now if the fields are as they were, and old if the two cannot be merged.
func PutBack(now, old []byte, fields Fields) []byte {
	present, isPresent := open(now)
	earlier, isEarlier := open(old)
	if !isPresent || !isEarlier || present.version() != earlier.version() {
		return old
	}
	merged, oldParts := present.parts(), earlier.parts()
	differing := differences(merged, oldParts)
	maps.DeleteFunc(differing, func(f Field, _ bool) bool { return !fields.has(f) })
	if len(differing) == 0 {
		return now
	}
	raisesGeneration := false
	for f := range differing {
		merged[f] = oldParts[f]
		raisesGeneration = raisesGeneration || f.Section != metadata
	}
	merged[managedFields] = oldParts[managedFields]
	if raisesGeneration {
		merged[generation] = present.nextGeneration(merged[generation])
	}
	maps.DeleteFunc(merged, func(_ Field, raw []byte) bool { return raw == nil })
	if present.isProtobuf() {
		return kubevalue.WithObject(now, merged.protobuf())
	}
	return merged.json()
}

// nextGeneration leaves alone a kind that counts none.
func (o object) nextGeneration(raw []byte) []byte {
	if c := wire.Fields(raw); o.isProtobuf() && c.Next() && c.Int > 0 {
		return protowire.AppendVarint(protowire.AppendTag(nil, c.Num, protowire.VarintType), c.Int+1)
	}
	if count := gjson.ParseBytes(raw).Int(); !o.isProtobuf() && count > 0 {
		return strconv.AppendInt(nil, count+1, 10)
	}
	return raw
}

// protobuf writes the fields in order of number and the maps in order of key, as the API server does.
func (p parts) protobuf() []byte {
	numberOf := func(f Field) protowire.Number {
		number, _, _ := protowire.ConsumeTag(p[f])
		return number
	}
	sections := map[string][]byte{}
	for _, f := range slices.SortedFunc(maps.Keys(p), func(a, b Field) int {
		return cmp.Or(cmp.Compare(numberOf(a), numberOf(b)), cmp.Compare(a.Entry, b.Entry))
	}) {
		sections[f.Section] = append(sections[f.Section], p[f]...)
	}
	message := appendField(nil, objectMetadata, sections[metadata])
	if content, hasSpec := sections[spec]; hasSpec {
		message = appendField(message, objectSpec, content)
	}
	return append(message, sections[""]...)
}

func appendField(message []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
}

func (p parts) json() []byte {
	type jsonObject = map[string]any
	within := func(outer jsonObject, name string) jsonObject {
		inner, exists := outer[name].(jsonObject)
		if !exists {
			inner = jsonObject{}
			outer[name] = inner
		}
		return inner
	}
	whole := jsonObject{}
	for f, raw := range p {
		switch {
		case f.Entry != "":
			within(within(whole, f.Section), f.Name)[f.Entry] = json.RawMessage(raw)
		case f.Section != "":
			within(whole, f.Section)[f.Name] = json.RawMessage(raw)
		default:
			whole[f.Name] = json.RawMessage(raw)
		}
	}
	encoded, _ := json.Marshal(whole) // broken JSON gives no value, which is never written
	return encoded
}
