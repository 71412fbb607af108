package session

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// QuorumAdvice comes first wherever the cluster had other voters.
const QuorumAdvice = "If the other voters still have a quorum, do not recover: remove this member, wipe its data dir and add it again."

// Why says why the base was chosen, and what was repaired on the way.
func (v *View) Why() []string {
	why := []string{}
	for _, s := range v.Sources {
		if s.Kind == source.DataDir && s.DB == nil {
			why = append(why, s.Label+" has no db")
		}
	}
	for _, b := range v.Bases {
		if reason := v.whyNot(b); reason != "" {
			why = append(why, reason)
		}
	}
	if last := v.Log.Last(); len(v.Sources) > 1 && last > 0 {
		freshest := v.Log.Suppliers(last-1, last)[0]
		why = append(why, fmt.Sprintf("%s has the freshest log: it ends in term %d at entry %d", freshest.Label, v.Log.TermAt(last), last))
	}
	for _, s := range v.Log.Suppliers(v.Base.Index, v.End) {
		repaired := 0
		for _, d := range s.Log.Damage {
			if d.Repaired {
				repaired++
			}
		}
		if repaired > 0 {
			why = append(why, fmt.Sprintf("%s in the WAL of %s restored from the CRC", text.Count(repaired, "damaged record"), s.Label))
		}
	}
	return append(why, v.Base.Notes...)
}

// whyNot says why a candidate was passed over, or nothing if that goes without saying.
func (v *View) whyNot(b *Base) string {
	switch {
	case b == v.Base || b.File == nil || b.Kind == plan.PreviousCommit && b.RejectReason != "":
	case b.RejectReason != "":
		return b.Name() + " cannot be used as it is: " + b.RejectReason
	case b.Kind == plan.PreviousCommit, b.File == v.Base.File && !v.Base.isSalvaged():
	case b.Reach < v.Base.Reach:
		return fmt.Sprintf("%s reaches only entry %d", b.Name(), b.Reach)
	case len(b.Doubts) > len(v.Base.Doubts):
		return b.Doubts[0].Message
	}
	return ""
}
