package store

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// storeOf takes records such as "2+a" for a put of a at revision 2, and "3-a" for its deletion.
func storeOf(records string) *Store {
	return New(db.NewBuckets(), 9, func(_ context.Context, visit Visit) error {
		var last db.Revision
		for word := range strings.FieldsSeq(records) {
			at := db.Revision{Main: int64(word[0] - '0')}
			if at.Main == last.Main {
				at.Sub = last.Sub + 1
			}
			last = at
			if err := visit(&db.Record{Revision: at, Deleted: word[1] == '-', Key: []byte(word[2:])}); err != nil {
				return err
			}
		}
		return nil
	})
}

func recordsOf(t *testing.T, s *Store) string {
	t.Helper()
	var words []string
	err := s.Scan(t.Context(), func(r *db.Record) error {
		sign := "+"
		if r.Deleted {
			sign = "-"
		}
		words = append(words, fmt.Sprintf("%d%s%s", r.Main, sign, r.Key))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(words, " ")
}

// The filter that spots a key's second record may be of any size, and the result is the same.
func TestASweepOfManyKeysIsExact(t *testing.T) {
	const records, keys = 20_000, 15_000
	for _, size := range []int64{0, 1 << 16, 1 << 24} {
		random := rand.New(rand.NewPCG(1, 2))
		var all []db.Record
		live := map[string]int64{}
		for main := range int64(records) {
			key := fmt.Sprint(random.IntN(keys))
			r := db.Record{Revision: db.Revision{Main: main}, Key: []byte(key), Deleted: random.IntN(4) == 0}
			all, live[key] = append(all, r), main
			if r.Deleted {
				delete(live, key)
			}
		}
		s := New(db.NewBuckets(), records, func(_ context.Context, visit Visit) (err error) {
			for i := 0; i < len(all) && err == nil; i++ {
				err = visit(&all[i])
			}
			return err
		})
		s.Compacted, s.Bytes = records, size
		swept, err := s.Sweep(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var want []string
		for _, main := range slices.Sorted(maps.Values(live)) {
			want = append(want, fmt.Sprintf("%d+%s", main, all[main].Key))
		}
		if recordsOf(t, swept) != strings.Join(want, " ") {
			t.Errorf("a store that claims %d bytes is swept wrongly", size)
		}
	}
}

func TestASweepLeavesWhatEtcdsCompactionLeaves(t *testing.T) {
	for _, test := range []struct {
		name          string
		compacted     int64
		records, want string
	}{
		{"never compacted", 0, "2+a 3+a 4-a", "2+a 3+a 4-a"},
		{"each key's last put", 5, "2+a 3+b 4+a 5+c", "3+b 4+a 5+c"},
		{"a put at the mark ends the one before", 5, "2+a 5+a", "5+a"},
		{"a put after the mark does not", 5, "2+a 6+a 7-a", "2+a 6+a 7-a"},
		{"a deleted key goes whole", 5, "2+a 3+a 4-a 5+b", "5+b"},
		{"a key that was made again", 5, "2+a 3-a 4+a 5+b", "4+a 5+b"},
		{"deletions at the mark stay for watchers", 5, "2+a 3+b 5-a 5-b", "5-a 5-b"},
		{"one transaction", 5, "3+a 3+b 4+a 5+c", "3+b 4+a 5+c"},
	} {
		s := storeOf(test.records)
		s.Compacted = test.compacted
		swept, err := s.Sweep(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got := recordsOf(t, swept); got != test.want || swept.Revision != s.Revision || swept.Swept != test.compacted {
			t.Errorf("%s: got %q, swept up to %d; want %q", test.name, got, swept.Swept, test.want)
		}
		if got := recordsOf(t, s); got != test.records || s.Swept != 0 {
			t.Errorf("%s: the store itself has changed to %q", test.name, got)
		}
	}
}
