// Package datadir writes one member of a cluster of any size: a db, a .snap file and
// a WAL. It also writes the db alone, as a snapshot backup.
//
// The db is at some raft index, and the .snap file and the WAL begin there. The WAL
// holds the tail, which the user's own etcd applies at its first start. Whatever is
// written is then read back, with the readers that read the sources, and compared
// with what was asked for.
//
// The package decides nothing, and knows no source: it gets a store and entries.
package datadir

import (
	"context"
	"errors"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Data is what goes into a db.
type Data struct {
	Store *store.Store
	// Index is the last entry that Store has applied, and Term that entry's. Neither is zero.
	Index, Term uint64
	// Roster replaces the members in Store. If it has none, those stay.
	Roster cluster.Roster
	// Version is the release line that will run on the result.
	Version cluster.Version
	// ClusterVersion, if set, replaces the one in Store.
	ClusterVersion string
	// Original, if set, allows a copy of a file, which is faster than a new one.
	Original *Original
}

// Member is what goes into a member folder.
type Member struct {
	Data
	// ID is that of one of the Roster's members.
	ID, ClusterID cluster.ID
	// Tail is the entries after Index, without a hole. It may be nil.
	Tail replay.Entries
	// ClearAlarms are cleared after the tail, or the writes that they refused would succeed.
	ClearAlarms []db.Alarm
	// CurrentTerm is at least that of every entry.
	CurrentTerm uint64
	// V2 is the v2 store after the tail, or nil for an empty one. Write changes its members.
	V2 v2store.Store
}

// Write makes the folder dir, with its WAL in the folder walDir, and reads them
// back. The caller seals them, and removes them if a step fails.
func Write(ctx context.Context, steps *disk.Steps, m Member, dir, walDir string) {
	snapDir := filepath.Join(dir, "snap")
	dbPath := filepath.Join(snapDir, "db")
	var written contents
	steps.Mkdir(dir)
	steps.Mkdir(snapDir)
	steps.Do("writing the .snap file", func() error { return m.writeSnap(snapDir) })
	steps.Do("writing the WAL", func() (err error) {
		written.entries, err = m.writeLog(ctx, walDir)
		return err
	})
	steps.Do("writing the db", func() (err error) {
		written.records, err = m.writeDB(ctx, dbPath)
		return err
	})
	steps.Do("reading the result back", func() error {
		return whileSyncing(dbPath, func() error { return m.readBack(ctx, snapDir, walDir, written) })
	})
}

// whileSyncing keeps the disk busy with a file while work keeps the processor busy.
func whileSyncing(path string, work func() error) (err error) {
	var syncing errgroup.Group
	syncing.Go(panics.Guarded(func() error { return disk.Sync(path) }))
	defer func() { err = errors.Join(err, syncing.Wait()) }()
	return work()
}
