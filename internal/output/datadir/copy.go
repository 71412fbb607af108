package datadir

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/sys/boltfile"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/readat"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// chunkSize is how much is copied, or held for one commit, at a time. It is enough
// to keep a disk busy, and little beside the memory that a scan takes.
const chunkSize = 8 << 20

// Original says that the records of a store are those of a sound tree, and then some more.
type Original struct {
	Tree  *db.Tree
	Added []store.Ref
	// Records returns the digest of the tree's records.
	Records func(context.Context) (Digest, error)
	// Early may be a copy of the tree that is already under way.
	Early *EarlyCopy
}

// Copies reports whether the db will be a copy of the original, free pages and all.
func (d Data) Copies() bool {
	if d.Original == nil {
		return false
	}
	// A compaction at the newest revision removes the newest records if they are
	// deletions. Until it is marked as finished, an older etcd serves the revision
	// of the last record that is left. So such a db is written anew, and finished.
	s := d.Store
	return s.Compacted < s.Revision || finishedCompaction(s.Buckets) == s.Compacted || d.Original.endsInPutAt(s.Revision)
}

// endsInPutAt reports whether the last added record has this revision, and outlasts
// any compaction. The marker of a revision bump does.
func (o *Original) endsInPutAt(revision int64) bool {
	if len(o.Added) == 0 {
		return false
	}
	last := o.Added[len(o.Added)-1]
	return last.Main == revision && !last.Deleted
}

// copyDB copies the original, and brings the copy up to date. If a compaction is
// unfinished, etcd finishes it when it starts.
func (d Data) copyDB(ctx context.Context, path string) (Digest, error) {
	o := d.Original
	if err := o.copyTo(ctx, path); err != nil {
		return Digest{}, err
	}
	records, err := o.Records(ctx)
	if err != nil {
		return Digest{}, err
	}
	changed := d.buckets()
	maps.DeleteFunc(changed, func(name string, b db.Bucket) bool { return isSameBucket(b, o.Tree.Buckets[name]) })
	err = withBolt(path, func(file *bolt.DB) error {
		if err := appendRecords(ctx, file, o.Added, &records); err != nil {
			return err
		}
		return replaceBuckets(file, changed)
	})
	return records, err
}

func (o *Original) copyTo(ctx context.Context, path string) error {
	stage := progress.Start(ctx, "copying the db", o.Tree.Extent())
	defer stage.End()
	if o.Early.takeAs(ctx, o.Tree, path, stage) {
		return nil
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copyTree(ctx, o.Tree, to, stage.Add), to.Close())
}

// copyTree makes an empty file a copy of the tree's that opens at the tree's commit.
func copyTree(ctx context.Context, tree *db.Tree, to *os.File, copied func(bytes int64)) error {
	size, pageSize := tree.Extent(), tree.File.PageSize
	if err := copyStart(ctx, tree.File.Data, size, to, copied); err != nil {
		return err
	}
	if err := to.Truncate(size); err != nil { // a clone is of the whole file
		return err
	}
	commit := boltfile.Commit{PageSize: pageSize, Root: tree.Commit.Root, Pages: uint64(size / pageSize), TxID: tree.Commit.TxID}
	return commit.Seal(to)
}

// copyStart copies at least the first size bytes. Between two plain files the
// kernel does it, and shares the blocks where the file system can.
func copyStart(ctx context.Context, data io.ReaderAt, size int64, to *os.File, copied func(bytes int64)) error {
	var from io.Reader = io.NewSectionReader(data, 0, size)
	if file, isFile := readat.OSFile(data); isFile {
		if clone(to, file) {
			return nil
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		from = file
	}
	for at := int64(0); at < size; at += chunkSize {
		n, err := io.CopyN(to, from, min(chunkSize, size-at))
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		startWriteBack(to, at, n)
		copied(n)
	}
	return nil
}

// appendRecords adds records to the bucket "key", in commits that bbolt can hold in memory.
func appendRecords(ctx context.Context, file *bolt.DB, refs []store.Ref, records *Digest) error {
	const overhead = 160 // about what bbolt keeps for each key
	var reader store.RefReader
	appendSome := func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(db.KeyBucket))
		if err != nil {
			return err
		}
		bucket.FillPercent = 0.9 // as etcd appends
		for held := 0; held < chunkSize && len(refs) > 0; refs = refs[1:] {
			r, err := reader.Read(refs[0])
			if err != nil {
				return err
			}
			records.Visit(r)
			held += len(r.Stored.Value) + overhead
			if err := bucket.Put(r.Stored.Key, bytes.Clone(r.Stored.Value)); err != nil {
				return err
			}
		}
		return ctx.Err()
	}
	for len(refs) > 0 {
		if err := file.Update(appendSome); err != nil {
			return err
		}
	}
	return nil
}
