package session

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// QuorumAdvice comes first wherever the cluster had other voters.
const QuorumAdvice = "If the other voters still have a quorum, do not recover: remove this member, wipe its data dir and add it again."

// Why says why the base was chosen, and what was mended on the way.
func (t *View) Why() []string {
	why := []string{}
	for _, s := range t.Sources {
		if s.Kind == source.DataDir && s.DB == nil {
			why = append(why, s.Label+" has no db")
		}
	}
	for _, b := range t.Bases {
		switch {
		case b == t.Base || b.File == nil || b.Kind == PreviousCommit && b.RejectReason != "":
		case b.RejectReason != "":
			why = append(why, b.Name()+" cannot serve as it is: "+b.RejectReason)
		case b.File == t.Base.File:
		case b.Reach < t.Base.Reach:
			why = append(why, fmt.Sprintf("%s reaches only entry %d", b.Name(), b.Reach))
		case len(b.Doubts) > len(t.Base.Doubts):
			why = append(why, b.Doubts[0].Message)
		}
	}
	if len(t.Sources) > 1 && t.Log.Last() > 0 {
		freshest := t.Log.pieces[len(t.Log.pieces)-1]
		why = append(why, fmt.Sprintf("%s has the freshest log: it ends in term %d at entry %d", freshest.source.Label, freshest.Term, freshest.Last))
	}
	for _, s := range t.Log.Suppliers(t.Base.Index, t.End) {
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
	return append(why, t.Base.Notes...)
}
