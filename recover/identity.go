package recover

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// etcd's own defaults.
const (
	defaultName    = "default"
	defaultPeerURL = "http://localhost:2380"
)

// past is what the sources say about who was who.
type past struct {
	wal.Metadata // of the first data dir
	roster       cluster.Roster
	// self is that member as it last was, even if it has been removed since.
	self cluster.Member
	// nameFile is the name that k3s has stored, if any.
	nameFile string
}

// identity is who the survivor will be.
type identity struct {
	member   cluster.Member
	oldID    cluster.ID
	cluster  cluster.ID
	others   []cluster.Member
	banned   []cluster.ID
	warnings []string
}

// chooseIdentity does no harm to a cluster that may still be alive: under a new
// cluster ID, the survivor and its old peers ignore each other.
func chooseIdentity(p past, o Options, newMember, newCluster cluster.ID) (identity, error) {
	self, err := p.pickSelf(o.Name)
	if err != nil {
		return identity{}, err
	}
	id := identity{member: self, oldID: self.ID, cluster: newCluster}
	if picked, err := cluster.ParseID(o.Name); err == nil && picked == self.ID && p.MemberID == 0 {
		o.Name = ""
	}
	urls, err := o.peerURLs()
	if err != nil {
		return id, err
	}
	m := &id.member
	m.Name, m.IsLearner = cmp.Or(o.Name, p.nameFile, m.Name, defaultName), false
	if len(urls) > 0 {
		if !slices.Equal(urls, m.PeerURLs) {
			m.ClientURLs = nil // it has moved, and publishes them again when it starts
		}
		m.PeerURLs = urls
	} else if len(m.PeerURLs) == 0 {
		m.PeerURLs = []string{defaultPeerURL}
		id.warnings = append(id.warnings, "no source has this member's peer URL, so it gets "+defaultPeerURL+"; others cannot join until it has a real one (--initial-advertise-peer-urls)")
	}
	if m.ID == 0 || slices.Contains(p.roster.Removed, m.ID) {
		m.ID = newMember
	}
	id.others = slices.DeleteFunc(slices.Clone(p.roster.Members), func(other cluster.Member) bool { return other.ID == m.ID })
	if !o.KeepClusterID {
		return id, nil
	}
	if p.ClusterID == 0 {
		return id, wrongOptions("--keep-cluster-id: only a WAL holds the cluster ID, and no source has a readable one")
	}
	id.cluster, id.banned = p.ClusterID, slices.Clone(p.roster.Removed)
	for _, other := range id.others {
		id.banned = append(id.banned, other.ID)
	}
	return id, nil
}

func (p past) pickSelf(name string) (cluster.Member, error) {
	if p.MemberID != 0 {
		p.self.ID = p.MemberID
		return p.self, nil
	}
	name = cmp.Or(name, p.nameFile)
	id, _ := cluster.ParseID(name) // most names are not IDs
	var names []string
	var matches []cluster.Member
	for _, m := range p.roster.Members {
		names = append(names, membership.Label(m))
		// A member without a name never started, and so has no files.
		if name == "" && (m.Name != "" || len(p.roster.Members) == 1) || name != "" && (m.Name == name || m.ID == id) {
			matches = append(matches, m)
		}
	}
	switch {
	case len(matches) > 1:
		return cluster.Member{}, wrongOptions("no source says which member this is: give --name with the name or ID of one of %s, or with a new name", text.List(names, 9))
	case len(matches) == 1:
		return matches[0], nil
	}
	return cluster.Member{}, nil
}
