package recover_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// Nothing in these paths tells the distribution.
func TestTheDataAloneShowsTheDistribution(t *testing.T) {
	t.Parallel()
	const kubeadmConfig = "/registry/configmaps/kube-system/kubeadm-config"
	for _, c := range []struct{ key, value, want, says string }{
		{"/bootstrap/0123456789ab", "", "k3s", "systemctl start k3s"},
		{"rke2/apiaddresses", "", "rke2", "rke2-killall.sh"},
		{kubeadmConfig, "etcd:\n  local:\n    dataDir: /data/etcd\nkubernetesVersion: v1.32.1\n", "kubeadm", "/data/etcd/member"},
		{kubeadmConfig, "etcd:\n  external:\n", "kubeadm-external", "etcd --name a"},
		{"/openshift.io/routes/shop/web", "", "openshift", "cluster-restore.sh"},
		{"/registry/minions/node-1", "Talos (v1.11.2)", "talos", "--recover-from"},
	} {
		forged := forge.New(t, cluster.V36, 1)
		before := forged.Put("/registry/pods/default/web", "value")
		after := forged.Put(c.key, c.value+" ")
		// In the data dir, the sign is only in the WAL.
		for _, source := range []string{forged.Backup(after), forged.Dir(forge.Files{Applied: before})} {
			evidence, err := etcdrecover.Collect(t.Context(), []string{source}, etcdrecover.Config{})
			fixtures.Check(t, err)
			plan, err := evidence.Plan(t.Context(), etcdrecover.Options{})
			fixtures.Check(t, err)
			var commands []string
			for _, step := range plan.NextSteps("/srv/recovered", false) {
				commands = append(commands, step.Commands...)
			}
			if plan.Distribution != c.want || !strings.Contains(strings.Join(commands, "\n"), c.says) {
				t.Errorf("%s with %s is of %q, with the commands %q", source, c.key, plan.Distribution, commands)
			}
			fixtures.Check(t, evidence.Close())
		}
	}
}
