package distro

import (
	"strings"
	"testing"
)

func TestEtcdctlRunsInAPodThatWorks(t *testing.T) {
	bitnami := Installation{Name: Bitnami, Namespace: "storage", StatefulSet: "etcd"}
	const service = "http://etcd.storage.svc.cluster.local:2379"
	for want, endpoints := range map[string][]string{
		"etcd-1":           {service, "http://etcd-1.etcd-headless.storage.svc.cluster.local:2379"},
		"statefulset/etcd": {service},
	} {
		if got := bitnami.Etcdctl(endpoints, "member", "list"); !strings.Contains(got, " exec "+want+" -- ") {
			t.Errorf("want it to run in %s: %s", want, got)
		}
	}
}
