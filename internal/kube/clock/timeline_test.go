package clock

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func lease(renewed time.Time) runtime.Object {
	return &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(noon.AddDate(-1, 0, 0))},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(renewed))},
	}
}

func pod(meta metav1.ObjectMeta) runtime.Object {
	return &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: meta}
}

func createdAt(at time.Time) runtime.Object {
	return pod(metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(at)})
}

var encoders = map[string]runtime.Encoder{
	"protobuf": protobuf.NewSerializer(nil, nil),
	"json":     json.NewSerializerWithOptions(json.DefaultMetaFactory, nil, nil, json.SerializerOptions{}),
	"cbor":     cbor.NewSerializer(nil, nil),
}

func encode(t testing.TB, encoding string, object runtime.Object) []byte {
	var value bytes.Buffer
	if err := encoders[encoding].Encode(object, &value); err != nil {
		t.Fatal(err)
	}
	return value.Bytes()
}

func TestStampsInEveryEncoding(t *testing.T) {
	at := func(seconds int) *metav1.Time {
		return new(metav1.NewTime(noon.Add(time.Duration(seconds) * time.Second)))
	}
	for _, c := range []struct {
		object runtime.Object
		want   time.Time
	}{
		{lease(noon.Add(1234 * time.Microsecond)), noon.Add(1234 * time.Microsecond)},
		{createdAt(noon), noon},
		{pod(metav1.ObjectMeta{CreationTimestamp: *at(0), ManagedFields: []metav1.ManagedFieldsEntry{{Time: at(9)}, {Time: at(5)}}}), at(9).Time},
		{pod(metav1.ObjectMeta{CreationTimestamp: *at(0), DeletionTimestamp: at(50), DeletionGracePeriodSeconds: new(int64(30))}), at(20).Time},
		{createdAt(time.Unix(1000, 0)), time.Time{}},
		{pod(metav1.ObjectMeta{}), time.Time{}},
	} {
		for encoding := range encoders {
			value := encode(t, encoding, c.object)
			if got := stampOf(value).at.time(); !got.Equal(c.want) {
				t.Errorf("%s %q: %v, want %v", encoding, value, got, c.want)
			}
			for cut := range value {
				if got := stampOf(value[:cut]).at.time(); got.After(c.want.Add(time.Minute)) {
					t.Errorf("%s %q: %v", encoding, value[:cut], got)
				}
			}
		}
	}
}

// story is writes with the times at which they were really made.
type story []storyWrite

type storyWrite struct {
	at     time.Time
	key    string
	object runtime.Object
}

const storyLength = 3 * time.Minute

// renew adds a lease whose holder's clock is off by skew.
func (s *story) renew(key string, first, period, skew time.Duration) {
	for since := first; since < storyLength; since += period {
		*s = append(*s, storyWrite{noon.Add(since), key, lease(noon.Add(since + skew))})
	}
}

// smallCluster has the two leases that every cluster has, and some new pods.
func smallCluster(seed uint64) (s story) {
	random := rand.New(rand.NewPCG(seed, 0))
	s.renew("controller-manager", 0, 2010*time.Millisecond, 0)
	s.renew("apiserver", time.Duration(random.IntN(10_000))*time.Millisecond, 10200*time.Millisecond, 0)
	for i := range 20 {
		at := noon.Add(time.Duration(random.Int64N(int64(storyLength))))
		s = append(s, storyWrite{at, fmt.Sprint("pod-", i), createdAt(at)})
	}
	return s
}

// timeline numbers the writes from revision 1.
func (s story) timeline(t *testing.T) *Timeline {
	slices.SortStableFunc(s, func(a, b storyWrite) int { return a.at.Compare(b.at) })
	var readings Readings
	versions := map[string]int64{}
	for i, w := range s {
		versions[w.key]++
		readings.Visit(&db.Record{Revision: db.Revision{Main: int64(i + 1)}, Key: []byte(w.key), Value: encode(t, "protobuf", w.object), Version: versions[w.key]})
	}
	timeline, err := readings.Timeline()
	if err != nil {
		t.Fatal(err)
	}
	return timeline
}

func (s story) revisionAt(when time.Time) (revision int64) {
	for _, w := range s {
		if !w.at.After(when) {
			revision++
		}
	}
	return revision
}

func TestWrongClocksDoNotBendTheAnswer(t *testing.T) {
	faults := map[string]func(*story){"none": func(*story) {}}
	for _, skew := range []time.Duration{-400 * 24 * time.Hour, -time.Hour, -30 * time.Second, 6 * time.Second, time.Minute, 400 * 24 * time.Hour} {
		for _, period := range []time.Duration{300 * time.Millisecond, 2 * time.Second, 10 * time.Second} {
			faults[fmt.Sprintf("a lease renewed every %s is off by %s", period, skew)] = func(s *story) { s.renew("wrong", time.Millisecond, period, skew) }
		}
		faults[fmt.Sprintf("one pod is off by %s", skew)] = func(s *story) {
			at := noon.Add(time.Minute)
			*s = append(*s, storyWrite{at, "wrong", createdAt(at.Add(skew))})
		}
	}
	faults["the last write is from next year"] = func(s *story) {
		*s = append(*s, storyWrite{noon.Add(storyLength), "wrong", lease(noon.AddDate(1, 0, 0))})
	}
	faults["old objects are put back"] = func(s *story) {
		for i := range 500 {
			old := noon.Add(time.Duration(i-1000) * time.Minute)
			*s = append(*s, storyWrite{noon.Add(time.Minute), fmt.Sprint("old-", i), []runtime.Object{createdAt(old), lease(old)}[i%2]})
		}
	}
	for name, fault := range faults {
		for seed := range uint64(3) {
			s := smallCluster(seed)
			fault(&s)
			timeline := s.timeline(t)
			if off := timeline.Newest().Sub(noon.Add(storyLength)); off < -3*time.Second || off > 6*time.Second {
				t.Errorf("%s, seed %d: the newest time is off by %s", name, seed, off)
			}
			for since := 12 * time.Second; since < storyLength-3*time.Second; since += 700 * time.Millisecond {
				when := noon.Add(since)
				m, err := timeline.At(when)
				truth := s.revisionAt(when)
				if err != nil || m.Revision > truth || m.Latest < truth || m.Doubt() > 3*time.Second {
					t.Fatalf("%s, seed %d: %v (%v), but it was revision %d", name, seed, m, err, truth)
				}
				span, written := timeline.Of(truth), s[truth-1].at
				if span.NotBefore.After(written) || !span.NotAfter.IsZero() && span.NotAfter.Before(written.Truncate(time.Microsecond)) {
					t.Fatalf("%s, seed %d: revision %d was written at %v, and not %v", name, seed, truth, written, span)
				}
			}
		}
	}
}

func TestAnOutageIsAWideDoubt(t *testing.T) {
	s := smallCluster(1)
	for _, w := range slices.Clone(s) {
		at := w.at.Add(time.Hour)
		if _, isLease := w.object.(*coordinationv1.Lease); isLease {
			s = append(s, storyWrite{at, w.key, lease(at)})
		}
	}
	timeline := s.timeline(t)
	down, up := noon.Add(30*time.Minute), noon.Add(61*time.Minute)
	if m, err := timeline.At(down); err != nil || m.Revision != s.revisionAt(down) || m.Doubt() < 57*time.Minute {
		t.Errorf("in the outage: %v, %v", m, err)
	}
	if m, err := timeline.At(up); err != nil || m.Revision != s.revisionAt(up) || m.Doubt() > 3*time.Second {
		t.Errorf("after it: %v, %v", m, err)
	}
}

func TestRefusalsAndBounds(t *testing.T) {
	var none Readings
	none.Visit(&db.Record{Key: []byte("a"), Value: []byte(`{"metadata": 5}`)})
	if _, err := none.Timeline(); !errors.Is(err, ErrNoClock) {
		t.Errorf("without stamps: %v", err)
	}
	var s story
	s.renew("only", 0, time.Minute, 0)
	timeline := s.timeline(t)
	early, late := noon.Add(-time.Second), noon.Add(time.Hour)
	for when, side := range map[time.Time]string{early: "2026-03-01 11:59:59 UTC is before", late: "2026-03-01 13:00:00 UTC is after"} {
		want := side + " the data, whose times run from 2026-03-01 12:00:00 UTC to 2026-03-01 12:02:00 UTC"
		if _, err := timeline.At(when); err == nil || err.Error() != want {
			t.Errorf("%v, want %s", err, want)
		}
	}
	for _, c := range []struct {
		since, until time.Time
		want         Window
	}{
		{early, late, Always},
		{noon.Add(time.Minute), noon.Add(time.Minute), Window{2, 2}},
		{noon.Add(time.Second), time.Time{}, Window{2, Always.Last}},
		{late, time.Time{}, Window{}},
		{time.Time{}, early, Window{}},
	} {
		got, err := timeline.Between(c.since, c.until)
		if got != c.want || (err != nil) != (c.want == Window{}) {
			t.Errorf("from %v to %v: %v (%v), want %v", c.since, c.until, got, err, c.want)
		}
	}
}
