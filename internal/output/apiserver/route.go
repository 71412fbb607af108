package apiserver

import (
	"context"
	"crypto/subtle"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
)

// exchange is one request with its answer.
type exchange struct {
	*Server
	request *http.Request
	reply   http.ResponseWriter
	moment  *browse.Moment
	// hasBegun means that the status is sent, so that an error can only break the answer off.
	hasBegun bool
}

func (s *Server) handle(reply http.ResponseWriter, request *http.Request) {
	if !s.running.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer s.running.RUnlock()
	x := &exchange{Server: s, request: request, reply: reply}
	ctx, cancel := x.limit(request.Context(), requestTime)
	defer cancel()
	err := panics.Catch(func() error { return x.route(ctx) })
	switch {
	case err == nil:
	case x.hasBegun:
		panic(http.ErrAbortHandler) // net/http's way to end an answer so that it does not look whole
	default:
		status := statusOf(err)
		_ = x.send(int(status.Code), status) // nobody is left to tell
	}
}

// limit bounds the work, and also the wait for a client that has stopped reading or writing.
func (x *exchange) limit(ctx context.Context, span time.Duration) (context.Context, context.CancelFunc) {
	connection, end := http.NewResponseController(x.reply), time.Now().Add(span)
	// Both fail only if the connection is closed.
	_ = connection.SetReadDeadline(end.Add(headerTime))
	_ = connection.SetWriteDeadline(end.Add(headerTime))
	return context.WithDeadline(ctx, end)
}

func (x *exchange) route(ctx context.Context) (err error) {
	if subtle.ConstantTimeCompare([]byte(x.request.Header.Get("Authorization")), []byte("Bearer "+x.token)) != 1 {
		return apierrors.NewUnauthorized("Unauthorized")
	}
	parts := strings.Split(strings.Trim(x.request.URL.Path, "/"), "/")
	t, isResource := parseTarget(parts)
	isReview := x.request.Method == http.MethodPost && strings.HasPrefix(t.resource, "selfsubject")
	switch {
	case slices.Contains([]string{"log", "exec", "attach", "portforward", "proxy"}, t.subresource):
		return notInEtcd(fmt.Sprintf("%s/%s needs a running node", t.resource, t.subresource))
	case x.request.Method != http.MethodGet && !isReview:
		return errReadOnly
	case strings.HasSuffix(t.api.Group, "metrics.k8s.io"), parts[0] == "metrics":
		return errNoMetrics
	}
	x.moment, err = x.askedMoment()
	switch {
	case err != nil && isResource:
		return err
	case err != nil: // a client would bury a failure of discovery in retries
		x.warn(err.Error())
		x.moment = x.usual
	}
	// The moment comes first, or "auth can-i --as USER" would seem to answer for that user.
	if isReview {
		return x.review()
	}
	api, err := x.moment.API()
	if err != nil {
		return err
	}
	if !isResource {
		return x.discover(api, parts)
	}
	return x.read(ctx, api, t)
}

func (x *exchange) askedMoment() (*browse.Moment, error) {
	asked := x.request.Header.Get("Impersonate-User")
	if asked == "" {
		return x.usual, nil
	}
	if number, isRevision := strings.CutPrefix(asked, "rev="); isRevision {
		revision, err := parseRevision(number)
		if err != nil {
			return nil, err
		}
		return x.sources.AtRevision(revision)
	}
	// A duration counts from the start, so that all requests of one command mean the same moment.
	var when clock.Flag
	if when.SetAt(asked, x.started) != nil {
		return nil, apierrors.NewBadRequest("here --as names a moment and no user: rev=NUMBER, " + clock.Forms)
	}
	return x.sources.AtTime(when)
}

func parseRevision(text string) (int64, error) {
	revision, err := strconv.ParseInt(text, 10, 64)
	if err != nil || revision < 0 {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("%q is no revision", text))
	}
	return revision, nil
}

// momentOf takes a resourceVersion. That of the request's own moment keeps its time.
func (x *exchange) momentOf(version string) (*browse.Moment, error) {
	revision, err := parseRevision(version)
	if err != nil || revision == 0 || revision == x.moment.Revision {
		return x.moment, err
	}
	return x.sources.AtRevision(revision)
}

// target is a path such as /apis/apps/v1/namespaces/shop/deployments/web/scale.
type target struct {
	api                                    schema.GroupVersion
	namespace, resource, name, subresource string
}

// cutAPI splits off /api/VERSION or /apis/GROUP/VERSION.
func cutAPI(parts []string) (api schema.GroupVersion, rest []string, ok bool) {
	switch {
	case len(parts) >= 2 && parts[0] == "api":
		return schema.GroupVersion{Version: parts[1]}, parts[2:], true
	case len(parts) >= 3 && parts[0] == "apis":
		return schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:], true
	}
	return api, nil, false
}

func parseTarget(parts []string) (t target, isResource bool) {
	t.api, parts, _ = cutAPI(parts)
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		t.namespace, parts = parts[1], parts[2:]
	}
	parts = slices.Concat(parts, []string{"", "", ""})
	t.resource, t.name, t.subresource = parts[0], parts[1], parts[2]
	return t, t.resource != ""
}

// read answers a get, a list or a watch.
func (x *exchange) read(ctx context.Context, api *browse.API, t target) error {
	r := api.Find(t.api, t.resource)
	if r == nil || !r.Namespaced && t.namespace != "" || r.Namespaced && t.name != "" && t.namespace == "" {
		return errNoResource
	}
	x.warn(r.Deprecation())
	lacksSubresource := t.subresource != "" && !slices.Contains(r.Subresources, t.subresource)
	switch {
	case lacksSubresource && r.IsCustom(): // the real server's words
		return apierrors.NewNotFound(r.GroupResource(), t.name)
	case lacksSubresource:
		return errNoResource
	case r.Folder == "":
		return notInEtcd(r.Name + " are never stored")
	}
	form, err := parseForm(x.request)
	if err != nil {
		return err
	}
	query := browse.Query{Resource: r, Namespace: t.namespace, Name: t.name}
	if t.name != "" {
		return x.get(ctx, query, t.subresource, form)
	}
	options, err := parseListOptions(x.request, &query)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if options.Watch {
		return x.watch(query, options, form)
	}
	return x.list(ctx, query, options, form)
}
