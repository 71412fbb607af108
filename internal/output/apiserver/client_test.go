package apiserver

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
)

const asTable = "Accept: application/json;as=Table;v=v1;g=meta.k8s.io"

// client talks to a server of its own, which serves the newest moment.
type client struct {
	t      *testing.T
	server *Server
	http   *http.Client
}

func serve(t *testing.T, options browse.Options, sources ...string) client {
	t.Helper()
	opened, err := session.Open(t.Context(), sources, session.Config{})
	fixtures.Check(t, err)
	t.Cleanup(func() { fixtures.Check(t, opened.Close()) })
	browsed := browse.NewSources(opened, options)
	view, err := browsed.View(t.Context())
	fixtures.Check(t, err)
	fixtures.Check(t, browsed.Index(t.Context(), view, session.Target{}))
	moment, err := browsed.AtRevision(0)
	fixtures.Check(t, err)
	server, err := Start(t.Context(), browsed, moment)
	fixtures.Check(t, err)
	t.Cleanup(func() { fixtures.Check(t, server.Close()) })
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(server.certificate)
	return client{t, server, &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}}
}

type answer struct {
	t                       *testing.T
	request, body, warnings string
	code                    int
}

// do takes headers as "Name: value".
func (c client) do(method, path, body string, headers ...string) answer {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.server.URL+path, strings.NewReader(body))
	fixtures.Check(c.t, err)
	request.Header.Set("Authorization", "Bearer "+c.server.token)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := c.http.Do(request)
	fixtures.Check(c.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	fixtures.Check(c.t, err)
	return answer{c.t, method + " " + path, string(reply), strings.Join(response.Header.Values("Warning"), "\n"), response.StatusCode}
}

func (c client) get(path string, headers ...string) answer {
	c.t.Helper()
	return c.do(http.MethodGet, path, "", headers...)
}

func (a answer) is(code int, phrases ...string) answer {
	a.t.Helper()
	if a.code != code {
		a.t.Fatalf("%s: status %d, want %d: %.2000s", a.request, a.code, code, a.body)
	}
	for _, phrase := range phrases {
		if !strings.Contains(a.body, phrase) {
			a.t.Errorf("%s: %s is not in %.2000s", a.request, phrase, a.body)
		}
	}
	return a
}

func (a answer) has(phrases ...string) answer {
	a.t.Helper()
	return a.is(http.StatusOK, phrases...)
}

// warns with an empty phrase expects no warning.
func (a answer) warns(phrase string) answer {
	a.t.Helper()
	if !strings.Contains(a.warnings, phrase) || phrase == "" && a.warnings != "" {
		a.t.Errorf("%s: the warnings are %q, want %q", a.request, a.warnings, phrase)
	}
	return a
}

func (a answer) list() (list metav1.PartialObjectMetadataList) {
	a.t.Helper()
	fixtures.Check(a.t, json.Unmarshal([]byte(a.has().body), &list))
	return list
}

func (a answer) names(want string) answer {
	a.t.Helper()
	var names []string
	for _, item := range a.list().Items {
		names = append(names, item.Name)
	}
	if got := strings.Join(names, " "); got != want {
		a.t.Errorf("%s lists %q, want %q", a.request, got, want)
	}
	return a
}

// events expects each as TYPE:NAME@REVISION.
func (a answer) events(want string) answer {
	a.t.Helper()
	var events []string
	for line := range strings.Lines(a.has().body) {
		var event struct {
			Type   string
			Object metav1.PartialObjectMetadata
		}
		fixtures.Check(a.t, json.Unmarshal([]byte(line), &event))
		events = append(events, event.Type+":"+event.Object.Name+"@"+event.Object.ResourceVersion)
	}
	if got := strings.Join(events, " "); got != want {
		a.t.Errorf("%s sends %q, want %q", a.request, got, want)
	}
	return a
}
