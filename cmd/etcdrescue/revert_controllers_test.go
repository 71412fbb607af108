package main

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

const controllerManager = "kube-controller-manager"

func controlledBy(kind, uid string) string {
	return fmt.Sprintf(`,"ownerReferences":[{"kind":%q,"uid":%q,"controller":true}]`, kind, uid)
}

func TestRevertBringsBackTheClaimsThatControllersMadeAgain(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const claims = "persistentvolumeclaims/shop/"
	claim := func(name, uid, more string) { s.put(claims+name, object(uid, controllerManager, 1, more, "")) }
	scale := func(replicas int) {
		s.put("statefulsets/shop/db", object("db", "kubectl", 5-replicas, "",
			fmt.Sprintf(`,"spec":{"replicas":%d,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}`, replicas)))
	}
	s.create("namespaces/shop", "shop")
	s.create("statefulsets/shop/cache", "cache")
	s.create("example.com/clusters/shop/pg", "pg")
	scale(2)
	owners := map[string]string{"data-db-0": "", "data-db-1": "", "data-cache-0": controlledBy("StatefulSet", "cache"), "pg-1": controlledBy("Cluster", "pg")}
	for name, owner := range owners {
		claim(name, name, owner)
		s.put("persistentvolumes/"+name, object("disk-"+name, "csi-provisioner", 1, "", fmt.Sprintf(
			`,"spec":{"claimRef":{"namespace":"shop","name":%q,"uid":%q},"persistentVolumeReclaimPolicy":"Retain"}`, name, name)))
	}
	remake := func(name string) {
		s.remove(claims + name)
		claim(name, "new-"+name, owners[name])
	}
	ofSet := during(s.Server, func() { remake("data-cache-0") })
	scaled := during(s.Server, func() {
		remake("pg-1")
		scale(1)
	})
	claim("data-db-1", "data-db-1", controlledBy("Pod", "db-1"))
	s.remove(claims + "data-db-1")

	expectOutcomes(writeTo(t, s.Server, ofSet...).exits(exitDone), map[string]string{claims + "data-cache-0": "replaced"})
	expectOutcomes(writeTo(t, s.Server, scaled...).exits(exitDone),
		map[string]string{"statefulsets/shop/db": "changed-back", claims + "data-db-1": "put", claims + "pg-1": "replaced"})
}

func TestRevertReplacesAnOperatorsSecretOnlyIfAPersonDeletedIt(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const password, own, settings = "secrets/shop/password", "secrets/shop/own", "configmaps/shop/settings"
	generate := func(uid string) { s.put(password, object(uid, "operator", 1, controlledBy("Cluster", "pg"), "")) }
	for _, key := range []string{"namespaces/shop", own, settings} {
		s.create(key, key)
	}
	s.create("example.com/clusters/shop/pg", "pg")
	generate("first")
	preview := func(uid string, others ...string) []string {
		return append([]string{"revert"}, during(s.Server, func() {
			s.remove(append(others, password)...)
			generate(uid)
		})...)
	}
	expectOutcomes(execute(t, preview("second", own)...).exits(exitDone), map[string]string{own: "absent", password: "displaced"})
	expectOutcomes(execute(t, preview("third", settings)...).exits(exitDone), map[string]string{settings: "absent", password: "left-to-controller"})
	alone := preview("fourth")
	execute(t, alone...).exits(exitFailed).says("no change by a person")
	expectOutcomes(execute(t, append(alone, "--name", "secrets/password")...).exits(exitDone), map[string]string{password: "displaced"})
}

func TestRevertGivesOrphansTheirOwnerAgain(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const owner, orphan, adopted, edited = "example.com/clusters/pg", "secrets/shop/orphan", "secrets/shop/adopted", "secrets/shop/edited"
	const deployment, replicaSet = "deployments/blog/web", "replicasets/blog/web"
	s.create("namespaces/shop", "shop")
	s.create("namespaces/blog", "blog")
	s.create(owner, "pg")
	s.create(deployment, "web")
	own := func(ofCluster, ofDeployment string) {
		for _, key := range []string{orphan, adopted, edited} {
			s.put(key, object(key, "operator", 1, ofCluster, ""))
		}
		s.put(replicaSet, object(replicaSet, controllerManager, 1, ofDeployment, ""))
	}
	own(controlledBy("Cluster", "pg"), controlledBy("Deployment", "web"))
	args := during(s.Server, func() {
		own("", "")
		s.put(edited, object(edited, "kubectl-edit", 2, "", `,"data":{"password":"new"}`))
		s.remove(owner, deployment)
	})
	args = append(args, "--name", "pg,web")
	s.put(adopted, object(adopted, "operator", 1, controlledBy("Cluster", "other"), ""))
	value := func(key string) string { return valuesAt(s.Server, s.root, 0)[s.root+key] }

	done := writeTo(t, s.Server, args...).exits(exitFound)
	expectOutcomes(done, map[string]string{owner: "put", deployment: "put", orphan: "changed-back", edited: "changed-back", adopted: "conflict"})
	if got := value(edited); !strings.Contains(got, `"uid":"pg"`) || !strings.Contains(got, `"password":"new"`) {
		t.Errorf("it lacks its owner, or a write that was not selected: %s", got)
	}

	// The collector would take the dependents with their owner, so they lose it first.
	writeTo(t, s.Server, "--undo", decodeJSON[revertReport](done).UndoFile).exits(exitDone)
	if got := value(orphan); value(owner) != "" || got == "" || strings.Contains(got, "ownerReferences") {
		t.Errorf("after the undo, the owner is %q and its dependent %q", value(owner), got)
	}

	s.create(owner, "another")
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitFound),
		map[string]string{owner: "conflict", deployment: "deleted-since", orphan: "owner-gone", edited: "owner-gone", adopted: "conflict"})
}

// The collector would delete an object that names an owner which is not there.
func TestRevertNamesNoOwnerThatIsGone(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const owner, orphan, freed = "example.com/clusters/shop/pg", "secrets/shop/orphan", "secrets/shop/freed"
	s.create("namespaces/shop", "shop")
	s.create(owner, "pg")
	s.put(orphan, object(orphan, "operator", 1, controlledBy("Cluster", "pg"), ""))
	s.put(freed, object(freed, "operator", 1, controlledBy("Cluster", "gone-before"), ""))
	args := during(s.Server, func() {
		s.put(freed, object(freed, "kubectl-replace", 2, "", `,"data":{"a":"b"}`))
		s.put(orphan, object(orphan, "operator", 1, "", ""))
		s.remove(owner)
	})

	// A GitOps tool prunes the owner as soon as it is back.
	ctx, stop := context.WithCancel(t.Context())
	var pruner sync.WaitGroup
	puts := s.Client().Watch(ctx, s.root+owner, clientv3.WithFilterDelete(), clientv3.WithRev(revisionOf(s.Server)))
	pruner.Go(func() {
		for range puts {
			_, _ = s.Client().Delete(ctx, s.root+owner) // a failure shows in the outcomes
		}
	})
	done := writeTo(t, s.Server, args...)
	stop()
	pruner.Wait()
	expectOutcomes(done.exits(exitFound), map[string]string{owner: "deleted-again", orphan: "changed-again", freed: "owner-gone"})
	for key, value := range valuesAt(s.Server, s.root+"secrets/", 0) {
		if strings.Contains(value, "ownerReferences") {
			t.Errorf("%s is %s", key, value)
		}
	}
}

func TestRevertPutsBackAnObjectThatLostOneOwnerAndThenWent(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const first, second, shared = "configmaps/shop/first", "configmaps/shop/second", "secrets/shop/shared"
	s.create("namespaces/shop", "shop")
	s.create(first, "first")
	s.create(second, "second")
	s.put(shared, object(shared, "operator", 1, `,"ownerReferences":[{"uid":"first"},{"uid":"second"}]`, ""))
	args := during(s.Server, func() {
		s.remove(first)
		s.put(shared, object(shared, "operator", 1, `,"ownerReferences":[{"uid":"second"}]`, ""))
		s.remove(second)
	})
	args[0] = s.Backup() // it knows nothing of what follows
	s.remove(shared)
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitDone), map[string]string{first: "put", second: "put", shared: "put"})
}

func TestRevertOfANewNamespaceLeavesNothingInIt(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const authority, pod, labeled = "configmaps/new/kube-root-ca.crt", "pods/new/web", "pods/shop/web"
	s.create("namespaces/shop", "shop")
	s.put(labeled, object("labeled", controllerManager, 1, controlledBy("ReplicaSet", "old"), ""))
	args := during(s.Server, func() {
		s.create("namespaces/new", "new")
		s.create("replicasets/new/web", "web")
		s.put(labeled, object("labeled", "kubectl-label", 2, controlledBy("ReplicaSet", "old")+`,"labels":{"a":"b"}`, ""))
	})
	args[0] = s.Backup() // it knows nothing of what follows
	s.put(authority, object("authority", controllerManager, 3, "", ""))
	s.put(pod, object("pod", controllerManager, 3, controlledBy("ReplicaSet", "web"), ""))
	s.remove(labeled)
	was := valuesAt(s.Server, s.root, 0)

	done := writeTo(t, s.Server, args...).exits(exitDone)
	expectOutcomes(done, map[string]string{
		"namespaces/new": "withdrawn", "replicasets/new/web": "withdrawn", authority: "withdrawn", pod: "withdrawn", labeled: "left-to-controller",
	})
	writeTo(t, s.Server, "--undo", decodeJSON[revertReport](done).UndoFile).exits(exitDone)
	if got := valuesAt(s.Server, s.root, 0); !maps.Equal(got, was) {
		t.Errorf("after the undo, there are %d keys and not the %d from before", len(got), len(was))
	}

	s.remove("namespaces/new") // as a run that was killed leaves it
	writeTo(t, s.Server, args...).exits(exitDone)
	if got := valuesAt(s.Server, s.root, 0); len(got) != 1 {
		t.Errorf("more than the old namespace is left: %v", got)
	}
}

func TestRevertOfACRDBringsBackTheFieldsThatItsSchemaPruned(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const crd, widgets = "apiextensions.k8s.io/customresourcedefinitions/widgets.example.com", "example.com/widgets/shop/"
	const whole, pruned = `{"parts":[{"color":"red","size":1}]}`, `{"parts":[{"size":1}]}`
	writeStatus := func(name, spec string, minute int) {
		entry := fmt.Sprintf(`[{"manager":"operator","subresource":"status","time":"2026-03-01T14:%02d:00Z"},{`, minute)
		s.put(widgets+name, strings.Replace(object(name, "kubectl", 1, "", `,"spec":`+spec), `[{`, entry, 1))
	}
	s.create("namespaces/shop", "shop")
	s.put(crd, object("crd", "kubectl", 1, "", `,"spec":{"schema":"new"}`))
	for _, name := range []string{"during", "after", "unharmed", "edited"} {
		writeStatus(name, whole, 2)
	}
	args := during(s.Server, func() {
		s.put(crd, object("crd", "kubectl", 3, "", `,"spec":{"schema":"old"}`))
		writeStatus("during", pruned, 3)
	})
	writeStatus("after", pruned, 4)
	writeStatus("unharmed", `{"parts":[{"color":"red","size":2}]}`, 4)
	s.put(widgets+"edited", object("edited", "kubectl-edit", 4, "", `,"spec":`+pruned))

	for _, outcome := range []string{"changed-back", "exists"} {
		expectOutcomes(writeTo(t, s.Server, args...).exits(exitDone), map[string]string{crd: outcome, widgets + "during": outcome, widgets + "after": outcome})
	}
	if got := valuesAt(s.Server, s.root, 0)[s.root+widgets+"after"]; !strings.Contains(got, whole) {
		t.Errorf("got %s", got)
	}
}

func TestRevertTakesNoStoredVersionFromACRD(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const crd = "apiextensions.k8s.io/customresourcedefinitions/widgets.example.com"
	store := func(minute int, versions, stored string) {
		s.put(crd, object("crd", "kubectl", minute, "", `,"spec":{"versions":`+versions+`},"status":{"storedVersions":`+stored+`}`))
	}
	const both = `[{"name":"v1"},{"name":"v2"}]`
	s.create("namespaces/shop", "shop")
	store(1, `[{"name":"v1"}]`, `["v1"]`)
	args := during(s.Server, func() { store(2, both, `["v1","v2"]`) })
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitFound), map[string]string{crd: "version-in-use"})
	execute(t, append([]string{"revert"}, args[:len(args)-2]...)...).exits(exitFound).says("take the new one out of status.storedVersions")
	store(2, both, `["v1"]`)
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitDone), map[string]string{crd: "changed-back"})
}

func TestRevertDeletesNothingThatTheAccidentOnlyChanged(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const node, settings, authority = "minions/joined", "configmaps/shop/settings", "configmaps/new/kube-root-ca.crt"
	s.create("namespaces/shop", "shop")
	args := append([]string{"revert"}, during(s.Server, func() {
		s.put("namespaces/new", object("new", "kubectl-create", 1, "", ""))
		for key, maker := range map[string]string{node: "kubelet", settings: "kubectl-create", authority: controllerManager} {
			s.put(key, object(key, maker, 1, "", ""))
			s.put(key, object(key, "kubectl-label", 2, `,"labels":{"a":"b"}`, ""))
		}
	})...)
	expectOutcomes(execute(t, args...).exits(exitDone),
		map[string]string{node: "altered", settings: "surplus", authority: "surplus", "namespaces/new": "surplus"})
	expectOutcomes(execute(t, append(args, "--field-manager", "kubectl-label")...).exits(exitDone),
		map[string]string{node: "altered", settings: "altered", authority: "altered"})
}

func TestRevertDeletesNoVolumeThatItCannotRead(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	s.create("namespaces/shop", "shop")
	args := during(s.Server, func() { s.put("persistentvolumes/disk", "k8s:enc:aescbc:v1:key1:sealed") })
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitFound), map[string]string{"persistentvolumes/disk": "volume-at-risk"})
	execute(t, "revert", s.Dir, "--live").exits(exitDone).says("Some objects are encrypted", "--encryption-config")
}

func TestRevertBringsBackAKeyThatTheAccidentGaveALease(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V36)
	s.Put("/app/config", "good")
	lease, err := s.Client().Grant(t.Context(), 3600)
	fixtures.Check(t, err)
	args := during(s, func() {
		s.Do(clientv3.OpPut("/app/config", "bad", clientv3.WithLease(lease.ID)))
		_, err = s.Client().Revoke(t.Context(), lease.ID)
		fixtures.Check(t, err)
	})
	writeTo(t, s, append(args, "/app/", "--prefix")...).exits(exitDone)
	if got := valuesAt(s, "/", 0); got["/app/config"] != "good" {
		t.Errorf("got %v", got)
	}
}
