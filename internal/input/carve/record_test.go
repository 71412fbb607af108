package carve

import (
	"reflect"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestRecordOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	got, err := ReadRecord("testdata/carved-1.json")
	fixtures.Check(t, err)
	want := &Record{
		Version: 1, Image: "/dev/sdb1", OpenEnd: "its WAL runs into a block that is overwritten, or that was not found", LastIndex: 411,
		DBs: []DBRecord{
			{Name: "db", Index: 409, Pages: 227, LostPages: 2, Doubts: []Doubt{
				{Kind: UncheckedValues, Count: 1, FirstRevision: 58, LastRevision: 58, Keys: []string{"/large"}},
				{Kind: UnprovedLeaves, Count: 1, FirstRevision: 60, LastRevision: 63, Keys: []string{"/a", "/b"}, KeysCut: true},
				{Kind: UnprovedBuckets, Count: 1},
			}},
			{Name: "0000000000000186.snap.db", Index: 390, Pages: 154},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestRecordThatCannotBeReadIsAnError(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{`{"etcdrescue_carved": 2}`: "has version 2", `{}`: "has version 0", `{"etcdres`: "is damaged"} {
		if _, err := parseRecord([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
