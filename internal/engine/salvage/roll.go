package salvage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/match"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/rewind"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// The replay from the anchor is only a check: the result is the state at the anchor, and
// the user's own etcd applies the log. But where the log ends and the records go on, the
// replay's records join them to the anchor's, and the search for an anchor goes on there.

// stage is a whole state on the way.
type stage struct {
	point    point
	store    *store.Store
	metadata metadata
	// seen is nil past a bridge.
	seen *Seen
}

// roll is a replay from a stage to the end of its run of the log.
type roll struct {
	*replay.Result
	// start is the stage's store, with the leases that the replay has shown it to have.
	start *store.Store
	// disagreeing are the records that the replay contradicts.
	disagreeing []int
	// isAmbiguous means that the replay may have ended otherwise, with no record to tell.
	isAmbiguous bool
	// standIns are the keys whose lost record it had to do without.
	standIns []string
}

// rollForward also reports whether the replay contradicts the records.
func (s *salvager) rollForward(ctx context.Context, a *anchored) (_ *Result, isAstray bool, err error) {
	result := &Result{Report: a.report}
	if err := s.doubtRecords(ctx, a, result); err != nil {
		return nil, false, err
	}
	isIncomplete := loss.Spreads(result.Doubts)
	at := stage{a.point, a.store, a.metadata, &a.seen}
	for {
		made, err := s.replayFrom(ctx, a, at)
		if err != nil {
			return nil, false, err
		}
		whole, passed := a.unbrokenAfter(made.Revision)
		isLast := whole == made.Revision || len(made.disagreeing) > 0
		keepsReplay := !isLast || at.metadata.laterAuth != nil || len(made.standIns) > 0
		if err := s.doubtRoll(a, at, made, keepsReplay && (isIncomplete || len(made.Caveats) > 0), result); err != nil {
			return nil, false, err
		}
		result.EndRevision = made.Revision
		if isLast {
			at.store = made.start
			if len(made.standIns) > 0 { // the user's etcd would not have them
				at.store, at.point.Index, at.seen = made.Store, s.Log.Reach(at.point.Index), nil
			}
			return result, len(made.disagreeing) > 0, s.finish(ctx, a, at, result)
		}
		reach := s.Log.Reach(at.point.Index)
		isExact := s.timeline.RevisionAt(reach) == made.Revision || at.point.tie == byLog && !isIncomplete && len(made.Caveats) == 0 && !made.isAmbiguous
		result.Notes = append(result.Notes, fmt.Sprintf("the log breaks off after entry %d, and the db's own records lead on to revision %d", reach, whole))
		next, isTied := s.lastPoint(match.Point{Revision: made.Revision, Index: reach}, whole)
		if !isTied {
			next = point{Point: match.Point{Revision: whole, Index: reach}, tie: byNothing, pastIndex: whole - made.Revision}
		}
		result.Doubts = append(result.Doubts, cutTransactions(passed, next.Revision)...)
		if err := s.doubtValues(a, a.classify(s, made.Revision, next.Revision), result); err != nil {
			return nil, false, err
		}
		if at, err = s.bridge(ctx, a, made, next); err != nil {
			return nil, false, err
		}
		if !isTied {
			result.EndRevision, result.AtIndex = whole, AtIndex{Revision: made.Revision, IsProved: isExact}
			return result, false, s.finish(ctx, a, at, result)
		}
	}
}

// cutTransactions doubts the gaps of a bridge up to a revision.
func cutTransactions(passed []gap, upTo int64) []loss.Loss {
	passed = slices.DeleteFunc(passed, func(g gap) bool { return g.After.Main > upTo })
	if len(passed) == 0 {
		return nil
	}
	first, last := passed[0].After.Main, passed[len(passed)-1].After.Main
	return []loss.Loss{{
		Code: loss.DBCarved, FirstRevision: first, LastRevision: last,
		Message: "the log does not hold " + text.Range("revision", first, last) + ", and no page shows that a transaction there did not go on in a leaf that is lost",
	}}
}

// bridge goes on from the end of a replay with the records up to a later point.
func (s *salvager) bridge(ctx context.Context, a *anchored, made *roll, to point) (stage, error) {
	m, err := s.metadataAt(ctx, to)
	if err != nil {
		return stage{}, err
	}
	joined := made.Then(a.recordsIn(made.Revision, to.Revision, m.buckets))
	joined.Compacted = max(joined.Compacted, made.Compacted)
	return stage{to, joined, m, nil}, nil
}

// replayFrom tries both readings of the leases that may never have existed.
func (s *salvager) replayFrom(ctx context.Context, a *anchored, at stage) (*roll, error) {
	var lost standIns
	var err error
	if at.point.tie != byNothing && at.metadata.laterAuth == nil && at.seen != nil {
		if lost, err = s.findStandIns(ctx, a, at.point.Point); err != nil {
			return nil, err
		}
	}
	without, err := s.replayOnce(ctx, a, at, lost, nil)
	if err != nil {
		return nil, err
	}
	named, err := s.namedByPuts(ctx, at)
	if len(named) == 0 || err != nil {
		return without, err
	}
	with, err := s.replayOnce(ctx, a, at, lost, named)
	if err != nil || len(with.disagreeing) > len(without.disagreeing) {
		return without, err
	}
	// A client seldom names a lease that has ended, and then revokes it.
	with.isAmbiguous = len(with.disagreeing) == len(without.disagreeing) && with.Revision != without.Revision
	return with, nil
}

// namedByPuts returns the unproved leases that a put after the stage names, unless that is known to have failed.
func (s *salvager) namedByPuts(ctx context.Context, at stage) (named []int64, err error) {
	if len(at.metadata.unproved) == 0 {
		return nil, nil
	}
	err = s.Log.Between(at.point.Index, s.Log.Reach(at.point.Index))(ctx, request.KeyWrites, func(e *wal.Entry) error {
		request.Ops(e, func(op request.Op) {
			mayHaveRun := op.Verb == request.Put && s.timeline.Outcome(e.Index) != match.NotDone
			if mayHaveRun && slices.Contains(at.metadata.unproved, op.Lease) && !slices.Contains(named, op.Lease) {
				named = append(named, op.Lease)
			}
		})
		return nil
	})
	return named, err
}

func (s *salvager) replayOnce(ctx context.Context, a *anchored, at stage, lost standIns, leases []int64) (*roll, error) {
	r := &roll{start: at.store.Clone(), standIns: lost.keys}
	for _, id := range leases {
		store.PutLease(r.start.Buckets, db.Lease{ID: id, TTL: rewind.UnknownTTL})
	}
	base := r.start
	if at.metadata.laterAuth != nil {
		base = base.Clone()
		if err := rewind.Auth(ctx, base.Buckets, s.Log, at.point.succeeded); err != nil {
			return nil, err
		}
	}
	reach := s.Log.Reach(at.point.Index)
	if at.point.tie == byNothing {
		reach = at.point.Index
	}
	options := replay.Options{Preview: len(lost.refs) == 0}
	if at.seen != nil && len(lost.refs) == 0 {
		options.Loaded = at.seen.Needs
	}
	var err error
	r.Result, err = s.Replay(ctx, base.With(lost.refs), at.point.Index, reach, options)
	if err != nil {
		return nil, err
	}
	if len(lost.refs) > 0 {
		r.Store = r.Filter(isReal)
	}
	r.disagreeing, err = a.disagreeing(r.Added, at.point.Revision, r.Revision)
	r.disagreeing = slices.DeleteFunc(r.disagreeing, func(record int) bool { return s.distrusted[a.copyOf(record).revision()] })
	return r, err
}

// disagreeing compares the pages' records in (after, upTo] with a replay's. It excuses
// what only a changed byte or a foreign page explains, since the log has checksums.
func (h *history) disagreeing(made []store.Ref, after, upTo int64) (records []int, err error) {
	var strangers, renamed []int
	for i := h.after(after); i < h.after(upTo); i++ {
		c := h.copyOf(i)
		ref, found := store.FindRef(made, c.revision())
		switch {
		case c.is(isUnreadable):
		case found && ref.Sum == c.sum && ref.Deleted == c.is(isDeletion):
			strangers = nil // a later record agrees, so they are of another history
		case found:
			sameKey, sameVersion, err := h.compare(c, ref)
			switch {
			case err != nil:
				return nil, err
			case sameVersion && sameKey:
			case sameVersion && ref.Size == c.size:
				renamed = append(renamed, i)
			case !sameKey && !h.leaves[c.leaf].hasParent:
				strangers = append(strangers, i)
			default:
				records = append(records, i)
			}
		case !isMadeAtOtherSub(c, made):
			records = append(records, i)
		}
	}
	if len(renamed) > 1 { // a missing key shifts all the deletions of a range
		records = append(records, renamed...)
	}
	records = append(records, strangers...)
	slices.Sort(records)
	return records, nil
}

func isMadeAtOtherSub(c *copyOf, made []store.Ref) bool {
	from := sort.Search(len(made), func(i int) bool { return made[i].Main >= c.main })
	to := sort.Search(len(made), func(i int) bool { return made[i].Main > c.main })
	return slices.ContainsFunc(made[from:to], func(r store.Ref) bool { return r.Sum == c.sum })
}

func (h *history) compare(c *copyOf, made store.Ref) (sameKey, sameVersion bool, err error) {
	var storedReader, madeReader store.RefReader
	x, err := storedReader.Read(h.refTo(c))
	if err != nil {
		return false, false, err
	}
	y, err := madeReader.Read(made)
	if err != nil {
		return false, false, err
	}
	return string(x.Key) == string(y.Key), x.Version == y.Version && x.CreateRevision == y.CreateRevision, nil
}

// doubtRoll says where the replay is not proved. isUnsure means that its records become
// part of the result, although its start or its rules may differ from the cluster's.
func (s *salvager) doubtRoll(a *anchored, at stage, made *roll, isUnsure bool, result *Result) error {
	first := at.point.Revision + 1
	isWitnessed := a.lastRevision() >= made.Revision && len(made.disagreeing) == 0
	hasOtherAuth := at.metadata.laterAuth != nil && !isWitnessed
	if len(made.disagreeing) == 0 && !made.isAmbiguous && !isUnsure && !hasOtherAuth {
		return nil
	}
	doubt := loss.Loss{
		Code: loss.RefillUncertain, FirstRevision: first,
		Message: fmt.Sprintf("the revisions from %d on come from the log, but on a state that is not known in full, so a request may turn out otherwise than it did", first),
	}
	if len(made.disagreeing) > 0 {
		revision := a.copyOf(made.disagreeing[0]).main
		doubt.Message = fmt.Sprintf("the log does not make revision %d as the db has it, so the revisions from %d on, or a key that they change, may be wrong", revision, first)
	}
	names, err := a.namesOf(made.disagreeing)
	doubt.DoubtfulKeys = slices.Concat(names, escapeAll(made.standIns))
	result.Doubts = append(result.Doubts, doubt)
	return err
}

// finish makes the result of the last stage.
func (s *salvager) finish(ctx context.Context, a *anchored, at stage, result *Result) (err error) {
	m := at.metadata
	result.Store, result.Index, result.Seen = at.store, at.point.Index, at.seen
	if m.laterAuth != nil {
		if result.Store, err = s.catchUpWithAuth(ctx, at); err != nil {
			return err
		}
		result.Index, result.Seen = m.laterAuth.index, nil
	}
	if held := s.Log.Previous(result.Index); result.Seen != nil {
		result.UnconfirmedFrom = a.report.UnconfirmedFrom
	} else if at.point.tie == byCommit && 0 < held && held < result.Index {
		result.UnconfirmedFrom = held + 1
	}
	result.Store = result.Store.Clone()
	store.SetIndex(result.Store.Buckets, result.Index, 0)
	store.SetCompacted(result.Store.Buckets, result.Store.Compacted)
	result.HasGuessedLeases = m.hasGuessedLeases
	result.IsBeyondLog = at.point.tie == byNothing && s.Log.Last() > 0
	result.Doubts = append(result.Doubts, m.doubts...)
	result.Doubts = append(result.Doubts, s.doubtPoint(a, at.point)...)
	hasGaps := len(a.oldGaps()) > 0
	if at.point.tie == byNothing && hasGaps && a.mark > 0 && !a.markIsGuessed {
		result.Doubts = append(result.Doubts, loss.Loss{
			Code: loss.MarksLost, FirstRevision: firstRevision, LastRevision: at.point.Revision,
			Message: fmt.Sprintf("a compaction after that of revision %d may lie in the entries that are lost, so older revisions of a key may read wrongly", a.mark),
		})
	}
	if m.leasesFrom == nil {
		made, err := rewind.AddNamedLeases(ctx, result.Store)
		if err != nil {
			return err
		}
		result.Doubts = append(result.Doubts, leasesLost(made))
		if reach := s.Log.Reach(result.Index); made > 0 && reach > result.Index { // with those, more of the tail may succeed
			tail, err := s.Replay(ctx, result.Store, result.Index, reach, replay.Options{Preview: true})
			if err != nil {
				return err
			}
			result.EndRevision = tail.Revision
		}
	}
	s.describeOrigin(a, m, result)
	return nil
}

// catchUpWithAuth applies the log up to the commit that the auth buckets come from. The
// user's etcd would apply its changes to auth a second time.
func (s *salvager) catchUpWithAuth(ctx context.Context, at stage) (*store.Store, error) {
	later := at.metadata.laterAuth
	start := at.store.Clone()
	if err := rewind.Auth(ctx, start.Buckets, s.Log, at.point.succeeded); err != nil {
		return nil, err
	}
	made, err := s.Replay(ctx, start, at.point.Index, later.index, replay.Options{Preview: true})
	if err != nil {
		return nil, err
	}
	for _, name := range store.AuthBuckets {
		made.Buckets[name] = maps.Clone(later.Buckets[name])
	}
	return made.Store, nil
}

func leasesLost(made int) loss.Loss {
	message := "the list of leases is damaged or outdated, so a lease without keys may be missing, and one that had ended may be back until it expires"
	if made > 0 {
		message += fmt.Sprintf("; %s that only keys name get %d s to live", text.Count(made, "lease"), rewind.UnknownTTL)
	}
	return loss.Loss{Code: loss.LeasesLost, Message: message}
}
