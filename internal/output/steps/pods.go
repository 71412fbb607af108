package steps

import (
	"cmp"
	"strconv"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/distro"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func byName(a, b cluster.Member) int { return cmp.Compare(a.Name, b.Name) }

// startInPods is for Bitnami and Gardener, whose members are a StatefulSet's pods.
func startInPods(s Situation) []Step {
	var steps []Step
	if s.isWholeCluster() {
		steps = append(steps, buildOthersHere(s))
	}
	steps = append(steps, stopPods(s))
	steps = append(steps, fillVolumes(s)...)
	if s.Distro.Name == distro.Gardener {
		return append(steps, startGardener(s)...)
	}
	return append(steps, startBitnami(s)...)
}

func stopPods(s Situation) Step {
	d := s.Distro
	stop := d.Stop()
	if d.Name == distro.Bitnami {
		stop.Text = "Stop etcd's pods, and turn off disaster recovery, which would delete the result."
		stop.Commands = append(stop.Commands, d.Kubectl("set env statefulset/"+d.SetName()+" ETCD_DISASTER_RECOVERY=no"))
	}
	return stop
}

func fillVolumes(s Situation) []Step {
	d := s.Distro
	pod := text.Escape(s.Member.Name)
	mount := "/bitnami/etcd"
	if d.Name == distro.Gardener {
		mount = "/var/etcd/data"
	}
	var steps []Step
	if !s.InPlace && !s.AtHome {
		steps = append(steps, step("Where "+pod+"'s volume is mounted at "+mount+", move the old data aside and put the result in its place.", swapCommands(s, s.Output)...))
	}
	switch {
	case s.isWholeCluster():
		steps = append(steps, step("On each other pod's volume, move the old data aside, and put that member's new data dir at "+d.DataDir+".", d.MoveAside(s.ClusterID)))
	case len(s.Removed) > 0:
		steps = append(steps, step("On each other pod's volume, mounted at "+mount+", move the old data aside.", d.MoveAside(s.ClusterID)))
	}
	return steps
}

func startBitnami(s Situation) []Step {
	d := s.Distro
	const last = " When all are ready, you can turn disaster recovery on again."
	if s.isWholeCluster() || len(s.Removed) == 0 {
		return []Step{step("Start the pods."+last, d.Scale(max(1, len(s.Members))))}
	}
	// A pod with no data waits until most of the other pods are healthy, so two that
	// start together would wait for ever.
	what := "Start pod 0. Then raise the replicas to " + strconv.Itoa(len(s.Old)) + ", one at a time: each new pod joins by itself."
	return []Step{step(what+last, d.Scale(1))}
}

func startGardener(s Situation) []Step {
	d := s.Distro
	start := step("Start the pods.", d.Scale(max(1, len(s.Members))))
	if !s.isWholeCluster() && len(s.Removed) > 0 {
		start = step("Delete the member leases. In etcd's config map, leave only pod 0 in initial-cluster and in the two lists of URLs. Then start pod 0.",
			d.Kubectl("delete lease -l app.kubernetes.io/component=etcd-member-lease,app.kubernetes.io/part-of="+d.SetName()),
			d.Scale(1))
	}
	return []Step{start, step("When that is ready, give etcd back to etcd-druid, which adds any missing members.", d.ResumeOperator())}
}
