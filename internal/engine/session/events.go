package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/plan"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/etcd/journal"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	v2 "github.com/etcdrescue/etcdrescue/internal/etcd/v2"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// events are the rare entries that every command needs, and what the .snap files add.
type events struct {
	members []membership.Event
	// alarms is a journal of the alarms alone.
	alarms    journal.Journal
	hasUserV2 bool
	// knownIDs are the members that a WAL or a .snap file names.
	knownIDs []cluster.ID
	version  plan.LoggedVersion
}

func readEvents(ctx context.Context, sources []*evidence.Source, log *raftlog.Log) (*events, error) {
	ev := &events{}
	for _, s := range sources {
		ev.know(s.Identity().MemberID)
		for _, snap := range s.Snaps {
			if snap.Snapshot == nil {
				continue
			}
			ev.know(snap.Roster.Removed...)
			for _, m := range snap.Roster.Members {
				ev.know(m.ID)
			}
			ev.noteVersion(snap.ClusterVersion, snap.Index)
		}
	}
	var publishedAt uint64
	err := log.Between(0, log.Last())(ctx, membership.Kinds|wal.Kinds(wal.Alarm), func(e *wal.Entry) error {
		ev.alarms.Add(e)
		event, isMembership := membership.Decode(e)
		switch {
		case !isMembership:
			ev.hasUserV2 = ev.hasUserV2 || v2.IsUserWrite(e)
			return nil
		case event.Op == membership.SetVersion:
			ev.noteVersion(event.Detail, e.Index)
		case event.Op == membership.Publish && e.Kind() == wal.Cluster:
			publishedAt = e.Index
		}
		ev.members = append(ev.members, event)
		ev.know(event.Member.ID)
		return nil
	})
	if publishedAt > ev.version.Index {
		ev.version.Server = release.FirstToPublishThroughV3
	}
	return ev, err
}

func (ev *events) know(ids ...cluster.ID) {
	for _, id := range ids {
		if id != 0 && !slices.Contains(ev.knownIDs, id) {
			ev.knownIDs = append(ev.knownIDs, id)
		}
	}
}

func (ev *events) noteVersion(text string, index uint64) {
	if version := cluster.ParseVersion(text); version != 0 && index >= ev.version.Index {
		ev.version.Cluster, ev.version.Index = version, index
	}
}

// versionOf returns the release that wrote a db and the log, and how they conflict.
func (x *examiner) versionOf(buckets db.Buckets) (version cluster.Version, conflict string) {
	const downgradeKey = "downgrade"
	marks := plan.Marks{State: db.Buckets{db.MetaBucket: buckets[db.MetaBucket], db.ClusterBucket: buckets[db.ClusterBucket]}.State()}
	_, marks.IsDowngrading = buckets[db.ClusterBucket][downgradeKey]
	marks.IsCovered = x.log.Covers(x.events.version.Index, marks.Index)
	version, conflict = plan.Version(x.events.version, marks)
	if x.options.EtcdVersion != 0 {
		version = x.options.EtcdVersion
	}
	return version, conflict
}

// versionWith takes the marks of the chosen base alone. A db that was rejected may be of
// another cluster, or damaged in just those marks.
func (x *examiner) versionWith(base *Base) cluster.Version {
	if base == nil {
		version, _ := x.versionOf(nil)
		return version
	}
	return base.version
}

// withVersion returns buckets that name no later release than the given one. etcd refuses
// to start on those.
func withVersion(buckets db.Buckets, version cluster.Version) db.Buckets {
	mark := []byte(version.String() + ".0")
	lowered := buckets
	for bucket, key := range map[string]string{db.ClusterBucket: db.ClusterVersionKey, db.MetaBucket: db.StorageVersionKey} {
		if cluster.ParseVersion(string(buckets[bucket][key])) <= version {
			continue
		}
		lowered = lowered.Clone()
		lowered[bucket][key] = mark
		if key == db.StorageVersionKey && !release.StoresStorageVersion(version) {
			delete(lowered[bucket], key)
		}
	}
	return lowered
}

// seeds returns the stored copies of the membership: each .snap file's, and one db's.
func (x *examiner) seeds(version cluster.Version, chosen *Base, bases []*Base) (seeds []membership.Seed) {
	for _, s := range x.sources {
		for _, snap := range s.Snaps {
			if snap.Snapshot == nil || len(snap.Roster.Members) == 0 {
				continue
			}
			state := membership.State{Roster: snap.Roster, ClusterVersion: snap.ClusterVersion}
			if len(snap.ConfState.GetVoters()) > 0 && !release.ReadsVotersFromDB(version) { // raft's word on who votes
				state = state.Following(snap.ConfState)
			}
			seeds = append(seeds, membership.Seed{State: state, Index: snap.Index, File: s.Rel(snap.Path)})
		}
	}
	// The members of a db with damaged keys still count. A salvaged base comes last, since
	// its members may be of any commit.
	ordered := slices.Concat([]*Base{chosen}, bases)
	if chosen != nil && chosen.isSalvaged() {
		ordered = append(slices.DeleteFunc(ordered, (*Base).isSalvaged), chosen)
	}
	for _, b := range ordered {
		if !b.hasMembers() {
			continue
		}
		state := b.Store.Buckets.State()
		isCurrent := b.Index > x.origin.RestoredAt && (!b.isSalvaged() || b.knowsAny(x.events.knownIDs))
		if len(state.Roster.Members) > 0 && (isCurrent || len(seeds) == 0) {
			members := membership.State{Roster: state.Roster, ClusterVersion: state.ClusterVersion}
			return append(seeds, membership.Seed{State: members, Index: b.Index, FromDB: true, File: b.Source.Rel(b.File.Path)})
		}
	}
	return seeds
}
