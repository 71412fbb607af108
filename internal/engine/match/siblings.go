package match

// The puts in one branch of a transaction take effect together, so one record vouches for all.

// UnpairedSibling reports whether a put that takes effect together with the record's own has
// no record. It trusts only a pairing that leaves no doubt. That takes a telling put, unless
// isInLog says that the log surely made the record.
func (a *Alignment) UnpairedSibling(record int, isInLog bool) bool {
	put := a.Pairs[record].Put
	if put == none || a.Puts[put].isAlone || !isInLog && !a.Puts[put].IsTelling() {
		return false
	}
	first, next := a.entryOf(put)
	for i := first; i < next; i++ {
		if a.Puts[i].branch == a.Puts[put].branch && !a.paired[i] {
			_, makers := a.makers(a.Records[record].Content)
			return makers == 1
		}
	}
	return false
}

// hasPairedSibling reports whether a put that takes effect together with another has a record
// that no other put can have made. It asks only of a put that keeps its key for good.
func (a *Alignment) hasPairedSibling(put int32) bool {
	p := &a.Puts[put]
	if p.isAlone || p.Lease != 0 || p.KeepsLease || a.lastPut(p.Key) != put {
		return false
	}
	first, next := a.entryOf(put)
	for i := first; i < next; i++ {
		sibling := &a.Puts[i]
		if sibling.branch != p.branch || !a.paired[i] || !sibling.IsTelling() || sibling.Size < shortestDistinctiveValue {
			continue
		}
		if _, makers := a.makers(sibling.Content); makers == 1 {
			return true
		}
	}
	return false
}
