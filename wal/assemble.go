package wal

// assembler folds the segments' outlines into the log as raft sees it.
type assembler struct {
	*Log
	// received is a snapshot that does not fit the entries. It replaces them
	// once the log goes on from it; a crash may come first.
	received        *Snapshot
	commitAtReceipt uint64
	// commitAtDamage is the commit index before the first of Log.Trailing.
	commitAtDamage uint64
}

func assemble(segments []Segment, outlines []outline) *Log {
	a := assembler{Log: &Log{Segments: segments, Metadata: commonMetadata(outlines)}}
	var previous *outline
	for i := range outlines {
		o := &outlines[i]
		if o.metadata != nil && *o.metadata != a.Metadata {
			a.addDamage(Damage{Position: Position{o.Name, 0}, Length: o.Size, Kind: Foreign, MaxEntries: Unbounded})
			continue
		}
		if previous != nil {
			a.checkJoint(previous, o)
		}
		if o.end == 0 { // etcd names a segment only once its head is on disk
			a.addDamage(Damage{Position: Position{o.Name, 0}, Length: o.Size, Kind: Cut, MaxEntries: Unbounded})
		}
		for _, e := range o.events {
			a.addEvent(e, i == len(outlines)-1)
		}
		a.setState(o.state)
		a.Full, previous = o.end >= SegmentSize, o
	}
	return a.Log
}

// commonMetadata takes the most frequent, and the later of equals.
func commonMetadata(outlines []outline) (common Metadata) {
	counts := map[Metadata]int{}
	for _, o := range outlines {
		if o.metadata != nil {
			if counts[*o.metadata]++; counts[*o.metadata] >= counts[common] {
				common = *o.metadata
			}
		}
	}
	return common
}

func (a *assembler) checkJoint(previous, next *outline) {
	before, _, errBefore := ParseName(previous.Name)
	after, _, errAfter := ParseName(next.Name)
	reported := len(a.Damage) > 0 && a.Damage[len(a.Damage)-1].Kind == Foreign
	endsInDamage := len(a.Damage) > 0 && a.Damage[len(a.Damage)-1].Segment == previous.Name &&
		a.Damage[len(a.Damage)-1].Offset+a.Damage[len(a.Damage)-1].Length >= previous.end
	switch {
	case reported:
	case errBefore == nil && errAfter == nil && after != before+1:
		a.addDamage(Damage{Position: Position{next.Name, 0}, Kind: MissingSegment, MaxEntries: Unbounded})
	case !endsInDamage && previous.final.known && next.seed.verified && previous.final.crc != next.seed.crc:
		a.addDamage(Damage{Position: Position{previous.Name, previous.end}, Length: previous.Size - previous.end, Kind: Cut, MaxEntries: Unbounded})
	}
}

func (a *assembler) addEvent(e event, inLastSegment bool) {
	a.setState(e.state)
	switch {
	case e.span != nil:
		a.addSpan(*e.span)
	case e.snapshot != nil:
		a.Snapshots = append(a.Snapshots, *e.snapshot)
		if held := a.within(e.snapshot.Index, e.snapshot.Index); e.snapshot.Index > a.State.Commit &&
			(len(held) == 0 || held[0].Term != e.snapshot.Term) {
			a.received, a.commitAtReceipt = e.snapshot, a.State.Commit
		}
	case e.damage.Kind == TornTail && !inLastSegment:
		e.damage.Kind, e.damage.MaxEntries = Cut, Unbounded
		fallthrough
	default:
		a.addDamage(*e.damage)
	}
}

func (a *assembler) setState(s State) {
	if s == (State{}) {
		return
	}
	a.State = s
	if a.received != nil && s.Commit >= a.received.Index {
		a.install()
	}
}

// install lets a received snapshot replace whatever was not yet committed.
func (a *assembler) install() {
	a.truncate(a.commitAtReceipt + 1)
	a.received = nil
}

func (a *assembler) addDamage(d Damage) {
	d.After = a.lastEntry()
	a.Damage = append(a.Damage, d)
	if d.MaxEntries > 0 {
		if len(a.Trailing) == 0 {
			a.commitAtDamage = a.State.Commit
		}
		a.Trailing = append(a.Trailing, d)
	}
}

func (a *assembler) lastEntry() uint64 {
	if len(a.spans) == 0 {
		return 0
	}
	return a.spans[len(a.spans)-1].Last
}

func (a *assembler) addSpan(s span) {
	if a.received != nil && s.First == a.received.Index+1 && s.Term >= a.received.Term {
		a.install()
	}
	if n := len(a.spans); n > 0 && len(a.Trailing) > 0 && s.Term != a.spans[n-1].Term && (!s.opensTerm || s.First > a.lastEntry()+1) {
		// The new term began inside the damage, and may have overwritten any
		// entry that was not yet committed.
		a.truncate(a.commitAtDamage + 1)
	}
	if voided := a.within(s.First, maxIndex); len(voided) > 0 {
		a.Overwrites = append(a.Overwrites, Overwrite{
			Position{s.segment.Name, s.start}, Run{s.First, a.lastEntry(), voided[0].Term}, s.Term, s.First <= a.State.Commit,
		})
		a.truncate(s.First)
	}
	a.spans, a.Trailing = append(a.spans, s), nil
}

// truncate voids the entries from index on.
func (a *assembler) truncate(index uint64) {
	for n := len(a.spans) - 1; n >= 0 && a.spans[n].Last >= index; n-- {
		if a.spans[n].First < index {
			a.spans[n].Last = index - 1
			return
		}
		a.spans = a.spans[:n]
	}
}
