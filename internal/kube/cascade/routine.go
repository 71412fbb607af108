package cascade

import (
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// IsBookkeeping reports whether a key is one that only Kubernetes itself writes, and that a revert leaves alone.
func IsBookkeeping(p kube.Path) bool {
	switch string(p.Resource) {
	case "events", "leases", "masterleases", "peerserverleases", "ranges":
		return p.Group == nil
	}
	return false
}

// IsMereGuard reports whether a finalizer only delays a deletion, and cleans nothing up.
func IsMereGuard(finalizer string) bool {
	return finalizer == "kubernetes.io/pvc-protection" || finalizer == "kubernetes.io/pv-protection" || finalizer == "batch.kubernetes.io/job-tracking"
}

// isWorkloadsOwn reports whether Kubernetes makes and removes the objects of a resource as their owners need them.
func isWorkloadsOwn(resource string) bool {
	switch resource {
	case "pods", "replicasets", "jobs", "controllerrevisions", "endpointslices", "endpoints", "ipaddresses":
		return true
	}
	return false
}

// MakerOf is v.Maker that also knows the one object which Kubernetes makes without a field manager.
func MakerOf(p kube.Path, v intent.Version) intent.Author {
	if v.Manager == "" && p.Group == nil && string(p.Resource) == "serviceaccounts" && string(p.Name) == "default" {
		return intent.Controller
	}
	return v.Maker()
}

// DeleterOf returns who is likely to have deleted an object, which etcd does not record.
// last is its last version, or nil if that is on no disk.
func DeleterOf(p kube.Path, last *intent.Version) intent.Author {
	isRoutine := false
	switch {
	case last == nil || last.IsOpaque:
		isRoutine = isWorkloadsOwn(string(p.AppendResource(nil)))
	case last.IsOfStatefulSet && string(p.Resource) == claimResource: // a StatefulSet deletes no claim itself
	case last.HasController, last.HasExpired:
		isRoutine = true
	case last.Maker() == intent.Controller:
		isRoutine = isTransient(p)
	}
	if isRoutine {
		return intent.Controller
	}
	return intent.Person
}

// isTransient reports whether a controller that makes such an object may also remove it, with no owner to show that.
func isTransient(p kube.Path) bool {
	if p.Group != nil {
		return !p.IsCRD()
	}
	switch resource := string(p.Resource); resource {
	case "volumeattachments", "certificatesigningrequests", "csinodes", "csistoragecapacities", "resourceslices", "resourceclaims":
		return true
	default:
		return isWorkloadsOwn(resource)
	}
}

// IsControllersOwn reports whether a controller may rightly remove the object, or make another in its place.
func (o *Object) IsControllersOwn() bool {
	return o.IsDerived() || o.Version.Expires || o.Version.HasController && (isWorkloadsOwn(o.resource) || o.IsIncidental)
}

// IsDerived reports whether controllers keep the object in step with a Service.
func (o *Object) IsDerived() bool {
	return o.resource == "endpointslices" || o.resource == "ipaddresses"
}

// MayBeReclaimed reports whether the API server removes the object if it sees that before its
// Service. It would make a new one only after minutes, so the object is worth a second write.
func (o *Object) MayBeReclaimed() bool { return o.resource == "ipaddresses" }
