package verify

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/words"
	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// faultsOf checks a db that has applied the whole log, and has finished a compaction at a mark.
func faultsOf(t *testing.T, log, records string, mark, revision int64) string {
	x := words.Index(t, log, records)
	pairs, err := match.Pairs(t.Context(), x)
	fixtures.Check(t, err)
	end := match.Point{Revision: revision, Index: x.Writes.Last()}
	setting := match.Setting{Guards: match.GuardsOf(x.Writes, db.NewBuckets()), End: end}
	timeline, err := match.NewTimeline(setting, setting.Trusted(match.Before(pairs, end))).Refine(t.Context(), x)
	fixtures.Check(t, err)
	r, found := newRules(timeline, x.Writes, end.Index), &findings{}
	r.mark, r.finished, r.revision, r.buckets = mark, mark, revision, db.NewBuckets()
	fixtures.Check(t, x.Stories(t.Context(), func(s *index.Story) error {
		r.check(s, found)
		return nil
	}))

	var all []string
	note := func(isSo bool, format string, args ...any) {
		if isSo {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	for _, s := range found.suspects {
		note(s.isLogged, "%d has no put", s.Main)
	}
	for _, f := range found.Broken {
		note(!f.MayBePrevious, "%d is broken", f.Main)
		note(f.MayBePrevious, "%d or its previous is broken", f.Main)
	}
	for _, key := range found.Missing {
		note(true, "%s lacks entry %d", key.Name, key.Index)
	}
	for _, key := range found.Resurrected {
		note(true, "%s is back", key.Name)
	}
	note(len(found.Skipped) > 0, "%v is skipped", found.Skipped)
	note(found.leftoverAt != 0, "a leftover")
	note(len(found.leaseless) > 0, "a key without its lease")
	return strings.Join(all, ", ")
}

func TestTheStoriesOfASoundDBAddUp(t *testing.T) {
	for _, test := range []struct {
		name, log, records string
		mark, revision     int64
	}{
		{"nothing at all", "", "", 0, 1},
		{"no log", "", "2:a=1 3:a=2 4:-a", 0, 4},
		{"equal and empty values", "_9 a= b= a= b= a=", "2:a= 3:b= 4:a= 5:b= 6:a= 7:b= 8:a=", 0, 8},
		{"a mass delete, compacted to the last revision", "_9 a=1 b=1 c=1 -a..z", "", 9, 9},
		{"the same, where etcd keeps the deletions", "_9 a=1 b=1 -a..z", "9:-a 9:-b", 9, 9},
		{"keys that are put back with the same bytes", "_9 -a..z 0?a=1 0?b=1", "2:a=1 3:b=1 4:-a 4:-b 5:a=1 6:b=1", 0, 6},
		{"creations that fail at every start", "_9 0?a=1 0?b=1 0?c=1 x=1", "2:a=1 3:b=1 4:c=1 5:d=1 6:x=1", 0, 6},
		{"a stale update and a stale deletion", "_9 a=2 2?a=3 2?-a", "5:a=2@2/2", 5, 5},
		{"puts that an alarm refused", "_9 a=1 nospace b=1 a=2", "5:a=1", 0, 5},
		{"a key that an entry in a hole has made again", "_9 x=1 y=1 -a _3 z=1", "5:x=1 6:y=1 8:a=1 9:z=1", 9, 9},
		{"a lineage that an earlier recovery has broken", "_9 x=1", "3:a=1@7/2 4:-b 5:x=1", 0, 5},
	} {
		if got := faultsOf(t, test.log, test.records, test.mark, test.revision); got != "" {
			t.Errorf("%s: %s", test.name, got)
		}
	}
}

func TestEachFaultShowsInItsKeysStory(t *testing.T) {
	for _, test := range []struct {
		name, log, records string
		mark, revision     int64
		want               string
	}{
		{"a changed value", "_9 a=1 b=1 c=1", "5:a=1 6:b=X 7:c=1", 0, 7, "6 has no put, [11] is skipped"},
		{"a changed version", "_9 a=1 a=2 a=3", "5:a=1 6:a=2@9/5 7:a=3@3/5", 0, 7, "6 is broken"},
		{"a changed version after a compacted one", "_9 a=2", "4:a=1@3/2 5:a=2@9/2", 4, 5, "5 or its previous is broken"},
		{"a deletion with a changed key", "_9 a=1 -a b=1", "5:a=1 6:-x 7:b=1", 0, 7, "6 is broken, a is back"},
		{"a skipped put", "_9 a=1 b=1 c=1", "5:a=1 6:c=1", 0, 6, "b lacks entry 11, [11] is skipped"},
		{"a part of a transaction", "_9 x=1 y=1 0?z=1 a=1,b=1", "5:x=1 6:y=1 7:z=1 8:a=1", 0, 8, "b lacks entry 13, [13] is skipped"},
		{"an old leaf without a creation", "_9 x=1 y=1 0?a=1 z=1", "5:x=1 6:y=1 8:z=1", 8, 8, "a lacks entry 12"},
		{"an old leaf with a replaced record", "_9 2?a=2 z=1", "2:a=1 8:z=1", 8, 8, "a lacks entry 10"},
		{"an old leaf with a deleted key", "_9 2?-a z=1", "2:a=1 8:z=1", 8, 8, "a is back"},
		{"an old leaf with a key of a deleted range", "_9 -a..c z=1", "2:b=1 8:z=1", 8, 8, "b is back"},
		{"an old leaf with an expired key", "_9 ~7 z=1", "2:a=1#7 8:z=1", 8, 8, "a is back"},
		{"the same, older than the log", "_9 z=1", "2:a=1#7 8:z=1", 8, 8, "a key without its lease"},
		{"a key twice below the mark", "", "2:x=1 3:a=1 5:a=2", 9, 9, "a leftover"},
		{"an old deletion", "", "2:x=1 5:-b", 9, 9, "a leftover"},
	} {
		if got := faultsOf(t, test.log, test.records, test.mark, test.revision); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
