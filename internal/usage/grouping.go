package usage

import "bytes"

// Grouping appends the name of a key's group to name.
type Grouping func(name, key []byte) []byte

// The names of groups that are not taken from keys.
const (
	NoPrefix      = "(no prefix)"
	NotKubernetes = "(not Kubernetes)"
	ClusterWide   = "(cluster-wide)"
)

// ByPrefix groups by the first depth folders of a key. A leading slash opens no
// folder: at depth 2, /registry/pods/default/web belongs to /registry/pods/.
func ByPrefix(depth int) Grouping {
	return func(name, key []byte) []byte {
		end := 0
		if key[0] == '/' {
			end = 1
		}
		for range depth {
			slash := bytes.IndexByte(key[end:], '/')
			if slash < 0 {
				break
			}
			end += slash + 1
		}
		if end == 0 {
			return append(name, NoPrefix...)
		}
		return append(name, key[:end]...)
	}
}

// ByKubernetes groups by resource, by namespace, or by both.
func ByKubernetes(byResource, byNamespace bool) Grouping {
	return func(name, key []byte) []byte {
		resource, group, namespace, ok := parseKubernetes(key)
		if !ok {
			return append(name, NotKubernetes...)
		}
		if byResource {
			if name = append(name, resource...); group != nil {
				name = append(append(name, '.'), group...)
			}
		}
		if byResource && byNamespace {
			name = append(name, ' ')
		}
		if byNamespace && namespace == nil {
			return append(name, ClusterWide...)
		} else if byNamespace {
			return append(name, namespace...)
		}
		return name
	}
}

// parseKubernetes reads ROOT/[GROUP/]RESOURCE/[NAMESPACE/]NAME, and gives the
// resource as kubectl names it.
func parseKubernetes(key []byte) (resource, group, namespace []byte, ok bool) {
	slash := []byte("/")
	root, rest, _ := bytes.Cut(bytes.TrimPrefix(key, slash), slash)
	if string(root) != "registry" && string(root) != "kubernetes.io" && string(root) != "openshift.io" {
		return nil, nil, nil, false
	}
	resource, rest, ok = bytes.Cut(rest, slash)
	switch {
	case bytes.IndexByte(resource, '.') >= 0:
		group = resource
		resource, rest, ok = bytes.Cut(rest, slash)
	case string(resource) == "services": // shared by two resources
		if resource, rest, ok = bytes.Cut(rest, slash); string(resource) == "specs" {
			resource = services
		}
	case string(resource) == "minions":
		resource = nodes
	case string(resource) == "controllers":
		resource = replicationControllers
	case string(resource) == "ingress":
		resource = ingresses
	}
	if first, _, namespaced := bytes.Cut(rest, slash); namespaced {
		namespace = first
	}
	return resource, group, namespace, ok
}

// The resources that are stored under an older name.
var (
	services               = []byte("services")
	nodes                  = []byte("nodes")
	replicationControllers = []byte("replicationcontrollers")
	ingresses              = []byte("ingresses")
)
