package source

import (
	"os"
	"path/filepath"
	"strings"
)

// Distro is the Kubernetes distribution that runs a member, if any.
type Distro string

// The distributions whose next steps differ.
const (
	K3s     Distro = "k3s"
	RKE2    Distro = "rke2"
	Kubeadm Distro = "kubeadm"
)

// The files that k3s and RKE2 keep beside the member folder.
const (
	NameFile      = "name"
	TombstoneFile = "tombstone"
	ConfigFile    = "config"
)

func isSideFile(name string) bool {
	return name == NameFile || name == TombstoneFile || name == ConfigFile
}

// IsRancher reports whether the distribution keeps a name file.
func (d Distro) IsRancher() bool { return d == K3s || d == RKE2 }

// Distro recognises a distribution by the data dir's layout and place.
func (s Source) Distro() Distro {
	if s.Dir == "" {
		return ""
	}
	config, _ := os.ReadFile(filepath.Join(s.Dir, ConfigFile)) // absent is the usual case
	_, nameErr := os.Stat(filepath.Join(s.Dir, NameFile))
	switch {
	case nameErr != nil && !strings.HasSuffix(s.Dir, "/server/db/etcd"):
		if _, err := os.Stat(filepath.Join(s.Dir, "../../../etc/kubernetes/manifests")); err == nil {
			return Kubeadm
		}
		return ""
	case strings.Contains(s.Dir, "/rke2/") || strings.Contains(string(config), "/rke2/"):
		return RKE2
	}
	return K3s
}

// UsualPlaces are where distributions keep the data dir.
var UsualPlaces = []string{
	"/var/lib/etcd",
	"/var/lib/rancher/k3s/server/db",
	"/var/lib/rancher/rke2/server/db",
	"/var/lib/k0s/etcd",
	"/var/etcd/data/new.etcd",
}

// Usual returns the first of places that has a data dir, or else a k3s SQLite
// file, or else something that cannot be looked into.
func Usual(places []string) (string, bool) {
	for _, suffix := range []string{"member", "etcd/member", "default/member", "default.etcd/member", "state.db"} {
		for _, place := range places {
			if _, err := os.Stat(filepath.Join(place, suffix)); err == nil {
				return filepath.Dir(filepath.Join(place, suffix)), true
			}
		}
	}
	for _, place := range places {
		if _, err := os.Stat(filepath.Join(place, "member")); os.IsPermission(err) {
			return place, true
		}
	}
	return "", false
}
