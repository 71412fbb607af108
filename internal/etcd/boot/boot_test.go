package boot

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/cluster"
)

func TestChoose(t *testing.T) {
	none, old, newest := Snapshot{}, Snapshot{10, 2}, Snapshot{20, 3}
	const received = "0000000000000014.snap.db"
	for name, c := range map[string]struct {
		change        func(*Files)
		start, newest Snapshot
		received      string
	}{
		"all is sound":                     {func(*Files) {}, newest, newest, ""},
		"records out of order":             {func(f *Files) { f.Recorded = []Snapshot{newest, old} }, newest, newest, ""},
		"no WAL":                           {func(f *Files) { f.Recorded = nil }, none, none, ""},
		"a record past the commit index":   {func(f *Files) { f.Commit = 19 }, old, old, ""},
		"the newest file is bad":           {func(f *Files) { f.Readable = []Snapshot{old} }, old, newest, ""},
		"a file of another term":           {func(f *Files) { f.Readable = []Snapshot{{20, 2}} }, none, newest, ""},
		"3.7 needs no file":                {func(f *Files) { f.Version, f.Readable = cluster.V37, nil }, newest, newest, ""},
		"the db is behind":                 {func(f *Files) { f.Applied = 19 }, newest, newest, received},
		"behind, with another .snap.db":    {func(f *Files) { f.Applied, f.Received = 9, []string{"000000000000000a.snap.db"} }, newest, newest, ""},
		"behind only an unusable snapshot": {func(f *Files) { f.Applied, f.Readable = 15, []Snapshot{old} }, old, newest, ""},
	} {
		f := Files{
			Version: cluster.V36, Recorded: []Snapshot{none, old, newest}, Commit: 20,
			Readable: []Snapshot{old, newest}, Applied: 20, Received: []string{received},
		}
		c.change(&f)
		if got := Choose(f); got.Start != c.start || got.Newest() != c.newest || got.Received != c.received {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
