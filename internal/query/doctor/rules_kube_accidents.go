package doctor

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// accidentScan looks for many objects that are deleted or overwritten in a short time. Its
// clock is one Lease. It compares no values, so it adds little to a scan. The revert command tells more.
type accidentScan struct {
	// oldest and now are the first and the last time seen.
	oldest, now           time.Time
	deletions, overwrites bursts
}

// bursts follows one kind of change.
type bursts struct {
	// began and ended are those of the current burst, and keys its objects.
	began, ended time.Time
	keys         map[string]bool
	// large counts the large ones so far. The last of them began at lastBegan.
	large, lastObjects int
	lastBegan          time.Time
}

const (
	// A burst ends after this long without a change, and is mentioned from this size on.
	burstPause = 10 * time.Second
	largeBurst = 5
)

var leaderLease = []byte("/leases/kube-system/kube-controller-manager")

// visit takes the next change. roots has seen it, and leaves out what has a finding of its own.
func (s *accidentScan) visit(key, value []byte, isDeleted bool, roots *cascade.Finder) {
	if !isDeleted && bytes.HasSuffix(key, leaderLease) {
		s.tick(clock.OfValue(value).NotBefore)
	}
	path, isObject := roots.Prefixes.Parse(key)
	switch {
	case !isObject, s.now.IsZero(), cascade.IsBookkeeping(path), cascade.DeleterOf(path, nil) != intent.Person:
	case isDeleted && !roots.Explains(path):
		s.deletions.add(key, s.now)
	case !isDeleted && s.now.Sub(intent.OverwrittenAt(value)).Abs() <= burstPause: // later writes of the status keep that time
		s.overwrites.add(key, s.now)
	}
}

func (b *bursts) add(key []byte, now time.Time) {
	if now.Sub(b.ended) > burstPause {
		b.began, b.keys = now, map[string]bool{}
	}
	b.ended, b.keys[string(key)] = now, true
	if len(b.keys) < largeBurst {
		return
	}
	if !b.lastBegan.Equal(b.began) {
		b.large++
	}
	b.lastBegan, b.lastObjects = b.began, len(b.keys)
}

// findings has one for the last large burst, if there is any.
func (b bursts) findings(code Code, verb, next string) []Finding {
	if b.large == 0 {
		return nil
	}
	f := Finding{
		Code: code, Severity: Info, Next: next,
		Message: fmt.Sprintf("about %s were %s together at %s", text.Count(b.lastObjects, "object"), verb, clock.Format(b.lastBegan)),
		Impact:  "if that was an accident, revert lists it, with the command that takes it back",
	}
	if b.large > 1 {
		f.Message += ", after " + text.Count(b.large-1, "other such burst")
	}
	return []Finding{f}
}

func (s *accidentScan) tick(now time.Time) {
	if s.oldest.IsZero() {
		s.oldest = now
	}
	s.now = now
}

// accidentFindings are only notes, since most changes are meant.
func (k kubeFacts) accidentFindings(run kubeCommands) (all []Finding) {
	list := run.etcdrescue("revert", run.choice...)
	all = slices.Concat(k.accidents.deletions.findings(ObjectsDeleted, "deleted", list), k.accidents.overwrites.findings(ObjectsChanged, "changed", list))
	if k.isCompacted && !k.accidents.oldest.IsZero() {
		all = append(all, Finding{
			Code: RevertReach, Severity: Info, Next: list,
			Message: "the db and the WAL show every change to Kubernetes' objects since about " + clock.Format(k.accidents.oldest),
			Impact:  "revert can take back an accident from then on. For an object that was last written before that, it may need a backup",
		})
	}
	return all
}
