package keys

import (
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
)

// Selection is the keys of a span that Objects chooses, without any for which
// Except reports true.
type Selection struct {
	request.Span
	Objects kube.Selector
	Except  func(key []byte) bool
}

// Selects reports whether key is one of them.
func (s Selection) Selects(key []byte) bool {
	if len(key) == 0 || !s.Holds(key) || !s.Objects.Selects(key) {
		return false
	}
	return s.Except == nil || !s.Except(key)
}

// mayExpire reports whether a selected key can have a lease.
func (s Selection) mayExpire() bool {
	spanIsKubernetes := kube.IsKey(s.Key) && (len(s.End) == 0 || kube.IsKey(s.End))
	if !spanIsKubernetes && s.Objects.IsZero() {
		return true
	}
	for _, prefix := range kube.ExpiringPrefixes() {
		sample := []byte(prefix + s.Objects.Namespace + "/name")
		if s.Overlaps(request.Prefix([]byte(prefix))) && s.Objects.Selects(sample) {
			return true
		}
	}
	return false
}
