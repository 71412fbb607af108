package apiserver

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/kube/encryption"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

// The dir that was never compacted is the truth. Any other sources must give the same at a
// revision, or else refuse it or warn, and even then invent nothing.
func TestEveryCompactedMomentIsRightOrSaysSo(t *testing.T) {
	const step = 3
	k := fixtures.UnpackKube(t)
	truth := serve(t, browse.Options{}, k.Dir)
	for name, sources := range map[string][]string{"backup and log": {k.Compacted, k.Backup}, "log alone": {k.Compacted}} {
		c, exact := serve(t, browse.Options{}, sources...), 0
		for revision := int64(2); revision <= truth.server.usual.Revision; revision += step {
			at := fmt.Sprint("Impersonate-User: rev=", revision)
			for _, path := range []string{"/api/v1/pods", "/api/v1/configmaps", "/api/v1/namespaces", "/apis/coordination.k8s.io/v1/leases"} {
				got, want := c.get(path, at), truth.get(path, at).has()
				switch {
				case got.code == http.StatusGone && revision < k.BeforeNamespace.Revision:
				case got.warnings == "" && got.body == want.body:
					exact++
				case got.warnings == "" || len(sources) > 1:
					t.Fatalf("%s: %s at %d differs: %s %.500s", name, path, revision, got.warnings, got.body)
				default:
					expectNothingInvented(t, revision, got.list().Items, want.list().Items)
				}
			}
		}
		if exact < 50 {
			t.Errorf("%s: only %d answers are exact", name, exact)
		}
		watch := fmt.Sprint("/api/v1/pods?watch=1&resourceVersion=", k.BeforeNamespace.Revision)
		got, want := c.get(watch).has(), truth.get(watch).has(`"DELETED"`)
		if got.warnings == "" && got.body != want.body || strings.Count(got.body, "\n") != strings.Count(want.body, "\n") {
			t.Errorf("%s: the watch differs: %s", name, got.warnings)
		}
	}
}

func TestDamageIsWarnedOfInEveryAnswer(t *testing.T) {
	k := fixtures.UnpackKube(t)
	for _, segment := range fixtures.Segments(k.Dir) {
		fixtures.Remove(t, segment)
	}
	c := serve(t, browse.Options{}, k.Dir)
	for _, path := range []string{"/api/v1/pods", "/api/v1/namespaces/blog", "/api/v1/pods?watch=1&resourceVersion=2"} {
		c.get(path).has("blog").warns("the answer may be incomplete")
	}
	c.get("/api/v1/namespaces/absent").is(http.StatusNotFound).warns("the answer may be incomplete")
}

func TestAVagueTimeIsWarnedOf(t *testing.T) {
	const namespace = `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q, "creationTimestamp": "2026-03-01T%s:00Z"}}`
	c := serveForged(t, func(c *forge.Cluster) {
		c.Put("/registry/namespaces/a", fmt.Sprintf(namespace, "a", "14:00"))
		putConfigMap(c, "undated", "web", "")
		c.Put("/registry/namespaces/b", fmt.Sprintf(namespace, "b", "15:00"))
	})
	c.get(configMaps, "Impersonate-User: 2026-03-01T14:30:00Z").names("").warns("revision 3 may also be from before")
}

func expectNothingInvented(t *testing.T, revision int64, got, want []metav1.PartialObjectMetadata) {
	t.Helper()
	for _, item := range got {
		isReal := slices.ContainsFunc(want, func(real metav1.PartialObjectMetadata) bool {
			hasOnlyAName := item.UID == "" && item.Namespace == real.Namespace && item.Name == real.Name
			return hasOnlyAName || reflect.DeepEqual(item, real)
		})
		if !isReal {
			t.Fatalf("%s/%s was not like that at %d", item.Namespace, item.Name, revision)
		}
	}
}

func TestOneServerAnswersForAnyTime(t *testing.T) {
	k := fixtures.UnpackKube(t)
	config, err := encryption.Load(k.EncryptionConfig)
	fixtures.Check(t, err)
	c := serve(t, browse.Options{Encryption: config}, k.Dir)
	at := "Impersonate-User: " + k.BeforeNamespace.Time.Format(time.RFC3339Nano)
	for _, path := range []string{"/api/v1/namespaces/shop", "/apis/example.com/v1/widgets", "/openapi/v3/apis/example.com/v1"} {
		c.get(path).is(http.StatusNotFound)
		c.get(path, at).has().warns("")
	}
	c.get("/api/v1/namespaces/shop/secrets/db", at).has(`"password":"czNjcmV0LW9mLXNob3A="`)
	c.get("/openapi/v3/apis/apps/v1").has(`"util.intstr.IntOrString":{}`)
	c.get("/version").has(`"minor":"34"`)

	created := c.get("/api/v1/namespaces?fieldSelector=metadata.name=shop", at).list().Items[0].CreationTimestamp
	c.get("/api/v1/namespaces/shop", at, asTable).has(fmt.Sprintf(`["shop","Active",%q]`, duration.HumanDuration(k.BeforeNamespace.Time.Sub(created.Time))))
}
