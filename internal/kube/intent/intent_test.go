package intent

import (
	"bytes"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
)

// laterField is one that a later Kubernetes may add to a message.
var laterField = protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "later")

// deployment stores one that kubectl made, after some edits.
func deployment(t *testing.T, edits ...func(*appsv1.Deployment)) []byte {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "1", Generation: 4, Labels: map[string]string{"a": "1", "c": "3"}}}
	d.Spec.Replicas = new(int32(2))
	stamp("kubectl", "", 100)(d)
	for _, edit := range edits {
		edit(d)
	}
	raw, err := d.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return stored(t, "apps/v1", "Deployment", append(raw, laterField...))
}

func stored(t *testing.T, apiVersion, kind string, raw []byte) []byte {
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return append([]byte(kubevalue.ProtobufMark), envelope...)
}

func stamp(manager, subresource string, at int64) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		entry := metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource}
		if at != 0 {
			entry.Time = new(metav1.Unix(at, 0))
		}
		d.ManagedFields = append(slices.DeleteFunc(d.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == manager && e.Subresource == subresource
		}), entry)
	}
}

func scale(d *appsv1.Deployment)    { d.Spec.Replicas = new(int32(9)) }
func pause(d *appsv1.Deployment)    { d.Spec.Paused = true }
func label(d *appsv1.Deployment)    { d.Labels["b"] = "2" }
func unlabel(d *appsv1.Deployment)  { delete(d.Labels, "b") }
func progress(d *appsv1.Deployment) { d.Status.ReadyReplicas = 2 }
func owned(d *appsv1.Deployment) {
	d.OwnerReferences = []metav1.OwnerReference{{UID: "2", Controller: new(true)}}
}

// guardedBy adds a finalizer, as the API server records that for a manager.
func guardedBy(manager string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Finalizers = append(d.Finalizers, "example.com/"+manager)
		stamp(manager, "", 200)(d)
		set := `{"f:metadata":{"f:finalizers":{".":{},"v:\"example.com/` + manager + `\"":{}}}}`
		d.ManagedFields[len(d.ManagedFields)-1].FieldsV1 = metav1.NewFieldsV1(set)
	}
}

func unguard(d *appsv1.Deployment) { d.Finalizers, d.ManagedFields = nil, d.ManagedFields[:1] }

func TestWhoWrote(t *testing.T) {
	type edits = []func(*appsv1.Deployment)
	const manager = "kube-controller-manager"
	revision := func(d *appsv1.Deployment) {
		d.Annotations = map[string]string{"deployment.kubernetes.io/revision": "2"}
	}
	for name, c := range map[string]struct {
		both, after edits
		want        Author
	}{
		"a status":                         {nil, edits{progress, revision, stamp(manager, "status", 200)}, Nobody},
		"an apply":                         {nil, edits{pause, stamp("kubectl", "", 200)}, Person},
		"an apply in the same second":      {nil, edits{pause}, Person},
		"an unknown client":                {nil, edits{label, stamp("script", "", 200)}, Person},
		"kubectl scale":                    {nil, edits{scale, stamp("kubectl", "scale", 0)}, Person},
		"kubectl scale again":              {edits{stamp("kubectl", "scale", 0)}, edits{scale, stamp(manager, "status", 200)}, Person},
		"an autoscaler":                    {nil, edits{scale, stamp(manager, "scale", 0)}, Controller},
		"an autoscaler again":              {edits{stamp(manager, "scale", 0)}, edits{scale}, Controller},
		"an autoscaler, and then a person": {nil, edits{scale, stamp(manager, "scale", 0), pause, stamp("kubectl", "", 200)}, Person},
		"the owner's operator":             {edits{owned}, edits{pause, stamp("operator", "", 200)}, Controller},
		"an edit of an owned object":       {edits{owned}, edits{pause, stamp("kubectl-edit", "", 200)}, Person},
		"a controller's label is removed":  {edits{owned, label, stamp(manager, "", 150)}, edits{unlabel}, Person},
		"a finalizer by hand":              {nil, edits{guardedBy("kubectl-patch")}, Person},
		"its removal":                      {edits{guardedBy("kubectl-patch")}, edits{unguard}, Person},
		"an operator's finalizer":          {edits{guardedBy("kubectl-patch")}, edits{guardedBy("operator")}, Nobody},
		"a GitOps tool's own":              {nil, edits{guardedBy("helm-controller")}, Nobody},
		"the removal of an operator's":     {edits{guardedBy("operator")}, edits{unguard}, Nobody},
		"a label by the status' writer":    {edits{stamp("operator", "status", 100)}, edits{label, stamp("operator", "", 200)}, Controller},
	} {
		if got := Of(deployment(t, slices.Concat(c.both, c.after)...)).AuthorAfter(Of(deployment(t, c.both...))); got != c.want {
			t.Errorf("%s: author %d, want %d", name, got, c.want)
		}
	}
}

func TestTwoManagersInOneSecondAreToldApart(t *testing.T) {
	create, annotate := stamp("kubectl-create", "", 200), stamp("kubectl-annotate", "", 200)
	both := Of(deployment(t, annotate, create)) // the API server sorts a tie by name
	if got := both.ManagerAfter(Of(deployment(t, create)), Person); got != "kubectl-annotate" {
		t.Errorf("after the creation comes %s", got)
	}
	if got := both.ManagerAfter(Of(deployment(t, annotate)), Person); got != "kubectl-create" {
		t.Errorf("after the annotation comes %s", got)
	}
}

func TestOnlyAToolOverwrites(t *testing.T) {
	created := func(d *appsv1.Deployment) { d.CreationTimestamp = metav1.Unix(100, 0) }
	if at := OverwrittenAt(deployment(t, created, stamp("operator", "", 300), stamp("kubectl", "status", 300))); !at.IsZero() {
		t.Errorf("an object that kubectl has only made was overwritten at %s", at)
	}
	if at := OverwrittenAt(deployment(t, created, stamp("helm", "", 200), stamp("operator", "", 300))); at.Unix() != 200 {
		t.Errorf("Helm wrote at 200, not at %d", at.Unix())
	}
}

func TestPutBackGivesTheBytesThatTheAPIServerWould(t *testing.T) {
	old, bad := deployment(t), deployment(t, pause, label, stamp("kubectl-edit", "", 200))
	now := deployment(t, pause, label, scale, progress, stamp("kubectl-edit", "", 200))
	want := deployment(t, scale, progress, func(d *appsv1.Deployment) { d.Generation++ })
	got := PutBack(now, old, Changed(old, bad))
	if !bytes.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if again := PutBack(got, old, Changed(old, bad)); !bytes.Equal(again, got) {
		t.Error("a second time changes it")
	}
	if got := PutBack(deployment(t, label), old, Fields{All: true}); !bytes.Equal(got, old) {
		t.Error("a label has raised the generation")
	}
}

func TestFinalizersGoBackOnlyWithTheWriteThatChangedThem(t *testing.T) {
	guard := func(d *appsv1.Deployment) { d.Finalizers = []string{"example.com/guard"} }
	guarded, replaced := deployment(t, guard), deployment(t, label)
	if got := PutBack(replaced, guarded, Changed(guarded, replaced)); !bytes.Equal(got, guarded) {
		t.Errorf("a dropped finalizer is not back: %q", got)
	}
	for _, fields := range []Fields{{All: true}, Changed(deployment(t), replaced)} {
		if got := PutBack(deployment(t, label, guard), deployment(t), fields); !bytes.Equal(got, guarded) {
			t.Errorf("a controller's later finalizer is lost: %q", got)
		}
	}
}

func TestAJobExpiresOnlyAfterItsTimeToLive(t *testing.T) {
	for name, c := range map[string]struct {
		condition           batchv1.JobConditionType
		marked              int64
		expires, hasExpired bool
	}{
		"suspended":         {batchv1.JobSuspended, 2000, false, false},
		"finished":          {batchv1.JobComplete, 0, true, false},
		"deleted early":     {batchv1.JobComplete, 1100, true, false},
		"deleted when over": {batchv1.JobFailed, 1600, true, true},
	} {
		job := batchv1.Job{Spec: batchv1.JobSpec{TTLSecondsAfterFinished: new(int32(600))}}
		job.Status.Conditions = []batchv1.JobCondition{{Type: c.condition, Status: "True", LastTransitionTime: metav1.Unix(1000, 0)}}
		if c.marked != 0 {
			job.DeletionTimestamp = new(metav1.Unix(c.marked, 0))
		}
		raw, err := job.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if v := Of(stored(t, "batch/v1", "Job", raw)); v.Expires != c.expires || v.HasExpired != c.hasExpired {
			t.Errorf("%s: expires %t, has expired %t", name, v.Expires, v.HasExpired)
		}
	}
}

func TestCBORComesBackAsJSON(t *testing.T) {
	mode, err := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	if err != nil {
		t.Fatal(err)
	}
	stored := func(size, ready int) []byte {
		encoded, _ := mode.Marshal(map[string]any{"metadata": map[string]any{"uid": "1"}, "spec": map[string]any{"size": size}, "status": ready})
		return append([]byte(kubevalue.CBORMark), encoded...)
	}
	if got := string(PutBack(stored(9, 5), stored(3, 0), Fields{All: true})); got != `{"metadata":{"uid":"1"},"spec":{"size":3},"status":5}` {
		t.Errorf("got %s", got)
	}
}
