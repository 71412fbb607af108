package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// deletedNamespace is the number of the namespace that is deleted near the end.
const deletedNamespace = 7

type resource struct{ path, apiVersion, kind string }

var resources = []resource{
	{"pods", "v1", "Pod"}, {"configmaps", "v1", "ConfigMap"}, {"secrets", "v1", "Secret"},
	{"deployments", "apps/v1", "Deployment"}, {"replicasets", "apps/v1", "ReplicaSet"},
	{"events", "v1", "Event"}, {"endpointslices", "discovery.k8s.io/v1", "EndpointSlice"},
}

// fillKubernetes gives each writer a namespace, while a controller renews its lease.
// Beside the dir it leaves the file DIR.time, with the time at which the db was half full.
func fillKubernetes(ctx context.Context, s *server) error {
	var namespaces [writers]*namespace
	for i := range namespaces {
		namespaces[i] = newNamespace(s.client, i)
	}
	if err := round(1, func(i int) error { return namespaces[i].put(ctx, namespaces[i].self, 0) }); err != nil {
		return err
	}
	stop, renewed := make(chan struct{}), make(chan error)
	go func() { renewed <- renewLease(ctx, s.client, stop) }()
	err := writeObjects(ctx, s, namespaces[:])
	close(stop)
	return errors.Join(err, <-renewed)
}

func writeObjects(ctx context.Context, s *server, namespaces []*namespace) error {
	write := func(i int) error { return namespaces[i].write(ctx) }
	if err := s.growTo(ctx, s.megabytes/2, write); err != nil {
		return err
	}
	if err := os.WriteFile(s.dir+".time", []byte(time.Now().UTC().Format(time.RFC3339)), 0o600); err != nil {
		return err
	}
	if err := s.growTo(ctx, s.megabytes, write); err != nil {
		return err
	}
	if err := namespaces[deletedNamespace].delete(ctx); err != nil {
		return err
	}
	s.waitForPurge()
	return round(1, write)
}

// fillCompacted leaves the deletion of the namespace only in the WAL, as it is five minutes later.
func fillCompacted(ctx context.Context, s *server) error {
	if err := fillKubernetes(ctx, s); err != nil {
		return err
	}
	status, err := s.client.Status(ctx, s.url(0))
	if err == nil {
		_, err = s.client.Compact(ctx, status.Header.Revision, clientv3.WithCompactPhysical())
	}
	return err
}

// fillAccident deletes a namespace of 5,000 objects, Events aside. Beside the dir it leaves
// the file DIR.revision, with the last revision before that.
func fillAccident(ctx context.Context, s *server) error {
	const objects = 5000
	n := newNamespace(s.client, 0)
	err := n.put(ctx, n.self, 0)
	for err == nil && len(n.objects) < objects*len(resources)/(len(resources)-1) {
		err = n.create(ctx, 4096)
	}
	if err != nil {
		return err
	}
	last := n.objects[len(n.objects)-1].revision
	return errors.Join(os.WriteFile(s.dir+".revision", fmt.Append(nil, last), 0o600), n.delete(ctx))
}

// object is what its writer knows of a key.
type object struct {
	resource
	key      string
	meta     metav1.ObjectMeta
	revision int64
}

// change makes a request as kube-apiserver does: only if the object is as it was last seen.
func (o *object) change(ctx context.Context, client *clientv3.Client, op clientv3.Op) error {
	reply, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(o.key), "=", o.revision)).Then(op).Else(clientv3.OpGet(o.key)).Commit()
	if err == nil {
		o.revision = reply.Header.Revision
	}
	return err
}

// store writes the object in Kubernetes' storage format.
func (o *object) store(ctx context.Context, client *clientv3.Client, content interface{ Marshal() ([]byte, error) }) error {
	raw, err := content.Marshal()
	if err != nil {
		return err
	}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: o.apiVersion, Kind: o.kind}, Raw: raw}).Marshal()
	if err != nil {
		return err
	}
	return o.change(ctx, client, clientv3.OpPut(o.key, "k8s\x00"+string(envelope)))
}

// namespace is one writer's objects.
type namespace struct {
	client  *clientv3.Client
	source  *rand.ChaCha8
	self    *object
	objects []*object
}

func newNamespace(client *clientv3.Client, number int) *namespace {
	n := &namespace{client: client, source: rand.NewChaCha8([32]byte{byte(number)})}
	name := fmt.Sprintf("namespace-%02d", number)
	n.self = &object{resource: resource{"namespaces", "v1", "Namespace"}, key: "/registry/namespaces/" + name, meta: n.newMeta("", name)}
	return n
}

func (n *namespace) newMeta(namespace, name string) metav1.ObjectMeta {
	id := randomBytes(n.source, 16)
	uid := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(uid), CreationTimestamp: metav1.Now()}
}

// write creates an object one time in four, and else changes one.
func (n *namespace) write(ctx context.Context) error {
	if n.self.meta.DeletionTimestamp != nil {
		return nil
	}
	random := rand.New(n.source)
	size := 1024 + random.IntN(7*1024)
	if len(n.objects) > 0 && random.IntN(4) > 0 {
		return n.put(ctx, n.objects[random.IntN(len(n.objects))], size)
	}
	return n.create(ctx, size)
}

func (n *namespace) create(ctx context.Context, size int) error {
	kind, name := resources[len(n.objects)%len(resources)], fmt.Sprintf("object-%06d", len(n.objects))
	created := &object{resource: kind, key: "/registry/" + kind.path + "/" + n.self.meta.Name + "/" + name, meta: n.newMeta(n.self.meta.Name, name)}
	if kind.kind == "ReplicaSet" {
		owner := n.objects[len(n.objects)-1]
		created.meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.apiVersion, Kind: owner.kind, Name: owner.meta.Name, UID: owner.meta.UID}}
	}
	n.objects = append(n.objects, created)
	return n.put(ctx, created, size)
}

// put writes an object of about some size. It has only metadata, which every kind
// keeps in its first field, and an annotation makes up the size.
func (n *namespace) put(ctx context.Context, o *object, size int) error {
	const otherFields = 250
	meta := o.meta
	meta.Annotations = map[string]string{"example.com/padding": base64.StdEncoding.EncodeToString(randomBytes(n.source, max(size-otherFields, 0)*3/4))}
	meta.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: o.apiVersion, Time: new(metav1.Now()),
	}}
	return o.store(ctx, n.client, &metav1.PartialObjectMetadata{ObjectMeta: meta})
}

// delete does what the namespace controller does: it marks the namespace, deletes its
// objects one by one, and then deletes the namespace.
func (n *namespace) delete(ctx context.Context) error {
	n.self.meta.DeletionTimestamp = new(metav1.Now())
	if err := n.put(ctx, n.self, 0); err != nil {
		return err
	}
	for _, o := range append(n.objects, n.self) {
		if err := o.change(ctx, n.client, clientv3.OpDelete(o.key)); err != nil {
			return err
		}
	}
	return nil
}

func renewLease(ctx context.Context, client *clientv3.Client, stop <-chan struct{}) error {
	const name, period = "kube-controller-manager", 2 * time.Second
	o := &object{resource: resource{"leases", "coordination.k8s.io/v1", "Lease"}, key: "/registry/leases/kube-system/" + name}
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name, CreationTimestamp: metav1.Now()},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("control-plane-1")},
	}
	for {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if err := o.store(ctx, client, lease); err != nil {
			return err
		}
		select {
		case <-stop:
			return nil
		case <-time.After(period):
		}
	}
}
