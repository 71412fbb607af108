package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

const configMaps = "/api/v1/namespaces/shop/configmaps"

func putConfigMap(c *forge.Cluster, name, label, data string) uint64 {
	return c.Put("/registry/configmaps/shop/"+name, fmt.Sprintf(
		`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": %q, "labels": {"app": %q}}, "data": {"a": %q}}`, name, label, data))
}

func serveForged(t *testing.T, fill func(*forge.Cluster)) client {
	t.Helper()
	c := forge.New(t, cluster.V36, 1)
	fill(c)
	return serve(t, browse.Options{}, c.Dir(forge.Files{}))
}

func TestWhatIsRefused(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) { putConfigMap(c, "a", "web", "") })
	for _, path := range []string{configMaps, "/version", "/healthz"} {
		c.get(path, "Authorization: ").is(http.StatusUnauthorized)
		c.get(path, "Authorization: Bearer wrong").is(http.StatusUnauthorized)
	}
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		c.do(method, configMaps+"/a", "{}").is(http.StatusForbidden, "read-only")
	}
	for _, path := range []string{"/api/v1/namespaces/shop/pods/a/log", "/apis/metrics.k8s.io/v1beta1/pods", "/api/v1/componentstatuses"} {
		c.get(path).is(http.StatusBadRequest, "etcd does not hold this")
	}
	for _, query := range []string{"limit=x", "continue=x", "labelSelector=((", "fieldSelector=a=b", "watch=1&resourceVersion=x", "watch=1&resourceVersion=99"} {
		c.get(configMaps + "?" + query).is(http.StatusBadRequest)
	}
	c.get(configMaps, "Impersonate-User: alice").is(http.StatusBadRequest, "names a moment")
	c.get(configMaps, "Impersonate-User: 14:02").is(http.StatusBadRequest, "no clock")

	const reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	const review = `{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": {"verb": %q}}}`
	c.do(http.MethodPost, reviews, fmt.Sprintf(review, "list")).is(http.StatusCreated, `"allowed":true`)
	c.do(http.MethodPost, reviews, fmt.Sprintf(review, "patch")).is(http.StatusCreated, `"allowed":false`)
	c.do(http.MethodPost, reviews, fmt.Sprintf(review, "list"), "Impersonate-User: alice").is(http.StatusBadRequest, "names a moment")
	c.do(http.MethodPost, reviews, strings.Repeat(" ", mostBodyBytes+1)).is(http.StatusRequestEntityTooLarge)
}

func TestAnUnreadableObjectIsListedByName(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		putConfigMap(c, "a", "web", "")
		c.Put("/registry/configmaps/shop/b", "k8s\x00\xff\xff")
		c.Put("/registry/configmaps/shop/c", "k8s:enc:aescbc:v1:key\x1b[2J:sealed")
		c.Put("/registry/configmaps/shop/d", `{"apiVersion": "v1", "kind": "Pod"}`)
		putConfigMap(c, "e", "db", "")
	})
	c.get(configMaps).names("a b c d e").warns("only the name is shown for 3 of the configmaps")
	c.get(configMaps, asTable).has(`["a",1,`, `["c","\u003cunknown\u003e",`)
	c.get(configMaps + "?labelSelector=app=web").names("a").warns("cannot be tested on 3")
	c.get(configMaps + "?fieldSelector=metadata.name!=b").names("a c d e")
	c.get(configMaps + "/a").has().warns("")
	c.get(configMaps+"/c").is(http.StatusInternalServerError, "exists, but cannot be read", "--encryption-config")
	if a := c.get(configMaps+"/c", asTable).has().warns("aescbc"); strings.Contains(a.warnings, "\x1b") {
		t.Errorf("a control byte reaches the terminal: %q", a.warnings)
	}
}

// Each value is one that a real cluster stored, with some bytes changed.
func TestNoDamagedValueFailsAListOrAWatch(t *testing.T) {
	const copies = 60
	truth := serve(t, browse.Options{}, fixtures.UnpackKube(t).Dir)
	random := rand.New(rand.NewPCG(1, 1))
	apis := map[string]string{
		"pods": "/api/v1/", "events": "/apis/events.k8s.io/v1/", "services": "/api/v1/",
		"controllerrevisions": "/apis/apps/v1/", "deployments": "/apis/apps/v1/", "jobs": "/apis/batch/v1/",
	}
	c := serveForged(t, func(c *forge.Cluster) {
		for _, resource := range slices.Sorted(maps.Keys(apis)) {
			sound := truth.firstAsProtobuf(resource)
			for i := range copies {
				damaged := slices.Clone(sound)
				for range 1 + i%3 {
					damaged[random.IntN(len(damaged))] = byte(random.IntN(256))
				}
				c.Put(kube.Prefixes{}.AsStored(fmt.Sprint("/registry/", resource, "/shop/", i)), string(damaged))
			}
		}
	})
	for resource, api := range apis {
		path := api + resource
		listed, watched, rows := c.get(path).list(), c.get(path+"?watch=1").has().body, c.get(path, asTable).has().body
		if len(listed.Items) != copies || strings.Count(watched, `{"type":"ADDED"`) != copies || strings.Count(rows, `{"cells":`) != copies {
			t.Errorf("%s: some of %d objects are missing", resource, copies)
		}
	}
	c.get("/apis/apps/v1/controllerrevisions").warns("only the name is shown")
}

// firstAsProtobuf returns an object of a resource as it is stored.
func (c client) firstAsProtobuf(resource string) (stored []byte) {
	api, err := c.server.usual.API()
	fixtures.Check(c.t, err)
	r := api.InFolder(kube.Prefixes{}.AsStored("/registry/" + resource + "/"))
	fixtures.Check(c.t, c.server.usual.Read(browse.Query{Resource: r}).List(c.t.Context(), "", func(item *browse.Item) error {
		stored, err = runtime.Encode(protobuf.NewSerializer(nil, nil), item.Served)
		return cmp.Or(err, browse.Stop)
	}))
	return stored
}

func protobufOf(t *testing.T, apiVersion, kind, name string) string {
	object, err := (&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}).Marshal()
	fixtures.Check(t, err)
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: object}).Marshal()
	fixtures.Check(t, err)
	return "k8s\x00" + string(envelope)
}

func TestOtherKindsAndOlderVersionsAreServed(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		c.Put("/kubernetes.io/namespaces/shop", protobufOf(t, "v1", "Namespace", "shop"))
		c.Put("/openshift.io/routes/shop/web", protobufOf(t, "route.openshift.io/v1", "Route", "web"))
		c.Put("/kubernetes.io/example.com/orphans/o", `{"apiVersion": "example.com/v2", "kind": "Orphan", "metadata": {"name": "o"}, "size": 3}`)
		c.Put("/kubernetes.io/masterleases/192.0.2.1", protobufOf(t, "v1", "Endpoints", ""))
		c.Put("/kubernetes.io/podz/shop/web", protobufOf(t, "v1", "Pod", "web"))
		c.Put("/kubernetes.io/po\x1bds/shop/web", "damaged")
		c.Put("/kubernetes.io/cronjobs/shop/nightly", protobufOf(t, "batch/v1beta1", "CronJob", "nightly"))
		c.Put("/kubernetes.io/ingress/shop/web",
			`{"apiVersion": "networking.k8s.io/v1beta1", "kind": "Ingress", "metadata": {"name": "web"}, "spec": {"backend": {"serviceName": "web", "servicePort": 80},
				"rules": [{"http": {"paths": [{"backend": {"serviceName": "db", "servicePort": "sql"}}]}}]}}`)
		c.Put("/kubernetes.io/prioritylevelconfigurations/low", `{"apiVersion": "flowcontrol.apiserver.k8s.io/v1beta2", "kind": "PriorityLevelConfiguration",
			"metadata": {"name": "low"}, "spec": {"limited": {"assuredConcurrencyShares": 5}}}`)
		c.Put("/kubernetes.io/endpointslices/shop/web",
			`{"apiVersion": "discovery.k8s.io/v1beta1", "kind": "EndpointSlice", "metadata": {"name": "web"}, "endpoints": [{"topology": {"a": "b"}}]}`)
		c.Put("/kubernetes.io/horizontalpodautoscalers/shop/web",
			`{"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": {"targetCPUUtilizationPercentage": 60}}`)
	})
	c.get("/apis").has("route.openshift.io/v1", "example.com/v2")
	c.get("/apis/route.openshift.io/v1/namespaces/shop/routes").names("web").warns("only their metadata")
	c.get("/apis/example.com/v2/orphans/o").has(`"size":3`)
	for _, path := range []string{"/api/v1/masterleases", "/api/v1/podz", "/apis/kubernetes.io/v1"} {
		c.get(path).is(http.StatusNotFound)
	}
	c.get("/apis/resource.k8s.io/v1").is(http.StatusNotFound)
	c.get("/apis/batch/v1/namespaces/shop/cronjobs/nightly").has(`"apiVersion":"batch/v1"`).warns("")
	c.get("/apis/networking.k8s.io/v1/ingresses").warns("").
		has(`"defaultBackend":{"service":{"name":"web","port":{"number":80}}}`, `"backend":{"service":{"name":"db","port":{"name":"sql"}}}`)
	c.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations").has(`"nominalConcurrencyShares":5`).warns("")
	c.get("/apis/discovery.k8s.io/v1/endpointslices").names("web").warns("stored as v1beta1")
	c.get("/apis/autoscaling/v2/horizontalpodautoscalers").has(`"averageUtilization":60`)
	c.get("/apis/autoscaling/v1/horizontalpodautoscalers", asTable).has(`/60%`)
}

func TestAnOldReleaseServesItsOwnVersions(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		for _, name := range []string{"v1.apiextensions.k8s.io", "v1.networking.k8s.io", "v1beta1.batch", "v1beta1.discovery.k8s.io", "v1beta1.networking.k8s.io"} {
			c.Put("/registry/apiregistration.k8s.io/apiservices/"+name, `{"apiVersion": "apiregistration.k8s.io/v1beta1", "kind": "APIService"}`)
		}
		c.Put("/registry/ingress/shop/web",
			`{"apiVersion": "networking.k8s.io/v1beta1", "kind": "Ingress", "metadata": {"name": "web"}, "spec": {"backend": {"serviceName": "web"}, "rules": [{"host": "a.example"}]}}`)
	})
	c.get("/version").has(`"minor":"17"`)
	c.get("/apis/networking.k8s.io/v1beta1/ingresses").has(`"serviceName":"web"`).warns("")
	c.get("/apis/networking.k8s.io/v1beta1/ingresses", asTable).has(`"a.example"`)
	c.get("/apis/batch/v1beta1/cronjobs").names("")
	for _, path := range []string{"/apis/networking.k8s.io/v1/ingresses", "/apis/batch/v1/cronjobs", "/apis/batch/v1beta1/jobs", "/apis/policy/v1beta1"} {
		c.get(path).is(http.StatusNotFound)
	}
}

func TestAReadAddsTheLastDefaults(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		c.Put("/registry/namespaces/shop", protobufOf(t, "v1", "Namespace", "shop"))
		c.Put("/registry/persistentvolumeclaims/shop/data", protobufOf(t, "v1", "PersistentVolumeClaim", "data"))
	})
	c.get("/api/v1/persistentvolumeclaims", asTable).has(`["data","Pending",`)
	c.get("/api/v1/namespaces?labelSelector=kubernetes.io/metadata.name=shop").names("shop")
}

func TestPagesAndListsLargerThanTheBuffer(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		for _, name := range strings.Fields("a b c d e f g") {
			putConfigMap(c, name, "web", strings.Repeat("x", heldBytes/3))
		}
		c.Put("/registry/configmaps/shop/h", "damaged")
	})
	c.get(configMaps).names("a b c d e f g h").warns("shop/h")
	first := c.get(configMaps + "?limit=5").names("a b c d e").warns("").list()
	second := c.get(configMaps + "?limit=2&continue=" + first.Continue).names("f g").list()
	last := c.get(configMaps + "?limit=1&continue=" + second.Continue).names("h").list()
	if *first.RemainingItemCount != 3 || *second.RemainingItemCount != 1 || last.Continue != "" {
		t.Errorf("the pages end with %v, %v and %v", first.ListMeta, second.ListMeta, last.ListMeta)
	}
}

func TestAWatchPlaysTheLaterChanges(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		putConfigMap(c, "a", "web", "") // revision 2
		putConfigMap(c, "b", "db", "")
		putConfigMap(c, "a", "db", "")
		c.Compact(4)
		putConfigMap(c, "b", "web", "")
		c.Delete("/registry/configmaps/shop/b", "")
	})
	const watch, atThree = configMaps + "?watch=1", "Impersonate-User: rev=3"
	c.get(configMaps, atThree).names("a b")
	c.get(configMaps + "?resourceVersion=2&resourceVersionMatch=Exact").names("a")
	c.get(watch + "&resourceVersion=2").events("ADDED:b@3 MODIFIED:a@4 MODIFIED:b@5 DELETED:b@6")
	c.get(watch+"&labelSelector=app=web", atThree).events("ADDED:a@2 DELETED:a@4 ADDED:b@5 DELETED:b@6")
	c.get(watch+"&fieldSelector=metadata.name=a&sendInitialEvents=true&allowWatchBookmarks=true", atThree).events("ADDED:a@2 BOOKMARK:@3 MODIFIED:a@4")

	// A reflector stays at its moment. The events of a watch come in one flush, so one read has them all.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.URL+watch+"&allowWatchBookmarks=true&timeoutSeconds=400", nil)
	fixtures.Check(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + c.server.token}, "Impersonate-User": {"rev=3"}}
	response, err := c.http.Do(request)
	fixtures.Check(t, err)
	defer response.Body.Close()
	sent := make([]byte, 1<<16)
	n, err := response.Body.Read(sent)
	fixtures.Check(t, err)
	answer{t: t, body: string(sent[:n]), code: response.StatusCode}.events("ADDED:a@2 ADDED:b@3")
}
