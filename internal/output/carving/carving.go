// Package carving writes the data dirs that package carve finds on a disk, and says
// what a recovery can make of each.
package carving

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/loss"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/carve"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Completeness says what a recovery can make of a carved dir.
type Completeness string

// The degrees of completeness.
const (
	// Whole gives a proved state, with no consent.
	Whole Completeness = "whole"
	// Unproved lacks nothing that can be seen, but has doubts that need consent.
	Unproved Completeness = "unproved"
	// Partial has lost some data.
	Partial Completeness = "partial"
	// Unusable gives no state without another source.
	Unusable Completeness = "unusable"
)

// Result is what was found on a disk.
type Result struct {
	Image string `json:"image"`
	// Dirs come with the furthest first.
	Dirs         []Dir         `json:"dirs"`
	ScannedBytes int64         `json:"scanned_bytes"`
	ScanSeconds  float64       `json:"scan_seconds"`
	Unreadable   []image.Range `json:"unreadable,omitempty"`
	Notes        []string      `json:"notes,omitempty"`
}

// Dir is one data dir, as a recovery will see it.
type Dir struct {
	Path string `json:"path"`
	// The IDs are zero if they are unknown. IDsInferred means that no WAL segment states them.
	ClusterID   cluster.ID `json:"cluster_id"`
	MemberID    cluster.ID `json:"member_id"`
	IDsInferred bool       `json:"ids_inferred"`
	MemberName  string     `json:"member_name,omitempty"`
	LastIndex   uint64     `json:"last_index"`
	// State is nil if the dir is unusable.
	*State
	Completeness Completeness `json:"completeness"`
	// Reasons say why it is not whole.
	Reasons []string `json:"reasons,omitempty"`
	// OlderDBs counts the backups and older copies of the db that are kept in it.
	OlderDBs int `json:"older_dbs"`

	// reach is about the revision at which the member stopped, even if that is lost.
	reach int64
}

// State is the state that a recovery gives.
type State struct {
	Revision int64 `json:"revision"`
	Keys     int   `json:"keys"`
	// Time is that of the last write, if Kubernetes has stamped any.
	Time time.Time `json:"time,omitzero"`
}

// Write searches a disk, and fills the folder out with a data dir for each member,
// wholly or not at all. It reads each dir as every other command will.
func Write(ctx context.Context, m *image.Image, out string, config session.Config) (*Result, error) {
	path, err := carve.CheckPlaces(m, out, config.TmpDir)
	if err != nil {
		return nil, err
	}
	var result *Result
	err = disk.WriteFolder(path, func(folder string) error {
		// The system's temporary folder is often on the very disk that is being read.
		config := session.Config{TmpDir: cmp.Or(config.TmpDir, folder), EtcdVersion: config.EtcdVersion}
		space := &scratch.Space{Parent: config.TmpDir}
		found, err := carve.Write(ctx, m, folder, space)
		if err := errors.Join(err, space.Close()); err != nil {
			return err
		}
		result = &Result{Image: m.Name, ScannedBytes: found.ScannedBytes, ScanSeconds: found.ScanTime.Seconds(), Unreadable: found.Unreadable, Notes: found.Notes}
		for _, dir := range found.Dirs {
			result.Dirs = append(result.Dirs, describe(ctx, dir, folder, path, config))
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(result.Dirs, func(a, b Dir) int { return cmp.Compare(b.reach, a.reach) })
	return result, nil
}

// describe reads a dir in folder, and speaks of it as if it lay in out.
// A dir that cannot be read is still kept: other sources may complete it.
func describe(ctx context.Context, found carve.Dir, folder, out string, config session.Config) Dir {
	dir := Dir{
		Path: filepath.Join(out, found.Name), ClusterID: found.ClusterID, MemberID: found.MemberID, IDsInferred: found.IDsInferred,
		LastIndex: found.Record.LastIndex, OlderDBs: max(len(found.Record.DBs)-1, 0), reach: int64(found.Record.LastIndex),
	}
	path := filepath.Join(folder, found.Name)
	if err := dir.read(ctx, path, config); err != nil {
		dir.Completeness, dir.Reasons = Unusable, []string{err.Error()}
	}
	for i, reason := range dir.Reasons {
		dir.Reasons[i] = strings.ReplaceAll(reason, path, found.Name)
	}
	return dir
}

func (d *Dir) read(ctx context.Context, path string, config session.Config) (err error) {
	s, err := session.Open(ctx, []string{path}, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	var census keyCensus
	view, err := s.View(ctx, session.Options{Observer: &census})
	if err != nil {
		return err
	}
	state, err := view.State(ctx)
	if err != nil {
		return err
	}
	if err := view.Observe(ctx, state); err != nil {
		return err
	}
	d.State = &State{Revision: state.Revision, Keys: len(census.live)}
	if timeline, err := census.readings.Timeline(); err == nil {
		d.Time = timeline.Newest()
	}
	d.reach = state.Revision + int64(max(d.LastIndex, view.End)-view.End)
	members, _ := view.Members.At(view.End)
	if self, found := members.Find(d.MemberID); found {
		d.MemberName = self.Name
	}
	d.Completeness = completenessOf(view.Losses)
	for _, l := range view.Losses {
		d.Reasons = append(d.Reasons, l.Message)
	}
	return nil
}

func completenessOf(losses []loss.Loss) Completeness {
	isKnownLoss := func(l loss.Loss) bool {
		return len(l.Keys) > 0 || l.Code != loss.DBCarved && l.Code != loss.EndUnknown && l.Code != loss.TailUncertain
	}
	switch {
	case len(losses) == 0:
		return Whole
	case slices.ContainsFunc(losses, isKnownLoss):
		return Partial
	}
	return Unproved
}

// keyCensus counts the keys that exist, and reads Kubernetes' clock. It keeps a hash of each key.
type keyCensus struct {
	seed     maphash.Seed
	live     map[uint64]struct{}
	readings clock.Readings
}

func (c *keyCensus) Start(int64) {
	*c = keyCensus{seed: maphash.MakeSeed(), live: map[uint64]struct{}{}}
}

func (c *keyCensus) Visit(r *db.Record) {
	c.readings.Visit(r)
	if hash := maphash.Bytes(c.seed, r.Key); r.Deleted {
		delete(c.live, hash)
	} else if len(r.Key) > 0 {
		c.live[hash] = struct{}{}
	}
}
