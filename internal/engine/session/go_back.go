package session

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
)

// UsualBump is the revision bump that the manuals of etcd and Kubernetes advise for a restore.
const UsualBump = 1_000_000_000

// MayGoBack reports whether a client may have seen a later revision than the view's.
// Kubernetes then needs a revision bump.
func (t *View) MayGoBack() bool {
	members, _ := t.Members.At(t.LastKnownIndex)
	isCut := t.End < t.LastKnownIndex || t.Base != nil && t.Base.Kind == plan.Rewound
	endsInRepository := slices.ContainsFunc(t.Log.Suppliers(t.End-1, t.End), func(s *evidence.Source) bool { return s.Kind == source.Repository })
	endsInBackup := endsInRepository || t.Log.Last() < t.End || evidence.FirstMember(t.Sources) == nil || !t.Deltas.IsEmpty()
	othersMayBeAhead := len(members.Voters()) > 1
	wasRestoredWithoutBump := t.IsRestored() && t.Base != nil && t.Base.Store.Revision < UsualBump
	return len(t.Losses) > 0 || isCut || endsInBackup || othersMayBeAhead || wasRestoredWithoutBump
}
