package tables

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

func addWorkloads() {
	const templateColumns = ", +Containers, +Images, +Selector"
	addTimed("Name, Ready, Status, Restarts, Age, +IP, +Node, +Nominated Node, +Readiness Gates", podCells)
	add("Name, Containers, Images, Pod Labels", func(t *corev1.PodTemplate) Row {
		return Row{containerNames(t.Template), images(t.Template), labels.FormatLabels(t.Template.Labels)}
	})
	add("Name, Desired, Current, Ready, Age"+templateColumns, func(c *corev1.ReplicationController) Row {
		template := ptr.Deref(c.Spec.Template, corev1.PodTemplateSpec{})
		return Row{
			ptr.Deref(c.Spec.Replicas, 1), c.Status.Replicas, c.Status.ReadyReplicas,
			containerNames(template), images(template), labels.FormatLabels(c.Spec.Selector),
		}
	})
	add("Name, Desired, Current, Ready, Age"+templateColumns, func(s *appsv1.ReplicaSet) Row {
		return withTemplate(Row{ptr.Deref(s.Spec.Replicas, 1), s.Status.Replicas, s.Status.ReadyReplicas}, s.Spec.Template, s.Spec.Selector)
	})
	add("Name, Ready, Up-to-date, Available, Age"+templateColumns, func(d *appsv1.Deployment) Row {
		ready := fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1))
		return withTemplate(Row{ready, d.Status.UpdatedReplicas, d.Status.AvailableReplicas}, d.Spec.Template, d.Spec.Selector)
	})
	add("Name, Ready, Age, +Containers, +Images", func(s *appsv1.StatefulSet) Row {
		ready := fmt.Sprintf("%d/%d", s.Status.ReadyReplicas, ptr.Deref(s.Spec.Replicas, 1))
		return Row{ready, containerNames(s.Spec.Template), images(s.Spec.Template)}
	})
	add("Name, Desired, Current, Ready, Up-to-date, Available, Node Selector, Age"+templateColumns, func(d *appsv1.DaemonSet) Row {
		s, nodes := d.Status, labels.FormatLabels(d.Spec.Template.Spec.NodeSelector)
		counts := Row{s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.NumberReady, s.UpdatedNumberScheduled, s.NumberAvailable, nodes}
		return withTemplate(counts, d.Spec.Template, d.Spec.Selector)
	})
	add("Name, Controller, Revision, Age", func(r *appsv1.ControllerRevision) Row {
		controller := none
		if owner := metav1.GetControllerOf(r); owner != nil {
			kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
			controller = strings.ToLower(kind.String()) + "/" + owner.Name
		}
		return Row{controller, r.Revision}
	})
	addTimed("Name, Status, Completions, Duration, Age"+templateColumns, func(j *batchv1.Job, now moment) Row {
		return withTemplate(Row{jobStatus(j), jobCompletions(j), jobDuration(j, now)}, j.Spec.Template, j.Spec.Selector)
	})
	addTimed("Name, Schedule, Timezone, Suspend, Active, Last Schedule, Age"+templateColumns, cronJobCells)
	add("Name, Reference, Targets, MinPods, MaxPods, Replicas, Age", func(a *autoscalingv2.HorizontalPodAutoscaler) Row {
		target := a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name
		return Row{target, autoscalerTargets(a), valueOr(a.Spec.MinReplicas, unset), a.Spec.MaxReplicas, a.Status.CurrentReplicas}
	})
}

// OfScale returns the layout of the subresource "scale". Only for a custom resource does the
// API server mark the first column, so that kubectl puts the kind before each name.
func OfScale(isCustom bool) *Layout {
	l := layoutOf("Name, Desired, Available, Age", func(s *autoscalingv1.Scale, _ moment) Row { return Row{s.Spec.Replicas, s.Status.Replicas} })
	if !isCustom {
		l.Columns[0].Format = ""
	}
	return l
}

func containerNames(t corev1.PodTemplateSpec) string {
	return joined(each(t.Spec.Containers, func(c corev1.Container) string { return c.Name }))
}

func images(t corev1.PodTemplateSpec) string {
	return joined(each(t.Spec.Containers, func(c corev1.Container) string { return c.Image }))
}

func withTemplate(row Row, t corev1.PodTemplateSpec, selector *metav1.LabelSelector) Row {
	return append(row, containerNames(t), images(t), metav1.FormatLabelSelector(selector))
}

func jobStatus(j *batchv1.Job) string {
	has := func(name batchv1.JobConditionType) bool {
		i := slices.IndexFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == name })
		return i >= 0 && j.Status.Conditions[i].Status == corev1.ConditionTrue
	}
	if j.DeletionTimestamp != nil && !has(batchv1.JobComplete) && !has(batchv1.JobFailed) {
		return "Terminating"
	}
	for _, name := range []batchv1.JobConditionType{
		batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
	} {
		if has(name) {
			return string(name)
		}
	}
	return "Running"
}

func jobCompletions(j *batchv1.Job) string {
	done := fmt.Sprintf("%d/%d", j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1))
	if parallel := ptr.Deref(j.Spec.Parallelism, 0); j.Spec.Completions == nil && parallel > 1 {
		return fmt.Sprintf("%s of %d", done, parallel)
	}
	return done
}

func jobDuration(j *batchv1.Job, now moment) string {
	if j.Status.StartTime == nil {
		return ""
	}
	if j.Status.CompletionTime != nil {
		now = moment{j.Status.CompletionTime.Time}
	}
	return now.since(j.Status.StartTime.Time)
}

func cronJobCells(c *batchv1.CronJob, now moment) Row {
	suspended, last := unset, none
	if c.Spec.Suspend != nil {
		suspended = titled(*c.Spec.Suspend)
	}
	if c.Status.LastScheduleTime != nil {
		last = now.since(c.Status.LastScheduleTime.Time)
	}
	job := c.Spec.JobTemplate.Spec
	return withTemplate(Row{c.Spec.Schedule, valueOr(c.Spec.TimeZone, none), suspended, len(c.Status.Active), last}, job.Template, job.Selector)
}

// autoscalerTargets pairs each metric with the status at the same place.
func autoscalerTargets(a *autoscalingv2.HorizontalPodAutoscaler) string {
	const shown = 2
	var targets []string
	for i, metric := range a.Spec.Metrics[:min(len(a.Spec.Metrics), shown)] {
		var status autoscalingv2.MetricStatus
		if i < len(a.Status.CurrentMetrics) {
			status = a.Status.CurrentMetrics[i]
		}
		targets = append(targets, metricTarget(metric, status))
	}
	list := cmp.Or(strings.Join(targets, ", "), none)
	if more := len(a.Spec.Metrics) - shown; more > 0 {
		return fmt.Sprintf("%s + %d more...", list, more)
	}
	return list
}

func metricTarget(m autoscalingv2.MetricSpec, status autoscalingv2.MetricStatus) string {
	switch {
	case m.Resource != nil:
		return fmt.Sprintf("%s: %s", m.Resource.Name, usage(orEmpty(status.Resource).Current, m.Resource.Target))
	case m.ContainerResource != nil:
		return fmt.Sprintf("%s: %s", m.ContainerResource.Name, usage(orEmpty(status.ContainerResource).Current, m.ContainerResource.Target))
	case m.Pods != nil:
		return usage(orEmpty(status.Pods).Current, m.Pods.Target)
	case m.Object != nil:
		return total(orEmpty(status.Object).Current, m.Object.Target)
	case m.External != nil:
		return total(orEmpty(status.External).Current, m.External.Target)
	}
	return "<unknown type>"
}

func orEmpty[T any](field *T) *T { return cmp.Or(field, new(T)) }

// usage is for a metric that each pod has.
func usage(current autoscalingv2.MetricValueStatus, target autoscalingv2.MetricTarget) string {
	if target.AverageValue != nil {
		return quantityOr(current.AverageValue, unknown) + "/" + target.AverageValue.String()
	}
	percent := func(share *int32, absent string) string {
		if share == nil {
			return absent
		}
		return fmt.Sprint(*share, "%")
	}
	return percent(current.AverageUtilization, unknown) + "/" + percent(target.AverageUtilization, "<auto>")
}

// total is for a metric that all pods share.
func total(current autoscalingv2.MetricValueStatus, target autoscalingv2.MetricTarget) string {
	if target.AverageValue != nil {
		return usage(current, target) + " (avg)"
	}
	return quantityOr(current.Value, unknown) + "/" + quantityOr(target.Value, unknown)
}
