package match

// Lookalikes returns the positions of the last puts that have a record's key, lease and size,
// but another value.
func (w *Writes) Lookalikes(c Content) (puts []int) {
	tries := 0
	for i := w.lastPut(c.Key); i != none && tries < patience; i = w.Puts[i].previous {
		tries++
		if p := &w.Puts[i]; p.Lease == c.Lease && p.Value != c.Value && p.Resembles(c) {
			puts = append(puts, int(i))
		}
	}
	return puts
}
