package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func failure(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

var (
	errReadOnly   = failure(http.StatusForbidden, metav1.StatusReasonForbidden, "etcdrescue serve is read-only")
	errNoMetrics  = notInEtcd("metrics need a running cluster")
	errNoResource = failure(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
)

func notInEtcd(why string) error {
	return apierrors.NewBadRequest("etcd does not hold this, and etcdrescue serve has only etcd's files: " + why)
}

func statusOf(err error) *metav1.Status {
	var outside *clock.OutsideError
	var known *apierrors.StatusError
	switch {
	case errors.As(err, &known):
	case errors.Is(err, keys.ErrCompacted):
		known = apierrors.NewResourceExpired(err.Error() + "; give serve an older backup as one more source")
	case errors.Is(err, keys.ErrFuture), errors.Is(err, clock.ErrNoClock), errors.As(err, &outside):
		known = apierrors.NewBadRequest(err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		known = apierrors.NewTimeoutError(err.Error(), 0)
	default:
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

// warn adds headers that kubectl prints. It passes over empty messages.
func (x *exchange) warn(messages ...string) {
	const persistent = 299
	for _, message := range messages {
		line := strings.Join(strings.Fields(strings.ToValidUTF8(text.Scrub(message), "?")), " ")
		if header, err := utilnet.NewWarningHeader(persistent, "-", line); line != "" && err == nil {
			x.reply.Header().Add("Warning", header)
		}
	}
}

func (x *exchange) begin(code int) {
	x.hasBegun = true
	x.reply.Header().Set("Content-Type", "application/json")
	x.reply.Header().Set("Cache-Control", "no-cache, private")
	x.reply.WriteHeader(code)
}

func (x *exchange) send(code int, document any) error {
	encoded, err := json.Marshal(document)
	if err != nil {
		return err
	}
	x.begin(code)
	_, err = x.reply.Write(append(encoded, '\n'))
	return err
}
