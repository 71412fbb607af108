package recover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"syscall"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/internal/engine/replay"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// digest sums records or entries, to compare what was written with what reads back.
type digest struct {
	count int64
	sum   uint32
}

func (d *digest) add(data []byte) {
	d.count, d.sum = d.count+1, crc32.Update(d.sum, castagnoli, data)
}

// Start and Visit make it a session.Observer.
func (d *digest) Start(int64)        { *d = digest{} }
func (d *digest) Visit(r *db.Record) { d.add(r.Stored.Value) }

// buckets returns the small buckets of a cluster of one.
func (w *work) buckets() db.Buckets {
	b := w.dataBuckets()
	self := w.identity.member
	b[db.MembersBucket] = db.Bucket{self.ID.String(): self.MarshalStored()}
	b[db.RemovedBucket] = db.Bucket{}
	for _, id := range w.identity.banned {
		b[db.RemovedBucket][id.String()] = []byte("removed")
	}
	if _, stored := b[db.MetaBucket][db.ConfStateKey]; stored || release.StoresTerm(w.cut.Version) {
		b[db.MetaBucket][db.ConfStateKey], _ = json.Marshal(db.ConfState{Voters: []uint64{uint64(self.ID)}}) // plain numbers
	}
	return b
}

// dataBuckets returns the small buckets at the plan's index. Version marks are
// left alone, unless the tail, whose such entries are dropped, had changed them.
func (w *work) dataBuckets() db.Buckets {
	b := w.content.Buckets.Clone()
	term := w.term
	if _, stored := b[db.MetaBucket][db.TermKey]; !stored && !release.StoresTerm(w.cut.Version) {
		term = 0
	}
	store.SetIndex(b, w.index, term)
	if w.clusterVersion != "" {
		b[db.ClusterBucket][db.ClusterVersionKey] = []byte(w.clusterVersion)
	}
	return b
}

// etcd stores no freelist on Linux, and the caller syncs.
var boltOptions = &bolt.Options{NoFreelistSync: true, NoSync: true, NoGrowSync: true, FreelistType: bolt.FreelistMapType}

// writeDB makes the db, and returns the digest of its records.
func (w *work) writeDB(ctx context.Context, path string, buckets db.Buckets) (digest, error) {
	if w.copies {
		err := w.copyDB(ctx, path)
		if err == nil {
			records, err := w.baseDigest(ctx)
			return records, errors.Join(err, editDB(path, w.cut.Base.Tree, buckets))
		}
		// A bad sector in a free page stops a copy, but not a walk of the tree.
		if !errors.Is(err, syscall.EIO) || os.Remove(path) != nil {
			return digest{}, err
		}
	}
	salvaged := w.cut.Base.Kind == session.Carved || w.cut.Base.Kind == session.Refilled
	return rewriteDB(ctx, w.content, buckets, salvaged, path)
}

// baseDigest sums the base's records. Those of the default base were summed while
// it was checked.
func (w *work) baseDigest(ctx context.Context) (records digest, err error) {
	if w.cut.Base == w.timeline.Base {
		err = w.timeline.Observe(ctx, &replay.Result{Store: w.content})
		return w.digest, err
	}
	err = w.content.Scan(ctx, func(r *db.Record) error {
		records.Visit(r)
		return nil
	})
	return records, err
}

// editDB changes the small buckets of a copy whose pages have all been checked.
func editDB(path string, tree *db.Tree, buckets db.Buckets) error {
	file, err := bolt.Open(path, 0o600, boltOptions)
	if err != nil {
		return err
	}
	err = file.Update(func(tx *bolt.Tx) error {
		changed := db.Buckets{}
		for name, bucket := range buckets {
			if !maps.EqualFunc(bucket, tree.Buckets[name], bytes.Equal) {
				changed[name] = bucket
			}
		}
		return putBuckets(tx, changed)
	})
	return errors.Join(err, file.Close())
}

func putBuckets(tx *bolt.Tx, buckets db.Buckets) error {
	for _, name := range slices.Sorted(maps.Keys(buckets)) {
		if tx.Bucket([]byte(name)) != nil {
			if err := tx.DeleteBucket([]byte(name)); err != nil {
				return err
			}
		}
		bucket, err := tx.CreateBucket([]byte(name))
		for _, key := range slices.Sorted(maps.Keys(buckets[name])) {
			if err == nil {
				err = bucket.Put([]byte(key), buckets[name][key])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rewriteDB writes a store to a new file, with its compaction finished.
func rewriteDB(ctx context.Context, s *store.Store, buckets db.Buckets, salvaged bool, path string) (written digest, err error) {
	if state := buckets.State(); s.Compacted > 0 && (salvaged || state.CompactionPending || state.Compacted != s.Compacted) {
		if s, err = s.Sweep(ctx); err != nil {
			return written, err
		}
	}
	delete(buckets[db.MetaBucket], db.ScheduledKey)
	delete(buckets[db.MetaBucket], db.FinishedKey)
	if mark := (db.Revision{Main: s.Compacted}).Append(nil); s.Compacted > 0 {
		buckets[db.MetaBucket][db.ScheduledKey], buckets[db.MetaBucket][db.FinishedKey] = mark, mark
	}
	file, err := bolt.Open(path, 0o600, boltOptions)
	if err != nil {
		return written, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	batch := recordBatch{file: file}
	err = s.Scan(ctx, func(r *db.Record) error {
		written.Visit(r)
		return batch.add(r.Stored)
	})
	if err == nil {
		err = batch.flush()
	}
	if err != nil {
		return written, err
	}
	return written, file.Update(func(tx *bolt.Tx) error { return putBuckets(tx, buckets) })
}

// recordBatch gathers records for one commit, which bbolt holds in memory.
type recordBatch struct {
	file  *bolt.DB
	bytes []byte
	ends  []int // of each key and value in turn
}

func (b *recordBatch) add(e db.Element) error {
	const mostBytes, mostRecords = 8 << 20, 50_000
	b.bytes = append(append(b.bytes, e.Key...), e.Value...)
	if b.ends = append(b.ends, len(b.bytes)-len(e.Value), len(b.bytes)); len(b.bytes) < mostBytes && len(b.ends) < 2*mostRecords {
		return nil
	}
	return b.flush()
}

func (b *recordBatch) flush() error {
	defer func() { b.bytes, b.ends = b.bytes[:0], b.ends[:0] }()
	return b.file.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(db.KeyBucket))
		for i, start := 0, 0; err == nil && i < len(b.ends); i, start = i+2, b.ends[i+1] {
			bucket.FillPercent = 0.9 // as etcd appends
			err = bucket.Put(b.bytes[start:b.ends[i]], b.bytes[b.ends[i]:b.ends[i+1]])
		}
		return err
	})
}
