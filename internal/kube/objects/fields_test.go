package objects

import (
	"fmt"
	"slices"
	"testing"
)

func widget(t *testing.T, metadata, spec string) *Object {
	object, opaque := Decode(fmt.Appendf(nil, `{"apiVersion":"a.io/v1","kind":"Widget","metadata":{%s},"spec":{%s}}`, metadata, spec))
	if opaque != nil {
		t.Fatal(opaque)
	}
	return object
}

func TestCompare(t *testing.T) {
	before := widget(t, `"resourceVersion":"1"`, `"size":9007199254740993,"list":["a","b"],"gone":{"x":1},"kind":{},"note":null`)
	after := widget(t, `"resourceVersion":"2","labels":{"a.io/b":"\u009b"}`, `"size":9007199254740994,"list":["new","a","b"],"kind":5,"note":"n"`)
	var got []string
	for _, c := range Compare(before, after) {
		got = append(got, fmt.Sprintf("%s %s>%s", c.Path, c.Old, c.New))
	}
	want := []string{
		`metadata.labels["a.io/b"] >"\u009b"`, `spec.gone.x 1>`, `spec.kind {}>5`, `spec.list[0] >"new"`,
		`spec.note null>"n"`, `spec.size 9007199254740993>9007199254740994`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q, want\n%q", got, want)
	}
}

func TestManagerOf(t *testing.T) {
	managed := func(helmSecond, editSecond int) string {
		const entry = `{"manager":%q,"operation":"Update","time":"2026-03-01T12:00:0%dZ","fieldsV1":{"f:spec":{"f:%s":{}}}}`
		return `"managedFields":[` + fmt.Sprintf(entry, "helm", helmSecond, "a") + "," + fmt.Sprintf(entry, "kubectl-edit", editSecond, "b") + "]"
	}
	before := widget(t, managed(1, 1), `"a":1,"b":1`)
	for want, after := range map[string]*Object{
		"helm":         widget(t, managed(2, 1), `"a":2,"b":1`),
		"kubectl-edit": widget(t, managed(1, 1), `"a":1,"b":2`), // in the same second
		"":             widget(t, managed(1, 1)+`,"deletionTimestamp":"2026-03-01T12:00:09Z"`, `"a":1,"b":1`),
	} {
		if got, _ := ManagerOf(before, after); got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
}
