package plan_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
)

func codesOf(losses []loss.Loss) (codes []loss.Code) {
	for _, l := range losses {
		codes = append(codes, l.Code)
	}
	return codes
}

func wholeLog() plan.Facts {
	return plan.Facts{Entries: raftlog.Extent{{First: 1, Last: 30, Term: 2}}, LastKnownIndex: 30, Committed: 28}
}

// logWithHole lacks the entries 21 and 22.
func logWithHole() plan.Facts {
	f := wholeLog()
	f.Entries = raftlog.Extent{{First: 1, Last: 20, Term: 2}, {First: 23, Last: 30, Term: 2}}
	f.Holes = []plan.Hole{{After: 3, Place: "an earlier place"}, {After: 20, Place: "0.wal at offset 800"}}
	return f
}

func logWithOpenEnd(isCovered bool) plan.Facts {
	f := wholeLog()
	f.OpenEnds = []plan.OpenEnd{{Source: "a", Why: "its end is damaged", IsCovered: isCovered}}
	return f
}

// baseAt10 is at revision 8.
func baseAt10(reach uint64, doubts ...loss.Loss) plan.Candidate {
	return plan.Candidate{Kind: plan.MemberDB, Index: 10, Reach: reach, Doubts: doubts}
}

func tailTo(last uint64, cut plan.Cut) plan.Tail {
	return plan.Tail{Last: last, BaseRevision: 8, Cut: cut, ChangesState: last > 10}
}

func TestLossesOfABaseAndATail(t *testing.T) {
	lostRevision := loss.Loss{Code: loss.RevisionsLost, FirstRevision: 5, LastRevision: 6}
	rewound := baseAt10(10, lostRevision)
	rewound.Kind = plan.Rewound
	newer := wholeLog()
	newer.LeftBehind = []loss.Loss{{Code: loss.DBNewer, FirstIndex: 31, FirstRevision: 29}}
	type codes = []loss.Code

	for _, test := range []struct {
		name     string
		facts    plan.Facts
		base     plan.Candidate
		tail     plan.Tail
		want     codes
		warnings int
	}{
		{"all is kept", wholeLog(), baseAt10(30), tailTo(30, plan.NoCut), nil, 0},
		{"uncommitted entries are dropped on request", wholeLog(), baseAt10(30), tailTo(28, plan.AtCommit), nil, 0},
		{"a hole after the base", logWithHole(), baseAt10(20), tailTo(20, plan.NoCut), codes{loss.EntriesLost}, 0},
		{"a hole below the base", logWithHole(), plan.Candidate{Index: 22, Reach: 30}, tailTo(30, plan.NoCut), nil, 0},
		{"a cut before the hole", logWithHole(), baseAt10(20), tailTo(15, plan.AtPoint), nil, 0},
		{"a newer db voids an old leader's entries", wholeLog(), plan.Candidate{Index: 28, Reach: 28}, tailTo(28, plan.NoCut), nil, 0},

		{"an open end", logWithOpenEnd(false), baseAt10(30), tailTo(30, plan.NoCut), codes{loss.EndUnknown}, 0},
		{"an open end that peers cover", logWithOpenEnd(true), baseAt10(30), tailTo(30, plan.NoCut), nil, 1},
		{"a cut before an open end", logWithOpenEnd(false), baseAt10(30), tailTo(29, plan.AtPoint), nil, 0},
		{"an open end may hide commits", logWithOpenEnd(false), baseAt10(30), tailTo(28, plan.AtCommit), codes{loss.EndUnknown}, 0},
		{"a db holds newer writes", newer, baseAt10(30), tailTo(30, plan.NoCut), codes{loss.DBNewer}, 0},
		{"a cut before those", newer, baseAt10(30), tailTo(29, plan.AtPoint), nil, 0},

		{"a lost record spreads to the tail", wholeLog(), baseAt10(30, lostRevision), tailTo(30, plan.NoCut), codes{loss.RevisionsLost, loss.TailUncertain}, 0},
		{"a cut in the tail keeps both", wholeLog(), baseAt10(30, lostRevision), tailTo(15, plan.AtPoint), codes{loss.RevisionsLost, loss.TailUncertain}, 0},
		{"a cut at the base keeps the record", wholeLog(), baseAt10(30, lostRevision), tailTo(10, plan.AtPoint), codes{loss.RevisionsLost}, 0},
		{"rewound to the lost revision", wholeLog(), rewound, plan.Tail{Last: 10, BaseRevision: 5, Cut: plan.AtPoint}, codes{loss.RevisionsLost}, 0},
		{"rewound to before it", wholeLog(), rewound, plan.Tail{Last: 10, BaseRevision: 4, Cut: plan.AtPoint}, nil, 0},
		{"no cut excuses a doubt without a range", wholeLog(), baseAt10(30, doubt(loss.CorruptAlarm)), tailTo(11, plan.AtPoint), codes{loss.CorruptAlarm}, 0},

		{"v2 keys", wholeLog(), baseAt10(30), plan.Tail{Last: 15, Cut: plan.AtPoint, LosesV2: true}, codes{loss.V2Lost}, 0},
		{"an entry that does not decode", wholeLog(), baseAt10(30), plan.Tail{Last: 30, Undecodable: []uint64{12}}, codes{loss.EntryUndecodable}, 0},
		{"an entry without its CRC", wholeLog(), baseAt10(30), plan.Tail{Last: 30, Unchecked: []uint64{12}}, nil, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			losses, warnings := plan.Losses(test.facts, test.base, test.tail)
			if got := codesOf(losses); !slices.Equal(got, test.want) || len(warnings) != test.warnings {
				t.Errorf("got %v and the warnings %q, want %v and %d", got, warnings, test.want, test.warnings)
			}
			if test.tail.Cut != plan.NoCut || test.tail.Last != test.facts.LastKnownIndex {
				return
			}
			test.tail.Cut = plan.AtPoint
			if cut, _ := plan.Losses(test.facts, test.base, test.tail); !reflect.DeepEqual(cut, losses) {
				t.Errorf("a cut at the last entry changes the losses to %v", codesOf(cut))
			}
		})
	}
}

func TestAHoleLosesAllThatFollowsIt(t *testing.T) {
	losses, _ := plan.Losses(logWithHole(), baseAt10(20), tailTo(20, plan.NoCut))
	l, _ := loss.Find(losses, loss.EntriesLost)
	if l.FirstIndex != 21 || l.LastIndex != 30 || l.Unnamed == "" || !strings.Contains(l.Message, "0.wal at offset 800") {
		t.Errorf("want the entries 21 to 30, and the place of the hole: %+v", l)
	}
}

// Several views share one base.
func TestACutLeavesTheBasesDoubtsAlone(t *testing.T) {
	base := baseAt10(30, loss.Loss{Code: loss.IndexUnknown, FirstIndex: 25}, doubt(loss.CorruptAlarm))
	plan.Losses(wholeLog(), base, tailTo(15, plan.AtPoint))
	if got := codesOf(base.Doubts); !slices.Equal(got, []loss.Code{loss.IndexUnknown, loss.CorruptAlarm}) {
		t.Errorf("the doubts are now %v", got)
	}
}
