package kinds

import (
	"encoding/json"
	"fmt"
	"reflect"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// Object is a stored object in the forms that answers need. They may be the same value.
type Object struct {
	// Served has the version that was asked for. Usual is the one for columns and selectors.
	Served, Usual objects.Typed
	// Doubt says how Served may differ from what the real server would have given, or is empty.
	Doubt string
}

// Convert takes a stored object, and may change it.
func (r *Resource) Convert(stored objects.Typed) (Object, error) {
	o := Object{Served: stored, Usual: stored}
	if custom, isCustom := stored.(*unstructured.Unstructured); isCustom && r.custom != nil {
		o.Doubt = r.convertCustom(custom)
		return o, nil
	}
	if _, isUnknown := stored.(*metav1.PartialObjectMetadata); isUnknown {
		o.Doubt = fmt.Sprintf("this release does not know the fields of %s, so only their metadata is shown", r.GroupResource())
		return o, nil
	}
	kind := stored.GetObjectKind().GroupVersionKind()
	if kind.Kind != r.Kind {
		return o, fmt.Errorf("it is a %s", kind.Kind)
	}
	r.fillDefaults(stored)
	var isWhole bool
	var err error
	if o.Served, isWhole, err = convert(stored, r.kind()); err != nil {
		return o, err
	}
	if o.Usual = o.Served; r.usual != r.kind() {
		o.Usual, _, err = convert(stored, r.usual)
	}
	if !isWhole {
		o.Doubt = fmt.Sprintf(`some %s are stored as %s, and fields that %s lacks are left out; "etcdrescue get --decode" shows them`, r.Name, kind.Version, r.Version)
	}
	// Most releases give a CSINode no status, and the Go type cannot leave an empty one out.
	if node, isNode := o.Served.(*storagev1.CSINode); isNode && reflect.ValueOf(node.Status).IsZero() {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(node)
		delete(fields, "status")
		o.Served = &unstructured.Unstructured{Object: fields}
		return o, err
	}
	return o, err
}

// convert leaves a typed object as it is. Most versions of a kind have the same fields.
// isWhole is false if the result lacks some.
func convert(from objects.Typed, to schema.GroupVersionKind) (converted objects.Typed, isWhole bool, err error) {
	if from.GetObjectKind().GroupVersionKind() == to {
		return from, true, nil
	}
	isWhole = true
	switch from := from.(type) {
	case *unstructured.Unstructured:
		converted = from
	case *corev1.Event:
		converted = newerEvent(from)
	case *autoscalingv1.HorizontalPodAutoscaler:
		converted, err = newerAutoscaler(from)
	case *autoscalingv2.HorizontalPodAutoscaler:
		converted, err = olderAutoscaler(from)
	default:
		converted, isWhole, err = copyFields(from, to)
	}
	if err != nil {
		return nil, false, err
	}
	converted.GetObjectKind().SetGroupVersionKind(to)
	return converted, isWhole, nil
}

func copyFields(from objects.Typed, to schema.GroupVersionKind) (converted objects.Typed, isWhole bool, err error) {
	if converted = objects.New(to); converted == nil {
		return nil, false, fmt.Errorf("it cannot be converted to %s", to.GroupVersion())
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(from)
	if err != nil {
		return nil, false, err
	}
	if to.Version == "v1" {
		renameBetaFields(to.Kind, fields)
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, converted, true)
	if runtime.IsStrictDecodingError(err) {
		return converted, false, nil
	}
	return converted, true, err
}

// recast copies between two types that have the same JSON.
func recast(from, to any) error {
	encoded, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, to)
}

func newerEvent(e *corev1.Event) *eventsv1.Event {
	newer := &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Action: e.Action, Reason: e.Reason, Type: e.Type,
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Regarding: e.InvolvedObject, Related: e.Related, Note: e.Message,
		DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
	}
	if e.Series != nil {
		newer.Series = &eventsv1.EventSeries{Count: e.Series.Count, LastObservedTime: e.Series.LastObservedTime}
	}
	return newer
}
