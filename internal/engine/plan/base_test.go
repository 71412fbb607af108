package plan_test

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
)

func doubt(code loss.Code, keys ...string) loss.Loss { return loss.Loss{Code: code, Keys: keys} }

func candidate(reach uint64, endRevision int64, doubts ...loss.Loss) plan.Candidate {
	return plan.Candidate{Reach: reach, EndRevision: endRevision, Doubts: doubts}
}

// The order in which the sources are named must not matter, so each pair is tried both ways.
func TestTheBaseThatKeepsMoreIsBetter(t *testing.T) {
	carved, uncertain, split := doubt(loss.DBCarved), doubt(loss.RefillUncertain), doubt(loss.MembersDiverge)
	hashed := candidate(20, 0, split)
	hashed.HasHash = true
	beyondLog := candidate(20, 16, uncertain)
	beyondLog.IsBeyondLog = true

	for name, pair := range map[string]struct{ better, worse plan.Candidate }{
		"a further reach":                       {candidate(21, 0), candidate(20, 0)},
		"a further reach, even with a doubt":    {candidate(21, 0, carved), candidate(20, 0)},
		"a later revision at the same entry":    {candidate(20, 16), candidate(20, 15, carved)},
		"a later revision at an earlier entry":  {candidate(19, 16), candidate(20, 15)},
		"no doubt":                              {candidate(20, 15), candidate(20, 15, carved)},
		"fewer lost keys, before fewer doubts":  {candidate(20, 15, doubt(loss.RevisionsLost, "a"), carved), candidate(20, 15, doubt(loss.RevisionsLost, "a", "b"))},
		"no dispute, before fewer doubts":       {candidate(20, 15, carved, uncertain), candidate(20, 15, doubt(loss.RecordsDisputed))},
		"whole, against later with a hole":      {candidate(20, 15), candidate(20, 16, doubt(loss.RevisionsLost))},
		"sure, against later by a doubted fill": {candidate(20, 15), candidate(20, 16, uncertain)},
		"a hash, where members diverge":         {hashed, candidate(20, 0, split)},
	} {
		if !plan.IsBetter(pair.better, pair.worse) || plan.IsBetter(pair.worse, pair.better) {
			t.Errorf("%s does not win", name)
		}
	}
	if !plan.IsBetter(beyondLog, candidate(20, 15)) {
		t.Error("revisions that only the db holds do not win")
	}
	if plan.IsBetter(candidate(20, 15), candidate(20, 15)) {
		t.Error("an equal replaces the first")
	}
	if plan.IsBetter(plan.Candidate{Reach: 30, EndRevision: 25, RejectReason: "damaged"}, candidate(20, 15, carved)) {
		t.Error("a rejected db wins")
	}
}

func TestHowFarTheLogTakesADB(t *testing.T) {
	log := raftlog.Extent{{First: 11, Last: 20, Term: 2}, {First: 21, Last: 30, Term: 3}, {First: 41, Last: 50, Term: 3}}
	const commit = 15
	for _, test := range []struct {
		name              string
		index, term, want uint64
		isOwn             bool
	}{
		{name: "across terms, up to the hole", index: 18, term: 2, want: 30},
		{name: "from just before the log", index: 10, term: 2, want: 30},
		{name: "one entry short of the log", index: 9, term: 2, want: 9},
		{name: "from within the hole", index: 35, term: 3, want: 35},
		{name: "from the hole's last entry", index: 40, term: 3, want: 50},
		{name: "past the log", index: 60, term: 3, want: 60},
		{name: "a new leader has replaced its entry", index: 18, term: 4, want: 18},
		{name: "the next entry is an old leader's", index: 40, term: 4, want: 40},
		{name: "a db of 3.4 has no term", index: 18, want: 30},
		{name: "what follows is committed", index: 12, term: 4, want: 30},
		{name: "the member's own db", index: 18, term: 4, isOwn: true, want: 30},
	} {
		if got := plan.ReachOf(log, commit, test.index, test.term, test.isOwn); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestOnlyMoreThanHalfOutvote(t *testing.T) {
	for _, test := range []struct {
		digests  []uint64
		outvoted []int
		isSplit  bool
	}{
		{digests: nil},
		{digests: []uint64{7}},
		{digests: []uint64{7, 7, 7}},
		{digests: []uint64{8, 7, 7}, outvoted: []int{0}},
		{digests: []uint64{7, 8, 7, 9, 7}, outvoted: []int{1, 3}},
		{digests: []uint64{7, 8}, isSplit: true},
		{digests: []uint64{7, 8, 9}, isSplit: true},
		{digests: []uint64{7, 7, 8, 9}, isSplit: true},
	} {
		var ballots []plan.Ballot
		for i, digest := range test.digests {
			ballots = append(ballots, plan.Ballot{Member: cluster.ID(i + 1), Digest: digest})
		}
		if outvoted, isSplit := plan.Vote(ballots); !slices.Equal(outvoted, test.outvoted) || isSplit != test.isSplit {
			t.Errorf("%v: got %v and %t, want %v and %t", test.digests, outvoted, isSplit, test.outvoted, test.isSplit)
		}
	}
}
