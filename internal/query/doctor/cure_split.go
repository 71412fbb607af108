package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/quorum"
)

// side is one of several clusters that were meant to be one. That happens when a
// member is restored or recovered beside its peers, or restarts on an empty dir.
type side struct {
	id   cluster.ID
	dirs []patient
	target
	// isServing means that it has a quorum now, and no less data than the files.
	isServing bool
	isNewborn bool
}

func (s situation) sides() (sides []side) {
	var ids []cluster.ID
	for _, p := range s.dataDirs() {
		ids = append(ids, p.clusterID)
	}
	if s.running != nil {
		for _, answer := range s.running.Answers {
			if answer.HasQuorum {
				ids = append(ids, answer.ClusterID)
			}
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if id == 0 {
			continue
		}
		dirs := filter(s.dataDirs(), func(p patient) bool { return p.clusterID == id })
		one := side{id: id, dirs: dirs, target: s.targetOf(id, dirs)}
		one.isNewborn = len(dirs) > 0 && dirs[0].isNewborn()
		one.isServing = len(one.answers) > 0 && (len(dirs) > 0 || !s.isBehindFiles(one.answers[0]))
		sides = append(sides, one)
	}
	return sides
}

// The reasons to keep one side and not another, the strongest first.
var reasonsToKeep = []struct {
	says  string
	score func(side) int64
}{
	{"the other holds no data of yours", func(s side) int64 { return oneIf(!s.isNewborn) }},
	{"it has a quorum now", func(s side) int64 { return oneIf(s.isServing) }},
	{"more of these members belong to it", func(s side) int64 { return int64(len(s.dirs)) }},
	{"it has the higher revision", func(s side) int64 { return s.revision }},
	{"it lists more members", func(s side) int64 { return int64(len(s.roster.Members)) }},
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// compareSides is positive if a is the one to keep, and says why.
func compareSides(a, b side) (int, string) {
	for _, reason := range reasonsToKeep {
		if order := cmp.Compare(reason.score(a), reason.score(b)); order != 0 {
			return order, reason.says
		}
	}
	return 0, "nothing tells the two apart"
}

// separateClusters says which members to wipe, if the sources and the running
// members are of clusters that claim the same nodes.
func separateClusters(s situation) (cures []Cure) {
	sides := s.sides()
	if len(sides) < 2 {
		return nil
	}
	kept := slices.MaxFunc(sides, func(a, b side) int {
		order, _ := compareSides(a, b)
		return order
	})
	for _, other := range sides {
		if other.id == kept.id || !shareANode(kept.roster, other.roster) {
			continue
		}
		_, reason := compareSides(kept, other)
		choice := fmt.Sprintf("There are two clusters. Keep %s, since %s.", kept.id, reason)
		moves := movesTo(kept, other)
		if !couldHaveQuorum(kept.target, moves) && !kept.isServing && len(kept.dirs) > 0 {
			return []Cure{recoverKeptSide(choice, kept, other)}
		}
		for i, r := range moves {
			says := choice + " " + describeMove(*r.files, kept) + kept.tlsReminder()
			cures = append(cures, Cure{ReplaceMember, says, replacementSteps(kept.target, moves, i)})
		}
	}
	return cures
}

// shareANode tells a split cluster from two that have nothing to do with each other.
// Two clusters of one prove nothing, since etcd's default URL is the same everywhere.
func shareANode(a, b cluster.Roster) bool {
	return (len(a.Members) > 1 || len(b.Members) > 1) && shareAPeerURL(a, b)
}

func shareAPeerURL(a, b cluster.Roster) bool {
	return slices.ContainsFunc(a.Members, func(m cluster.Member) bool {
		_, found := findByPeerURL(b, m)
		return found
	})
}

// movesTo lists the dirs of the other side, as members to replace in the kept one.
func movesTo(kept, other side) (moves []replacement) {
	for _, p := range other.dirs {
		r := replacement{member: p.members.lastSeen[p.self], files: &p}
		listed, isListed := findByPeerURL(kept.roster, r.member)
		isKeptNode := slices.ContainsFunc(kept.answers, func(a quorum.Answer) bool { return a.MemberID == listed.ID })
		switch {
		case !isListed:
		case isKeptNode, len(kept.roster.Members) == 1:
			continue // the kept cluster runs on this very node, and these files are old
		case listed.Name == "":
			r.isAdded = true
		default:
			r.member, r.isListed = listed, true
		}
		moves = append(moves, r)
	}
	return moves
}

func recoverKeptSide(choice string, kept, other side) Cure {
	var commands commandLine
	for _, p := range kept.dirs {
		commands.sources = append(commands.sources, asArgument(p.Arg))
	}
	says := fmt.Sprintf("%s Stop the members of cluster %s, and move their data aside. Without them the kept cluster has no quorum, so it must be recovered. "+
		"Run doctor on its own data dirs for that command.", choice, other.id)
	return Cure{Recover, says, []Step{{Commands: []string{commands.with("doctor")}}}}
}

func describeMove(p patient, kept side) string {
	says := fmt.Sprintf("Wipe %s, which is the member %s of cluster %s, and join it to the kept one.",
		p.Label, membership.Label(p.members.lastSeen[p.self]), p.clusterID)
	if p.isNewborn() {
		return says
	}
	return says + fmt.Sprintf(" It is at revision %d, and the kept cluster at %d. Writes that only it took stay in its old files, where `etcdrescue get` reads them.",
		p.keys.revision, kept.revision)
}
