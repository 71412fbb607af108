package match

// Lookalikes returns the last puts that have a record's key, lease and size, but another value.
func (w *Writes) Lookalikes(c Content) (puts []*Put) {
	tries := 0
	for i := w.lastPut(c.Key); i != none && tries < patience; i = w.Puts[i].previous {
		tries++
		if p := &w.Puts[i]; p.Lease == c.Lease && p.Value != c.Value && p.Resembles(c) {
			puts = append(puts, p)
		}
	}
	return puts
}

// LacksSibling is UnpairedSibling for a record that the log surely made. Any put that alone
// can have made it is then its own.
func (a *Alignment) LacksSibling(record int) bool {
	put := a.Pairs[record].Put
	if put == none || a.Puts[put].isAlone {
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

// IsLastWord reports whether no later entry up to an index may put or delete a put's key.
func (w *Writes) IsLastWord(p *Put, upTo uint64) bool {
	return w.Puts[w.lastPut(p.Key)].Index == p.Index && !w.MayDelete([]byte(p.Name), p.Lease, p.Index, upTo)
}
