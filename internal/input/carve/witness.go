package carve

import (
	"math/bits"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

// witness counts how many of some records a log has made.
type witness struct {
	log  *memberLog
	puts *table
	// upTo is the last entry that can have made them.
	upTo uint64

	seen, confirmed int
	streak, longest int
	recent          uint8 // a bit for each of the last records, set if it was confirmed
	main            int64 // of the last record that was confirmed
	index           uint64
	// isAhead means that the log made the last record only after upTo.
	isAhead bool
}

// see takes the next record, in order of revision. Each revision takes an entry of
// its own, so equal values in another history seldom fit for long.
func (w *witness) see(r *db.Record) {
	if r.Deleted || len(r.Key) == 0 {
		return
	}
	w.seen++
	w.recent <<= 1
	from := uint64(0)
	if w.streak > 0 {
		from = w.index + uint64(r.Main-w.main)
	}
	index, found := w.log.indexOf(w.puts, hashPut(r.Key, r.Value), from)
	if !found && r.Version > 1 {
		index, found = w.log.indexOf(w.puts, hashKeptValue(r.Key), from)
	}
	w.isAhead = found && index > w.upTo
	if !found || w.isAhead {
		w.streak = 0
		return
	}
	w.confirmed++
	w.recent |= 1
	w.streak++
	w.longest = max(w.longest, w.streak)
	w.main, w.index = r.Main, index
}

// agrees asks for most of the records, or for a streak that chance does not explain.
// It cannot ask for all: the log may have holes, or start later.
func (w *witness) agrees() bool {
	const convincing = 8
	return w.longest >= convincing || 2*w.confirmed > w.seen
}

// endsConfirmed looks only at the last records: the very last two, or most of the last eight.
func (w *witness) endsConfirmed() bool {
	return w.seen > 0 && w.streak >= min(w.seen, 2) || 2*bits.OnesCount8(w.recent) > min(w.seen, 8)
}
