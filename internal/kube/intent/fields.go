// Package intent separates what people write in a Kubernetes object from what controllers
// add to it. It tells who made a write, and takes one write's fields back.
//
// It works on the stored bytes, and so keeps the fields that this release does not know.
// It does no I/O, and needs none of Kubernetes' own code.
package intent

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Field is a part of an object that is compared and put back whole: one label or
// annotation, or one field of the metadata, of the spec or of the object itself.
type Field struct {
	// Section is "metadata", "spec" or empty. Name is the field's number in protobuf,
	// unless this package needs to know the field.
	Section, Name string
	// Entry is the key of a label or an annotation.
	Entry string
}

const (
	metadata, spec      = "metadata", "spec"
	labels, annotations = "labels", "annotations"
)

var (
	// All stands in a set of Fields for every field that people write.
	All = Field{}
	// Owners are the owner references.
	Owners = Field{Section: metadata, Name: "ownerReferences"}
)

var (
	status        = Field{Name: "status"}
	generation    = Field{Section: metadata, Name: "generation"}
	managedFields = Field{Section: metadata, Name: "managedFields"}
	finalizers    = Field{Section: metadata, Name: "finalizers"}
	nodeName      = Field{Section: spec, Name: "nodeName"}
)

// The field numbers of Kubernetes' protobuf messages, which never change.
const (
	objectMetadata, objectSpec, objectStatus = 1, 2, 3
	mapKey, mapValue                         = 1, 2
	podNodeName                              = 10
)

var metadataNames = [...]string{
	3: "namespace", 5: "uid", 7: generation.Name, 9: "deletionTimestamp", 11: labels, 12: annotations, 13: Owners.Name,
	14: finalizers.Name, 17: managedFields.Name,
}

// hasStatus reports whether a kind's second and third protobuf fields are its spec and its status.
func hasStatus(kind []byte) bool {
	switch string(kind) {
	case "Pod", "Service", "Namespace", "Node", "PersistentVolume", "PersistentVolumeClaim", "ReplicationController", "ResourceQuota",
		"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "HorizontalPodAutoscaler", "PodDisruptionBudget",
		"Ingress", "ServiceCIDR", "CertificateSigningRequest", "FlowSchema", "PriorityLevelConfiguration", "ValidatingAdmissionPolicy",
		"ResourceClaim", "VolumeAttachment", "APIService", "CustomResourceDefinition",
		"Route", "DeploymentConfig", "BuildConfig", "Build", "ImageStream": // OpenShift's
		return true
	}
	return false
}

// controllerAnnotations begin the names of those that Kubernetes keeps its own notes in.
var controllerAnnotations = []string{
	"deployment.kubernetes.io/", "deprecated.daemonset.template.generation", "endpoints.kubernetes.io/", "pv.kubernetes.io/",
	"volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner", "control-plane.alpha.kubernetes.io/leader",
	"autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics", "node.alpha.kubernetes.io/",
}

// isTie reports whether the field ties the object's deletion to others. Those are mostly the controllers' own.
func (f Field) isTie() bool { return f == Owners || f == finalizers }

// isIntent reports whether people write the field.
func (f Field) isIntent() bool {
	if f.Section != metadata {
		return f != status && f != nodeName
	}
	if f.Name != annotations {
		return f.Name == labels
	}
	for _, prefix := range controllerAnnotations {
		if strings.HasPrefix(f.Entry, prefix) {
			return false
		}
	}
	return true
}

// object is a stored value that can be taken apart. Exactly one of its forms is set.
type object struct {
	protobuf kubevalue.Envelope
	json     gjson.Result
}

// open takes CBOR as JSON, which every API server reads too.
func open(value []byte) (o object, ok bool) {
	if kubevalue.IsProtobuf(value) {
		o.protobuf, ok = kubevalue.OpenEnvelope(value)
		return o, ok && o.protobuf.Object != nil
	}
	if bytes.HasPrefix(value, []byte(kubevalue.CBORMark)) {
		value, _ = json.Marshal(kubevalue.Unmarshal[map[string]any](value)) // what fails is no object below
	}
	if !bytes.HasPrefix(value, []byte("{")) {
		return o, false
	}
	o.json = gjson.ParseBytes(value)
	return o, o.json.Get("metadata").IsObject()
}

func (o object) isProtobuf() bool { return o.protobuf.Object != nil }

// walk visits each field with its bytes: in protobuf with their tags, and in JSON the value alone.
func (o object) walk(visit func(f Field, raw []byte)) {
	if o.isProtobuf() {
		o.walkProtobuf(visit)
	} else {
		o.walkJSON(visit)
	}
}

func (o object) walkProtobuf(visit func(Field, []byte)) {
	isSplit, isPod := hasStatus(o.protobuf.Kind), string(o.protobuf.Kind) == "Pod"
	eachRun(o.protobuf.Object, func(number protowire.Number, run []byte) {
		switch {
		case number == objectMetadata:
			eachRun(contentOf(run), func(number protowire.Number, run []byte) { visitMetadata(number, run, visit) })
		case number == objectSpec && isSplit:
			eachRun(contentOf(run), func(number protowire.Number, run []byte) {
				if isPod && number == podNodeName {
					visit(nodeName, run)
				} else {
					visit(Field{Section: spec, Name: strconv.Itoa(int(number))}, run)
				}
			})
		case number == objectStatus && isSplit:
			visit(status, run)
		default:
			visit(Field{Name: strconv.Itoa(int(number))}, run)
		}
	})
}

func visitMetadata(number protowire.Number, run []byte, visit func(Field, []byte)) {
	f := Field{Section: metadata, Name: strconv.Itoa(int(number))}
	if int(number) < len(metadataNames) && metadataNames[number] != "" {
		f.Name = metadataNames[number]
	}
	if f.Name != labels && f.Name != annotations {
		visit(f, run)
		return
	}
	for c := wire.Fields(run); c.Next(); run = c.Rest() {
		f.Entry = string(wire.Find(c.Bytes, mapKey))
		visit(f, run[:len(run)-len(c.Rest())])
	}
}

// eachRun visits a message's fields. The items of a list lie side by side, and are one run.
func eachRun(message []byte, visit func(number protowire.Number, run []byte)) {
	var number protowire.Number
	start, end := 0, 0
	for end < len(message) {
		next, _, size := protowire.ConsumeField(message[end:])
		if size < 0 {
			break
		}
		if next != number && end > start {
			visit(number, message[start:end])
			start = end
		}
		number, end = next, end+size
	}
	if end > start {
		visit(number, message[start:end])
	}
}

// contentOf returns the content of a run's first field.
func contentOf(run []byte) []byte {
	c := wire.Fields(run)
	c.Next()
	return c.Bytes
}

func (o object) walkJSON(visit func(Field, []byte)) {
	for name, top := range o.json.ForEach {
		if name.Str != metadata && name.Str != spec || !top.IsObject() {
			visit(Field{Name: name.Str}, []byte(top.Raw))
			continue
		}
		for inner, content := range top.ForEach {
			f := Field{Section: name.Str, Name: inner.Str}
			if f.Section != metadata || f.Name != labels && f.Name != annotations {
				visit(f, []byte(content.Raw))
				continue
			}
			for key, entry := range content.ForEach {
				f.Entry = key.Str
				visit(f, []byte(entry.Raw))
			}
		}
	}
}

// text returns the string in a field's bytes.
func (o object) text(f Field, raw []byte) string {
	switch {
	case !o.isProtobuf():
		return gjson.ParseBytes(raw).Str
	case f.Entry != "":
		return string(wire.Find(contentOf(raw), mapValue))
	}
	return string(contentOf(raw))
}

// Labels returns the labels of a value that is not encrypted.
func Labels(value []byte) map[string]string {
	found := map[string]string{}
	if o, ok := open(value); ok {
		o.walk(func(f Field, raw []byte) {
			if f.Section == metadata && f.Name == labels {
				found[f.Entry] = o.text(f, raw)
			}
		})
	}
	return found
}
