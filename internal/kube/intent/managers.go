package intent

import (
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// entry is one item of managedFields. The API server stamps the entry of the manager that
// sets a field. It stamps none for a write that only removes fields, or that scales.
type entry struct {
	manager, subresource string
	// at is in Unix seconds, or zero.
	at  int64
	sum uint64
	// fields is the JSON that names those which the manager has set.
	fields []byte
}

func (o object) entries(raw []byte) (all []entry) {
	if !o.isProtobuf() {
		for _, item := range gjson.ParseBytes(raw).Array() {
			e := entry{manager: item.Get("manager").Str, subresource: item.Get("subresource").Str, sum: xxh3.HashString(item.Raw)}
			e.fields = []byte(item.Get("fieldsV1").Raw)
			if at, err := time.Parse(time.RFC3339, item.Get("time").Str); err == nil {
				e.at = at.Unix()
			}
			all = append(all, e)
		}
		return all
	}
	const manager, stamp, fieldsV1, subresource, rawFields = 1, 4, 7, 8, 1
	for c := wire.Fields(raw); c.Next(); {
		e := entry{manager: string(wire.Find(c.Bytes, manager)), subresource: string(wire.Find(c.Bytes, subresource)), sum: xxh3.Hash(c.Bytes)}
		e.fields = wire.Find(c.Bytes, fieldsV1, rawFields)
		if seconds := wire.Fields(wire.Find(c.Bytes, stamp)); seconds.Next() {
			e.at = int64(seconds.Int)
		}
		all = append(all, e)
	}
	return all
}

// tiesByHand stands for the finalizers and owner references that people have set. Only a tool
// that they run counts here, since operators and GitOps tools set their own.
func tiesByHand(entries []entry) (sum uint64) {
	for _, e := range entries {
		if !isHandTool(e.manager) {
			continue
		}
		for name, set := range gjson.GetBytes(e.fields, "f:metadata").ForEach {
			if (Field{Section: metadata, Name: strings.TrimPrefix(name.Str, "f:")}).isTie() {
				sum += xxh3.HashString(set.Raw)
			}
		}
	}
	return sum
}

// Managers returns the field managers of a value that is not encrypted.
func Managers(value []byte) (names []string) {
	if o, ok := open(value); ok {
		o.walk(func(f Field, raw []byte) {
			if f == managedFields {
				for _, e := range o.entries(raw) {
					names = append(names, e.manager)
				}
			}
		})
	}
	return names
}

// OverwrittenAt returns when a known tool last changed an object that existed, or zero.
// It reads only the metadata, so it is much quicker than [Of].
func OverwrittenAt(value []byte) (at time.Time) {
	o, ok := open(value)
	if !ok {
		return at
	}
	created, entries := o.stamps()
	for _, e := range entries {
		if e.at > max(created, at.Unix()) && e.subresource != "status" && IsTool(e.manager) {
			at = time.Unix(e.at, 0)
		}
	}
	return at
}

// stamps returns the creationTimestamp in Unix seconds, and the managedFields.
func (o object) stamps() (created int64, entries []entry) {
	if !o.isProtobuf() {
		meta := o.json.Get(metadata)
		return meta.Get("creationTimestamp").Time().Unix(), o.entries([]byte(meta.Get(managedFields.Name).Raw))
	}
	const creationTimestamp, managed, seconds = 8, 17, 1
	eachRun(wire.Find(o.protobuf.Object, objectMetadata), func(number protowire.Number, run []byte) {
		switch number {
		case creationTimestamp:
			created = int64(wire.Number(contentOf(run), seconds))
		case managed:
			entries = o.entries(run)
		}
	})
	return created, entries
}

// The beginnings of the names of field managers.
var (
	// controllers are those of Kubernetes, of its distributions and of the usual drivers and add-ons.
	controllers = []string{
		"kube-controller-manager", "kube-scheduler", "kube-apiserver", "kubelet", "cloud-controller-manager", "api-priority-and-fairness",
		"clusterrole-aggregation-controller", "k3s", "rke2", "csi-", "cluster-autoscaler", "cilium-agent", "cilium-operator", "calico-node", "flanneld",
		"cert-manager", "cainjector", "external-secrets", "karpenter",
	}
	// gitOpsTools keep applying what a repository says.
	gitOpsTools = map[string]string{
		"argocd": "Argo CD", "kustomize-controller": "Flux", "helm-controller": "Flux", "fleet": "Fleet", "kapp-controller": "kapp-controller",
		"configsync": "Config Sync",
	}
	// handTools act once, when somebody runs them.
	handTools = []string{"kubectl", "helm", "Helm", "k9s", "kapp", "terraform", "Terraform", "HashiCorp", "pulumi", "node-fetch", "Mozilla"}
)

func isAmong(beginnings []string, manager string) bool {
	return slices.ContainsFunc(beginnings, func(beginning string) bool { return strings.HasPrefix(manager, beginning) })
}

func isController(manager string) bool {
	return isAmong(controllers, manager) || strings.HasSuffix(manager, "-provisioner")
}

// GitOpsTool returns the name of the GitOps tool that a field manager belongs to, or "".
func GitOpsTool(manager string) string {
	for beginning, name := range gitOpsTools {
		if strings.HasPrefix(manager, beginning) {
			return name
		}
	}
	return ""
}

// IsTool reports whether a field manager is known to write only what people ask for.
func IsTool(manager string) bool { return isAmong(handTools, manager) || GitOpsTool(manager) != "" }

// isHandTool leaves out the programs that are named after one, such as helm-controller.
func isHandTool(manager string) bool {
	return isAmong(handTools, manager) && GitOpsTool(manager) == "" && !strings.HasSuffix(manager, "-operator")
}

// IsUnknown reports whether a field manager may be a person's tool as well as a controller.
func IsUnknown(manager string) bool {
	return manager != "" && !IsTool(manager) && !isController(manager)
}
