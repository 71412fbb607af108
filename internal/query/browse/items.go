package browse

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube/kinds"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/kube/tables"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// unreadableNote is the annotation that says why an object has only its name.
const unreadableNote = "etcdrescue/unreadable"

// Query asks for the objects of a resource. Its other fields may be zero.
type Query struct {
	Resource        *kinds.Resource
	Namespace, Name string
	Labels          labels.Selector
	Fields          fields.Selector
}

// Item is one object of an answer.
type Item struct {
	kinds.Object
	// Place is its key without the folder: NAME or NAMESPACE/NAME.
	Place string
	// Unreadable says why the object has nothing but its name, or is empty.
	Unreadable string
}

// Row returns the item's cells.
func (i *Item) Row(layout *tables.Layout, now time.Time) tables.Row {
	if i.Unreadable != "" {
		return layout.NameRow(i.Usual.GetName())
	}
	return layout.Row(i.Usual, now)
}

// span uses a selector for one name or namespace too, as "kubectl get -w NAME" sends.
func (q Query) span() request.Span {
	namespace, name := q.Namespace, q.Name
	if q.Fields != nil && name == "" {
		name, _ = q.Fields.RequiresExactMatch("metadata.name")
	}
	if q.Fields != nil && namespace == "" && q.Resource.Namespaced {
		namespace, _ = q.Fields.RequiresExactMatch("metadata.namespace")
	}
	start := q.Resource.Folder
	if namespace != "" {
		start += namespace + "/"
	}
	if name != "" && (namespace != "" || !q.Resource.Namespaced) {
		return request.Span{Key: []byte(start + name), End: []byte(start + name + "\x00")}
	}
	return request.Prefix([]byte(start))
}

// HasSelector reports whether the query may leave out some objects of its namespace.
func (q Query) HasSelector() bool {
	return q.Labels != nil && !q.Labels.Empty() || q.Fields != nil && !q.Fields.Empty()
}

// selects is not sure if a selector asks for more than the name of an unreadable object.
func (q Query) selects(item *Item) (isSelected, isSure bool) {
	isKnown := item.Unreadable == ""
	isSure = isKnown || q.Labels == nil || q.Labels.Empty()
	if isKnown && q.Labels != nil && !q.Labels.Matches(labels.Set(item.Usual.GetLabels())) {
		return false, true
	}
	if q.Fields == nil || q.Fields.Empty() {
		return isSure, isSure
	}
	set := q.Resource.Fields(item.Usual)
	for _, term := range q.Fields.Requirements() {
		if !isKnown && !strings.HasPrefix(term.Field, "metadata.") {
			isSure = false
		} else if isEqual := set[term.Field] == term.Value; isEqual == (term.Operator == "!=") {
			return false, true
		}
	}
	return isSure, isSure
}

// Reader answers one query, and remembers what it could not read. It is for one goroutine.
type Reader struct {
	Query
	moment *Moment
	values store.RefReader

	unreadable, leftOut tally
	doubts              []string
	// laterMissing is what the changes that were played may lack.
	laterMissing []string
}

// tally counts objects, and keeps the story of the first.
type tally struct {
	count int
	first string
}

func (t *tally) add(item *Item) {
	if t.count++; t.count == 1 {
		t.first = text.Escape(item.Place) + ": " + item.Unreadable
	}
}

// Read starts an answer.
func (m *Moment) Read(q Query) *Reader { return &Reader{Query: q, moment: m} }

// Warnings say what the answer so far may lack.
func (r *Reader) Warnings() (warnings []string) {
	if r.moment.vagueness != "" {
		warnings = append(warnings, r.moment.vagueness)
	}
	for _, reason := range slices.Concat(r.moment.missingIn(r.span()), r.laterMissing) {
		if warning := "the answer may be incomplete: " + reason; !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return append(warnings, r.objectDoubts()...)
}

func (r *Reader) objectDoubts() []string {
	doubts := slices.Clone(r.doubts)
	if t := r.unreadable; t.count > 0 {
		doubts = append(doubts, fmt.Sprintf("only the name is shown for %d of the %s, such as %s", t.count, r.Resource.Name, t.first))
	}
	if t := r.leftOut; t.count > 0 {
		doubts = append(doubts, fmt.Sprintf("the selector cannot be tested on %d of the %s, which are left out, such as %s", t.count, r.Resource.Name, t.first))
	}
	return doubts
}

func (r *Reader) after(place string) request.Span {
	span := r.span()
	if start := r.Resource.Folder + place + "\x00"; place != "" && start > string(span.Key) {
		span.Key = []byte(start)
	}
	return span
}

// List visits the selected objects in order, after a place, which may be empty. visit may return Stop.
func (r *Reader) List(ctx context.Context, after string, visit func(*Item) error) error {
	return unlessStopped(r.moment.keys().Range(ctx, r.after(after), func(key []byte, record index.Record) error {
		item, err := r.selected(key, record)
		if item == nil {
			return err
		}
		return visit(item)
	}))
}

// Count returns how many objects lie after a place, selected or not. It stops at most.
func (r *Reader) Count(ctx context.Context, after string, most int64) (count int64, err error) {
	err = r.moment.keys().Range(ctx, r.after(after), func([]byte, index.Record) error {
		if count++; count == most {
			return Stop
		}
		return nil
	})
	return count, unlessStopped(err)
}

// selected returns nil for a record that is not part of the answer.
func (r *Reader) selected(key []byte, record index.Record) (*Item, error) {
	if record.Deleted || record.Main == 0 {
		return nil, nil
	}
	if record.Size == 0 {
		return r.note(r.byName(r.placeOf(key), strconv.FormatInt(record.Main, 10), "no source has its value")), nil
	}
	stored, err := r.values.Read(record.Ref)
	if err != nil {
		return nil, err
	}
	return r.decode(key, stored.Value, record.Main), nil
}

func (r *Reader) placeOf(key []byte) string { return string(key[len(r.Resource.Folder):]) }

// decode returns nil if the object is not selected.
func (r *Reader) decode(key, value []byte, revision int64) *Item {
	config, place, version := r.moment.cluster.encryption, r.placeOf(key), strconv.FormatInt(revision, 10)
	stored, isPartial, opaque := objects.OpenTyped(config, key, value)
	switch {
	case opaque != nil && opaque.Reason == objects.Encrypted && config == nil:
		return r.note(r.byName(place, version, opaque.String()+"; --encryption-config opens it"))
	case opaque != nil:
		return r.note(r.byName(place, version, opaque.String()))
	}
	stored.SetResourceVersion(version)
	converted, err := r.Resource.Convert(stored)
	if err != nil {
		return r.note(r.byName(place, version, text.Escape(err.Error())))
	}
	if isPartial {
		converted.Doubt = fmt.Sprintf("some %s have fields that this release does not know, and those are left out", r.Resource.Name)
	}
	return r.note(&Item{Object: converted, Place: place})
}

func (r *Reader) byName(place, resourceVersion, why string) *Item {
	object := &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: r.Resource.GroupVersion().String(), Kind: r.Resource.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: place, ResourceVersion: resourceVersion, Annotations: map[string]string{unreadableNote: why}},
	}
	if namespace, name, isNamespaced := strings.Cut(place, "/"); isNamespaced {
		object.Namespace, object.Name = namespace, name
	}
	return &Item{Object: kinds.Object{Served: object, Usual: object}, Place: place, Unreadable: why}
}

// Encode returns the JSON of a document about an item. Damage can leave an object that decodes
// and has no JSON, such as a ControllerRevision with broken data. That counts as unreadable.
func (r *Reader) Encode(item *Item, document func(*Item) any) ([]byte, error) {
	encoded, err := json.Marshal(document(item))
	if err == nil {
		return encoded, nil
	}
	named := r.byName(item.Place, item.Served.GetResourceVersion(), text.Escape(err.Error()))
	r.unreadable.add(named)
	return json.Marshal(document(named))
}

// note applies the selectors, and records what the answer must warn of.
func (r *Reader) note(item *Item) *Item {
	const mostDoubts = 5
	switch isSelected, isSure := r.selects(item); {
	case !isSure:
		r.leftOut.add(item)
		return nil
	case !isSelected:
		return nil
	case item.Unreadable != "":
		r.unreadable.add(item)
	case item.Doubt != "" && len(r.doubts) < mostDoubts && !slices.Contains(r.doubts, item.Doubt):
		r.doubts = append(r.doubts, item.Doubt)
	}
	return item
}
