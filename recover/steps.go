package recover

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/distro"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/output/steps"
)

// recognize finds the distribution, unless the user has named it.
func (w *work) recognize(ctx context.Context, named string) (distro.Installation, error) {
	kubernetes, kubeadm, err := w.cut.Keyspace(ctx)
	if err != nil {
		return distro.Installation{}, err
	}
	signs := kube.Signs{Kubernetes: kubernetes, Kubeadm: kube.KubeadmConfig{Found: kubeadm}}
	layout := distro.Look(cmp.Or(w.firstDir(), w.cut.Sources[0]).Source)
	if named == "" {
		return distro.Recognize(layout, signs, w.oldMembers()), nil
	}
	name, err := distro.Parse(named)
	return distro.As(name, layout, signs, w.oldMembers()), err
}

// oldMembers returns the members as they last were, also if the data is cut earlier.
func (w *work) oldMembers() []cluster.Member {
	latest, _ := w.timeline.Members.At(max(w.timeline.LastKnownIndex, w.timeline.End))
	return latest.Roster.Members
}

// installation needs only the plan's public fields if the plan was read from a record.
func (p *Plan) installation() distro.Installation {
	name, _ := distro.Parse(p.Distribution) // a name from a later release gets etcd's own steps
	return distro.As(name, distro.Layout{}, kube.Signs{}, append([]cluster.Member{p.Member}, p.Removed...))
}

func (p *Plan) situation() steps.Situation {
	s := steps.Situation{
		Distro: p.installation(), Version: p.Version, ClusterID: p.ClusterID,
		Member: p.Member, Removed: p.Removed, Old: append([]cluster.Member{p.Member}, p.Removed...),
		Bumped: p.Options.BumpRevision > 0, AuthEnabled: p.AuthEnabled,
	}
	if w := p.work; w != nil {
		s.Old, s.Links, s.WALDir = w.oldMembers(), w.links, w.separateWAL()
	}
	return s
}

// distributionWarnings says how the distribution would reject the result or throw
// it away. For a data dir, the identity must be planned first.
func (p *Plan) distributionWarnings(mayGoBack, isSnapshot bool) []string {
	s := p.situation()
	s.MayGoBack, s.IsSnapshot = mayGoBack, isSnapshot
	return steps.Warnings(s)
}

// NextSteps says what to do once the plan has been applied to dataDir, which is
// the source itself if inPlace.
func (p *Plan) NextSteps(dataDir string, inPlace bool) []Step {
	if inPlace {
		return p.inPlaceSteps(dataDir, Original{Member: "member.before-1", WAL: "wal.before-1"})
	}
	return publicSteps(p.dataDirSituation(dataDir))
}

// inPlaceSteps knows that the first data dir's files have moved, and are now the original.
func (p *Plan) inPlaceSteps(dataDir string, original Original) []Step {
	s := p.dataDirSituation(dataDir)
	s.InPlace = true
	if p.work == nil || p.work.firstDir() == nil {
		return publicSteps(s)
	}
	first := p.work.firstDir()
	for i, path := range s.Repeat.Sources {
		if path == pathOf(first.Source) {
			s.Repeat.Sources[i] = filepath.Join(filepath.Dir(first.Member), original.Member)
		}
	}
	if s.WALDir != "" {
		s.Repeat.WALDir = filepath.Join(s.WALDir, original.WAL)
	}
	return publicSteps(s)
}

func (p *Plan) dataDirSituation(dataDir string) steps.Situation {
	s := p.situation()
	s.Output = dataDir
	if s.Distro.DataDir != "" {
		home, err := source.Resolve(s.Distro.DataDir)
		s.AtHome = err == nil && home == dataDir
	}
	if p.work == nil {
		return s
	}
	s.Repeat.WALDir = s.WALDir
	for _, src := range p.work.timeline.Sources {
		if path := pathOf(src.Source); !slices.Contains(s.Repeat.Sources, path) {
			s.Repeat.Sources = append(s.Repeat.Sources, path)
		}
	}
	return s
}

// pathOf returns the least that must be copied to read a source elsewhere.
func pathOf(s source.Source) string {
	if s.Unpacked {
		archive, _ := source.Resolve(s.Arg) // it has been read from there
		return archive
	}
	return cmp.Or(s.File, s.Member, s.WALDir)
}

// exportSteps says how to restore an exported file.
func (p *Plan) exportSteps(file string) []Step {
	s := p.situation()
	s.Output, s.IsSnapshot = file, true
	s.ClusterID = p.work.past().ClusterID
	s.Member = p.work.past().self
	return publicSteps(s)
}

func publicSteps(s steps.Situation) []Step {
	var public []Step
	for _, step := range steps.Next(s) {
		public = append(public, Step(step))
	}
	return public
}
