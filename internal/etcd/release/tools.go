package release

import "github.com/etcdrescue/etcdrescue/cluster"

// RestoreTool names the program that has "snapshot restore". etcdutl came with 3.5.
func RestoreTool(v cluster.Version) string {
	if v != 0 && v < cluster.V35 {
		return "etcdctl"
	}
	return "etcdutl"
}
