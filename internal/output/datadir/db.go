package datadir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/sys/boltfile"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// writeDB makes the db, and returns the digest of its records.
func (d Data) writeDB(ctx context.Context, path string) (Digest, error) {
	if d.Copies() {
		records, err := d.copyDB(ctx, path)
		// A bad sector in a free page stops a copy, but not a walk of the tree.
		if !errors.Is(err, syscall.EIO) || os.Remove(path) != nil {
			return records, err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Digest{}, err
	}
	records, err := d.loadDB(ctx, file)
	return records, errors.Join(err, file.Close())
}

// loadDB writes the data to an empty file, with its compaction finished.
func (d Data) loadDB(ctx context.Context, file *os.File) (records Digest, err error) {
	swept, err := d.Store.Sweep(ctx)
	if err != nil {
		return records, err
	}
	loader := boltfile.NewLoader(&eagerWriter{file: file}, os.Getpagesize())
	var last int64
	add := func(r *db.Record) error {
		records.Visit(r)
		last = r.Main
		return loader.Add(r.Stored.Key, r.Stored.Value)
	}
	if err := swept.Scan(ctx, add); err != nil {
		return records, err
	}
	// Where the newest records are lost, an empty one holds their revision's place.
	if servedRevision(last, swept.Compacted) < swept.Revision {
		marker := []store.Ref{store.Marker(db.Revision{Main: swept.Revision})}
		if err := store.Empty().With(marker).Scan(ctx, add); err != nil {
			return records, err
		}
	}
	if err := loader.Finish(db.KeyBucket); err != nil {
		return records, err
	}

	buckets := d.buckets()
	setCompaction(buckets, db.FinishedKey, swept.Compacted)
	return records, withBolt(file.Name(), func(opened *bolt.DB) error { return replaceBuckets(opened, buckets) })
}

// servedRevision is the revision that every etcd serves from a db, given its last
// record and its last finished compaction. Only later patch releases also look at a
// compaction that is scheduled, so the output must not depend on one.
func servedRevision(lastRecord, finishedCompaction int64) int64 {
	return max(1, lastRecord, finishedCompaction)
}

// finishedCompaction returns the last compaction that the buckets mark as finished, or zero.
func finishedCompaction(b db.Buckets) int64 {
	onlyFinished := db.Bucket{db.FinishedKey: b[db.MetaBucket][db.FinishedKey]}
	return db.Buckets{db.MetaBucket: onlyFinished}.State().Compacted
}

func setCompaction(b db.Buckets, key string, revision int64) {
	delete(b[db.MetaBucket], key)
	if revision > 0 {
		b[db.MetaBucket][key] = db.Revision{Main: revision}.Append(nil)
	}
}

// buckets returns every bucket but "key", as it is to be written. It adds no meta
// key that the release does not write: later ones would take the db for their own.
func (d Data) buckets() db.Buckets {
	b := d.Store.Buckets.Clone()
	meta := b[db.MetaBucket]
	isWritten := func(key string) bool { return meta[key] != nil || release.StoresTerm(d.Version) }

	if isWritten(db.TermKey) {
		store.SetIndex(b, d.Index, d.Term)
	} else {
		store.SetIndex(b, d.Index, 0)
	}
	setCompaction(b, db.ScheduledKey, d.Store.Compacted)
	if d.ClusterVersion != "" {
		b[db.ClusterBucket][db.ClusterVersionKey] = []byte(d.ClusterVersion)
	}
	if release.IsLater(string(meta[db.StorageVersionKey]), d.Version) {
		delete(meta, db.StorageVersionKey) // etcd would refuse it, and sets its own
	}
	if len(d.Roster.Members) == 0 {
		return b
	}
	b[db.MembersBucket], b[db.RemovedBucket] = db.Bucket{}, db.Bucket{}
	for _, m := range d.Roster.Members {
		b[db.MembersBucket][m.ID.String()] = m.MarshalStored()
	}
	for _, id := range d.Roster.Removed {
		b[db.RemovedBucket][id.String()] = []byte("removed")
	}
	if isWritten(db.ConfStateKey) {
		meta[db.ConfStateKey], _ = json.Marshal(confStateOf(d.Roster)) // plain numbers
	}
	return b
}

func confStateOf(roster cluster.Roster) (conf db.ConfState) {
	for _, m := range roster.Sorted().Members {
		if m.IsLearner {
			conf.Learners = append(conf.Learners, uint64(m.ID))
		} else {
			conf.Voters = append(conf.Voters, uint64(m.ID))
		}
	}
	return conf
}

// withBolt opens a file of ours with bbolt, which crashes on a damaged page. So all
// its pages must have been checked, or written here.
func withBolt(path string, use func(*bolt.DB) error) (err error) {
	// etcd stores no freelist on Linux, and the caller syncs.
	options := &bolt.Options{NoFreelistSync: true, NoSync: true, NoGrowSync: true, FreelistType: bolt.FreelistMapType}
	file, err := bolt.Open(path, 0o600, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return use(file)
}

func replaceBuckets(file *bolt.DB, buckets db.Buckets) error {
	return file.Update(func(tx *bolt.Tx) error {
		for _, name := range slices.Sorted(maps.Keys(buckets)) {
			if err := replaceBucket(tx, []byte(name), buckets[name]); err != nil {
				return err
			}
		}
		return nil
	})
}

func replaceBucket(tx *bolt.Tx, name []byte, content db.Bucket) error {
	if tx.Bucket(name) != nil {
		if err := tx.DeleteBucket(name); err != nil {
			return err
		}
	}
	bucket, err := tx.CreateBucket(name)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(content)) {
		if err := bucket.Put([]byte(key), content[key]); err != nil {
			return err
		}
	}
	return nil
}

func isSameBucket(a, b db.Bucket) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// eagerWriter has the disk begin on each stretch of a file as soon as it is
// written, so that little is left for the final sync.
type eagerWriter struct {
	file    *os.File
	started int64
}

func (w *eagerWriter) WriteAt(p []byte, offset int64) (int, error) {
	n, err := w.file.WriteAt(p, offset)
	if pending := offset + int64(n) - w.started; pending >= chunkSize {
		startWriteBack(w.file, w.started, pending)
		w.started += pending
	}
	return n, err
}
