package cascade

import (
	"bytes"
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// deletionFinalizers are those that the API server adds as it marks an object.
var deletionFinalizers = []string{"foregroundDeletion", "orphan", "customresourcecleanup.apiextensions.k8s.io"}

// Revive undoes what the API server does to an object when it marks it for
// deletion. It serves where the value from before the mark is no longer on disk.
// It returns nil for a value that is neither protobuf nor JSON.
func (r Reader) Revive(key, value []byte) []byte {
	root, _ := r.RootOf(key)
	switch {
	case bytes.HasPrefix(value, protobufMark):
		return reviveProtobuf(value, root.Kind)
	case bytes.HasPrefix(value, jsonMark):
		return reviveJSON(value, root.Kind)
	}
	return nil
}

func reviveProtobuf(value []byte, kind Kind) []byte {
	object := protobufObject(value)
	metadata := wire.Find(object, objectMetadata)
	finalizers := slices.DeleteFunc(repeatedField(metadata, metaFinalizers), func(name []byte) bool {
		return slices.Contains(deletionFinalizers, string(name))
	})
	metadata = wire.WithField(metadata, metaFinalizers, finalizers...)
	metadata = wire.WithField(metadata, metaDeleted)
	metadata = wire.WithField(metadata, metaGracePeriod)
	object = wire.WithField(object, objectMetadata, metadata)
	if kind == Namespace {
		const specFinalizers, statusPhase = 1, 1
		if wire.Find(object, objectSpec, specFinalizers) == nil {
			object = wire.WithField(object, objectSpec, wire.WithField(nil, specFinalizers, []byte("kubernetes")))
		}
		object = wire.WithField(object, objectStatus, wire.WithField(nil, statusPhase, []byte("Active")))
	}
	return kubevalue.WithObject(value, object)
}

func reviveJSON(value []byte, kind Kind) []byte {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber() // a float would round large integers
	if decoder.Decode(&object) != nil {
		return nil
	}
	metadata, _ := object["metadata"].(map[string]any)
	delete(metadata, "deletionTimestamp")
	delete(metadata, "deletionGracePeriodSeconds")
	deleteItems(metadata, "finalizers", func(item any) bool {
		name, _ := item.(string)
		return slices.Contains(deletionFinalizers, name)
	})
	switch kind {
	case Namespace:
		object["spec"] = map[string]any{"finalizers": []string{"kubernetes"}}
		object["status"] = map[string]any{"phase": "Active"}
	case CRD:
		status, _ := object["status"].(map[string]any)
		deleteItems(status, "conditions", func(item any) bool {
			condition, _ := item.(map[string]any)
			return condition["type"] == "Terminating"
		})
	}
	revived, _ := json.Marshal(object) // it came from JSON
	return revived
}

// deleteItems removes items from a list in a JSON object, and the list if that empties it.
func deleteItems(object map[string]any, name string, isUnwanted func(any) bool) {
	list, _ := object[name].([]any)
	list = slices.DeleteFunc(list, isUnwanted)
	if len(list) == 0 {
		delete(object, name)
		return
	}
	object[name] = list
}

// WithOwnersOf gives a protobuf value the owner references of another. With a nil
// donor, it removes them.
func WithOwnersOf(value, donor []byte) []byte {
	owners := repeatedField(wire.Find(protobufObject(donor), objectMetadata), metaOwners)
	object := protobufObject(value)
	metadata := wire.WithField(wire.Find(object, objectMetadata), metaOwners, owners...)
	return kubevalue.WithObject(value, wire.WithField(object, objectMetadata, metadata))
}

func repeatedField(message []byte, number protowire.Number) (contents [][]byte) {
	for c := wire.Fields(message); c.Next(); {
		if c.Num == number {
			contents = append(contents, c.Bytes)
		}
	}
	return contents
}
