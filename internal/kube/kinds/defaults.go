package kinds

import (
	"cmp"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// fillDefaults adds what only a read shows. The API server applies its defaults to a request,
// then prepares the object for storage, and applies them again whenever it reads it. Until the
// next write, the stored object lacks what the second round adds.
func (r *Resource) fillDefaults(stored objects.Typed) {
	switch o := stored.(type) {
	case *corev1.PersistentVolumeClaim:
		o.Status.Phase = cmp.Or(o.Status.Phase, corev1.ClaimPending)
	case *corev1.PersistentVolume:
		o.Status.Phase = cmp.Or(o.Status.Phase, corev1.VolumePending)
	case *batchv1.Job:
		if len(o.Labels) == 0 {
			o.Labels = o.Spec.Template.Labels
		}
	case *corev1.Namespace:
		const firstWithLabel = 21 // a namespace may be older than that release
		if r.minor >= firstWithLabel {
			metav1.SetMetaDataLabel(&o.ObjectMeta, corev1.LabelMetadataName, o.Name)
		}
	}
}
