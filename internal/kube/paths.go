// Package kube is the one place that knows where Kubernetes puts things in etcd.
// It needs none of Kubernetes' own code: package objects has that.
package kube

import "bytes"

// KubeadmConfigKey exists in every cluster that kubeadm made.
const KubeadmConfigKey = "/registry/configmaps/kube-system/kubeadm-config"

// Path is the parts of a key: /ROOT/[GROUP/]RESOURCE/[NAMESPACE/]NAME. They may alias
// the key. Group and Namespace are nil where there is none.
type Path struct {
	Root, Group []byte
	// Resource is as kubectl names it, which is not always as it is stored.
	Resource        []byte
	Namespace, Name []byte
}

var slash = []byte("/")

// The resources that are stored under an older name.
var (
	services               = []byte("services")
	nodes                  = []byte("nodes")
	replicationControllers = []byte("replicationcontrollers")
	ingresses              = []byte("ingresses")
)

// IsKey reports whether the key lies under a root of Kubernetes or OpenShift.
func IsKey(key []byte) bool {
	root, _, _ := bytes.Cut(bytes.TrimPrefix(key, slash), slash)
	return isRoot(root)
}

func isRoot(name []byte) bool {
	return string(name) == "registry" || string(name) == "kubernetes.io" || string(name) == "openshift.io"
}

// Parse splits a key, and reports whether it is that of an object.
func Parse(key []byte) (p Path, ok bool) {
	var rest []byte
	p.Root, rest, _ = bytes.Cut(bytes.TrimPrefix(key, slash), slash)
	if !isRoot(p.Root) {
		return Path{}, false
	}
	p.Resource, rest, ok = bytes.Cut(rest, slash)
	switch {
	case bytes.IndexByte(p.Resource, '.') >= 0:
		p.Group = p.Resource
		p.Resource, rest, ok = bytes.Cut(rest, slash)
	case string(p.Resource) == "services": // shared by two resources
		p.Resource, rest, ok = bytes.Cut(rest, slash)
		if string(p.Resource) == "specs" {
			p.Resource = services
		}
	case string(p.Resource) == "oauth" && string(p.Root) == "openshift.io": // such as oauth/accesstokens
		p.Resource, rest, ok = bytes.Cut(rest, slash)
		p.Resource = append([]byte("oauth"), p.Resource...)
	case string(p.Resource) == "minions":
		p.Resource = nodes
	case string(p.Resource) == "controllers":
		p.Resource = replicationControllers
	case string(p.Resource) == "ingress":
		p.Resource = ingresses
	}
	p.Name = rest
	if namespace, name, isNamespaced := bytes.Cut(rest, slash); isNamespaced {
		p.Namespace, p.Name = namespace, name
	}
	return p, ok
}

// AppendResource appends the resource with its group, such as "widgets.example.com".
func (p Path) AppendResource(name []byte) []byte {
	name = append(name, p.Resource...)
	if p.Group == nil {
		return name
	}
	return append(append(name, '.'), p.Group...)
}

// IsEvent reports whether the key is that of an Event.
func IsEvent(key []byte) bool {
	p, ok := Parse(key)
	return ok && p.Group == nil && string(p.Resource) == "events"
}
