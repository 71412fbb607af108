package recover

import (
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// NextSteps says what to do once the plan has been applied to dataDir, which is
// the source itself if inPlace.
func (p *Plan) NextSteps(dataDir string, inPlace bool) []Step {
	var steps []Step
	add := func(what string, commands ...string) { steps = append(steps, Step{what, commands}) }
	distro := source.Distro(p.Distribution)
	service := map[source.Distro]string{source.K3s: "k3s", source.RKE2: "rke2-server"}[distro]
	if w := p.work; inPlace && w != nil {
		for _, link := range w.links {
			add("member/" + link + " was a link, and is now a plain folder. To keep it on its own disk, move it there under a new name and link it again.")
		}
	}
	switch {
	case distro.IsRancher():
		db := "/var/lib/rancher/" + p.Distribution + "/server/db"
		if !inPlace {
			add("With " + service + " stopped, move " + db + "/etcd aside, and put " + text.Escape(dataDir) + " in its place.")
		}
		add("Start this server as usual: without --cluster-reset, and with no `server:` setting that points at an old peer.", "systemctl start "+service)
		if len(p.Removed) > 0 {
			add("On each other server: stop " + service + ", move " + db + " aside, and start it with `server:` pointing at this one. It joins as a new member.")
		}
	case distro == source.Kubeadm:
		if !inPlace {
			add("In /etc/kubernetes/manifests/etcd.yaml, set the hostPath of the etcd-data volume to " + text.Escape(dataDir) + ".")
		}
		add("Put etcd.yaml back in /etc/kubernetes/manifests, so that the kubelet starts the static pod. Its --name must be " + text.Escape(p.Member.Name) + ". Then restart kube-apiserver.")
		if len(p.Removed) > 0 {
			add("On each other control-plane node: move etcd.yaml and /var/lib/etcd/member aside, and join it again.", "kubeadm join phase control-plane-join etcd --control-plane")
		}
	default:
		release := "etcd " + p.Version.String()
		if p.Version == 0 {
			release = "etcd"
		}
		add("Start "+release+" on it, the same release as before, with your usual TLS and other flags.", p.etcdCommand(dataDir, inPlace))
		if len(p.Removed) > 0 {
			old := p.Removed[0]
			add("Stop the old peers and wipe their data dirs. Add each again as a learner, start it with --initial-cluster-state=existing, and promote it.",
				text.Command("etcdctl", "member", "add", orElse(old.Name, "NAME"), "--learner", "--peer-urls", orElse(strings.Join(old.PeerURLs, ","), "URL")),
				"etcdctl member promote ID")
		}
	}
	if inPlace {
		add("To go back, stop etcd and run:", text.Command("etcdrescue", "undo", dataDir))
	}
	return steps
}

func orElse(value, placeholder string) string {
	if value == "" || strings.HasPrefix(value, "-") { // it would read as a flag
		return placeholder
	}
	return value
}

func (p *Plan) etcdCommand(dataDir string, inPlace bool) string {
	m := p.Member
	words := []string{"etcd", "--name", m.Name, "--data-dir", dataDir}
	if w := p.work; inPlace && w != nil && w.separateWAL() != "" {
		words = append(words, "--wal-dir", w.separateWAL())
	}
	words = append(words, "--initial-advertise-peer-urls", strings.Join(m.PeerURLs, ","), "--listen-peer-urls", listenURLs(m.PeerURLs))
	if len(m.ClientURLs) > 0 {
		words = append(words, "--advertise-client-urls", strings.Join(m.ClientURLs, ","), "--listen-client-urls", listenURLs(m.ClientURLs))
	}
	return text.Command(words...)
}

// listenURLs replaces host names, on which etcd refuses to listen.
func listenURLs(advertised []string) string {
	var urls []string
	for _, raw := range advertised {
		if u, err := url.Parse(raw); err == nil && u.Port() != "" && u.Hostname() != "localhost" && net.ParseIP(u.Hostname()) == nil {
			raw = fmt.Sprintf("%s://0.0.0.0:%s", u.Scheme, u.Port())
		}
		urls = append(urls, raw)
	}
	return strings.Join(urls, ",")
}
