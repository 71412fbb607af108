package cascade

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
)

var marked = time.Date(2026, 3, 1, 14, 10, 0, 0, time.UTC)

// stored encodes an object with Kubernetes' own code.
func stored(object interface{ Marshal() ([]byte, error) }) []byte {
	raw, _ := object.Marshal() // these types cannot fail
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Any"}, Raw: raw}).Marshal()
	return append([]byte("k8s\x00"), envelope...)
}

func meta(uid string, owners ...string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Name: "name", UID: types.UID(uid), Labels: map[string]string{"a": "b"}}
	for _, owner := range owners {
		m.OwnerReferences = append(m.OwnerReferences, metav1.OwnerReference{Kind: "Any", Name: "owner", UID: types.UID(owner)})
	}
	m.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "test"}}
	return m
}

func dying(m metav1.ObjectMeta) metav1.ObjectMeta {
	m.DeletionTimestamp, m.DeletionGracePeriodSeconds = new(metav1.NewTime(marked)), new(int64(30))
	m.Finalizers = append(m.Finalizers, "foregroundDeletion")
	return m
}

func plain(uid string, owners ...string) []byte {
	return stored(&corev1.ConfigMap{ObjectMeta: meta(uid, owners...)})
}

func address(uid, namespace, service string) []byte {
	parent := &networkingv1.ParentReference{Resource: "services", Namespace: namespace, Name: service}
	return stored(&networkingv1.IPAddress{ObjectMeta: meta(uid), Spec: networkingv1.IPAddressSpec{ParentRef: parent}})
}

func volume(claimUID string, policy corev1.PersistentVolumeReclaimPolicy, phase corev1.PersistentVolumePhase) []byte {
	claim := &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: types.UID(claimUID)}
	return stored(&corev1.PersistentVolume{
		ObjectMeta: meta("volume"), Spec: corev1.PersistentVolumeSpec{ClaimRef: claim, PersistentVolumeReclaimPolicy: policy},
		Status: corev1.PersistentVolumeStatus{Phase: phase},
	})
}

func TestReadMetaTakesEveryForm(t *testing.T) {
	asCBOR, err := direct.Marshal(map[string]any{"kind": "Widget", "metadata": map[string]any{
		"uid": "u", "deletionTimestamp": "2026-03-01T14:10:00Z", "ownerReferences": []any{map[string]any{"uid": "o"}}, "finalizers": []any{"foregroundDeletion"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	want := Meta{UID: "u", Deleted: marked, Owners: []Owner{{"o"}}, Finalizers: []string{"foregroundDeletion"}}
	for name, value := range map[string][]byte{
		"protobuf": stored(&corev1.Pod{ObjectMeta: dying(meta("u", "o"))}),
		"CBOR":     append([]byte("\xd9\xd9\xf7"), asCBOR...),
		"JSON": []byte(`{"data":{"metadata":{"uid":"inner"}},"metadata":{"uid":"u","deletionTimestamp":"2026-03-01T14:10:00Z",
			"ownerReferences":[{"uid":"o"}],"finalizers":["foregroundDeletion"]}}`),
	} {
		if got := ReadMeta(value); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v", name, got)
		}
		for size := range value { // no part of a value may cause a panic
			Reader{}.Read([]byte("/registry/persistentvolumes/a"), value[:size])
			Reader{}.Revive([]byte("/registry/namespaces/a"), value[:size])
		}
	}
}

func TestReviveGivesTheBytesFromBeforeTheMark(t *testing.T) {
	protected := meta("u", "o")
	protected.Finalizers = []string{"kubernetes.io/pvc-protection"}
	active := &corev1.Namespace{
		ObjectMeta: meta("u"), Spec: corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{"kubernetes"}}, Status: corev1.NamespaceStatus{Phase: "Active"},
	}
	emptied := &corev1.Namespace{
		ObjectMeta: dying(meta("u")), Status: corev1.NamespaceStatus{Phase: "Terminating", Conditions: []corev1.NamespaceCondition{{Type: "Any"}}},
	}
	for key, values := range map[string][2][]byte{
		"/registry/persistentvolumeclaims/a/b": {stored(&corev1.PersistentVolumeClaim{ObjectMeta: dying(protected)}), stored(&corev1.PersistentVolumeClaim{ObjectMeta: protected})},
		"/kubernetes.io/namespaces/a":          {stored(emptied), stored(active)},
		"/registry/apiextensions.k8s.io/customresourcedefinitions/a.b.c": {
			[]byte(`{"metadata":{"deletionTimestamp":"2026-03-01T14:10:00Z","finalizers":["customresourcecleanup.apiextensions.k8s.io"]},` +
				`"spec":{"max":9007199254740993},"status":{"conditions":[{"type":"Established"},{"type":"Terminating"}]}}`),
			[]byte(`{"metadata":{},"spec":{"max":9007199254740993},"status":{"conditions":[{"type":"Established"}]}}`),
		},
		"/registry/secrets/a/b": {[]byte("k8s:enc:aescbc:v1:key:data"), nil},
	} {
		if got := (Reader{}).Revive([]byte(key), values[0]); !bytes.Equal(got, values[1]) {
			t.Errorf("%s: got %q, want %q", key, got, values[1])
		}
	}
}

func TestOwnersComeOffAndGoBackExactly(t *testing.T) {
	owned := plain("u", "first", "second")
	detached := WithOwnersOf(owned, nil)
	if !bytes.Equal(detached, plain("u")) || !bytes.Equal(WithOwnersOf(detached, owned), owned) {
		t.Errorf("detached: %q", detached)
	}
}

func TestFinderListsEachDeletion(t *testing.T) {
	const key = "/registry/namespaces/shop"
	live, justMarked := plain("u"), stored(&corev1.Namespace{ObjectMeta: dying(meta("u"))})
	emptying := stored(&corev1.Namespace{
		ObjectMeta: dying(meta("u")), Status: corev1.NamespaceStatus{Conditions: []corev1.NamespaceCondition{{Type: corev1.NamespaceDeletionContentFailure}}},
	})
	root := Root{Namespace, "shop"}
	for name, c := range map[string]struct {
		values [][]byte // of revisions 1, 2 and so on; nil deletes
		want   []Deletion
	}{
		"never":                 {[][]byte{live, live}, nil},
		"still Terminating":     {[][]byte{live, justMarked, emptying}, []Deletion{{Root: root, Began: 2, Time: marked, Objects: 2}}},
		"the mark is the first": {[][]byte{justMarked, nil}, []Deletion{{Root: root, Began: 1, Ended: 2, Time: marked, Objects: 1}}},
		"the start is gone":     {[][]byte{emptying, nil}, []Deletion{{Root: root, Ended: 2, Time: marked, Objects: 1}}},
		"with etcdctl":          {[][]byte{live, nil, live}, []Deletion{{Root: root, Began: 2, Ended: 2, Remade: true}}},
		"put back dying":        {[][]byte{live, justMarked, nil, emptying, nil}, []Deletion{{Root: root, Began: 2, Ended: 5, Time: marked, Objects: 2}}},
		"twice": {[][]byte{live, justMarked, nil, live, justMarked, nil}, []Deletion{
			{Root: root, Began: 2, Ended: 3, Time: marked, Objects: 1, Remade: true}, {Root: root, Began: 5, Ended: 6, Time: marked, Objects: 1},
		}},
	} {
		var finder Finder
		for i, value := range c.values {
			finder.Visit([]byte(key), int64(i+1), value, value == nil)
			for _, other := range []string{"/registry/pods/shop/a", "/registry/events/shop/a", "/registry/pods/shop-eu/a"} {
				finder.Visit([]byte(other), int64(i+1), nil, true)
			}
		}
		for i := range c.want {
			c.want[i].Cluster = "/registry"
		}
		if got := finder.Deletions(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestScalingIsReadFromProtobuf(t *testing.T) {
	set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(3)), Ordinals: &appsv1.StatefulSetOrdinals{Start: 2},
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: "Retain", WhenScaled: "Delete"},
	}}
	if got := readScaling(stored(set)); got != (scaling{end: 5, deletesClaims: true}) {
		t.Errorf("got %+v", got)
	}
}
