package match

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAlignPairsEachRecordWithItsEntry(t *testing.T) {
	long := "=" + strings.Repeat("v", 2000)
	for _, test := range []struct {
		name, log, db string
		upTo          uint64
		// want is the entry of each record, or zero.
		want []uint64
	}{
		{"one for one", "a=1 . b=1 a=2", "2:a=1 3:b=1 4:a=2", 4, []uint64{1, 3, 4}},
		{"a failed update is passed over", "a=1 9?a=2 b=1", "2:a=1 3:b=1", 3, []uint64{1, 3}},
		{"records older than the log", "b=1", "2:a=1 3:b=0 4:b=1", 1, []uint64{0, 0, 1}},
		{"the same put twice", "a=1 a=1", "2:a=1 3:a=1", 2, []uint64{1, 2}},
		{"the latest copy, after a compaction", "a=1 a=1 b=1", "3:a=1 4:b=1", 3, []uint64{2, 3}},
		{"nothing past the db's index", "a=1 a=1 b=1", "2:a=1", 1, []uint64{1}},
		{"a changed value", "a=1 b=1 c=1", "2:a=1 3:b=9 4:c=1", 3, []uint64{1, 0, 3}},
		{"a changed byte in a long value", "a" + long + "1 b" + long + "1", "2:a" + long + "1 3:b" + long + "9", 2, []uint64{1, 0}},
		{"a changed lease", "a=1#7", "2:a=1#8", 1, []uint64{0}},
		{"the order holds", "a=1 b=1", "2:b=1 3:a=1", 2, []uint64{0, 1}},
		{"a revision is of one entry", "a=1,b=1 9?b=1", "2:a=1 2:b=1", 2, []uint64{1, 1}},
		{"an entry makes one revision", "a=1,b=1", "2:a=1 3:b=1", 1, []uint64{0, 1}},
	} {
		a := writesOf(t, test.log).Align(recordsOf(t, test.db), test.upTo)
		got := make([]uint64, len(a.Records))
		for i := range got {
			if put := a.PutOf(i); put != nil {
				got[i] = put.Index
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got the entries %v, want %v", test.name, got, test.want)
		}
	}
}

func TestOnlyAPutThatHasNoCopyMarksAPoint(t *testing.T) {
	a := writesOf(t, "a=1 b=1 b=1 0?c=1").Align(recordsOf(t, "2:a=1 3:b=1 4:b=1 5:c=1"), 4)
	if point, found := a.LastPoint(); !found || point != (Point{Revision: 2, Index: 1}) {
		t.Errorf("the last point is %+v, want revision 2 at entry 1", point)
	}
}

func TestPutsThatMustHaveLeftARecord(t *testing.T) {
	for _, test := range []struct {
		name, log, db string
		want          []uint64
	}{
		{"it has one", "a=1", "2:a=1", nil},
		{"it has none", "a=1 b=1", "3:b=1", []uint64{1}},
		{"only the key's last", "a=1 a=2", "", []uint64{2}},
		{"it was deleted", "b=1 -a..c", "", nil},
		{"its condition may have failed", "5?a=1", "", nil},
		{"its lease may not have existed", "a=1#7", "", nil},
		{"an alarm refused it", "nospace a=1", "", nil},
	} {
		upTo := uint64(len(strings.Fields(test.log)))
		var got []uint64
		for _, put := range writesOf(t, test.log).Align(recordsOf(t, test.db), upTo).Unrecorded(upTo) {
			got = append(got, put.Index)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got the entries %v, want %v", test.name, got, test.want)
		}
	}
}

func TestLocateFindsTheEntriesOfRecordsWithNoIndex(t *testing.T) {
	const long = "a-value-that-is-no-accident"
	for _, test := range []struct {
		name, log, db string
		want          []Point
	}{
		{"across gaps", "a=1 . b=1 c=1 d=1", "7:a=1 10:d=1", []Point{{7, 1}, {10, 5}}},
		{"a put with a copy marks nothing", "a=1 b=1 b=1 c=1", "2:a=1 3:b=1 5:c=1", []Point{{2, 1}, {5, 4}}},
		{"nor does one that two records claim", "a=1 b=1 c=1", "2:b=1 3:a=1 4:b=1 5:c=1", []Point{{3, 1}, {5, 3}}},
		{"an old record is like a put that failed", "a=1 b=1 c=1 9?z=1", "2:z=1 5:a=1 6:b=1 7:c=1", []Point{{5, 1}, {6, 2}, {7, 3}}},
		{"one entry cannot make ten revisions", "a=1 b=1 c=1", "2:a=1 3:b=1 13:c=1", []Point{{2, 1}, {3, 2}}},
		{"one point for a transaction", "a=1,b=1 c=1", "2:a=1 2:b=1 3:c=1", []Point{{2, 1}, {3, 2}}},
		{"one short value may be chance", "a=true", "2:a=true", nil},
		{"one long value is not", "a=" + long, "2:a=" + long, []Point{{2, 1}}},
		{"but programs repeat a creation", "0?a=" + long, "2:a=" + long, nil},
		{"another history", "a=1 b=1", "2:a=2 3:c=1", nil},
	} {
		var got []Point
		for _, landmark := range writesOf(t, test.log).Locate(recordsOf(t, test.db)) {
			got = append(got, landmark.Point)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func describeFates(fates Fates) string {
	var words []string
	describe := func(fate string, records []Survivor) {
		for _, r := range records {
			words = append(words, fmt.Sprintf("%s %s by %d", r.Name, fate, r.EndedBy))
		}
	}
	describe("deleted", fates.Deleted)
	describe("replaced", fates.Replaced)
	describe("maybe deleted", fates.MaybeDeleted)
	return strings.Join(words, ", ")
}

func TestLiveRecordsThatTheLogHasEnded(t *testing.T) {
	const upTo = 3
	for _, test := range []struct{ name, log, db, want string }{
		{"a deletion", "-a", "2:a=1 3:b=1", "a deleted by 1"},
		{"a range", "-a..c", "2:b=1 3:a=1 4:c=1", "b deleted by 1, a deleted by 1"},
		{"a revocation", "~7", "2:a=1#7 3:b=1#8", "a deleted by 1"},
		{"the lease zero is not that of keys with none", "b=1 ~0", "2:a=1 3:b=1", ""},
		{"a key that the log does not name has left its lease", "~7", "2:a=1#7 3:a=2", ""},
		{"a key is put in and out of a precondition", "2?a=2", "2:a=1 3:a=2", ""},
		{"the db has the deletion", "-a", "2:a=1 3:-a", ""},
		{"the key was put again", "-a a=1", "4:a=1", ""},
		{"the key has left its lease", "a=2 ~7", "2:a=1#7 3:a=2", ""},
		{"the deletion is in the tail", ". . . -a", "2:a=1", ""},
		{"a deletion of this revision", "2?-a", "2:a=1", "a deleted by 1"},
		{"a deletion of an older revision", "2?-a", "5:a=1", ""},
		{"a deletion of a later revision", "9?-a", "5:a=1", "a maybe deleted by 1"},
		{"an update of this revision", "2?a=2", "2:a=1", "a replaced by 1"},
		{"an update, and then a deletion", "2?a=2 3?-a", "2:a=1", "a deleted by 1"},
		{"a later put may have given it a lease", "a=2#7 ~7", "2:a=1", "a maybe deleted by 2"},
		{"NOSPACE refuses an update", "nospace 2?a=2", "2:a=1", ""},
		{"NOSPACE lets a deletion through", "nospace -a", "2:a=1", "a deleted by 2"},
		{"CORRUPT refuses it", "corrupt -a", "2:a=1", "a maybe deleted by 2"},
	} {
		survivors := writesOf(t, test.log).Survivors(upTo)
		for _, r := range storedOf(t, test.db) {
			survivors.Visit(r)
		}
		if got := describeFates(survivors.Fates()); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestASketchAgreesOnlyWherePairingWould(t *testing.T) {
	for _, test := range []struct {
		name, log, db         string
		compacted             int64
		isGuarded, isComplete bool
		// want is how many records match, or zero if the two do not agree.
		want int
	}{
		{name: "one for one", log: "a=1 -a b=1,c=1", db: "2:a=1 4:b=1 4:c=1", isComplete: true, want: 3},
		{name: "a failed update", log: "a=1 9?a=2 b=1", db: "2:a=1 3:b=1", want: 2},
		{name: "records older than the log", log: "b=1 c=1", db: "2:a=1 3:b=1 4:c=1", want: 2},
		{name: "none is older than a whole log", log: "b=1 c=1", db: "2:a=1 3:b=1 4:c=1", isComplete: true},
		{name: "nothing to compare", log: "9?b=1", db: "2:a=1"},
		{name: "the last put is missing", log: "a=1 b=1", db: "2:a=1"},
		{name: "the first put is missing", log: "a=1 b=1", db: "2:b=1"},
		{name: "a put in between is missing", log: "a=1 b=1 c=1", db: "2:a=1 3:c=1"},
		{name: "auth may have refused it", log: "a=1 b=1 c=1", db: "2:a=1 3:c=1", isGuarded: true, want: 2},
		{name: "compaction has removed it", log: "a=1 b=1 b=2 c=1", db: "2:a=1 4:b=2 5:c=1", compacted: 4, want: 3},
		{name: "a changed value", log: "1?a=1 1?b=1 1?c=1", db: "2:a=1 3:b=9 4:c=1"},
	} {
		var sketch Sketch
		for _, e := range entriesOf(t, test.log) {
			sketch.puts = NotePuts(sketch.puts, e)
		}
		for _, r := range recordsOf(t, test.db) {
			sketch.AddRecord(r.Content, r.Main <= test.compacted)
		}
		if matched, agrees := sketch.Match(test.isGuarded, test.isComplete); agrees != (test.want > 0) || agrees && matched != test.want {
			t.Errorf("%s: %d match and agreement is %t, want %d", test.name, matched, agrees, test.want)
		}
	}
}
